//! Bytes that go bad on the disks of real processes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod last_copy;
mod repair;
mod scene;
#[path = "../support/mod.rs"]
mod support;
