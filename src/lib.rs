//! Wires one node together from its parts, on whatever [`host::Host`] it is given.
//!
//! This library exists for the binary and its tests. The supported interface is the wire protocol,
//! the command line, the settings, the metrics and the stored files.

mod allowance;
pub mod config;
mod directories;
mod http;
mod limits;
mod node;
pub mod security;
pub mod text;

pub use allowance::Allowance;
pub use directories::Directories;
pub use node::{Node, Stop};
