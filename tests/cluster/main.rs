//! Scenarios on real processes. Each waits for states, and asserts nothing about time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod admin;
mod api_versions;
mod checks;
mod container;
mod dev;
mod disks;
mod examples;
mod format;
mod idempotence;
mod isr;
mod large;
mod moves;
mod promotion;
mod racks;
mod recovery;
mod refusals;
mod registration;
mod replays;
mod shutdown;
#[path = "../support/mod.rs"]
mod support;
mod topics;
