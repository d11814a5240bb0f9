//! `tidemark server`

use std::io::{self, Read};
use std::path::PathBuf;

use host::os::SocketOptions;
use metadata::settings::Notice;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidemark::config::Loaded;
use tidemark::{Allowance, Node, Stop};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{load_settings, logging, say, termination};

/// For syncs, cuts and cold reads. More would only queue at the disk.
const MAX_BLOCKING_THREADS: usize = 32;
/// The kernel's default for `vm.max_map_count`.
const USUAL_MAX_MAPPINGS: usize = 65_530;
/// Their table takes 8 bytes each.
const PREPARED_DESCRIPTORS: usize = 1 << 15;

#[derive(clap::Args)]
pub struct Arguments {
    /// A Kafka server.properties file. KAFKA_* and KAFKA_CFG_* variables come before it
    file: Option<PathBuf>,
    /// A setting that comes before the variables and the file
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// For `tidemark dev`: say when ready, stop when standard input ends, and die with the parent
    #[arg(long, hide = true)]
    supervised: bool,
}

pub fn run(arguments: Arguments) -> io::Result<()> {
    if arguments.supervised {
        host::os::die_with_parent()?;
    }
    let allowance = allowance();
    grow_descriptor_table(allowance.descriptors);
    logging::start()?;
    let loaded = load_settings(arguments.file, arguments.overrides)?;
    // One core is left to Raft, background jobs and the kernel's write-back.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = loaded.config.network_threads.unwrap_or((cores - 1).max(1));
    // A lone worker has nobody to share tasks with. It takes them strictly in turn, so all the
    // requests that have come are appended before their followers are served.
    let mut runtime = match workers {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = runtime
        .worker_threads(workers)
        .thread_name("worker")
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let ended = runtime.block_on(runtime.spawn(serve(loaded, allowance, arguments.supervised)));
    runtime.shutdown_background();
    ended?
}

async fn serve(
    Loaded { config, cluster_id, notices }: Loaded,
    allowance: Allowance,
    is_supervised: bool,
) -> io::Result<()> {
    let terminated = termination()?;
    let host = host::os::host(SocketOptions {
        send_buffer_bytes: config.send_buffer_bytes,
        receive_buffer_bytes: config.receive_buffer_bytes,
        backlog: config.listen_backlog,
    })?;
    let node = Node::start(host, config, cluster_id, allowance).await?;
    for notice in notices {
        match notice {
            Notice::Info(line) => info!("{line}"),
            Notice::Warning(line) => warn!("{line}"),
        }
    }
    let stop = async {
        tokio::select! {
            biased;
            () = terminated => Stop::HandingOver,
            () = end_of_input(), if is_supervised => Stop::InPlace,
        }
    };
    node.run(stop, || {
        if is_supervised {
            say("ready")
        }
    })
    .await
}

async fn end_of_input() {
    let (ended, end) = oneshot::channel::<()>();
    std::thread::spawn(move || {
        let _ = io::stdin().read_to_end(&mut Vec::new());
        drop(ended);
    });
    let _ = end.await;
}

/// Raises the limit on descriptors as far as it goes.
fn allowance() -> Allowance {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize);
    let mappings = host::os::max_mappings().unwrap_or(USUAL_MAX_MAPPINGS).min(USUAL_MAX_MAPPINGS);
    Allowance { descriptors, mappings }
}

/// Once a process has threads, Linux stops the one that opens a file for tens of milliseconds each
/// time that the table doubles. It never shrinks.
fn grow_descriptor_table(most: usize) {
    let last = most.min(PREPARED_DESCRIPTORS).saturating_sub(1);
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), last as i32);
}
