//! From a new connection to a known sender: a seat, a turn, the TLS handshake and the login.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use protocol::Sender;
use tokio::io::empty;
use tokio::time::{sleep, timeout};

use super::login::Visit;
use super::read_ahead::ReadAhead;
use super::reading::is_hello;
use super::{Served, refusal};
use crate::seats::GUEST_PATIENCE;
use crate::{Gate, Session};

/// For the first byte, and then for the handshake and the login together.
const PATIENCE: Duration = Duration::from_secs(10);

impl<S: Session> Served<S> {
    /// False if the other end has left.
    pub(super) async fn pass_gate(&mut self, gate: &Arc<Gate>) -> io::Result<bool> {
        let mut stream = ReadAhead::new(std::mem::replace(&mut self.stream, Box::new(empty())));
        let may_enter = self.approach(gate, &mut stream).await;
        self.stream = Box::new(stream);
        if !may_enter? {
            return Ok(false);
        }
        let patience = self.patience();
        let entered = timeout(patience, self.enter(gate)).await;
        if !matches!(entered, Ok(Ok(true))) {
            self.pass.note_failure();
        }
        entered.unwrap_or_else(|_| Err(too_slow(patience)))
    }

    fn patience(&self) -> Duration {
        if self.pass.is_guest() { GUEST_PATIENCE } else { PATIENCE }
    }

    /// All that comes before the costly handshake.
    async fn approach(&mut self, gate: &Gate, stream: &mut ReadAhead) -> io::Result<bool> {
        if let Some(patience) = self.pass.patience() {
            // A guest that speaks may be a node. A silent one must make room as on any listener.
            let may_stay = match gate.expects_nodes {
                true => timeout(patience, stream.await_first_byte()).await.is_ok(),
                false => timeout(patience, self.pass.await_seat()).await.is_ok(),
            };
            if !may_stay {
                self.pass.take_seat().map_err(refusal)?;
            }
        }
        if !timeout(PATIENCE, stream.await_first_byte()).await.map_err(|_| too_slow(PATIENCE))? {
            return Ok(false);
        }
        // Nodes are spared the line, unless handshakes or logins from their address have just failed.
        if gate.expects_nodes && !self.pass.has_failed_lately() {
            return Ok(true);
        }
        self.has_kept_pace = true;
        let paced = tokio::select! {
            biased;
            paced = self.pass.keep_pace() => paced,
            // Clients that time out and dial again would else lengthen the line faster than it moves.
            () = stream.await_end() => return Ok(false),
            () = sleep(GUEST_PATIENCE), if self.pass.is_guest() => {
                return Err(too_slow(GUEST_PATIENCE));
            }
        };
        if paced.is_err() && gate.expects_nodes {
            // To a node, an end at once would look like the death of this process.
            let _ = timeout(self.patience(), stream.await_end()).await;
        }
        paced.map(|()| true).map_err(refusal)
    }

    async fn enter(&mut self, gate: &Arc<Gate>) -> io::Result<bool> {
        let address = self.pass.address();
        if let Some(tls) = &gate.tls {
            let plain = std::mem::replace(&mut self.stream, Box::new(empty()));
            let accepted = tls.accept(plain, gate.sasl.is_none()).await;
            let (stream, name) = accepted.map_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    self.server.identity.audit(&format!("TLS failed for {address}: {error}"));
                }
                io::Error::other(error)
            })?;
            self.stream = stream;
            if let Some(name) = name {
                self.session().meet(Sender::user(&name, address));
            }
        }
        if let Some(mechanisms) = &gate.sasl {
            let most = mechanisms.max_frame_bytes.min(self.limits.max_request_bytes);
            self.inbox.set_limit("sasl.server.max.receive.size", most);
            self.visit = Some(Box::new(Visit::new(gate.clone())));
        }
        self.converse(true).await
    }

    /// A guest must then show at once that it is a node, or find a seat.
    pub(super) fn has_entered(&mut self) -> io::Result<bool> {
        if self.visit.as_ref().is_some_and(|visit| !visit.has_logged_in()) {
            return Ok(false);
        }
        match self.inbox.peek_frame() {
            _ if !self.pass.is_guest() => Ok(true),
            Some(frame) if !is_hello(frame, &self.server.identity) => {
                self.pass.take_seat().map(|()| true).map_err(refusal)
            }
            _ => Ok(false),
        }
    }
}

fn too_slow(patience: Duration) -> io::Error {
    refusal(format!("it has not authenticated within {patience:?}"))
}
