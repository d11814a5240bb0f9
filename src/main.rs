//! The `tidemark` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    cli::Command::parse().run().unwrap_or_else(|failure| cli::report(&*failure))
}
