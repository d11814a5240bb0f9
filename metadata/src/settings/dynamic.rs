//! Settings that change while the cluster runs.

use std::collections::BTreeSet;

use protocol::messages::{APPEND_CONFIG, ConfigEdit, DELETE_CONFIG, SET_CONFIG, SUBTRACT_CONFIG};
use protocol::{ErrorCode, Refusal};

use super::check::accept;
use super::groups::ASSIGNMENT_INTERVAL;
use super::key::{Kind, Support, items};
use super::report::shown;
use super::table::{self, BROKER, TOPIC};
use super::{Layers, Overrides, cleaner, connections, security};

const LEADER_RATE: &str = "leader.replication.throttled.rate";
const FOLLOWER_RATE: &str = "follower.replication.throttled.rate";
const PRODUCER_EXPIRY: &str = "producer.id.expiration.ms";

/// The broker's own settings that take effect without a restart. Topics' defaults all do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveConfig {
    /// In bytes a second; `None` for no limit. The next field likewise.
    pub leader_rate: Option<u64>,
    pub follower_rate: Option<u64>,
    pub producer_expiry_ms: i64,
}

impl Layers<'_> {
    pub fn live_config(&self) -> LiveConfig {
        let number = |name| {
            self.offers(&[name]).next().and_then(|it| it.value.parse().ok()).unwrap_or(i64::MAX)
        };
        let rate =
            |name| Some(number(name)).filter(|&rate| rate < i64::MAX).map(|rate| rate as u64);
        LiveConfig {
            leader_rate: rate(LEADER_RATE),
            follower_rate: rate(FOLLOWER_RATE),
            producer_expiry_ms: number(PRODUCER_EXPIRY),
        }
    }
}

/// Checks settings for one broker or for all, and returns a warning for each that has no effect.
pub fn check_broker_overrides(overrides: &Overrides) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    for (name, text) in overrides {
        let Some(key) = table::broker_key(name) else {
            let (nearest, name) = (BROKER.nearest(name), shown(name));
            return Err(ErrorCode::INVALID_CONFIG
                .because(format!("Unknown broker config name: {name}; the nearest is {nearest}")));
        };
        let is_read_once = matches!(key.support, Support::Honoured(_))
            && ![LEADER_RATE, FOLLOWER_RATE, PRODUCER_EXPIRY].contains(&key.name)
            && key.name != ASSIGNMENT_INTERVAL
            && !security::STORE_KEYS.contains(&key.name)
            && !cleaner::KEYS.contains(&key.name)
            && !connections::KEYS.contains(&key.name);
        // The metadata log is no place for a secret.
        if !key.dynamic || is_read_once || key.kind == Kind::Password {
            let why = format!(
                "{name} cannot be changed while a node runs: set it in the node's file, and restart."
            );
            return Err(ErrorCode::INVALID_REQUEST.because(why));
        }
        accept(name, key, text)
            .map_err(|error| ErrorCode::INVALID_CONFIG.because(error.to_string()))?;
        if let Support::NoEffect(reason) = table::support_of(key) {
            warnings.push(format!("{name} has no effect here: {reason}"));
        } else if connections::KEYS.contains(&key.name) {
            let reason = connections::idle_prefix(name, key);
            warnings.extend(reason.map(|reason| format!("{name} has no effect here: {reason}")));
        }
    }
    Ok(warnings)
}

/// A topic's or a broker's settings after `edits`. The values are yet to be checked.
pub fn edit_overrides(
    mut settings: Overrides,
    edits: &[ConfigEdit],
    is_topic: bool,
) -> Result<Overrides, Refusal> {
    let (malformed, mut seen) =
        (|why: String| ErrorCode::INVALID_REQUEST.because(why), BTreeSet::new());
    for ConfigEdit { name, operation, value } in edits {
        if !seen.insert(name) {
            return Err(malformed(format!("{} is named twice.", shown(name))));
        }
        let value = match (*operation, value) {
            (DELETE_CONFIG, _) => {
                settings.remove(name);
                continue;
            }
            (_, None) => return Err(malformed(format!("{} has a null value.", shown(name)))),
            (SET_CONFIG, Some(value)) => value.clone(),
            (APPEND_CONFIG | SUBTRACT_CONFIG, Some(change)) => {
                let key = if is_topic { TOPIC.find(name) } else { table::broker_key(name) };
                let key = key.filter(|key| key.kind == Kind::List);
                let key = key.ok_or_else(|| {
                    ErrorCode::INVALID_CONFIG.because(format!("{} is not a list.", shown(name)))
                })?;
                edit_list(
                    settings.get(name).map(String::as_str).or(key.default).unwrap_or(""),
                    change,
                    *operation == APPEND_CONFIG,
                )
            }
            (other, _) => return Err(malformed(format!("There is no operation {other}."))),
        };
        settings.insert(name.clone(), value);
    }
    Ok(settings)
}

fn edit_list(list: &str, change: &str, appends: bool) -> String {
    let (old, change) = (items(list).map(str::trim), items(change).map(str::trim));
    let mut left_out: BTreeSet<&str> = change.clone().filter(|_| !appends).collect();
    old.chain(change).filter(|item| left_out.insert(item)).collect::<Vec<_>>().join(",")
}
