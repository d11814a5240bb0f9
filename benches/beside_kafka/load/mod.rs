//! The clients. They share the cores with the nodes, so they do as little as a client can, and yet
//! they check every reply: a product that loses or refuses records ends the run.

mod batches;
mod fill;
mod flood;
mod link;
mod outbox;
mod paced;
mod reader;
mod schedule;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;

pub use batches::Content;
pub use fill::write_to_each;
pub use flood::{Flood, Shape, Spread, Until, Written};
pub use paced::Paced;
pub use reader::Reader;

pub const MIB: f64 = (1 << 20) as f64;
pub const GIB: f64 = (1 << 30) as f64;

/// In microseconds, to three digits.
pub struct Delays(Histogram<u64>);

impl Default for Delays {
    fn default() -> Self {
        Self(Histogram::new(3).unwrap())
    }
}

impl Delays {
    fn add(&mut self, delay: Duration) {
        self.0.record(delay.as_micros() as u64).unwrap();
    }

    pub fn percentile_ms(&self, percentile: f64) -> f64 {
        assert!(!self.0.is_empty(), "the load was too short for any record to be timed");
        self.0.value_at_percentile(percentile) as f64 / 1000.0
    }
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// One thread serves all connections of a load.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
