//! A consumer that replays records from the disk, and what it does to a producer's latency.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Instant;

use rustix::fs::{Advice, fadvise};

use super::speed::BULK;
use super::{BOUNDED, PACED_RATE, PARTITIONS, write_back};
use crate::Options;
use crate::cluster::{Cluster, Topic};
use crate::load::{Flood, MIB, Paced, Reader, Until};
use crate::report::{Goal, Report};

/// Of 32 MiB, so that most of the backlog is in closed segments, as old records are.
const BACKLOG_SETTINGS: &[&str] = &["segment.bytes=33554432"];
/// With less from the disk, the round has measured the page cache.
const COLD_PERCENT: f64 = 90.0;

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    let live = cluster.create_replicated("live", PARTITIONS, BOUNDED).topic;
    let bulk = cluster.create_replicated("catch-up-warm-up", PARTITIONS, BOUNDED);
    cluster.warm_up(options.longest_warm_up(), |time| {
        Flood::connect(&bulk, BULK).run_followed(Until::Time(time / 2), None);
        Paced::run_followed(cluster, &live, PACED_RATE, time);
    });
    cluster.client().delete_topic(&bulk.topic.name);
    for round in 0..options.rounds {
        // Each round has a backlog of its own: a page that a reader had mapped cannot be evicted.
        let name = format!("backlog-{round}");
        let backlog = cluster.create_replicated(&name, PARTITIONS, BACKLOG_SETTINGS);
        let mut writer = Flood::connect(&backlog, BULK);
        writer.run(Until::ValueBytes(options.bulk_bytes()), None);
        write_back(cluster);

        let p99_ms = |paced: Paced| {
            let ledger = paced.finish();
            ledger.audit(cluster);
            ledger.delays.percentile_ms(99.0)
        };
        let paced = Paced::start(cluster, &live, PACED_RATE);
        sleep(options.round_time());
        let alone_ms = p99_ms(paced);

        evict(cluster, &backlog.topic);
        let paced = Paced::start(cluster, &live, PACED_RATE);
        let (disk_bytes_before, start) = (cluster.disk_read_bytes(), Instant::now());
        let read = Reader::start(&backlog, &[0; PARTITIONS]).finish(writer.ends());
        let beside_ms = p99_ms(paced);
        let cold_percent = (cluster.disk_read_bytes() - disk_bytes_before) / read.bytes * 100.0;

        let rate = read.bytes / MIB / (read.last_at - start).as_secs_f64();
        report.add("Cold reader: MiB a second", Goal::HigherBy(1.0), rate);
        report.add("Cold reader: from the disk, %", Goal::AtLeast(COLD_PERCENT), cold_percent);
        report.add("Producer's p99 alone, ms", Goal::Lower, alone_ms);
        report.add("Producer's p99 beside the cold reader, ms", Goal::LowerBy(1.0), beside_ms);
        report.add("Producer's p99, beside over alone", Goal::AtMost(2.0), beside_ms / alone_ms);
        cluster.client().delete_topic(&name);
    }
}

/// Drops the topic's files from the page cache. They must have been written back.
fn evict(cluster: &Cluster, topic: &Topic) {
    for broker in cluster.brokers() {
        for index in 0..topic.partition_count {
            let folder = cluster.data_dir(broker).join(format!("{}-{index}", topic.name));
            let files = fs::read_dir(folder).unwrap().flatten();
            for file in files.filter_map(|entry| File::open(entry.path()).ok()) {
                fadvise(file, 0, None, Advice::DontNeed).unwrap();
            }
        }
    }
}
