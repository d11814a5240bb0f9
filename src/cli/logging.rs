//! The node's log, on standard error.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const LEVEL_VARIABLE: &str = "TIDEMARK_LOG";
/// Names a file that takes failed logins and denials, whatever the level.
const AUDIT_VARIABLE: &str = "TIDEMARK_AUDIT_LOG";
const AUDIT_TARGET: &str = "tidemark::audit";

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
    let mut targets = Targets::new().with_target("tidemark", level);
    let audit = std::env::var_os(AUDIT_VARIABLE).filter(|path| !path.is_empty()).map(|path| {
        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        opened.map_err(|error| {
            io::Error::other(format!(
                "{AUDIT_VARIABLE} is {path:?}, which cannot be written: {error}"
            ))
        })
    });
    let audit = audit.transpose()?.map(|file| {
        let layer = tracing_subscriber::fmt::layer().with_writer(Arc::new(file)).with_target(false);
        layer.with_filter(Targets::new().with_target(AUDIT_TARGET, LevelFilter::WARN))
    });
    if audit.is_some() {
        targets = targets.with_target(AUDIT_TARGET, LevelFilter::OFF);
    }
    tracing_subscriber::registry().with(lines.with_filter(targets)).with(audit).init();
    Ok(())
}
