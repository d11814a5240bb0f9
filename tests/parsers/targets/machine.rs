//! A host for one node on one thread, whose network leads nowhere but back to that node.
//!
//! Inputs name addresses, so nothing here may open a socket.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use host::files::{Entry, File, FileSystem, Mapping, Open};
use host::net::{Listener, Network, Stream};
use host::os::OsFiles;
use host::{BoxFuture, Clock, Host, Jobs, Random};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tokio::time::Instant;

/// Shortly after the stored records were written.
pub const START_MS: i64 = 1_700_000_100_000;

struct Machine {
    started: Instant,
    draws: AtomicU64,
    ports: Mutex<BTreeMap<u16, mpsc::UnboundedSender<DuplexStream>>>,
}

pub fn host() -> Host {
    let (draws, ports) = Default::default();
    let machine = Arc::new(Machine { started: Instant::now(), draws, ports });
    Host {
        network: machine.clone(),
        files: Arc::new(Unsynced(OsFiles)),
        jobs: machine.clone(),
        clock: machine.clone(),
        random: machine,
        halted: Arc::default(),
    }
}

impl Clock for Machine {
    fn wall_ms(&self) -> i64 {
        START_MS + self.monotonic_ms() as i64
    }

    fn monotonic_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl Random for Machine {
    fn next_u64(&self) -> u64 {
        (self.draws.fetch_add(1, Ordering::Relaxed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Jobs for Machine {
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn_control(Box::pin(async move { job() }));
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

impl Network for Machine {
    fn listen<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        let (door, arrivals) = mpsc::unbounded_channel();
        self.ports.lock().insert(port, door);
        Box::pin(async move { Ok(Box::new(Port(port, arrivals)) as Box<dyn Listener>) })
    }

    fn connect<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        let arrived = self.ports.lock().get(&port).and_then(|door| door.send(theirs).ok());
        let stream = arrived.map(|()| Box::new(ours) as Box<dyn Stream>);
        Box::pin(async move { stream.ok_or(io::ErrorKind::ConnectionRefused.into()) })
    }

    fn host_name(&self) -> String {
        "localhost".into()
    }
}

struct Port(u16, mpsc::UnboundedReceiver<DuplexStream>);

impl Listener for Port {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            let Some(stream) = self.1.recv().await else { return std::future::pending().await };
            Ok((Box::new(stream) as Box<dyn Stream>, ([127, 0, 0, 1], 0).into()))
        })
    }

    fn port(&self) -> u16 {
        self.0
    }
}

/// Real files without their syncs, which would take most of the time.
struct Unsynced<T>(T);

impl FileSystem for Unsynced<OsFiles> {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Unsynced(self.0.open(path, how)?)))
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.0.create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        self.0.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.0.remove_dir_all(path)
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

impl File for Unsynced<Arc<dyn File>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_size(size)
    }

    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(into, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.0.try_lock()
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<bool> {
        self.0.reserve(range)
    }

    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>> {
        self.0.map(filled, capacity)
    }
}
