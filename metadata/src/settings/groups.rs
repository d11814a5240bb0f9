//! The settings of the group coordinator, and those that one group can have.

use std::ops::RangeInclusive;

use protocol::messages::DescribedConfig;
use protocol::records::Codec;
use protocol::{ErrorCode, Refusal};

use super::check::accept;
use super::key::{Key, Support, items};
use super::layers::{Offer, Source, own_value};
use super::report::shown;
use super::table::GROUP;
use super::{Layers, Overrides, Query, StateTopic, TransactionsConfig};

pub(super) const ASSIGNMENT_INTERVAL: &str = "group.consumer.assignment.interval.ms";
const ASSIGNORS: &str = "group.consumer.assignors";
const CODEC: &str = "offsets.topic.compression.codec";
const HEARTBEAT: &str = "group.consumer.heartbeat.interval.ms";
const MIN_HEARTBEAT: &str = "group.consumer.min.heartbeat.interval.ms";
/// Where no setting names an interval. Nothing can wake a member between two heartbeats, so this is
/// how long a joiner may wait for others to hear that they must give way.
const USUAL_HEARTBEAT_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// By its name, or by that of Kafka's class.
    fn parse(name: &str) -> Option<Self> {
        match name.strip_prefix("org.apache.kafka.coordinator.group.assignor.").unwrap_or(name) {
            "uniform" | "UniformAssignor" => Some(Self::Uniform),
            "range" | "RangeAssignor" => Some(Self::Range),
            _ => None,
        }
    }
}

/// The times of a group under the consumer protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupTimes {
    pub session_ms: u64,
    pub heartbeat_ms: u64,
    pub assignment_interval_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupsConfig {
    pub initial_rebalance_delay_ms: u64,
    pub classic_session_ms: RangeInclusive<u64>,
    pub max_classic_size: usize,

    pub serves_consumer_protocol: bool,
    pub max_consumer_size: usize,
    /// Never empty. The first is the default.
    pub assignors: Vec<Assignor>,
    pub allows_upgrade: bool,
    pub allows_downgrade: bool,
    /// For a group with no settings of its own. The next three fields bound those that it has.
    pub times: GroupTimes,
    session_ms: RangeInclusive<u64>,
    heartbeat_ms: RangeInclusive<u64>,
    assignment_interval_ms: RangeInclusive<u64>,

    pub max_metadata_length: usize,
    pub retention_ms: i64,
    pub retention_check_interval_ms: u64,
    pub commit_timeout_ms: u64,
    pub codec: Codec,
    pub topic: StateTopic,
    /// Their coordinator shares the groups' runtime.
    pub transactions: TransactionsConfig,

    /// About values that could not be honoured as they stand.
    pub warnings: Vec<String>,
}

impl GroupsConfig {
    pub fn times_of(&self, group: &Overrides) -> GroupTimes {
        // The bounds may have changed since the group's value was accepted.
        let own = |name: &str, bounds: &RangeInclusive<u64>, default| {
            let value = group.get(name).and_then(|text| text.trim().parse::<u64>().ok());
            value.map_or(default, |value| value.max(*bounds.start()).min(*bounds.end()))
        };
        let GroupTimes { session_ms, heartbeat_ms, assignment_interval_ms } = self.times;
        GroupTimes {
            session_ms: own("consumer.session.timeout.ms", &self.session_ms, session_ms),
            heartbeat_ms: own("consumer.heartbeat.interval.ms", &self.heartbeat_ms, heartbeat_ms),
            assignment_interval_ms: own(
                "consumer.assignment.interval.ms",
                &self.assignment_interval_ms,
                assignment_interval_ms,
            ),
        }
    }

    /// Checks a group's own settings, and returns a warning for each one that has no effect here.
    pub fn check_overrides(&self, group: &Overrides) -> Result<Vec<String>, Refusal> {
        let invalid = |message: String| ErrorCode::INVALID_CONFIG.because(message);
        let mut warnings = Vec::new();
        for (name, text) in group {
            let Some(key) = GROUP.find(name) else {
                let (nearest, name) = (GROUP.nearest(name), shown(name));
                return Err(invalid(format!(
                    "Unknown group config name: {name}; the nearest is {nearest}"
                )));
            };
            let value = accept(name, key, text).map_err(|error| invalid(error.to_string()))?;
            if let Support::NoEffect(reason) = key.support {
                warnings.push(format!("{name} has no effect here: {reason}"));
            }
            let (bounds, what) = match name.strip_prefix("consumer.") {
                Some(what @ "session.timeout.ms") => (&self.session_ms, what),
                Some(what @ "heartbeat.interval.ms") => (&self.heartbeat_ms, what),
                Some(what @ "assignment.interval.ms") => (&self.assignment_interval_ms, what),
                _ => continue,
            };
            if !value.parse().is_ok_and(|value| bounds.contains(&value)) {
                let (least, most) = (bounds.start(), bounds.end());
                return Err(invalid(format!(
                    "{name}={value} must lie between group.consumer.min.{what} ({least}) and \
                     group.consumer.max.{what} ({most})"
                )));
            }
        }
        let GroupTimes { session_ms, heartbeat_ms, .. } = self.times_of(group);
        if !group.is_empty() && session_ms <= heartbeat_ms {
            return Err(invalid(format!(
                "consumer.session.timeout.ms ({session_ms}) must exceed \
                 consumer.heartbeat.interval.ms ({heartbeat_ms})"
            )));
        }
        Ok(warnings)
    }
}

