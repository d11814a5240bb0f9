//! The lanes of `exactly_once` on the simulated network.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::Request;
use tokio::time::sleep;

use crate::clients::{Connection, Office};
use crate::cluster::Cluster;
use crate::dice::Random;
use crate::exactly_once::{Client, Net, Works, anomalies};
use crate::machine::WALL_START_MS;
use crate::trace;

struct Simulated {
    office: Arc<Office>,
    open: BTreeMap<i32, Connection>,
}

impl Net for Simulated {
    fn brokers(&self) -> Vec<i32> {
        self.office.brokers.clone()
    }

    async fn call<R: Request>(
        &mut self,
        broker: i32,
        request: &R,
        version: i16,
    ) -> Option<R::Reply> {
        let mut connection = match self.open.remove(&broker) {
            Some(open) => open,
            None => self.office.connect(broker).await?,
        };
        let reply = connection.call_at(request, version).await?;
        self.open.insert(broker, connection);
        Some(reply)
    }

    async fn pause(&mut self, ms: u64) {
        sleep(Duration::from_millis(ms)).await;
    }
}

pub struct Lanes {
    office: Arc<Office>,
    pub works: Arc<Works>,
    /// If not, they stop with the faults, and no later marker can end a transaction that hangs.
    pub must_commit_again: bool,
}

impl Lanes {
    pub fn start(cluster: &Cluster, office: &Arc<Office>, mut random: Random) -> Option<Self> {
        let timeout_ms = cluster.setup.transaction_timeout_ms? as i32;
        trace::count("runs with transactions", 1);
        let most_pause_ms = random.pick(&[30, 200, 600]);
        let works = Arc::new(Works {
            timeout_ms,
            most_pause_ms,
            now_ms: WALL_START_MS,
            ..Works::default()
        });
        let lanes = Self { office: office.clone(), works, must_commit_again: random.percent(50) };
        for lane in 0..2 {
            let (works, net, random) = (lanes.works.clone(), lanes.net(), random.fork());
            cluster.clients.spawn(async move { works.run(lane, net, random).await });
        }
        Some(lanes)
    }

    pub fn relent(&self) {
        self.works.is_over.store(!self.must_commit_again, SeqCst);
    }

    fn net(&self) -> Simulated {
        Simulated { office: self.office.clone(), open: BTreeMap::new() }
    }

    /// Stops the lanes, and checks their history. What it returns holds a complaint until then.
    pub fn audit(&self, cluster: &Cluster) -> Arc<Mutex<Option<String>>> {
        let complaint = Arc::new(Mutex::new(Some("a lane does not stop".to_owned())));
        let (works, mut client, latest) =
            (self.works.clone(), Client::new(self.net(), 3), complaint.clone());
        works.is_over.store(true, SeqCst);
        cluster.clients.spawn(async move {
            let last = loop {
                sleep(Duration::from_millis(300)).await;
                if works.running.load(SeqCst) == 0 {
                    match works.audit(&mut client).await {
                        Ok(last) => break last,
                        Err(why) => *latest.lock() = Some(why),
                    }
                }
            };
            let attempts = works.attempts.lock();
            for attempt in attempts.iter() {
                trace::count(format_args!("transactions: {:?}", attempt.outcome), 1);
            }
            for fault in anomalies(&attempts, &last).iter().chain(&*works.troubles.lock()).take(3) {
                trace::fail(format_args!("transactions: {fault}"));
            }
            *latest.lock() = None;
        });
        complaint
    }
}
