//! The node's log, on standard error.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const LEVEL_VARIABLE: &str = "TIDEMARK_LOG";

pub fn start() -> io::Result<()> {
    let level = match std::env::var(LEVEL_VARIABLE).ok().filter(|text| !text.is_empty()) {
        None => LevelFilter::INFO,
        Some(text) => text.parse().map_err(|_| {
            io::Error::other(format!(
                "{LEVEL_VARIABLE} is {text:?}: use off, error, warn, info or debug"
            ))
        })?,
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // Libraries' own lines are left out: the node says what matters in its own words.
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("tidemark", level))
        .init();
    Ok(())
}
