//! Small transactions, committed flat out under both protocols.

use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::{PARTITIONS, report_compiling};
use crate::Options;
use crate::cluster::{Cluster, PATIENCE, wait_for};
use crate::exactly_once::{Client, Place, Target, Transactor, Version};
use crate::net::{Blocking, run};
use crate::report::{Goal, Report};

const LOADS: [(Version, usize); 4] =
    [(Version::Two, 1), (Version::Two, 16), (Version::One, 1), (Version::One, 16)];
const VALUE: &[u8] = &[b'v'; 100];
const TOPIC: &str = "transactions";

struct Committer {
    client: Client<Blocking>,
    transactor: Transactor,
    places: [Place; 2],
    committed: usize,
}

fn client(cluster: &Cluster) -> Client<Blocking> {
    let addresses = cluster.brokers().into_iter().map(|id| (id.0, cluster.address(id)));
    Client::new(Blocking::new(addresses.collect(), PATIENCE), 10_000)
}

impl Committer {
    fn new(cluster: &Cluster, version: Version, number: usize) -> Self {
        let (mut client, id) = (client(cluster), format!("{version:?}-{number}"));
        let transactor = run(Transactor::init(&mut client, &id, version, 60_000)).unwrap();
        let places = [0, 1].map(|next| (TOPIC.to_owned(), ((number + next) % PARTITIONS) as i32));
        Self { client, transactor, places, committed: 0 }
    }

    async fn commit_until(&mut self, end: Instant) {
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        while Instant::now() < end {
            self.transactor.add_all(&mut self.client, &self.places).await.unwrap();
            for place in &self.places {
                self.transactor.write(&mut self.client, place, VALUE, now_ms).await.unwrap();
            }
            self.transactor.end(&mut self.client, true).await.unwrap();
            self.committed += 1;
        }
    }
}

/// Returns how many were committed.
fn commit_for(committers: &mut [Committer], time: Duration) -> usize {
    let total = |all: &[Committer]| all.iter().map(|it| it.committed).sum::<usize>();
    let (before, end) = (total(committers), Instant::now() + time);
    thread::scope(|scope| {
        for committer in &mut *committers {
            scope.spawn(move || run(committer.commit_until(end)));
        }
    });
    total(committers) - before
}

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    cluster.create_replicated(TOPIC, PARTITIONS, &[]);
    let mut first = 0;
    let mut loads = LOADS.map(|(version, count)| {
        first += count;
        Vec::from_iter(
            (first - count..first).map(|number| Committer::new(cluster, version, number)),
        )
    });
    cluster.warm_up(Duration::from_secs(options.warm_up), |time| {
        loads.iter_mut().for_each(|load| _ = commit_for(load, time / LOADS.len() as u32));
    });
    for _ in 0..options.rounds {
        for ((version, count), load) in LOADS.iter().zip(&mut loads) {
            let (name, start) =
                (format!("Version {}, {count} producer(s)", *version as u8 + 1), Instant::now());
            let (done, cpu) = cluster.metered(|| commit_for(load, options.round_time()) as f64);
            let rate = done / start.elapsed().as_secs_f64();
            report.add(&format!("{name}: transactions a second"), Goal::HigherBy(3.0), rate);
            report.add(
                &format!("{name}: CPU for each, µs"),
                Goal::Lower,
                cpu.working_seconds * 1e6 / done,
            );
            report_compiling(report, &name, cpu);
        }
    }
    let written: usize = loads.iter().flatten().map(|it| it.committed * it.places.len()).sum();
    assert_eq!(count_committed(cluster), written, "a consumer must get every committed record");
}

fn count_committed(cluster: &Cluster) -> usize {
    let (mut client, mut count) = (client(cluster), 0);
    for place in (0..PARTITIONS as i32).map(|index| (TOPIC.to_owned(), index)) {
        let end = wait_for("the last markers", || {
            let [stable, end] = [true, false].map(|it| run(client.end_of(&place, it)).unwrap());
            (stable == end).then_some(end)
        });
        let (leader, mut next) = (Target::Leader(place.clone()), 0);
        while next < end {
            let page = run(client.read(&leader, &place, next, 1 << 20)).unwrap();
            (count, next) = (count + page.records.len(), page.next);
        }
    }
    count
}
