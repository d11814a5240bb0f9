//! TLS by rustls, for one listener and for dialling its likes on other nodes.

mod jks;
mod names;
mod setup;
mod stores;
mod stream;
mod trust;

use std::io;
use std::sync::Arc;

use host::net::Stream;
use parking_lot::RwLock;
use rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use names::NameRules;
pub use setup::{ClientAuth, Policy, Setup};
pub use stores::{Certificates, OwnKey};
use stream::{ReadAhead, Secured};

/// What a connection encrypts before it waits for its socket.
const SEND_BUFFER_BYTES: usize = 128 << 10;

pub struct Tls {
    setup: RwLock<Arc<Setup>>,
    rules: NameRules,
}

impl Tls {
    pub fn new(setup: Setup, rules: NameRules) -> Self {
        Self { setup: RwLock::new(Arc::new(setup)), rules }
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.read().clone()
    }

    /// For connections from now on.
    pub fn replace(&self, setup: Setup) {
        *self.setup.write() = Arc::new(setup);
    }

    /// With the user that the client's certificate names, if there is one and it `wants_name`. What
    /// the client has done wrong is `InvalidData`.
    pub async fn accept(
        &self,
        stream: Box<dyn Stream>,
        wants_name: bool,
    ) -> io::Result<(Box<dyn Stream>, Option<String>)> {
        let config =
            self.setup().server.clone().ok_or_else(|| io::Error::other("there is no key"))?;
        let limit =
            |it: &mut rustls::ServerConnection| it.set_buffer_limit(Some(SEND_BUFFER_BYTES));
        let accepting = TlsAcceptor::from(config).accept_with(ReadAhead::new(stream), limit);
        let stream = accepting.await.map_err(explained)?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let name = certificate.filter(|_| wants_name).map(|it| self.rules.user_of(it)).transpose();
        let name = name.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))?;
        Ok((Box::new(Secured(stream)), name))
    }

    pub async fn connect(
        &self,
        stream: Box<dyn Stream>,
        host: &str,
    ) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let config = self.setup().client.clone().map_err(io::Error::other)?;
        let connecting = TlsConnector::from(config).connect(name, ReadAhead::new(stream));
        Ok(Box::new(Secured(connecting.await.map_err(explained)?)))
    }
}

/// rustls's words may quote a certificate, and some of them name no cure.
fn explained(error: io::Error) -> io::Error {
    let words = error.to_string();
    let cures = [
        ("InvalidContentType", "it does not speak TLS, and this listener needs it"),
        ("UnknownIssuer", "its certificate is not signed by any in the truststore"),
        (
            "UnsupportedCertVersion",
            "its certificate is of X.509 version 1: issue it again with an extension",
        ),
        ("CaUsedAsEndEntity", "its certificate is an authority's: issue one with CA:FALSE"),
    ];
    let cure = cures.into_iter().find(|(word, _)| words.contains(word));
    io::Error::new(
        error.kind(),
        cure.map_or_else(|| protocol::quoted(&words), |it| it.1.to_owned()),
    )
}
