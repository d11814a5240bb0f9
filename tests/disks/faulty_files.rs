//! Real files whose syncs a test can intercept, and a node that runs on them in this process.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use host::files::{Entry, File, FileSystem, Mapping, Open};
use host::os::{OsFiles, SocketOptions};
use host::{BoxFuture, Host, Jobs};
use parking_lot::{Condvar, Mutex};
use tidemark::config::{Sources, load};
use tidemark::{Allowance, Node, Stop};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::support::PATIENCE;

type Interception = (PathBuf, Box<dyn FnOnce() -> io::Error + Send>);

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Open,
    Sync,
}

/// Holds up one kind of call on the segments in a directory.
pub struct Gate {
    call: Call,
    dir: PathBuf,
    /// Whether it is open, and how many calls have come to it.
    state: Mutex<(bool, usize)>,
    opened: Condvar,
}

impl Gate {
    pub fn arrivals(&self) -> usize {
        self.state.lock().1
    }

    pub fn open(&self) {
        self.state.lock().0 = true;
        self.opened.notify_all();
    }
}

#[derive(Clone, Default)]
pub struct FaultyFiles {
    gate: Arc<Mutex<Option<Arc<Gate>>>>,
    next_sync: Arc<Mutex<Option<Interception>>>,
    syncs: Arc<Mutex<usize>>,
    pub dropped_from_cache: Arc<Mutex<Vec<PathBuf>>>,
    /// Each file's written bytes that wait for a sync, and those that a failed one has dropped.
    unsynced: Arc<Mutex<BTreeMap<PathBuf, Unsynced>>>,
}

#[derive(Default)]
struct Unsynced {
    dirty: Vec<Range<u64>>,
    dropped: BTreeSet<u64>,
}

impl FaultyFiles {
    /// How many bytes of the file can be read, but are not on the disk because a sync failed.
    pub fn dropped_bytes(&self, path: &Path) -> usize {
        self.unsynced.lock().get(path).map_or(0, |unsynced| unsynced.dropped.len())
    }

    /// The next sync of a file at or below `path` fails. Later ones succeed, as on Linux.
    pub fn fail_sync(&self, path: &Path, error: impl FnOnce() -> io::Error + Send + 'static) {
        *self.next_sync.lock() = Some((path.into(), Box::new(error)));
    }

    pub fn hold(&self, call: Call, dir: &Path) -> Arc<Gate> {
        let (state, opened) = Default::default();
        self.gate.lock().insert(Arc::new(Gate { call, dir: dir.into(), state, opened })).clone()
    }

    fn pass_gate(&self, call: Call, path: &Path) {
        let gate =
            self.gate.lock().clone().filter(|it| it.call == call && path.starts_with(&it.dir));
        if let Some(gate) = gate.filter(|_| path.extension().is_some_and(|it| it == "log")) {
            let mut state = gate.state.lock();
            state.1 += 1;
            // A test that has failed must still end.
            gate.opened.wait_while_for(&mut state, |(is_open, _)| !*is_open, 2 * PATIENCE);
        }
    }

    /// How many have succeeded, of files and of directories.
    pub fn syncs(&self) -> usize {
        *self.syncs.lock()
    }

    /// Call it within a runtime.
    pub fn host(&self) -> Host {
        let (files, jobs) = (Arc::new(self.clone()), Arc::new(OneRuntime(Handle::current())));
        Host { files, jobs, ..host::os::host(SocketOptions::default()).unwrap() }
    }
}

/// So that nothing of a node outlives its runtime, as a control thread would.
struct OneRuntime(Handle);

impl Jobs for OneRuntime {
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.0.spawn_blocking(job);
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }
}

impl FileSystem for FaultyFiles {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        self.pass_gate(Call::Open, path);
        let file = OsFiles.open(path, how)?;
        Ok(Arc::new(FaultyFile { file, path: path.into(), files: self.clone() }))
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        OsFiles.create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        OsFiles.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsFiles.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        OsFiles.remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        OsFiles.remove_dir_all(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsFiles.sync_dir(dir).map(|()| *self.syncs.lock() += 1)
    }
}

struct FaultyFile {
    file: Arc<dyn File>,
    path: PathBuf,
    files: FaultyFiles,
}

impl File for FaultyFile {
    fn sync(&self) -> io::Result<()> {
        self.files.pass_gate(Call::Sync, &self.path);
        let due = self.files.next_sync.lock().take_if(|(path, _)| self.path.starts_with(path));
        let outcome = due.map_or_else(|| self.file.sync(), |(_, error)| Err(error()));
        if let Some(Unsynced { dirty, dropped }) = self.files.unsynced.lock().get_mut(&self.path) {
            for range in dirty.drain(..) {
                match outcome {
                    Ok(()) => dropped.retain(|byte| !range.contains(byte)),
                    Err(_) => dropped.extend(range),
                }
            }
        }
        outcome?;
        *self.files.syncs.lock() += 1;
        Ok(())
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.files.dropped_from_cache.lock().push(self.path.clone());
        self.file.drop_cache()
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_size(size)
    }

    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_exact_at(into, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let range = position..position + bytes.len() as u64;
        self.files.unsynced.lock().entry(self.path.clone()).or_default().dirty.push(range);
        self.file.write_all_at(bytes, position)
    }

    /// A child that another test is starting holds a copy of the lock for a moment, which would keep
    /// the next node out.
    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<bool> {
        self.file.reserve(range)
    }

    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>> {
        self.file.map(filled, capacity)
    }
}

pub struct InnerNode {
    stop: Option<oneshot::Sender<()>>,
    ended: JoinHandle<io::Result<()>>,
    runtime: Runtime,
}

impl InnerNode {
    /// Returns when the node is ready.
    pub fn start(properties: PathBuf, files: &FaultyFiles) -> Self {
        let config =
            load(&Sources { file: Some(properties), ..Sources::default() }).unwrap().config;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), mpsc::channel());
        let files = files.clone();
        let ended = runtime.spawn(async move {
            let allowance = Allowance { descriptors: 256, mappings: 256 };
            let node = Node::start(files.host(), config, None, allowance).await?;
            let stop = async { stopped.await.map_or(Stop::InPlace, |()| Stop::HandingOver) };
            node.run(stop, move || ready.send(()).unwrap()).await
        });
        let node = Self { stop: Some(stop), ended, runtime };
        if is_ready.recv_timeout(PATIENCE).is_err() {
            panic!("the node did not start: {:?}", node.await_end());
        }
        node
    }

    pub fn stop(mut self) -> io::Result<()> {
        self.stop.take().map(|stop| stop.send(()));
        self.await_end()
    }

    pub fn await_end(self) -> io::Result<()> {
        let Self { stop: _unsent, ended, runtime } = self;
        runtime.block_on(async { tokio::time::timeout(PATIENCE, ended).await }).unwrap().unwrap()
    }
}
