//! Logging in by SASL.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use protocol::messages::{
    ApiVersionsRequest, SaslAuthenticateReply, SaslAuthenticateRequest, SaslHandshakeReply,
    SaslHandshakeRequest,
};
use protocol::node::Hello;
use protocol::wire::Frame;
use protocol::{ErrorCode, Request, RequestHeader, Sender, quoted};
use tokio::time::{Instant, sleep};

use super::Served;
use super::dispatch::PRESENT;
use crate::frames::USUAL_LIMIT_KEY;
use crate::sasl::{Admission, Exchange, Failure, Mechanisms, Progress};
use crate::{Answer, Gate, Outcome, Responder, Session};

/// How far a connection has come with SASL.
pub(super) struct Visit {
    gate: Arc<Gate>,
    /// One that is under way, and whether its tokens come bare, as after a handshake of version 0.
    exchange: Option<(Exchange, bool)>,
    /// The mechanism and the name of the first login, which later ones must repeat.
    user: Option<(&'static str, String)>,
    expires_at: Option<Instant>,
}

impl Visit {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, exchange: None, user: None, expires_at: None }
    }

    pub fn has_logged_in(&self) -> bool {
        self.user.is_some()
    }

    fn mechanisms(&self) -> &Mechanisms {
        self.gate.sasl.as_ref().expect("only a listener with SASL has visits")
    }
}

impl<S: Session> Served<S> {
    /// `None` for a request that may be routed.
    pub(super) fn attend_to_login(&mut self, frame: &Bytes) -> Option<Outcome> {
        let key = frame.first_chunk().map(|&key| i16::from_be_bytes(key));
        let is_sasl = [SaslHandshakeRequest::API, SaslAuthenticateRequest::API]
            .iter()
            .any(|it| Some(it.key) == key);
        let why = match self.visit.as_deref() {
            Some(Visit { exchange: Some((_, true)), .. }) => {
                return Some(self.take_bare_token(frame));
            }
            _ if is_sasl => match self.take_sasl_request(frame.clone()) {
                Some(outcome) => return Some(outcome),
                None => "its SASL request is malformed, or of a version that is not served",
            },
            None => return None,
            Some(Visit { exchange: Some(_), .. }) => "it has broken off its login",
            Some(Visit { user: None, .. }) if key == Some(ApiVersionsRequest::API.key) => {
                return None;
            }
            Some(Visit { user: None, .. }) => "it has not logged in, and this listener needs SASL",
            Some(Visit { expires_at: Some(at), .. }) if Instant::now() >= *at => {
                "its login has expired"
            }
            Some(_) => return None,
        };
        self.audit(why);
        // To a node, a bare end would look like the death of this process.
        let header =
            RequestHeader::parse(frame.clone()).ok().filter(|it| it.0.key == Hello::API.key);
        let blank =
            header.map(|(header, _)| Responder::<Hello>::to(header).answer(&Hello::default()));
        Some(self.reply_and_close(blank.unwrap_or(Answer::Silence), why.into()))
    }

    fn audit(&self, why: &str) {
        self.server.identity.audit(&format!("login failed for {}: {why}", self.pass.address()));
    }

    pub(super) fn reply_and_close(&mut self, reply: Answer, why: String) -> Outcome {
        self.unanswered.push_back(Outcome::Now(reply).into());
        Outcome::Now(Answer::Close(why))
    }

    fn take_sasl_request(&mut self, frame: Bytes) -> Option<Outcome> {
        let (header, rest) = RequestHeader::parse(frame).ok()?;
        if header.key == SaslHandshakeRequest::API.key {
            SaslHandshakeRequest::API.serves(header.version).then_some(())?;
            Some(self.shake_hands(&header.body(rest).ok()?, Responder::to(header)))
        } else {
            SaslAuthenticateRequest::API.serves(header.version).then_some(())?;
            Some(self.take_token(&header.body(rest).ok()?, Responder::to(header)))
        }
    }

