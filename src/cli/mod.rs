//! The command line. Unlike a node, it may reach the operating system directly.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod acl;
mod check;
mod cluster;
mod config;
mod consume;
mod dev;
mod first_user;
mod format;
mod group;
mod log;
mod logging;
mod output;
mod produce;
mod rebalance;
mod remote;
mod server;
mod spool;
mod topic;
mod user;
mod values;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use tidemark::config::{Loaded, Sources, load};
use tidemark::text::shown;
use tokio::signal::unix::{SignalKind, signal};

type Failure = Box<dyn Error>;
type Outcome<T = ()> = Result<T, Failure>;

/// The command worked, and its answer is no. 1 is for a failure, and 2 for wrong arguments.
const EXIT_NO: u8 = 3;

/// One binary that replaces an Apache Kafka cluster.
#[derive(clap::Parser)]
#[command(
    name = "tidemark",
    version,
    after_help = "Examples:
  tidemark dev
  echo hello | tidemark produce greetings
  tidemark consume greetings --exit
  tidemark cluster status"
)]
pub enum Command {
    /// Start a cluster on this machine, to try things out
    #[command(after_help = "Example:\n  tidemark dev --nodes 5 --dir data")]
    Dev(dev::Arguments),
    /// Prepare a node's data directories, as kafka-storage.sh format does
    #[command(
        after_help = "Example:\n  tidemark format --cluster-id shop --config server.properties"
    )]
    Format(format::Arguments),
    /// Run one node
    #[command(
        after_help = "Example:\n  tidemark server server.properties --override http.listen=:9640"
    )]
    Server(server::Arguments),
    /// Create, list, describe, alter and delete topics
    #[command(after_help = "Examples:
  tidemark topic create events --partitions 6 --set retention.ms=86400000
  tidemark topic describe events --json")]
    Topic(remote::Arguments<topic::Action>),
    /// Write each line of standard input as a record
    Produce(produce::Arguments),
    /// Print a topic's records
    Consume(consume::Arguments),
    /// See consumer groups and their lag, and move their offsets
    #[command(after_help = "Examples:
  tidemark group describe billing
  tidemark group reset billing --to 1h")]
    Group(remote::Arguments<group::Action>),
    /// Check a cluster's health, and move replicas between its brokers
    #[command(after_help = "Examples:
  tidemark cluster status
  tidemark cluster can-stop 2 && systemctl restart tidemark
  tidemark cluster balance --throttle 100MiB")]
    Cluster(remote::Arguments<cluster::Action>),
    /// Read and change settings, and check a properties file
    #[command(after_help = "Examples:
  tidemark config get --topic events
  tidemark config set --cluster min.insync.replicas=2
  tidemark config check server.properties")]
    Config(remote::Arguments<config::Action>),
    /// List, create and delete access rules
    #[command(after_help = "Examples:
  tidemark acl create --principal User:app --topic orders- --prefixed --operation read,write
  tidemark acl list --principal User:app")]
    Acl(remote::Arguments<acl::Action>),
    /// List, set and delete SCRAM users
    #[command(after_help = "Examples:
  tidemark user set alice
  tidemark user list")]
    User(remote::Arguments<user::Action>),
    /// Read and verify segment files, without a cluster
    Log(log::Arguments),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(tidemark completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn run(self) -> Outcome<ExitCode> {
        match self {
            Self::Dev(arguments) => dev::run(arguments)?,
            Self::Format(arguments) => format::run(arguments)?,
            Self::Server(arguments) => server::run(arguments)?,
            Self::Topic(arguments) => topic::run(arguments)?,
            Self::Produce(arguments) => produce::run(arguments)?,
            Self::Consume(arguments) => consume::run(arguments)?,
            Self::Group(arguments) => group::run(arguments)?,
            Self::Cluster(arguments) => return cluster::run(arguments),
            Self::Config(arguments) => return config::run(arguments),
            Self::Acl(arguments) => acl::run(arguments)?,
            Self::User(arguments) => user::run(arguments)?,
            Self::Log(arguments) => return log::run(arguments),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tidemark", &mut script);
                output::write(&script)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn report(failure: &(dyn Error + 'static)) -> ExitCode {
    if failure.is::<output::Closed>() {
        return ExitCode::SUCCESS;
    } else if logging::is_json() {
        tracing::error!("{failure}");
    } else {
        let _ = writeln!(io::stderr(), "error: {}", shown(failure.to_string()));
    }
    ExitCode::FAILURE
}

/// The status of a command that answers yes or no. It holds even if nobody has read the words.
fn verdict(is_yes: bool, printed: Outcome) -> Outcome<ExitCode> {
    match printed {
        Err(failure) if !failure.is::<output::Closed>() => Err(failure),
        _ => Ok(if is_yes { ExitCode::SUCCESS } else { EXIT_NO.into() }),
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
