//! `tidemark format`

use std::io;
use std::path::PathBuf;

use host::os::SocketOptions;
use tidemark::Directories;

use super::{load_settings, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The id that all nodes of the cluster share: any string
    #[arg(long, short = 't', value_name = "ID", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_id: String,
    /// The node's properties file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Succeed even if a directory is already formatted for this cluster
    #[arg(long, short = 'g')]
    ignore_formatted: bool,
    /// Check that this node is the only voter
    #[arg(long, short)]
    standalone: bool,
}

pub fn run(arguments: Arguments) -> io::Result<()> {
    let config = load_settings(arguments.config, Vec::new())?.config;
    if arguments.standalone && config.voters.iter().any(|voter| voter.id != config.node_id) {
        return Err(io::Error::other(
            "controller.quorum.voters names other nodes: leave out --standalone",
        ));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let _entered = runtime.enter();
    let mut directories = Directories::lock(&host::os::host(SocketOptions::default())?, &config)?;
    if directories.cluster_id() == Some(&arguments.cluster_id) && !arguments.ignore_formatted {
        return Err(io::Error::other(
            "this node's data is already formatted: start it with `tidemark server`, or pass --ignore-formatted",
        ));
    }
    for path in directories.format(&arguments.cluster_id)? {
        say(&format!(
            "Formatted {} for node {} of cluster {}",
            path.display(),
            config.node_id,
            arguments.cluster_id
        ));
    }
    Ok(())
}
