//! Three brokers, a topic, and shorthands that must succeed.

use protocol::messages::{DescribeTxnsRequest, DescribedTxn, TRANSACTIONS_TOPIC};

use crate::exactly_once::{Client, Failure, Place, Target, Transactor, Version};
use crate::net::{Blocking, run};
use crate::support::{Cluster, PATIENCE, SEPARATE, TopicPartition, wait_for, wait_until};

pub const ID: &str = "payer";
const SETTINGS: &[&str] = &[
    "min.insync.replicas=2",
    "transaction.state.log.num.partitions=1",
    "offsets.topic.num.partitions=1",
];

pub struct Scene {
    pub cluster: Cluster,
    pub client: Client<Blocking>,
    pub partition: TopicPartition,
    pub place: Place,
    pub coordinator: i32,
    /// The partition's, with the coordinator last.
    pub replicas: Vec<i32>,
}

impl Scene {
    pub fn start(settings: &[&str]) -> Self {
        let cluster = Cluster::start(SEPARATE, &[SETTINGS, settings].concat());
        cluster.client().await_brokers(3);
        let mut client = Client::new(Blocking::new(cluster.brokers.clone(), PATIENCE), 1000);
        run(Transactor::init(&mut client, ID, Version::Two, 1000)).unwrap();
        let states = TopicPartition { topic: TRANSACTIONS_TOPIC.into(), index: 0 };
        let mut holders =
            wait_for("the state's replicas", || cluster.client().state(&states)).replicas;
        holders.sort();
        let coordinator = cluster.client().await_isr(&states, &holders);
        let replicas = Vec::from_iter((1..=3).filter(|&id| id != coordinator).chain([coordinator]));
        let partition = cluster.client().create_topic("t", &[&replicas], &[]).remove(0);
        Self { cluster, client, partition, place: ("t".into(), 0), coordinator, replicas }
    }

    pub fn init(&mut self, version: Version) -> Transactor {
        run(Transactor::init(&mut self.client, ID, version, 600_000)).unwrap()
    }

    pub fn write(&mut self, transactor: &mut Transactor, value: &str) {
        run(transactor.write(&mut self.client, &self.place, value.as_bytes(), 0)).unwrap();
    }

    pub fn end(&mut self, transactor: &mut Transactor, is_commit: bool) -> Result<(), Failure> {
        run(transactor.end(&mut self.client, is_commit))
    }

    /// The last stable offset, and the high watermark.
    pub fn ends(&mut self) -> [i64; 2] {
        [true, false].map(|it| run(self.client.end_of(&self.place, it)).unwrap())
    }

    #[track_caller]
    pub fn await_ends(&mut self, ends: [i64; 2]) {
        wait_until(&format!("the ends {ends:?}"), || self.ends() == ends);
    }

    /// Each committed record of a short log, as `offset:value`.
    pub fn read(&mut self) -> String {
        let (leader, mut all, mut next) = (Target::Leader(self.place.clone()), Vec::new(), 0);
        while next < self.ends()[0] {
            let page = run(self.client.read(&leader, &self.place, next, 1 << 20)).unwrap();
            all.extend(
                page.records.iter().map(|(at, value)| format!("{at}:{}", value.escape_ascii())),
            );
            next = page.next;
        }
        all.join(" ")
    }

    pub fn describe(&mut self) -> Result<DescribedTxn, Failure> {
        let (coordinator, request) = (
            Target::Transaction(ID.into()),
            DescribeTxnsRequest { transactional_ids: vec![ID.into()] },
        );
        let reply =
            run(self.client.ask(&coordinator, (&request, 0), true, |it| it.transactions[0].error));
        reply.map(|mut reply| reply.transactions.remove(0))
    }

    #[track_caller]
    pub fn await_state(&mut self, state: &str) {
        wait_until(state, || self.describe().unwrap().state == state);
    }
}
