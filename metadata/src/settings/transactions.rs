//! The settings of the transaction coordinator, and those of a topic that holds a coordinator's state.

use super::Layers;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateTopic {
    pub partitions: i32,
    /// `None` leaves it to the cluster's size.
    pub replication_factor: Option<i16>,
    pub replication_factor_key: &'static str,
    /// The topic's own, when it is made.
    pub settings: Vec<(&'static str, String)>,
    pub load_buffer_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionsConfig {
    pub max_timeout_ms: i32,
    pub id_expiry_ms: i64,
    pub expiry_check_interval_ms: u64,
    pub verifies_partitions: bool,
    pub topic: StateTopic,
}

impl Layers<'_> {
    fn text_of(&self, name: &'static str) -> String {
        self.offers(&[name]).next().map(|it| it.value).unwrap_or_default()
    }

    fn number_of<T: std::str::FromStr + Default>(&self, name: &'static str) -> T {
        self.text_of(name).parse().unwrap_or_default()
    }

    fn state_topic(&self, [partitions, factor, segment, buffer]: [&'static str; 4]) -> StateTopic {
        StateTopic {
            partitions: self.number_of(partitions),
            replication_factor: self.node.is_explicit(factor).then(|| self.number_of(factor)),
            replication_factor_key: factor,
            settings: vec![
                ("cleanup.policy", "compact".to_owned()),
                ("segment.bytes", self.text_of(segment)),
            ],
            load_buffer_bytes: self.number_of(buffer),
        }
    }

    pub(super) fn offsets_topic(&self) -> StateTopic {
        let mut topic = self.state_topic([
            "offsets.topic.num.partitions",
            "offsets.topic.replication.factor",
            "offsets.topic.segment.bytes",
            "offsets.load.buffer.size",
        ]);
        topic.settings.push(("compression.type", "producer".to_owned()));
        topic
    }

    pub(super) fn transactions_config(&self) -> TransactionsConfig {
        let mut topic = self.state_topic([
            "transaction.state.log.num.partitions",
            "transaction.state.log.replication.factor",
            "transaction.state.log.segment.bytes",
            "transaction.state.log.load.buffer.size",
        ]);
        topic.settings.extend([
            ("compression.type", "uncompressed".to_owned()),
            ("min.insync.replicas", self.text_of("transaction.state.log.min.isr")),
            ("unclean.leader.election.enable", "false".to_owned()),
        ]);
        let verifies = self.text_of("transaction.partition.verification.enable");
        TransactionsConfig {
            max_timeout_ms: self.number_of("transaction.max.timeout.ms"),
            id_expiry_ms: self.number_of("transactional.id.expiration.ms"),
            expiry_check_interval_ms: self
                .number_of("transaction.remove.expired.transaction.cleanup.interval.ms"),
            verifies_partitions: verifies.eq_ignore_ascii_case("true"),
            topic,
        }
    }
}
