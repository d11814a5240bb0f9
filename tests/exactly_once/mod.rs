//! Transactional clients of both protocols, and the check of what they did. The simulator, the tests on
//! real processes and the benchmark each bring their own [`Net`].

// Each crate that includes this uses a part of it.
#![allow(dead_code, unused_imports)]

mod check;
mod client;
mod lane;
mod reader;
mod transactor;

pub use check::{Attempt, Final, Outcome, Seen, anomalies};
pub use client::{Client, Failure, Net, Place, Target};
pub use lane::{FLOW, TABLE, Works};
pub use reader::Page;
pub use transactor::{Transactor, Version};
