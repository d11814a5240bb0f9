//! What a seed decides before its run starts: nodes, settings, topics and load.

use protocol::messages::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};

use crate::dice::Random;
use crate::exactly_once::{FLOW, TABLE};

pub const BROKER_PORT: u16 = 9092;
const CONTROLLER_PORT: u16 = 9093;

/// Topics are known by what may be done to them.
pub const KEPT: &str = "kept";
/// Its start moves, by retention and by DeleteRecords.
const TRIMMED: &str = "trimmed";
/// It is deleted and made again.
pub const FLEETING: &str = "fleeting";
const COMPACTED: &str = "compacted";
const COMPACTED_AND_TRIMMED: &str = "compacted-and-trimmed";

pub fn is_trimmed(topic: &str) -> bool {
    [TRIMMED, COMPACTED_AND_TRIMMED].contains(&topic)
}

pub fn is_compacted(topic: &str) -> bool {
    [COMPACTED, COMPACTED_AND_TRIMMED, TABLE, OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
}

pub fn has_plain_clients(topic: &str) -> bool {
    ![FLOW, TABLE, OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&topic)
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub node_count: i32,
    pub brokers: Vec<i32>,
    pub voters: Vec<i32>,
    pub data_dirs: Vec<String>,
    pub cluster_id: Option<String>,
    /// No topic's min ISR is ever lower, so one replica fewer than this may lose data at once.
    pub least_min_isr: usize,
    /// Every append is synced, so a power cut loses nothing that was promised.
    pub is_durable: bool,
    /// Without it, only DeleteRecords may move a start.
    pub has_retention: bool,
    /// Each with its number of partitions.
    pub topics: Vec<(&'static str, i32)>,
    /// `None` in a run without groups.
    pub group_session_ms: Option<u64>,
    /// `None` in a run without transactions.
    pub transaction_timeout_ms: Option<u64>,
    node_settings: Vec<String>,
    pub max_latency_ms: u64,
    pub window_bytes: usize,
    pub client_patience_ms: u64,
    pub faults_ms: u64,
}

impl Setup {
    pub fn draw(random: &mut Random) -> Self {
        let layouts: &[(&[i32], &[i32])] = &[
            (&[1, 2, 3], &[1, 2, 3]),
            (&[1, 2, 3], &[4]),
            (&[1, 2, 3], &[3, 4, 5]),
            (&[1, 2, 3, 4], &[5]),
            (&[1, 2, 3, 4], &[2, 3, 4]),
            (&[1, 2, 3, 4], &[3, 4, 5]),
            (&[1, 2, 3, 4, 5], &[1, 3, 5]),
            (&[1, 2, 3, 4, 5], &[1, 2, 3, 4, 5]),
        ];
        let (brokers, voters) = random.pick(layouts);
        let least_min_isr = random.pick(&[1, 2, 2, 2, 2, 2, 2, 3]);
        let mut topics = vec![(KEPT, random.pick(&[1, 1, 2, 3]))];
        topics.extend(
            [TRIMMED, FLEETING].map(|name| (name, 1)).into_iter().filter(|_| random.percent(35)),
        );
        let group_session_ms = random.percent(35).then(|| random.spread(800, 4000));
        let mut node_settings = draw_node_settings(random);
        let transaction_timeout_ms = random.percent(35).then(|| random.spread(500, 8000));
        if let Some(session_ms) = group_session_ms.or(transaction_timeout_ms.and(Some(3000))) {
            node_settings.extend(draw_group_settings(session_ms, random));
        }
        if transaction_timeout_ms.is_some() {
            topics.extend([(FLOW, 2), (TABLE, 1)]);
            node_settings.extend([
                format!("transaction.state.log.num.partitions={}", random.pick(&[1, 1, 2])),
                format!("transaction.state.log.min.isr={least_min_isr}"),
                "transaction.state.log.replication.factor=3".to_owned(),
            ]);
        }
        if group_session_ms.is_some() || random.percent(15) {
            topics.push((random.pick(&[COMPACTED, COMPACTED, COMPACTED_AND_TRIMMED]), 1));
        }
        Self {
            node_count: *brokers.iter().chain(voters).max().unwrap(),
            brokers: brokers.to_vec(),
            voters: voters.to_vec(),
            data_dirs: (0..random.pick(&[1, 1, 2, 3])).map(|at| format!("/data{at}")).collect(),
            cluster_id: random.percent(50).then(|| "simulated".to_owned()),
            least_min_isr,
            is_durable: least_min_isr > 1 && random.percent(10),
            has_retention: random.percent(50),
            topics,
            group_session_ms,
            transaction_timeout_ms,
            node_settings,
            max_latency_ms: random.pick(&[1, 1, 2, 4, 12]),
            window_bytes: random.pick(&[600, 1 << 16, 1 << 16, 1 << 16]),
            client_patience_ms: random.spread(400, 6000),
            faults_ms: random.between(22_000, 30_000),
        }
    }

    /// Each is `key=value`.
    pub fn settings_of(&self, id: i32) -> Vec<String> {
        let (is_broker, is_voter) = (self.brokers.contains(&id), self.voters.contains(&id));
        let both = |broker: String, controller: String| {
            let parts = [is_broker.then_some(broker), is_voter.then_some(controller)];
            Vec::from_iter(parts.into_iter().flatten()).join(",")
        };
        let voters = self.voters.iter().map(|id| format!("{id}@n{id}:{CONTROLLER_PORT}"));
        let listeners = both(
            format!("PLAINTEXT://n{id}:{BROKER_PORT}"),
            format!("CONTROLLER://n{id}:{CONTROLLER_PORT}"),
        );
        let mut settings = vec![
            format!("node.id={id}"),
            format!("process.roles={}", both("broker".into(), "controller".into())),
            format!("listeners={listeners}"),
            "controller.listener.names=CONTROLLER".into(),
            format!("controller.quorum.voters={}", Vec::from_iter(voters).join(",")),
            format!("log.dirs={}", self.data_dirs.join(",")),
            format!("min.insync.replicas={}", self.least_min_isr),
        ];
        settings.extend(self.is_durable.then(|| "log.flush.interval.messages=1".into()));
        settings.extend(self.node_settings.iter().cloned());
        settings
    }

    /// Replicas for one partition.
    pub fn draw_replicas(&self, random: &mut Random) -> Vec<i32> {
        let count = random.pick(&[1, 2, 3, 3, 3, 3, 3, 3, 4, 4, 5]).max(self.least_min_isr);
        random.some(&self.brokers, count)
    }

    /// A value for each of the topic's settings that may change at any moment.
    pub fn draw_topic_settings(&self, topic: &str, random: &mut Random) -> Vec<(String, String)> {
        let min_isr = self.least_min_isr + usize::from(random.percent(20));
        let mut settings = vec![
            ("min.insync.replicas", min_isr.to_string()),
            ("internal.segment.bytes", random.pick(&[700, 4000, 20_000, 1 << 30]).to_string()),
            ("index.interval.bytes", random.pick(&[0, 300, 4096]).to_string()),
            ("flush.ms", random.pick(&[300, i64::MAX, i64::MAX]).to_string()),
            ("compression.type", random.pick(&["producer", "producer", "lz4"]).into()),
            ("message.timestamp.type", random.pick(&["CreateTime", "LogAppendTime"]).into()),
        ];
        if is_compacted(topic) {
            let policy = if is_trimmed(topic) { "compact,delete" } else { "compact" };
            settings.extend([
                ("cleanup.policy", policy.into()),
                ("delete.retention.ms", random.pick(&[0, 300, 3000]).to_string()),
                ("min.cleanable.dirty.ratio", random.pick(&["0.01", "0.5"]).into()),
                ("min.compaction.lag.ms", random.pick(&[0, 0, 700]).to_string()),
                ("max.compaction.lag.ms", random.pick(&[1500, i64::MAX]).to_string()),
            ]);
        }
        if is_trimmed(topic) && self.has_retention {
            settings.push(("retention.bytes", random.pick(&[-1, 0, 0, 3000]).to_string()));
            settings.push(("retention.ms", random.pick(&[-1, -1, 1500]).to_string()));
        }
        settings.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// Each keeps its default in some runs. Short time-outs put more events into a second.
fn draw_node_settings(random: &mut Random) -> Vec<String> {
    let heartbeat_ms = random.spread(100, 250);
    let numbers = [
        ("leader.promotion.timeout.ms", 60, random.spread(20, 4000)),
        ("replica.fetch.max.bytes", 40, random.pick(&[1, 400, 2000])),
        ("replica.fetch.response.max.bytes", 20, random.pick(&[1, 2000])),
        ("replica.high.watermark.checkpoint.interval.ms", 70, random.spread(100, 3000)),
        ("metadata.log.max.record.bytes.between.snapshots", 70, random.spread(300, 8000)),
        ("leader.imbalance.check.interval.seconds", 30, random.between(1, 5)),
        ("log.retention.check.interval.ms", 100, random.spread(200, 2000)),
        ("log.cleaner.backoff.ms", 100, random.spread(50, 1600)),
        ("log.cleaner.dedupe.buffer.size", 50, random.pick(&[400, 2000])),
        ("log.scrub.interval.ms", 100, random.spread(1000, 4000)),
        ("log.initial.task.delay.ms", 100, random.spread(1, 1000)),
        ("controller.quorum.request.timeout.ms", 30, random.spread(200, 2000)),
    ];
    let mut settings = Vec::new();
    for (key, percent, value) in numbers {
        settings.extend(random.percent(percent).then(|| format!("{key}={value}")));
    }
    if random.percent(85) {
        let lag_ms = random.spread(100, 3000);
        settings.push(format!("replica.lag.time.max.ms={lag_ms}"));
        settings
            .push(format!("replica.fetch.wait.max.ms={}", lag_ms.min(random.between(400, 1000))));
    }
    if random.percent(70) {
        settings.push(format!("broker.heartbeat.interval.ms={heartbeat_ms}"));
        settings.push(format!("broker.session.timeout.ms={}", heartbeat_ms * random.between(3, 6)));
    }
    settings.extend(random.percent(8).then(|| "leader.promotion.truncation.enable=false".into()));
    settings
}

fn draw_group_settings(session_ms: u64, random: &mut Random) -> Vec<String> {
    let numbers = [
        ("offsets.topic.num.partitions", random.pick(&[1, 1, 2])),
        // Left to itself, the topic starts on the brokers that there are, which may be too few.
        ("offsets.topic.replication.factor", 3),
        ("offsets.commit.timeout.ms", random.pick(&[300, 5000])),
        ("offsets.load.buffer.size", random.pick(&[1, 2000, 1 << 20])),
        ("group.initial.rebalance.delay.ms", random.pick(&[0, 300])),
        ("group.min.session.timeout.ms", session_ms),
        ("group.consumer.min.session.timeout.ms", session_ms),
        ("group.consumer.session.timeout.ms", session_ms),
        ("group.consumer.min.heartbeat.interval.ms", session_ms / 3),
        ("group.consumer.heartbeat.interval.ms", session_ms / 3),
        ("group.consumer.assignment.interval.ms", random.pick(&[0, 200, 1000])),
    ];
    numbers.map(|(key, value)| format!("{key}={value}")).into()
}
