//! The node's log, on standard error.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const LEVEL_VARIABLE: &str = "TIDEMARK_LOG";
const FORMAT_VARIABLE: &str = "TIDEMARK_LOG_FORMAT";
/// Names a file that takes failed logins and denials, whatever the level.
const AUDIT_VARIABLE: &str = "TIDEMARK_AUDIT_LOG";
const AUDIT_TARGET: &str = "tidemark::audit";

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start() -> io::Result<()> {
    let level = match std::env::var(LEVEL_VARIABLE).ok().filter(|text| !text.is_empty()) {
        None => LevelFilter::INFO,
        Some(text) => text.parse().map_err(|_| {
            io::Error::other(format!(
                "{LEVEL_VARIABLE} is {text:?}: use off, error, warn, info or debug"
            ))
        })?,
    };
    let is_json = match std::env::var(FORMAT_VARIABLE).unwrap_or_default().as_str() {
        "" | "text" => false,
        "json" => true,
        text => {
            return Err(io::Error::other(format!(
                "{FORMAT_VARIABLE} is {text:?}: use text or json"
            )));
        }
    };
    let lines = lines_to(io::stderr, is_json);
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
        lines_to(Arc::new(file), is_json)
            .with_filter(Targets::new().with_target(AUDIT_TARGET, LevelFilter::WARN))
    });
    if audit.is_some() {
        targets = targets.with_target(AUDIT_TARGET, LevelFilter::OFF);
    }
    tracing_subscriber::registry().with(lines.with_filter(targets)).with(audit).init();
    IS_JSON.store(is_json, Relaxed);
    Ok(())
}

/// Whether even the last error must be a line of the log.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed) && tracing::enabled!(tracing::Level::ERROR)
}

fn lines_to<S, W>(writer: W, is_json: bool) -> Box<dyn Layer<S> + Send + Sync>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    if is_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() }
}