impl Layers<'_> {
    pub fn groups_config(&self) -> GroupsConfig {
        let text = |name| self.offers(&[name]).next().map(|it| it.value).unwrap_or_default();
        // Kafka lets some of these be negative, which comes to the same as 0.
        let number = |name| text(name).parse::<u64>().unwrap_or(0);
        let between = |least, most| number(least)..=number(most);
        let heartbeat_key =
            [HEARTBEAT, MIN_HEARTBEAT].into_iter().find(|key| self.node.is_explicit(key));
        let heartbeat_ms = match heartbeat_key {
            Some(HEARTBEAT) => number(HEARTBEAT),
            Some(least) => number(least).max(USUAL_HEARTBEAT_MS),
            None => USUAL_HEARTBEAT_MS,
        };
        let policy = text("group.consumer.migration.policy").to_lowercase();
        let mut config = GroupsConfig {
            initial_rebalance_delay_ms: number("group.initial.rebalance.delay.ms"),
            classic_session_ms: between(
                "group.min.session.timeout.ms",
                "group.max.session.timeout.ms",
            ),
            max_classic_size: number("group.max.size") as usize,
            serves_consumer_protocol: items(&text("group.coordinator.rebalance.protocols"))
                .any(|protocol| protocol == "consumer"),
            max_consumer_size: number("group.consumer.max.size") as usize,
            assignors: items(&text(ASSIGNORS)).filter_map(Assignor::parse).collect(),
            allows_upgrade: matches!(&*policy, "upgrade" | "bidirectional"),
            allows_downgrade: matches!(&*policy, "downgrade" | "bidirectional"),
            times: GroupTimes {
                session_ms: number("group.consumer.session.timeout.ms"),
                heartbeat_ms,
                assignment_interval_ms: number(ASSIGNMENT_INTERVAL),
            },
            session_ms: between(
                "group.consumer.min.session.timeout.ms",
                "group.consumer.max.session.timeout.ms",
            ),
            heartbeat_ms: between(MIN_HEARTBEAT, "group.consumer.max.heartbeat.interval.ms"),
            assignment_interval_ms: between(
                "group.consumer.min.assignment.interval.ms",
                "group.consumer.max.assignment.interval.ms",
            ),
            max_metadata_length: number("offset.metadata.max.bytes") as usize,
            retention_ms: number("offsets.retention.minutes") as i64 * 60_000,
            retention_check_interval_ms: number("offsets.retention.check.interval.ms"),
            commit_timeout_ms: number("offsets.commit.timeout.ms"),
            codec: Codec::None,
            topic: self.offsets_topic(),
            transactions: self.transactions_config(),
            warnings: Vec::new(),
        };
        config.mend(&text(ASSIGNORS), &text(CODEC));
        config
    }

    pub fn describe_group(&self, group: &Overrides, query: &Query) -> Vec<DescribedConfig> {
        let is_shown = |key: &&Key| key.listed || group.contains_key(key.name);
        let describe = |key: &'static Key| {
            let source = Source::Group;
            let own = own_value(group, key).map(|value| Offer { name: key.name, value, source });
            let offers: Vec<_> = own.into_iter().chain(self.offers(key.inherits)).collect();
            query.answer(key.name, key, offers.first().map(|it| it.value.clone()), offers)
        };
        GROUP.keys().filter(is_shown).filter(|key| query.wants(key.name)).map(describe).collect()
    }
}

impl GroupsConfig {
    /// Makes the best of values that no group could work with, and says so.
    fn mend(&mut self, assignors: &str, codec: &str) {
        for unknown in items(assignors).filter(|name| Assignor::parse(name).is_none()) {
            self.warnings.push(format!(
                "{ASSIGNORS}: {} is left out, as Java classes cannot be loaded; there are uniform and range",
                shown(unknown)
            ));
        }
        if self.assignors.is_empty() {
            self.assignors.push(Assignor::Uniform);
        }
        match codec.parse::<usize>().ok().and_then(|id| Codec::ALL.get(id)) {
            Some(&known) => self.codec = known,
            None => self.warnings.push(format!("{CODEC}={codec} has no effect: use 0 to 4")),
        }
        let GroupTimes { session_ms, heartbeat_ms, .. } = self.times;
        if heartbeat_ms >= session_ms {
            self.times.heartbeat_ms = session_ms.div_ceil(3);
            self.warnings.push(format!(
                "group.consumer.heartbeat.interval.ms={heartbeat_ms} would outlast a session of \
                 {session_ms} ms, so it is taken as {}",
                self.times.heartbeat_ms
            ));
        }
    }
}
