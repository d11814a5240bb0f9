//! One served connection: read, handle, and reply in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use host::net::Stream;
use protocol::messages::ApiVersionsRequest;
use protocol::node::{Hello, is_node_api};
use protocol::{Request, RequestHeader};
use tokio::time::{Instant, Sleep, sleep};

use crate::frames::{Inbox, Outbox};
use crate::{Answer, Identity, Limits, Outcome, Responder, Session, versions};

/// Beyond either, the connection's requests wait in its socket.
const MAX_UNANSWERED: usize = 256;
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// How soon a quiet connection gives back a large buffer.
const SHORT_NAP: Duration = Duration::from_secs(1);
/// Also how long a client that has hung up can keep a long poll waiting.
const LONG_NAP: Duration = Duration::from_secs(30);

pub(crate) struct Served<S> {
    stream: Box<dyn Stream>,
    session: S,
    identity: Arc<Identity>,
    limits: Limits,
    inbox: Inbox,
    outbox: Outbox,
    unanswered: VecDeque<Outcome>,
    /// The peer has said Hello, and is not known to belong to another cluster.
    is_node: bool,
    hung_up: bool,
    closing: Option<String>,
    /// Bytes moved since the last nap ended. A flag costs less than a timer for each request.
    was_active: bool,
    last_active: Instant,
}

impl<S: Session> Served<S> {
    pub fn new(
        stream: Box<dyn Stream>,
        session: S,
        identity: Arc<Identity>,
        limits: Limits,
    ) -> Self {
        Self {
            stream,
            session,
            identity,
            limits,
            inbox: Inbox::new(limits.max_request_bytes),
            outbox: Outbox::default(),
            unanswered: VecDeque::new(),
            is_node: false,
            hung_up: false,
            closing: None,
            was_active: false,
            last_active: Instant::now(),
        }
    }

    pub async fn run(mut self) -> io::Result<()> {
        let mut nap = pin!(sleep(self.nap_length()));
        loop {
            while self.takes_requests() {
                let request = match self.inbox.take_frame() {
                    Ok(None) => break,
                    Ok(Some(frame)) => {
                        RequestHeader::parse(frame).map_err(|error| error.to_string())
                    }
                    Err(error) => Err(error.to_string()),
                };
                if let Ok((header, _)) = &request
                    && !is_node_api(header.key)
                    && let Some(ready) = self.session.hold_clients()
                    && !ready.await
                {
                    return Err(io::Error::other("this node is not ready for clients"));
                }
                let outcome = request.and_then(|(header, rest)| self.dispatch(header, rest));
                self.unanswered
                    .push_back(outcome.unwrap_or_else(|why| Outcome::Now(Answer::Close(why))));
            }
            if !poll_fn(|context| self.poll_progress(context, nap.as_mut())).await? {
                let refused = |why| Err(io::Error::new(io::ErrorKind::InvalidData, why));
                return self.closing.map_or(Ok(()), refused);
            }
        }
    }

    fn takes_requests(&self) -> bool {
        self.closing.is_none()
            && !matches!(
                self.unanswered.back(),
                Some(Outcome::Later(_) | Outcome::Now(Answer::Close(_)))
            )
            && self.unanswered.len() < MAX_UNANSWERED
            && self.outbox.unsent_bytes() < MAX_UNSENT_BYTES
    }

    fn dispatch(&mut self, header: RequestHeader, rest: Bytes) -> Result<Outcome, String> {
        let RequestHeader { key, version, .. } = header;
        let (api, outcome) = if key == ApiVersionsRequest::API.key {
            (ApiVersionsRequest::API, versions::answer(&self.session, &self.identity, header, rest))
        } else if key == Hello::API.key {
            (Hello::API, header.body(rest).map(|theirs| self.greet(header, &theirs)))
        } else {
            let route = S::ROUTES.iter().find(|route| route.api.key == key);
            let route = route
                .filter(|_| self.is_node || !is_node_api(key))
                .ok_or_else(|| format!("this listener does not serve API key {key}"))?;
            if !route.api.serves(version) {
                return Err(format!("{} v{version} is not served", route.api.name));
            }
            (route.api, (route.handle)(&mut self.session, header, rest))
        };
        outcome.map_err(|error| format!("in {} v{version}, {error}", api.name))
    }

