//! A data directory with a clock that tests move, and batches to put in it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use host::files::Open;
use host::os::{OsNetwork, OsRandom, SocketOptions};
use host::{BoxFuture, Clock, Host, Jobs};
use protocol::records::{Batch, Codec, Record};
use protocol::{LeaderEpoch, Offset, PartitionId, Uuid};
use tempfile::TempDir;
use tidemark_storage::{
    DataDir, Limits, Log, LogConfig, LogName, Patch, Read, Recovery, Slice, Storage,
};

use crate::disk::Disk;

pub const ANY_OFFSET: Offset = Offset(i64::MAX);

/// Seeded random numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 += 1;
        let once = crc32fast::hash(&self.0.to_be_bytes());
        ((u64::from(once).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33) % bound as u64) as usize
    }

    pub fn between(&mut self, low: Offset, high: Offset) -> Offset {
        low + self.below((high - low) as usize + 1) as i64
    }
}

#[derive(Default)]
struct Time(AtomicU64);

impl Clock for Time {
    fn wall_ms(&self) -> i64 {
        self.monotonic_ms() as i64
    }

    fn monotonic_ms(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

struct NoJobs;

impl Jobs for NoJobs {
    fn spawn_blocking(&self, _: Box<dyn FnOnce() + Send>) {
        panic!("storage leaves the running of jobs to its caller");
    }

    fn spawn_control(&self, _: BoxFuture<'static, ()>) {
        panic!("storage leaves the running of jobs to its caller");
    }
}

pub struct Fixture {
    pub dir: TempDir,
    pub disk: Disk,
    pub host: Host,
    pub storage: Arc<Storage>,
    pub config: LogConfig,
    time: Arc<Time>,
}

impl Fixture {
    pub fn new(segment_bytes: u64) -> Self {
        let (disk, time) = (Disk::default(), Arc::new(Time::default()));
        let host = Host {
            network: Arc::new(OsNetwork(SocketOptions::default())),
            files: Arc::new(disk.clone()),
            jobs: Arc::new(NoJobs),
            clock: time.clone(),
            random: Arc::new(OsRandom),
            halted: Arc::default(),
        };
        let storage = Storage::new(host.clone(), Limits { max_open_files: 2, max_mappings: 3 });
        let config = LogConfig { segment_bytes, index_interval_bytes: 300, ..LogConfig::default() };
        Self { dir: tempfile::tempdir().unwrap(), disk, host, storage, config, time }
    }

    pub fn wait(&self, ms: u64) {
        self.time.0.fetch_add(ms, Ordering::SeqCst);
    }

    /// The next sync of a file takes this long.
    pub fn slow_next_sync(&self, ms: u64) {
        let time = self.time.clone();
        self.disk.0.lock().during_sync =
            Some(Box::new(move || _ = time.0.fetch_add(ms, Ordering::SeqCst)));
    }

    pub fn create(&self) -> Log {
        self.create_named(name("t", 0))
    }

    pub fn create_named(&self, name: LogName) -> Log {
        Log::create(&self.storage, self.dir.path(), name, self.config.clone())
    }

    /// A log of `count` batches of 100 bytes, with one record each.
    pub fn filled(&self, count: usize) -> Log {
        let mut log = self.create();
        (0..count).for_each(|_| drop(add(&mut log, plain())));
        log
    }

    pub fn try_open(&self, was_clean: bool) -> std::io::Result<(Log, Recovery)> {
        Log::open(&self.storage, self.dir.path(), name("t", 0), self.config.clone(), was_clean)
    }

    pub fn open(&self, was_clean: bool) -> (Log, Recovery) {
        self.try_open(was_clean).unwrap()
    }

    /// Opens the log on a disk that works again, if it has a directory. True if it has lost data.
    pub fn restart(&self, log: &mut Log, was_clean: bool) -> bool {
        self.disk.0.lock().changes_left = None;
        let dir = DataDir::lock(&self.host, self.dir.path()).unwrap();
        dir.list_logs().unwrap().first().is_some_and(|_| {
            let recovery;
            (*log, recovery) = self.open(was_clean);
            recovery.lost_data
        })
    }

    pub fn file(&self, offset: i64, extension: &str) -> PathBuf {
        self.dir.path().join(format!("t-0/{offset:020}.{extension}"))
    }

    pub fn segment_bytes(&self, base: i64) -> u64 {
        fs::metadata(self.file(base, "log")).unwrap().len()
    }

    /// The offsets in the names of the log's files of one kind.
    pub fn offsets_of(&self, extension: &str) -> Vec<i64> {
        let entries = self.host.files.list(&self.dir.path().join("t-0")).unwrap();
        let stems = entries.iter().filter_map(|entry| entry.name.strip_suffix(extension));
        stems.map(|stem| stem.trim_end_matches('.').parse().unwrap()).collect()
    }

    /// Changes a segment's bytes in place, as a disk would.
    pub fn overwrite(&self, base: i64, position: usize, bytes: &[u8]) {
        let file = self.host.files.open(&self.file(base, "log"), Open::Existing).unwrap();
        file.write_all_at(bytes, position as u64).and_then(|()| file.sync()).unwrap();
    }

    pub fn cut_file(&self, base: i64, size: u64) {
        let file = fs::OpenOptions::new().write(true).open(self.file(base, "log")).unwrap();
        file.set_len(size).unwrap();
    }

    /// What the files of bytes that were kept aside hold, in the order of their names.
    pub fn kept_aside(&self) -> Vec<Vec<u8>> {
        let dir = self.dir.path().join("t-0");
        let names = self.host.files.list(&dir).unwrap().into_iter().map(|entry| entry.name);
        let names = names.filter(|name| name.ends_with(".damaged") || name.ends_with(".torn"));
        names.map(|name| fs::read(dir.join(name)).unwrap()).collect()
    }

    pub fn syncs_in(&self, work: impl FnOnce()) -> usize {
        let before = self.disk.0.lock().syncs;
        work();
        self.disk.0.lock().syncs - before
    }
}

pub fn name(topic: &str, index: i32) -> LogName {
    LogName { topic: topic.into(), partition: PartitionId { topic: Uuid(7), index } }
}

pub fn timed(timestamps: &[i64], value: &[u8], codec: Codec) -> Batch<'static> {
    let record = |(&timestamp, delta): (&i64, i32)| Record {
        timestamp_delta: timestamp - timestamps[0],
        ..Record::new(delta, value)
    };
    let records: Vec<_> = timestamps.iter().zip(0..).map(record).collect();
    let mut batch = Batch::build(timestamps[0], &records, codec.into()).unwrap();
    batch.header.leader_epoch = LeaderEpoch(0);
    batch
}

/// A batch of 100 bytes.
pub fn at_time(timestamp: i64) -> Batch<'static> {
    timed(&[timestamp], &[b'v'; 32], Codec::None)
}

