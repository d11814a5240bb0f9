//! A partition with records, and ways to harm its replicas and to look at them.

use std::fs;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use protocol::records::batches;

use crate::support::{Cluster, Role, TopicPartition, wait_until};

pub const EAGER_SCRUB: &str = "log.scrub.interval.ms=50";
pub const NO_SCRUB: &str = "log.scrub.enable=false";
pub const RECORDS: usize = 40;
/// Places in a batch.
pub const IN_OFFSET: usize = 7;
pub const IN_MAGIC: usize = 16;
pub const IN_VALUE: usize = 70;

pub struct Scene {
    pub cluster: Cluster,
    pub partition: TopicPartition,
    /// What each replica's segments should hold.
    pub bytes: Vec<u8>,
}

pub fn value(offset: usize) -> String {
    format!("record {offset:02}")
}

impl Scene {
    /// Broker 1 leads, and each record is a batch of its own.
    pub fn new(roles: &[Role], replicas: &[i32], scrub: &str) -> Self {
        Self::on(Cluster::start(roles, &[scrub]), replicas, "min.insync.replicas=2")
    }

    pub fn on(cluster: Cluster, replicas: &[i32], min_isr: &str) -> Self {
        // No batch then reaches the end of a sector, where a zero would look like a torn write.
        let settings = [min_isr, "internal.segment.bytes=500"];
        let partition = cluster.client().create_topic("events", &[replicas], &settings).remove(0);
        cluster.client().await_isr(&partition, replicas);
        cluster.client().write(&partition, &Vec::from_iter((0..RECORDS).map(value)));
        let mut scene = Self { cluster, partition, bytes: Vec::new() };
        scene.bytes = scene.stored(1);
        scene
    }

    fn files(&self, id: i32, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.cluster.data_dir(id).join("events-0")).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.retain(|path| path.extension().is_some_and(|it| it == extension));
        paths.sort();
        paths
    }

    /// The batches in a replica's files.
    pub fn stored(&self, id: i32) -> Vec<u8> {
        let files = self.files(id, "log").into_iter().filter_map(|path| fs::read(path).ok());
        let whole = |bytes: Vec<u8>| {
            Vec::from_iter(batches(&bytes).map_while(Result::ok).flat_map(|batch| batch.to_vec()))
        };
        files.flat_map(whole).collect()
    }

    /// Changes one byte in place, and returns the batch as it is then.
    pub fn flip(&self, id: i32, offset: i64, at: usize) -> Vec<u8> {
        let sound = batches(&self.bytes).flatten().nth(offset as usize).unwrap().to_vec();
        for path in self.files(id, "log") {
            // A repair may give the name to another file meanwhile.
            let mut file = fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).unwrap();
            if let Some(position) = bytes.windows(sound.len()).position(|it| it == sound) {
                let mut damaged = sound;
                damaged[at] ^= 0x40;
                file.write_all_at(&damaged[at..=at], (position + at) as u64).unwrap();
                return damaged;
            }
        }
        panic!("broker {id} does not have offset {offset}");
    }

    #[track_caller]
    pub fn await_line(&self, id: i32, text: &str) {
        wait_until(&format!("broker {id} to say {text:?}"), || self.has_said(id, text));
    }

    pub fn has_said(&self, id: i32, text: &str) -> bool {
        let lines = self.cluster.sandbox.lines_with(text);
        lines.iter().any(|line| line.starts_with(&format!("node-{id}:")))
    }

    /// The bytes are in a file that the log names.
    #[track_caller]
    pub fn assert_kept_aside(&self, id: i32, offset: i64, damaged: &[u8]) {
        let line = format!("events-0: the damaged bytes of offsets {offset} to {offset} are kept");
        self.await_line(id, &line);
        let holds_them = |path: &PathBuf| fs::read(path).unwrap().starts_with(damaged);
        let path = self.files(id, "damaged").into_iter().find(holds_them).unwrap();
        assert!(self.has_said(id, &format!("{line} aside in {}", path.display())));
    }

    /// Every replica is in the ISR, has all its bytes back and takes writes. None has cut its log.
    #[track_caller]
    pub fn assert_healed(&self) {
        for id in 1..=3 {
            wait_until(&format!("broker {id} to be whole"), || self.stored(id) == self.bytes);
        }
        let client = self.cluster.client();
        client.await_isr(&self.partition, &[1, 2, 3]);
        client.write(&self.partition, &[value(RECORDS)]);
        assert_eq!(client.read(&self.partition), Vec::from_iter((0..=RECORDS).map(value)));
        for alarm in ["Cutting", "are lost", "truncating"] {
            assert_eq!(self.cluster.sandbox.lines_with(alarm), [""; 0]);
        }
    }
}
