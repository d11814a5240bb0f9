//! Compacted topics on real processes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod offsets;
mod replicas;
mod returns;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod table;
