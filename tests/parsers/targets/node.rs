//! A whole node in this thread and on paused time, started from a copy of a stored directory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};
use std::time::Duration;
use std::{fs, io, panic};

use bytes::Bytes;
use host::Host;
use host::net::Stream;
use metadata::settings::{NodeConfig, Settings};
use protocol::node::{Hello, is_node_api};
use protocol::{Api, Request, decode_reply};
use tidemark::{Allowance, Node, Stop};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::{machine, samples};

pub const HOST: &str = "127.84.77.1";
pub const BROKER_PORT: u16 = 20901;
pub const CONTROLLER_PORT: u16 = 20902;
const START_PATIENCE: Duration = Duration::from_secs(3);
const STOP_PATIENCE: Duration = Duration::from_secs(60);
/// A request may ask to wait for weeks, so one that is not answered is simply left.
const REPLY_PATIENCE: Duration = Duration::from_millis(100);
/// Long enough for a round of the broker's chores.
const CHORE_TIME: Duration = Duration::from_millis(600);

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// After a clean stop, and after a kill.
pub static STORED: LazyLock<[Files; 2]> = LazyLock::new(|| {
    let is_root = |dir: &&Path| dir.join("tests/stored").is_dir();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find(is_root).unwrap();
    ["clean", "killed"]
        .map(|copy| read_tree(&root.join("tests/stored/format-1").join(copy), "".as_ref()))
});

fn read_tree(root: &Path, below: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(root.join(below)).unwrap().map(Result::unwrap) {
        let name = below.join(entry.file_name());
        match entry.path().is_dir() {
            true => files.extend(read_tree(root, &name)),
            false => drop(files.insert(name, fs::read(entry.path()).unwrap())),
        }
    }
    files
}

pub fn write_tree(files: &Files, root: &Path) {
    for (name, bytes) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), bytes).unwrap();
    }
}

/// Starts a node on `files`, lets `visit` use it, and stops it. An error is the node's own reason for
/// not starting or not going on, or that it was never ready. A panic in any of its tasks is a panic here.
pub fn run(
    files: &Files,
    settings: &[(&str, &str)],
    visit: impl AsyncFnOnce(&Client),
) -> io::Result<()> {
    let dir = tempfile::Builder::new().prefix("tidemark-parsers-").tempdir().unwrap();
    let data_dir = dir.path().join("data");
    write_tree(files, &data_dir);
    let config = config(&data_dir, settings)?;
    let panics = count_panics();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let ended = runtime.unwrap().block_on(live(config, visit));
    assert_eq!(count_panics(), panics, "one of the node's tasks panicked");
    ended.inspect_err(|why| assert!(why.to_string().len() > 20, "`{why}` explains nothing"))
}

fn config(data_dir: &Path, settings: &[(&str, &str)]) -> io::Result<NodeConfig> {
    let listeners =
        format!("PLAINTEXT://{HOST}:{BROKER_PORT},CONTROLLER://{HOST}:{CONTROLLER_PORT}");
    let voters = format!("1@{HOST}:{CONTROLLER_PORT}");
    let usual = [
        ("node.id", "1"),
        ("process.roles", "broker,controller"),
        ("controller.listener.names", "CONTROLLER"),
        ("controller.quorum.voters", &voters),
        ("log.initial.task.delay.ms", "0"),
    ];
    let fixed = [("listeners", &*listeners), ("log.dirs", data_dir.to_str().unwrap())];
    let pairs =
        usual.iter().chain(settings).chain(&fixed).map(|&(key, value)| (key.into(), value.into()));
    Settings::parse(pairs).and_then(|(all, _)| NodeConfig::new(all)).map_err(io::Error::other)
}

/// Those on this thread so far. tokio keeps a task's panic to itself.
fn count_panics() -> usize {
    thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |details| {
            PANICS.set(PANICS.get() + 1);
            usual(details);
        }));
    });
    PANICS.get()
}

async fn live(config: NodeConfig, visit: impl AsyncFnOnce(&Client)) -> io::Result<()> {
    let (host, allowance) = (machine::host(), Allowance { descriptors: 1024, mappings: 1024 });
    let node = Node::start(host.clone(), config, None, allowance).await?;
    let ((ready, is_ready), (stop, is_stopped)) = (oneshot::channel(), oneshot::channel());
    let running = node.run(async { is_stopped.await.unwrap() }, || ready.send(()).unwrap_or(()));
    let mut was_ready = false;
    let visiting = async {
        was_ready = timeout(START_PATIENCE, is_ready).await.is_ok();
        visit(&Client(host)).await;
        sleep(CHORE_TIME).await;
        stop.send(Stop::InPlace).unwrap();
        sleep(STOP_PATIENCE).await;
        panic!("the node does not stop");
    };
    tokio::select! {
        biased;
        ended = running => ended?,
        () = visiting => {}
    }
    if was_ready { Ok(()) } else { Err(io::Error::other("the node never became ready")) }
}

pub struct Client(Host);

impl Client {
    /// On a connection of its own. `None` if that closes, or if the reply takes its time.
    pub async fn send(&self, port: u16, api: Api, version: i16, body: &[u8]) -> Option<Bytes> {
        let mut stream = self.0.network.connect(HOST, port).await.ok()?;
        if is_node_api(api.key) {
            exchange(&mut stream, Hello::API, 0, &Hello::API.encode(0, &Hello::default())).await?;
        }
        exchange(&mut stream, api, version, body).await
    }

    /// In the newest version, to the broker.
    pub async fn call<R: Request>(&self, request: &R) -> Option<R::Reply> {
        let version = R::API.newest;
        let frame =
            self.send(BROKER_PORT, R::API, version, &R::API.encode(version, request)).await?;
        Some(decode_reply::<R>(frame, version).unwrap().1)
    }

    /// Reads, searches and writes each stored log, and so uses all that was loaded at the start.
    pub async fn use_the_logs(&self) {
        self.call(&protocol::messages::MetadataRequest { topics: None, ..Default::default() })
            .await;
        for topic in samples::TOPICS {
            for offset in [0, 20, 44] {
                self.call(&samples::fetch(topic, offset)).await;
            }
            for timestamp in [-3, -2, -1, 0, 1_700_000_000_020] {
                self.call(&samples::list_offsets(topic, timestamp)).await;
            }
            self.call(&samples::epoch_end(topic)).await;
            self.call(&samples::produce(topic)).await;
            self.call(&samples::delete_records(topic)).await;
        }
        self.call(&protocol::messages::InitProducerIdRequest::default()).await;
        self.call(&samples::create_topics()).await;
    }
}

async fn exchange(
    stream: &mut Box<dyn Stream>,
    api: Api,
    version: i16,
    body: &[u8],
) -> Option<Bytes> {
    // After the key and the version: a correlation id, an empty client id, and perhaps no tags.
    let zeros = &[0; 7][..6 + usize::from(version >= api.first_flexible)];
    let request = [&api.key.to_be_bytes(), &version.to_be_bytes(), zeros, body].concat();
    let reply = async {
        stream.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).await?;
        let mut frame = vec![0; stream.read_u32().await? as usize];
        stream.read_exact(&mut frame).await.map(|_| frame.into())
    };
    timeout(REPLY_PATIENCE, reply).await.ok()?.ok()
}
