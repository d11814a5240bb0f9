//! The log lines that explain decisions.

use std::sync::Arc;

use metadata::Partition;
use protocol::BrokerId;
use tracing::{info, warn};

use super::election::Election;

/// Partitions are kept as data, since a fail-over should not wait for thousands of lines.
pub enum Note {
    Line(String),
    Warning(String),
    Partition {
        topic: Arc<str>,
        index: i32,
        old: Arc<Partition>,
        new: Arc<Partition>,
        election: Option<Election>,
        cause: Arc<str>,
    },
}

impl Note {
    pub fn log(&self) {
        let (topic, index, old, new, election, cause) = match self {
            Self::Line(line) => return info!("{line}"),
            Self::Warning(line) => return warn!("{line}"),
            Self::Partition { topic, index, old, new, election, cause } => {
                (topic, index, old, new, election, cause)
            }
        };
        let (leader, epoch) = (new.leader, new.leader_epoch);
        let elr =
            if new.elr.is_empty() { String::new() } else { format!(", ELR {}", list(&new.elr)) };
        let sets = format!("ISR {} -> {}{elr}: {cause}", list(&old.isr), list(&new.isr));
        let elected = format_args!("{topic}-{index}: elected {leader} in epoch {epoch}");
        match election {
            Some(Election::Isr) => info!("{elected} from the ISR, {sets}"),
            Some(Election::Elr) => info!("{elected} from the ELR, {sets}"),
            Some(Election::LastKnownLeader) => {
                warn!("{elected} as the last known leader, which may have lost records, {sets}");
            }
            Some(Election::Unclean) => warn!("{elected} uncleanly, which may lose records, {sets}"),
            None if leader.is_some() => info!("{topic}-{index}: {sets}"),
            None => {
                let last = [new.last_known_leader];
                let awaited = list(if new.elr.is_empty() { &last } else { &new.elr });
                warn!("{topic}-{index}: no leader until one of {awaited} returns, {sets}");
            }
        }
    }
}

fn list(ids: &[BrokerId]) -> String {
    format!("[{}]", ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(","))
}
