//! How a broker looks for damage in its logs.

use std::time::Duration;

use super::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScrubConfig {
    /// `log.scrub.enable`
    pub is_enabled: bool,
    /// `log.scrub.interval.ms`
    pub interval: Duration,
    /// `log.scrub.max.bytes.per.second`
    pub bytes_per_second: u64,
}

impl ScrubConfig {
    pub fn new(settings: &Settings) -> Self {
        let number = |name| -> u64 {
            settings.text(name).parse().expect("the table gives a default, and a range that fits")
        };
        Self {
            is_enabled: settings.text("log.scrub.enable") == "true",
            interval: Duration::from_millis(number("log.scrub.interval.ms")),
            bytes_per_second: number("log.scrub.max.bytes.per.second"),
        }
    }
}
