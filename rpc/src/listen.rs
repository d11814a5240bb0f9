//! Accepting connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use host::net::Listener;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::connection::Served;
use crate::{Identity, Session};

/// Running out of descriptors makes every accept fail at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `socket.request.max.bytes`
    pub max_request_bytes: usize,
    /// `connections.max.idle.ms`
    pub max_idle: Option<Duration>,
    /// Further ones wait in the listener's backlog, so that they cannot take the logs' descriptors.
    pub max_connections: usize,
}

/// Serves each connection on a task of its own. Dropping the future closes them all.
pub async fn serve<S: Session>(
    mut listener: Box<dyn Listener>,
    identity: Arc<Identity>,
    limits: Limits,
    mut new_session: impl FnMut(SocketAddr) -> S,
) {
    let mut connections = JoinSet::new();
    let mut has_warned = false;
    loop {
        let has_room = connections.len() < limits.max_connections.max(1);
        if !has_room && !std::mem::replace(&mut has_warned, true) {
            warn!(
                "port {} has {} connections, and further ones must wait: raise the limit on open files",
                listener.port(),
                connections.len()
            );
        }
        let (stream, peer) = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if has_room => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                    continue;
                }
            },
        };
        let served = Served::new(stream, new_session(peer), identity.clone(), limits);
        connections.spawn(async move {
            match served.run().await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    info!("closed the connection from {peer}: {error}");
                }
                Err(error) => debug!("the connection from {peer} ended: {error}"),
                Ok(()) => {}
            }
        });
    }
}
