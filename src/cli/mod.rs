//! The command line. Unlike a node, it may reach the operating system directly.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod dev;
mod first_user;
mod format;
mod logging;
mod server;

use std::io::{self, Write};
use std::path::PathBuf;

use tidemark::config::{Loaded, Sources, load};
use tokio::signal::unix::{SignalKind, signal};

/// One binary that replaces an Apache Kafka cluster.
#[derive(clap::Parser)]
#[command(name = "tidemark", version)]
pub enum Command {
    /// Start a cluster on this machine, to try things out
    Dev(dev::Arguments),
    /// Prepare a node's data directories, as kafka-storage.sh format does
    Format(format::Arguments),
    /// Run one node
    Server(server::Arguments),
}

impl Command {
    pub fn run(self) -> io::Result<()> {
        match self {
            Self::Dev(arguments) => dev::run(arguments),
            Self::Format(arguments) => format::run(arguments),
            Self::Server(arguments) => server::run(arguments),
        }
    }
}

fn load_settings(file: Option<PathBuf>, overrides: Vec<String>) -> io::Result<Loaded> {
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    load(&Sources { file, environment, overrides }).map_err(io::Error::other)
}

/// Catches SIGTERM and SIGINT from now on. The future ends with the first.
fn termination() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Prints a line. A reader that has gone away is no reason to stop.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
