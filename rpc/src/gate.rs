//! What a listener asks of those who connect, and what this node shows when it dials one.

use std::collections::BTreeMap;
use std::sync::Arc;

use host::Host;

use crate::sasl::{Login, Mechanisms};
use crate::tls::Tls;

/// For a listener with TLS, SASL or both.
pub struct Gate {
    pub host: Host,
    pub tls: Option<Arc<Tls>>,
    pub sasl: Option<Mechanisms>,
    /// If not, the limits on the rate of connections come before the costly handshake.
    pub expects_nodes: bool,
}

/// The way through other nodes' listeners of one name.
#[derive(Default)]
pub struct Passage {
    pub tls: Option<Arc<Tls>>,
    pub login: Option<Login>,
}

#[derive(Default)]
pub struct Passages {
    /// The name of the controllers' listener.
    pub of_quorum: String,
    /// The name of this node's own listener for brokers.
    pub of_brokers: Option<String>,
    /// An error says what this node's settings lack. A name that is missing is plain text.
    pub by_listener: BTreeMap<String, Result<Passage, String>>,
}