    fn greet(&mut self, header: RequestHeader, theirs: &Hello) -> Outcome {
        self.is_node = !self.identity.is_foreign(theirs.cluster_id.as_deref());
        Responder::<Hello>::to(header).now(&self.identity.hello())
    }

    /// True when there is a request to handle, false when the connection is finished.
    fn poll_progress(
        &mut self,
        context: &mut Context<'_>,
        mut nap: Pin<&mut Sleep>,
    ) -> Poll<io::Result<bool>> {
        loop {
            self.poll_answers(context)?;
            // A bad size counts as a frame, so that it is refused in its turn.
            let has_frame = self.inbox.has_frame().unwrap_or(true);
            if has_frame && self.takes_requests() {
                return Poll::Ready(Ok(true));
            }
            let is_answered = self.unanswered.is_empty() && self.outbox.unsent_bytes() == 0;
            if is_answered && (self.hung_up || self.closing.is_some()) {
                return Poll::Ready(Ok(false));
            }
            let had_grown = self.inbox.has_grown();
            let wants_bytes = !has_frame && !self.hung_up;
            if wants_bytes
                && let Poll::Ready(open) = self.inbox.poll_fill(context, &mut *self.stream)?
            {
                (self.hung_up, self.was_active) = (!open, true);
                if self.inbox.has_grown() && !had_grown {
                    nap.as_mut().reset(Instant::now() + self.nap_length());
                }
            } else if nap.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            } else if self.has_idled_out() {
                return Poll::Ready(Ok(false));
            } else {
                nap.as_mut().reset(Instant::now() + self.nap_length());
            }
        }
    }

    /// Sends the answers that are ready, in order, as far as the socket takes them.
    fn poll_answers(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        loop {
            while self.outbox.unsent_bytes() < MAX_UNSENT_BYTES {
                match self.next_answer(context) {
                    Some(Answer::Reply(frame)) => self.outbox.push(frame),
                    Some(Answer::Silence) => {}
                    Some(Answer::Close(why)) => {
                        self.closing = Some(why);
                        self.unanswered.clear();
                    }
                    None => break,
                }
            }
            let unsent = self.outbox.unsent_bytes();
            let flushed = self.outbox.poll_flush(context, &mut *self.stream)?.is_ready();
            self.was_active |= self.outbox.unsent_bytes() < unsent;
            if !flushed || unsent < MAX_UNSENT_BYTES {
                return Ok(());
            }
        }
    }

    fn next_answer(&mut self, context: &mut Context<'_>) -> Option<Answer> {
        let answer = match self.unanswered.front_mut()? {
            Outcome::Now(answer) => std::mem::replace(answer, Answer::Silence),
            Outcome::Later(answer) | Outcome::Overlapped(answer) => {
                match answer.as_mut().poll(context) {
                    Poll::Ready(answer) => answer,
                    Poll::Pending => return None,
                }
            }
        };
        self.unanswered.pop_front();
        Some(answer)
    }

    fn nap_length(&self) -> Duration {
        let usual = if self.inbox.has_grown() { SHORT_NAP } else { LONG_NAP };
        self.limits
            .max_idle
            .map_or(usual, |max_idle| usual.min(max_idle / 4 + Duration::from_millis(1)))
    }

    /// Called at the end of each nap.
    fn has_idled_out(&mut self) -> bool {
        let now = Instant::now();
        if std::mem::take(&mut self.was_active) {
            self.last_active = now;
            return false;
        }
        self.inbox.shrink();
        let idle = now - self.last_active;
        (self.hung_up && idle >= LONG_NAP) || self.limits.max_idle.is_some_and(|max| idle >= max)
    }
}