    fn shake_hands(
        &mut self,
        SaslHandshakeRequest { mechanism }: &SaslHandshakeRequest,
        responder: Responder<SaslHandshakeRequest>,
    ) -> Outcome {
        let (error, is_bare) = (ErrorCode::ILLEGAL_SASL_STATE, responder.version() == 0);
        let Some(visit) = &mut self.visit else {
            return responder.now(&SaslHandshakeReply { error, mechanisms: Vec::new() });
        };
        let mechanisms = visit.mechanisms().names();
        let is_other = visit.user.as_ref().is_some_and(|(first, _)| first != mechanism);
        let (error, why) = match visit.mechanisms().begin(mechanism) {
            _ if visit.exchange.is_some() => (error, "it has begun to log in twice".to_owned()),
            _ if is_other => (error, "it has changed its mechanism".to_owned()),
            None => (
                ErrorCode::UNSUPPORTED_SASL_MECHANISM,
                format!("{} is not enabled", quoted(mechanism)),
            ),
            Some(exchange) => {
                visit.exchange = Some((exchange, is_bare));
                return responder.now(&SaslHandshakeReply { error: ErrorCode::NONE, mechanisms });
            }
        };
        self.audit(&why);
        self.reply_and_close(responder.answer(&SaslHandshakeReply { error, mechanisms }), why)
    }

    fn take_token(
        &mut self,
        request: &SaslAuthenticateRequest,
        responder: Responder<SaslAuthenticateRequest>,
    ) -> Outcome {
        let refused = |error, why: String| SaslAuthenticateReply {
            error,
            error_message: Some(why),
            ..Default::default()
        };
        if self.visit.as_ref().is_none_or(|visit| visit.exchange.is_none()) {
            let why = "No SaslHandshake has begun a login.";
            let reply = responder.answer(&refused(ErrorCode::ILLEGAL_SASL_STATE, why.into()));
            return match self.visit {
                Some(_) => self.reply_and_close(reply, "it has skipped the SASL handshake".into()),
                None => Outcome::Now(reply),
            };
        }
        match self.advance(&request.token) {
            Ok((token, session_lifetime_ms)) => responder.now(&SaslAuthenticateReply {
                token: token.into(),
                session_lifetime_ms,
                ..Default::default()
            }),
            Err(failure) => self.turn_away(failure, |message| {
                responder.answer(&refused(ErrorCode::SASL_AUTHENTICATION_FAILED, message))
            }),
        }
    }

    fn take_bare_token(&mut self, token: &[u8]) -> Outcome {
        match self.advance(token) {
            Ok((token, _)) => Outcome::Now(Answer::Reply(Frame::bare(&token))),
            Err(failure) => self.turn_away(failure, |_| Answer::Silence),
        }
    }

    /// The token to send back, and how long a login that is now complete will last.
    fn advance(&mut self, token: &[u8]) -> Result<(Vec<u8>, i64), Failure> {
        let visit = self.visit.as_mut().expect("an exchange is part of a visit");
        let (exchange, is_bare) = visit.exchange.take().expect("its caller has looked");
        let (session, mechanism) = (self.session.as_mut().expect(PRESENT), exchange.mechanism());
        let users = |name: &str, scram| session.credential(name, scram);
        let (token, Admission { user, lifetime }) =
            match visit.mechanisms().advance(exchange, token, &users, &visit.gate.host)? {
                Progress::Challenge(token, next) => {
                    visit.exchange = Some((next, is_bare));
                    return Ok((token, 0));
                }
                Progress::Admitted(token, admission) => (token, admission),
            };
        if visit.user.as_ref().is_some_and(|(_, first)| *first != user) {
            return Err(Failure::wrong(mechanism, &user, "the connection is another user's"));
        }
        session.meet(Sender::user(&user, self.pass.address()));
        visit.user = Some((mechanism, user));
        visit.expires_at = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        self.inbox.set_limit(USUAL_LIMIT_KEY, self.limits.max_request_bytes);
        Ok((token, lifetime.map_or(0, |it| it.as_millis().clamp(1, i64::MAX as u128) as i64)))
    }

    fn turn_away(&mut self, failure: Failure, reply: impl FnOnce(String) -> Answer) -> Outcome {
        let (message, cause) = match failure {
            Failure::Refused { message, cause } => (message, cause),
            // Clients give up for good on a refusal, and try again after a bare end.
            Failure::TooEarly => {
                return Outcome::Now(Answer::Close("this node has yet to load its users".into()));
            }
        };
        self.audit(&cause);
        let delay = self.visit.as_ref().map_or(Duration::ZERO, |it| it.mechanisms().failure_delay);
        let reply = reply(message);
        let late = async move {
            sleep(delay).await;
            reply
        };
        self.unanswered.push_back(Outcome::Later(Box::pin(late)).into());
        Outcome::Now(Answer::Close("its login has failed".into()))
    }
}
