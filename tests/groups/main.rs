//! Consumer groups on real processes. Each scenario waits for states, and asserts nothing about time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod admin;
mod dev;
mod failover;
mod group;
#[path = "../support/mod.rs"]
mod support;
mod topic;
