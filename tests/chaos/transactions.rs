//! The lanes of `exactly_once`, beside a round's other clients.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::exactly_once::{Client, FLOW, Outcome, TABLE, Works, anomalies};
use crate::net::{Blocking, run};
use crate::random::Random;
use crate::stage::Stage;
use crate::support::try_wait_for;

const REPLICAS: [&[i32]; 3] = [&[3, 4, 5], &[5, 6, 3], &[6, 4, 5]];
const SETTINGS: [&str; 2] = ["min.insync.replicas=2", "internal.segment.bytes=4096"];
const PATIENCE: Duration = Duration::from_millis(800);

pub struct Lanes(pub Works);

impl Lanes {
    /// Makes their topics.
    pub fn new(stage: &Stage, round: &str) -> Self {
        let (prefix, admin) = (format!("{round}-"), stage.cluster.client());
        admin.create_topic(&format!("{prefix}{FLOW}"), &REPLICAS[..2], &SETTINGS);
        let compacted =
            [&SETTINGS[..], &["cleanup.policy=compact", "delete.retention.ms=2000"]].concat();
        admin.create_topic(&format!("{prefix}{TABLE}"), &REPLICAS[2..], &compacted);
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        Self(Works { prefix, timeout_ms: 3000, most_pause_ms: 80, now_ms, ..Works::default() })
    }

    pub fn net(stage: &Stage) -> Blocking {
        Blocking::new(stage.advertised.clone(), PATIENCE)
    }

    pub fn run(&self, lane: usize, net: Blocking, random: Random) {
        run(self.0.run(lane, net, random));
    }

    /// For after healing.
    pub fn await_commits(&self) -> Result<(), String> {
        let first = self.0.attempts.lock().len();
        try_wait_for("both lanes to commit", || self.0.has_committed_since(first).then_some(()))
    }

    pub fn stop(&self) {
        self.0.is_over.store(true, SeqCst);
    }

    pub fn committed(&self) -> usize {
        self.0.attempts.lock().iter().filter(|it| it.outcome == Outcome::Done).count()
    }

    /// Once they have stopped.
    pub fn anomalies(&self, stage: &Stage) -> Vec<String> {
        let (mut client, mut complaint) = (Client::new(Self::net(stage), 3), String::new());
        let look = || run(self.0.audit(&mut client)).map_err(|why| complaint = why).ok();
        let mut found = match try_wait_for("transactions to end", look) {
            Ok(last) => anomalies(&self.0.attempts.lock(), &last),
            Err(why) => vec![format!("{why}: {complaint}")],
        };
        found.append(&mut self.0.troubles.lock());
        found
    }
}
