//! What an offset commit costs, and how soon a large group settles.

mod board;
mod classic;
mod consumer;
mod group;
mod member;

use std::thread::sleep;
use std::time::{Duration, Instant};

use group::{Group, Protocol};

use crate::Options;
use crate::cluster::{Cluster, Topic};
use crate::report::{Goal, Report};

/// Enough to keep every core busy, and too few for a coordinator to merge their commits.
const SMALL_GROUPS: usize = 32;
/// Of a busy consumer that commits after every poll. Both products keep up with it, and so do the
/// same work in a second.
const COMMIT_PAUSE: Duration = Duration::from_millis(100);
/// The cleaner's backoff, so that each round pays for compacting the offsets topic.
const COMMIT_ROUND: Duration = Duration::from_secs(15);
/// Kafka's heartbeat interval. Each round's joiner comes at another moment within it.
const JOINER_SPREAD: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Size {
    /// The members of the large group
    #[arg(long, default_value_t = 500)]
    members: usize,
    /// The partitions that they share
    #[arg(long, default_value_t = 5000)]
    partitions: usize,
}

impl Size {
    pub fn check(&self) -> Result<(), String> {
        // A member with no partition could not tell that it has its share.
        match (1..self.partitions).contains(&self.members) {
            true => Ok(()),
            false => Err("--members must be at least 1, and less than --partitions".to_owned()),
        }
    }
}

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    // No record is written, and followers of idle partitions would only add to the CPU of commits.
    let narrow = cluster.create_topic("narrow", 1, 1);
    let wide = cluster.create_topic("wide", options.groups.partitions, 1);
    commits(cluster, (&narrow, &wide), options, report);
    for protocol in [Protocol::Consumer, Protocol::Classic] {
        // Commits have warmed up neither a join nor anything of the classic protocol.
        let mut unmeasured =
            Group::find(cluster, &format!("{protocol:?}-warm-up"), protocol, &wide);
        unmeasured.grow(options.groups.members);
        unmeasured.grow(1);
        drop(unmeasured);
        for round in 0..options.rounds {
            let id = format!("{protocol:?}-{round}");
            let mut group = Group::find(cluster, &id, protocol, &wide);
            let pause = JOINER_SPREAD * (2 * round + 1) / (2 * options.rounds);
            settling(&mut group, options.groups.members, pause, report);
        }
    }
}

fn settling(group: &mut Group, members: usize, pause: Duration, report: &mut Report) {
    let ms = |time: Duration| time.as_secs_f64() * 1000.0;
    let protocol = group.protocol;
    let name = |what: &str| format!("{protocol:?} protocol: {what}, ms");
    let all = group.grow(members);
    report.add(&name(&format!("{members} members settle")), Goal::LowerBy(1.0), ms(all.whole));
    sleep(pause);
    let one = group.grow(1);
    report.add(&name("one more joins"), Goal::Lower, ms(one.whole));
    if let Some(time) = one.after_last_join {
        report.add(&name("of that, after the last JoinGroup"), Goal::Lower, ms(time));
    }
}

fn commits(cluster: &Cluster, topics: (&Topic, &Topic), options: &Options, report: &mut Report) {
    let settled = |id: &str, topic, members| {
        let mut group = Group::find(cluster, id, Protocol::Consumer, topic);
        group.grow(members);
        group
    };
    let ((narrow, wide), members) = (topics, options.groups.members);
    let small = (0..SMALL_GROUPS).map(|n| settled(&format!("small-{n}"), narrow, 1));
    let (small, large) = (Vec::from_iter(small), [settled("large", wide, members)]);
    let loads = [
        (format!("{members} members commit 10 times a second"), &large[..], COMMIT_PAUSE),
        (format!("{members} members commit flat out"), &large, Duration::ZERO),
        (format!("{SMALL_GROUPS} lone members commit flat out"), &small, Duration::ZERO),
    ];
    cluster.warm_up(Duration::from_secs(options.warm_up), |time| {
        for &(_, groups, pause) in &loads {
            commit_for(groups, pause, time / loads.len() as u32);
        }
    });
    for (name, groups, pause) in &loads {
        // The compaction that the load before has caused falls into this.
        commit_for(groups, *pause, COMMIT_ROUND);
        for _ in 0..options.rounds {
            let (before, start) = (cluster.cpu(), Instant::now());
            let count = commit_for(groups, *pause, COMMIT_ROUND) as f64;
            let (seconds, cpu) = (start.elapsed().as_secs_f64(), cluster.cpu() - before);
            let each_micros = cpu.working_seconds * 1e6 / count;
            report.add(&format!("{name}: CPU for each, µs"), Goal::LowerBy(3.0), each_micros);
            report.add(&format!("{name}: a second"), Goal::Higher, count / seconds);
            let compiling = cpu.compiling_share() * 100.0;
            report.add(&format!("{name}: compilers' CPU, left out, %"), Goal::None, compiling);
        }
    }
    small.iter().chain(&large).for_each(Group::check_offsets);
}

/// Returns how many commits were acknowledged.
fn commit_for(groups: &[Group], pause: Duration, time: Duration) -> u64 {
    groups.iter().for_each(|group| group.start_commits(pause));
    sleep(time);
    groups.iter().for_each(Group::stop_commits);
    groups.iter().map(Group::count_commits).sum()
}
