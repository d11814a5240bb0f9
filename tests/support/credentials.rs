//! What a connection shows to a secured listener.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use protocol::scram::Scram;
use rpc::sasl::scram;
use rustls::ClientConfig;

use super::Connection;

static USUAL: Mutex<BTreeMap<SocketAddr, Credentials>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Default)]
pub struct Credentials {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Login>,
}

#[derive(Clone)]
pub enum Login {
    Plain(String, String),
    Scram(Scram, String, String),
    Bearer(String),
}

/// While it lives, connections to its addresses use their credentials unless they are given others.
#[derive(Default)]
pub struct Keyring(Vec<SocketAddr>);

impl Keyring {
    pub fn add(
        &mut self,
        addresses: impl IntoIterator<Item = SocketAddr>,
        credentials: &Credentials,
    ) {
        for address in addresses {
            USUAL.lock().insert(address, credentials.clone());
            self.0.push(address);
        }
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        USUAL.lock().retain(|address, _| !self.0.contains(address));
    }
}

impl Credentials {
    pub fn usual_for(address: SocketAddr) -> Self {
        USUAL.lock().get(&address).cloned().unwrap_or_default()
    }
}

impl Login {
    /// With the password that tests give each user.
    pub fn of(user: &str) -> Self {
        Self::Plain(user.into(), format!("{user}-secret"))
    }
}

impl Connection {
    /// Gives the session's lifetime in milliseconds. A refusal is `PermissionDenied`.
    pub fn log_in(&mut self, login: &Login) -> io::Result<i64> {
        let refused = |why: String| io::Error::new(io::ErrorKind::PermissionDenied, why);
        let (mechanism, mut token, mut proving) = match login {
            Login::Plain(user, password) => ("PLAIN", format!("\0{user}\0{password}").into(), None),
            Login::Bearer(token) => {
                ("OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01").into(), None)
            }
            Login::Scram(scram, user, password) => {
                let client = scram::Client::new(*scram, user, password);
                let (proving, first) = client.begin([7; 16]);
                (scram.name(), first, Some((client, proving)))
            }
        };
        let shaken = self.call(&SaslHandshakeRequest { mechanism: mechanism.into() }, 1)?;
        if shaken.error.is_error() {
            return Err(refused(shaken.error.to_string()));
        }
        loop {
            let reply = self.call(&SaslAuthenticateRequest { token: token.into() }, 2)?;
            if reply.error.is_error() {
                return Err(refused(format!("{}: {}", reply.error, reply.error_message.unwrap())));
            }
            match proving.as_mut().and_then(|(client, it)| client.answer(it, &reply.token).unwrap())
            {
                Some(next) => token = next,
                None => return Ok(reply.session_lifetime_ms),
            }
        }
    }
}
