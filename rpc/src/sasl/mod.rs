//! SASL's mechanisms, for a listener and for a node that dials one.

mod bearer;
mod jwt;
mod login;
mod plain;
pub mod scram;

use std::sync::Arc;
use std::time::Duration;

use host::Host;
use protocol::quoted;
use protocol::scram::{Credential, Scram};

pub use jwt::{Issuer, KeySet};
pub use login::{Login, Tokens};
pub use plain::Passwords;

pub const PLAIN: &str = "PLAIN";
pub const OAUTHBEARER: &str = "OAUTHBEARER";

/// What a server knows of a SCRAM user.
pub enum Lookup {
    Found(Arc<Credential>),
    Unknown,
    /// It has yet to load its users.
    TooEarly,
}

pub enum Mechanism {
    Plain(Passwords),
    Scram(Scram),
    Bearer(Arc<Issuer>),
}

/// Those of one listener.
pub struct Mechanisms {
    /// Each with its `connections.max.reauth.ms`.
    pub enabled: Vec<(Mechanism, Option<Duration>)>,
    /// The user as whom this node logs in at such listeners. Until the users are loaded it stands in
    /// for them, or the controllers that hold them could never meet.
    pub own_user: Option<(String, Scram, Arc<Credential>)>,
    /// Makes up the salts of users that do not exist.
    pub decoy_key: [u8; 16],
    /// Until the login is complete.
    pub max_frame_bytes: usize,
    pub failure_delay: Duration,
}

/// A login that is under way.
pub(crate) struct Exchange {
    /// Among the enabled mechanisms.
    place: usize,
    mechanism: &'static str,
    challenged: Option<scram::Challenged>,
}

/// Each has the token for the client.
pub(crate) enum Progress {
    Challenge(Vec<u8>, Exchange),
    Admitted(Vec<u8>, Admission),
}

pub(crate) struct Admission {
    pub user: String,
    pub lifetime: Option<Duration>,
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The client gets the message, which gives nothing away. The cause is for the audit log.
    Refused {
        message: String,
        cause: String,
    },
    TooEarly,
}

impl Failure {
    pub fn wrong(mechanism: &str, user: &str, why: &str) -> Self {
        Self::Refused {
            message: format!(
                "Authentication failed: invalid credentials with SASL mechanism {mechanism}"
            ),
            cause: format!("{mechanism} as {}: {why}", quoted(user)),
        }
    }

    fn malformed(mechanism: &str) -> Self {
        let cause = format!("the message is not one of {mechanism}");
        Self::Refused { message: format!("Authentication failed: {cause}"), cause }
    }
}

impl Mechanism {
    fn name(&self) -> &'static str {
        match self {
            Self::Plain(_) => PLAIN,
            Self::Scram(scram) => scram.name(),
            Self::Bearer(_) => OAUTHBEARER,
        }
    }
}

impl Exchange {
    pub fn mechanism(&self) -> &'static str {
        self.mechanism
    }
}

impl Mechanisms {
    pub(crate) fn names(&self) -> Vec<String> {
        self.enabled.iter().map(|it| it.0.name().to_owned()).collect()
    }

    pub(crate) fn begin(&self, name: &str) -> Option<Exchange> {
        let place = self.enabled.iter().position(|it| it.0.name() == name)?;
        Some(Exchange { place, mechanism: self.enabled[place].0.name(), challenged: None })
    }

    pub(crate) fn advance(
        &self,
        exchange: Exchange,
        token: &[u8],
        users: &dyn Fn(&str, Scram) -> Lookup,
        host: &Host,
    ) -> Result<Progress, Failure> {
        let (mechanism, lifetime) = &self.enabled[exchange.place];
        let text = str::from_utf8(token).map_err(|_| Failure::malformed(exchange.mechanism))?;
        let admitted =
            |token, user, lifetime| Progress::Admitted(token, Admission { user, lifetime });
        match (mechanism, exchange.challenged) {
            (Mechanism::Plain(passwords), _) => {
                Ok(admitted(Vec::new(), passwords.check(text)?, *lifetime))
            }
            (Mechanism::Bearer(issuer), _) => {
                let (user, left) = bearer::check(text, issuer, host.clock.wall_ms())?;
                Ok(admitted(Vec::new(), user, Some(lifetime.map_or(left, |most| most.min(left)))))
            }
            (&Mechanism::Scram(scram), None) => {
                let find = |name: &str| self.credential(name, scram, users);
                let (token, challenged) =
                    scram::challenge(scram, text, find, &self.decoy_key, host)?;
                Ok(Progress::Challenge(
                    token,
                    Exchange { challenged: Some(challenged), ..exchange },
                ))
            }
            (Mechanism::Scram(_), Some(challenged)) => {
                let (token, user) = challenged.verify(text)?;
                Ok(admitted(token, user, *lifetime))
            }
        }
    }

    fn credential(
        &self,
        name: &str,
        scram: Scram,
        users: &dyn Fn(&str, Scram) -> Lookup,
    ) -> Lookup {
        match (users(name, scram), &self.own_user) {
            (Lookup::TooEarly, Some(own)) if (&*own.0, own.1) == (name, scram) => {
                Lookup::Found(own.2.clone())
            }
            (lookup, _) => lookup,
        }
    }
}

/// The name for which the client wants to act, if any, and what follows the header of RFC 5801.
fn split_header(text: &str) -> Option<(Option<String>, &str)> {
    let (wish, rest) = text.strip_prefix("n,").or(text.strip_prefix("y,"))?.split_once(',')?;
    match wish {
        "" => Some((None, rest)),
        _ => Some((Some(unescape(wish.strip_prefix("a=")?)?), rest)),
    }
}

fn unescape(name: &str) -> Option<String> {
    let is_sound = name.split('=').skip(1).all(|it| it.starts_with("2C") || it.starts_with("3D"));
    (is_sound && !name.is_empty()).then(|| name.replace("=2C", ",").replace("=3D", "="))
}
