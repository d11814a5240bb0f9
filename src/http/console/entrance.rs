//! From a browser's login to a client of the cluster that has that user's rights.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use client::{Client, Error, Options};
use host::{BoxFuture, Host};
use parking_lot::Mutex;
use protocol::Address;
use protocol::scram::Scram;
use ring::digest::{SHA256, digest};
use rpc::Passage;
use rpc::sasl::{Login, OAUTHBEARER, PLAIN, Tokens, scram};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::security::ConsoleWay;

/// The page must follow a fail-over, and so does not wait for a frozen broker.
const PATIENCE: Duration = Duration::from_millis(1500);
/// A password that has been changed works for this long.
const LOGIN_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LOGINS: usize = 32;
/// Each holds a connection to the broker, which delays its refusal of a wrong password.
const MAX_CHECKS_AT_ONCE: usize = 16;

/// By a digest of the credentials, with when they were checked.
type Logins = BTreeMap<Vec<u8>, (Instant, Arc<Client>)>;

pub struct Entrance {
    host: Host,
    way: ConsoleWay,
    bootstrap: Vec<Address>,
    logins: Mutex<Logins>,
    checking: Semaphore,
}

struct GivenToken(String);

impl Tokens for GivenToken {
    fn token(&self) -> BoxFuture<'_, Result<String, String>> {
        Box::pin(async { Ok(self.0.clone()) })
    }
}

impl Entrance {
    pub fn new(host: Host, way: ConsoleWay, bootstrap: Vec<Address>) -> Self {
        Self {
            host,
            way,
            bootstrap,
            logins: Mutex::default(),
            checking: Semaphore::new(MAX_CHECKS_AT_ONCE),
        }
    }

    pub fn is_open(&self) -> bool {
        self.way.mechanisms.is_empty()
    }

    /// `None` if the Authorization header is missing or wrong.
    pub async fn admit(&self, authorization: Option<&str>) -> Result<Option<Arc<Client>>, Error> {
        let authorization = authorization.filter(|_| !self.is_open()).unwrap_or_default();
        let key = digest(&SHA256, authorization.as_bytes()).as_ref().to_vec();
        if let Some(client) = self.known(&key) {
            return Ok(Some(client));
        } else if self.is_open() {
            return Ok(Some(self.keep(key, self.client(None))));
        }
        let Some((user, password)) = basic(authorization) else { return Ok(None) };
        let _turn = self.checking.acquire().await;
        if let Some(client) = self.known(&key) {
            return Ok(Some(client));
        }
        for login in self.way.mechanisms.iter().filter_map(|it| login(it, &user, &password)) {
            let client = self.client(Some(login));
            match client.live_brokers().await {
                Ok(_) => return Ok(Some(self.keep(key, client))),
                Err(Error::Login { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn known(&self, key: &[u8]) -> Option<Arc<Client>> {
        let mut logins = self.logins.lock();
        logins.retain(|_, (checked, _)| checked.elapsed() < LOGIN_LIFETIME);
        logins.get(key).map(|(_, client)| client.clone())
    }

    fn keep(&self, key: Vec<u8>, client: Client) -> Arc<Client> {
        let (mut logins, client) = (self.logins.lock(), Arc::new(client));
        if logins.len() >= MAX_LOGINS {
            logins.pop_first();
        }
        logins.insert(key, (Instant::now(), client.clone()));
        client
    }

    fn client(&self, login: Option<Login>) -> Client {
        let options = Options {
            bootstrap: self.bootstrap.clone(),
            passage: Passage { tls: self.way.tls.clone(), login },
            client_id: "tidemark-console".into(),
            patience: PATIENCE,
        };
        Client::new(self.host.clone(), options)
    }
}

fn basic(authorization: &str) -> Option<(String, String)> {
    let (_, encoded) =
        authorization.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
    let text = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    text.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

/// A token takes the password's place.
fn login(mechanism: &str, user: &str, password: &str) -> Option<Login> {
    match mechanism {
        PLAIN => Some(Login::Plain { user: user.into(), password: password.into() }),
        OAUTHBEARER => (password.matches('.').count() == 2)
            .then(|| Login::Bearer(Box::new(GivenToken(password.into())))),
        _ => Scram::from_name(mechanism)
            .map(|it| Login::Scram(scram::Client::new(it, user, password))),
    }
}
