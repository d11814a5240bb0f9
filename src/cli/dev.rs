//! `tidemark dev`: a cluster of child processes on loopback, kept alive until Ctrl-C.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use host::Watch;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{say, termination};

const USUAL_PORT: u16 = 9092;
const USUAL_HTTP_PORT: u16 = 9641;
const MAX_VOTERS: u16 = 3;
/// Long enough to see the cluster carry on without the node.
const RESTART_DELAY: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_secs(20);
/// With an override of one of these, the console may need more than is known here, and is left off.
const CONSOLE_CONCERNS: [&str; 7] =
    ["advertised.", "authorizer.", "http.", "listener", "process.roles", "sasl.", "ssl."];

#[derive(clap::Args)]
pub struct Arguments {
    /// How many nodes to start
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    nodes: u16,
    /// Where to keep the data. Without it, the data is temporary
    #[arg(long, value_name = "D")]
    dir: Option<PathBuf>,
    /// The first node's port. The other nodes' follow it, and then the controllers'
    #[arg(long, default_value_t = USUAL_PORT, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
    /// A setting for every node
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

#[derive(Default)]
struct Progress {
    /// Of the nodes that have been ready: the id and the process id.
    ready: Vec<(u16, u32)>,
    is_stopping: bool,
}

struct Cluster {
    arguments: Arguments,
    program: PathBuf,
    dir: PathBuf,
    /// Of each node, or of none.
    http_ports: Vec<u16>,
    progress: Watch<Progress>,
}

pub fn run(arguments: Arguments) -> io::Result<()> {
    let mut temporary = None;
    let dir = match &arguments.dir {
        Some(dir) => dir.clone(),
        None => temporary
            .insert(tempfile::Builder::new().prefix("tidemark-dev-").tempdir()?)
            .path()
            .to_owned(),
    };
    let (program, progress) = (std::env::current_exe()?, Watch::default());
    let mut cluster = Cluster { arguments, program, dir, http_ports: Vec::new(), progress };
    cluster.check()?;
    cluster.http_ports = cluster.choose_http_ports()?;
    // One thread: a child is tied to the thread that started it.
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(Arc::new(cluster).run())
}

impl Cluster {
    fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        1..=self.arguments.nodes
    }

    fn voter_count(&self) -> u16 {
        self.arguments.nodes.min(MAX_VOTERS)
    }

    fn address(&self, id: u16) -> String {
        format!("127.0.0.1:{}", self.arguments.port + id - 1)
    }

    fn controller_address(&self, id: u16) -> String {
        self.address(self.arguments.nodes + id)
    }

