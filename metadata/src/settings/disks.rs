//! What a broker does about the faults of its disks.

use std::time::Duration;

use super::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskConfig {
    /// `log.dir.failure.timeout.ms`
    pub failure_timeout: Duration,
}

impl DiskConfig {
    pub fn new(settings: &Settings) -> Self {
        let number = |name| -> u64 {
            settings.text(name).parse().expect("the table gives a default, and a range that fits")
        };
        Self { failure_timeout: Duration::from_millis(number("log.dir.failure.timeout.ms")) }
    }
}
