//! Connections, served and dialled: framing, reply order, limits, TLS and SASL.
//!
//! Requests are handled on their connection's task, in the order sent, and replies leave in that
//! order. A request that cannot be understood closes its own connection and nothing else.
//!
//! What clients can hold is bounded: connections by `seats`, requests that are being read by
//! `intake`, and all that follows by `backlog`. A small request takes no lock in any of them, and
//! other nodes are exempt from all.

mod aside;
mod backlog;
mod complaints;
mod connection;
mod dial;
mod frames;
mod gate;
mod identity;
mod intake;
mod listen;
mod rates;
pub mod sasl;
mod seats;
mod session;
pub mod tls;
mod traffic;
mod versions;
mod wrapping;

pub use dial::{CallError, ClientConnection, Connection, Peer};
pub use gate::{Gate, Passage, Passages};
pub use identity::Identity;
pub use listen::{Budgets, Limits, Server, serve};
pub use seats::{Cap, Caps};
pub use session::{
    Answer, Outcome, Responder, Route, Screen, Serve, Session, route, screened_route,
};
pub use traffic::{ApiTraffic, LATENCY_BOUNDS_MICROS};
