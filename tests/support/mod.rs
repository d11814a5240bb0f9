//! Runs real `tidemark` processes on loopback, and speaks Kafka's protocol to them.
//!
//! Include it with `#[path = "../support/mod.rs"] mod support;`. No process outlives the test.

// Each crate that includes this uses a part of it.
#![allow(dead_code, unused_imports)]

mod client;
mod cluster;
mod connection;
mod consumer;
mod credentials;
mod pki;
mod ports;
mod process;
mod producer;
mod relocate;
mod sandbox;
mod secured;
mod wait;

pub use client::{Client, PartitionState};
pub use cluster::{COMBINED, Cluster, Role, SEPARATE};
pub use connection::{Connection, Fetched, Stored, TopicPartition};
pub use consumer::Consumer;
pub use credentials::{Credentials, Keyring, Login};
pub use pki::{Authority, replace_file};
pub use process::{Process, Signal, server, tidemark};
pub use producer::{ACKS_ALL, Outcome, Producer, Sequence, batch};
pub use relocate::relocate;
pub use sandbox::Sandbox;
pub use secured::MODULES;
pub use wait::{PATIENCE, try_wait_for, wait_for, wait_until};
