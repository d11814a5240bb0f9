//! How this node logs in at another.

use host::{BoxFuture, Host};

use super::scram::{self, Proving};
use super::{OAUTHBEARER, PLAIN, bearer};

/// Where a node gets its OAUTHBEARER tokens.
pub trait Tokens: Send + Sync {
    fn token(&self) -> BoxFuture<'_, Result<String, String>>;
}

pub enum Login {
    Plain { user: String, password: String },
    Scram(scram::Client),
    Bearer(Box<dyn Tokens>),
}

/// Only SCRAM has more to say after its first token.
pub(crate) struct Attempt<'a>(Option<(&'a scram::Client, Proving)>);

impl Login {
    pub(crate) fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain { .. } => PLAIN,
            Self::Scram(client) => client.scram.name(),
            Self::Bearer(_) => OAUTHBEARER,
        }
    }

    /// With the first token.
    pub(crate) async fn begin(&self, host: &Host) -> Result<(Attempt<'_>, Vec<u8>), String> {
        Ok(match self {
            Self::Plain { user, password } => {
                (Attempt(None), format!("\0{user}\0{password}").into())
            }
            Self::Bearer(tokens) => (Attempt(None), bearer::wrap(&tokens.token().await?)),
            Self::Scram(client) => {
                let (proving, first) = client.begin(host.random.bytes());
                (Attempt(Some((client, proving))), first)
            }
        })
    }
}

impl Attempt<'_> {
    /// `None` when the login is complete.
    pub fn answer(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, String> {
        self.0.as_mut().map_or(Ok(None), |(client, proving)| client.answer(proving, token))
    }
}