pub fn plain() -> Batch<'static> {
    at_time(0)
}

pub fn sent_by(mut batch: Batch<'static>, id: i64, epoch: i16, sequence: i32) -> Batch<'static> {
    let header = &mut batch.header;
    (header.producer_id, header.producer_epoch, header.base_sequence) = (id, epoch, sequence);
    batch.seal();
    batch
}

/// Appends at the log's end, and returns the stored bytes.
pub fn add(log: &mut Log, mut batch: Batch<'_>) -> Vec<u8> {
    batch.header.base_offset = log.end();
    log.append(&batch).unwrap();
    batch.to_vec()
}

pub fn finish(read: Read) -> Slice {
    match read {
        Read::Ready(slice) => slice,
        Read::Cold(cold) => cold.run().unwrap(),
    }
}

pub fn read_from(log: &Log, from: i64) -> Slice {
    finish(log.read(Offset(from), ANY_OFFSET, usize::MAX, true).unwrap())
}

pub fn contents(log: &Log) -> Vec<Batch<'static>> {
    let mut all: Vec<Batch<'static>> = Vec::new();
    while let from = all.last().map_or(log.start(), |last| last.header.next_offset())
        && from < log.end()
    {
        let slice = read_from(log, from.0);
        assert!(!slice.bytes.is_empty(), "nothing at offset {from}");
        for batch in protocol::records::batches(&slice.bytes) {
            let Batch { header, payload } = batch.unwrap();
            all.push(Batch { header, payload: payload.into_owned().into() });
        }
    }
    all
}

pub fn tidy(log: &mut Log, retention: bool) {
    log.maintain(retention).into_iter().for_each(|chore| chore.run().unwrap());
}

pub fn holes(log: &Log) -> Vec<(i64, i64)> {
    log.holes().iter().map(|hole| (hole.offsets.start.0, hole.offsets.end.0)).collect()
}

/// One pass, in small steps.
pub fn scrub(log: &mut Log) {
    let mut from = Offset(0);
    while let Some(step) = log.scrub(from, 700) {
        let scrubbed = step.run().unwrap();
        log.note_damage(&scrubbed);
        from = scrubbed.next;
    }
}

pub fn rewrite(log: &mut Log, at: Offset, patches: &[Patch]) -> std::io::Result<()> {
    let rewritten = log.rewrite(at, patches)?.unwrap().run()??;
    log.install(rewritten).map(|is_installed| assert!(is_installed))
}

pub fn flip_byte(path: &PathBuf, position: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[position] ^= 0x55;
    fs::write(path, bytes).unwrap();
}
