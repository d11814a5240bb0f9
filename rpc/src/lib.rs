//! Connections, served and dialled: framing, reply order and limits.
//!
//! Requests are handled on their connection's task, in the order sent, and replies leave in that
//! order. A request that cannot be understood closes its own connection and nothing else.

mod connection;
mod dial;
mod frames;
mod identity;
mod listen;
mod session;
mod versions;

pub use dial::{CallError, Connection, Peer};
pub use identity::Identity;
pub use listen::{Limits, serve};
pub use session::{Answer, Outcome, Responder, Route, Serve, Session, route};
