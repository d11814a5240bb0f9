//! The controller quorum in service, on real processes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod describe;
mod founding;
mod operator;
mod outage;
mod refusals;
mod replace;
#[path = "../support/mod.rs"]
mod support;