    fn check(&self) -> io::Result<()> {
        if self.dir.to_str().is_none_or(|dir| dir.contains(',')) {
            return Err(io::Error::other(
                "log.dirs cannot hold a path with a comma, or one that is not Unicode: choose another --dir",
            ));
        }
        for port in (self.arguments.port..).take((self.arguments.nodes + self.voter_count()).into())
        {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
                io::Error::other(format!("cannot listen on port {port}: {error}; stop the process that has it, or pass --port"))
            })?;
        }
        Ok(())
    }

    /// Any free port stands in for one that is taken, and for all beside --port, whose neighbours may be
    /// meant for another cluster.
    fn choose_http_ports(&self) -> io::Result<Vec<u16>> {
        let Arguments { port, nodes, overrides, .. } = &self.arguments;
        if overrides
            .iter()
            .any(|it| CONSOLE_CONCERNS.iter().any(|key| it.trim_start().starts_with(key)))
        {
            return Ok(Vec::new());
        }
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let wanted =
            (0..*nodes).map(|at| if *port == USUAL_PORT { USUAL_HTTP_PORT + at } else { 0 });
        let held: Vec<_> =
            wanted.map(|port| bind(port).or_else(|_| bind(0))).collect::<Result<_, _>>()?;
        held.iter().map(|it| Ok(it.local_addr()?.port())).collect()
    }

    fn settings(&self, id: u16) -> Vec<String> {
        let voters =
            (1..=self.voter_count()).map(|id| format!("{id}@{}", self.controller_address(id)));
        let clients = format!("PLAINTEXT://{}", self.address(id));
        let (roles, listeners) = match id <= self.voter_count() {
            true => (
                "broker,controller",
                format!("{clients},CONTROLLER://{}", self.controller_address(id)),
            ),
            false => ("broker", clients.clone()),
        };
        let own = [
            format!("default.replication.factor={}", self.arguments.nodes.min(3)),
            format!("min.insync.replicas={}", self.arguments.nodes.min(2)),
            "group.initial.rebalance.delay.ms=0".to_owned(),
            format!("node.id={id}"),
            format!("process.roles={roles}"),
            format!("listeners={listeners}"),
            format!("advertised.listeners={clients}"),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.voters={}", voters.collect::<Vec<_>>().join(",")),
            format!("log.dirs={}", self.dir.join(format!("node-{id}")).display()),
        ];
        let http = self.http_ports.get(usize::from(id) - 1).map(|port| {
            [format!("http.listen=127.0.0.1:{port}"), "console.enable=true".to_owned()]
        });
        own.into_iter()
            .chain(http.into_iter().flatten())
            .chain(self.arguments.overrides.iter().cloned())
            .collect()
    }

    async fn run(self: Arc<Self>) -> io::Result<()> {
        let terminated = termination()?;
        let mut keepers: JoinSet<_> = self.ids().map(|id| self.clone().keep_alive(id)).collect();
        let welcome = async {
            self.progress.wait_until(|progress| progress.ready.len() == self.ids().count()).await;
            say(&self.welcome(self.arguments.dir.as_deref()));
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            () = terminated => Ok(()),
            Some(failed) = keepers.join_next() => failed?,
            never = welcome => never,
        };
        self.progress.update(|progress| progress.is_stopping = true);
        keepers.join_all().await;
        outcome
    }

    /// Fails if the node cannot start at all.
    async fn keep_alive(self: Arc<Self>, id: u16) -> io::Result<()> {
        loop {
            let status = self.run_once(id).await?;
            if self.progress.read(|progress| progress.is_stopping) {
                return Ok(());
            }
            if !self.has_been_ready(id) {
                return Err(io::Error::other(format!(
                    "node {id} could not start ({status}): its last line says why"
                )));
            }
            say(&format!(
                "Node {id} has ended ({status}). It restarts in {} s.",
                RESTART_DELAY.as_secs()
            ));
            tokio::select! {
                biased;
                () = self.stopping() => return Ok(()),
                () = sleep(RESTART_DELAY) => {}
            }
        }
    }

    fn has_been_ready(&self, id: u16) -> bool {
        self.progress.read(|progress| progress.ready.iter().any(|&(ready, _)| ready == id))
    }

    async fn stopping(&self) {
        self.progress.wait_until(|progress| progress.is_stopping).await;
    }

    async fn run_once(&self, id: u16) -> io::Result<ExitStatus> {
        let mut command = Command::new(&self.program);
        command
            .args(["server", "--supervised"])
            .args(self.settings(id).iter().flat_map(|it| ["--override", it]));
        // Variables meant for another Kafka on this machine would contradict these settings.
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("KAFKA_") || name == "CLUSTER_ID" {
                command.env_remove(name);
            }
        }
        // In a group of its own, so that Ctrl-C reaches only the parent.
        command.process_group(0).kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (input, process_id) = (child.stdin.take(), child.id().unwrap_or(0));
        let log = each_line(child.stderr.take(), |line| say(&format!("[node {id}] {line}")));
        let readiness = each_line(child.stdout.take(), |_| match self.has_been_ready(id) {
            true => {
                say(&format!("Node {id} is back at {}, as process {process_id}.", self.address(id)))
            }
            false => self.progress.update(|progress| progress.ready.push((id, process_id))),
        });
        let end = async {
            tokio::select! {
                biased;
                status = child.wait() => return status,
                () = self.stopping() => drop(input),
            }
            // Temporary data is not worth a sync.
            let patience =
                if self.arguments.dir.is_some() { STOP_PATIENCE } else { Duration::ZERO };
            if timeout(patience, child.wait()).await.is_err() {
                child.kill().await?;
            }
            child.wait().await
        };
        tokio::join!(end, log, readiness).0
    }

    fn welcome(&self, kept_in: Option<&Path>) -> String {
        let mut ready = self.progress.read(|progress| progress.ready.clone());
        ready.sort_unstable();
        let rows: String = ready
            .iter()
            .map(|&(id, process)| format!("  {id:<6}{:<18}{process}\n", self.address(id)))
            .collect();
        let (first, victim) = (self.address(1), ready.last().map_or(0, |&(_, process)| process));
        let data = match kept_in {
            Some(dir) => format!("The data stays in {}.", dir.display()),
            None => "The data is temporary; --dir keeps it.".to_owned(),
        };
        let console = self
            .http_ports
            .first()
            .map(|port| format!("The console is at http://127.0.0.1:{port}\n\n"));
        let console = console.unwrap_or_default();
        format!(
            "\nTidemark is ready.\n\n  node  address           process\n{rows}\n{console}Try:\n\n  \
             echo hello | tidemark produce greetings -b {first}\n  \
             tidemark consume greetings --exit -b {first}\n  \
             kcat -b {first} -C -t greetings -e\n  \
             kafka-topics.sh --bootstrap-server {first} --describe\n  \
             kill -9 {victim}    # nothing is lost, and the node comes back\n\n\
             Ctrl-C stops the cluster. {data}\n"
        )
    }
}

async fn each_line(output: Option<impl AsyncRead + Unpin>, mut take: impl FnMut(&str)) {
    let Some(output) = output else { return };
    let mut lines = BufReader::new(output).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        take(&String::from_utf8_lossy(&line));
    }
}
