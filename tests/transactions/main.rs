//! Transactions on real processes. Each scenario waits for states, and asserts nothing about time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod checker;
#[path = "../exactly_once/mod.rs"]
mod exactly_once;
mod failover;
mod late;
#[path = "../support/net.rs"]
mod net;
mod operators;
#[allow(dead_code)]
#[path = "../support/random.rs"]
mod random;
mod scene;
#[path = "../support/mod.rs"]
mod support;
