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
            Some(Election::Appointed) => warn!("{elected} from outside the ISR and ELR, {sets}"),
            None if !leader.is_some() => {
                let awaited = if new.elr.is_empty() { &new.isr } else { &new.elr };
                match awaited.is_empty() {
                    true => warn!(
                        "{topic}-{index}: no leader, and no replica is known to be complete, {sets}"
                    ),
                    false => warn!(
                        "{topic}-{index}: no leader until one of {} returns, {sets}",
                        list(awaited)
                    ),
                }
            }
            None if new.successor.is_some() && new.successor != old.successor => {
                info!(
                    "{topic}-{index}: leader {leader} drains so that {} can lead: {cause}",
                    new.successor
                );
            }
            None if (&old.isr, &old.elr, &old.replicas) == (&new.isr, &new.elr, &new.replicas) => {}
            None => info!("{topic}-{index}: {sets}"),
        }
        if old.is_reassigning() && !new.is_reassigning() {
            info!(
                "{topic}-{index}: the reassignment has ended, with replicas {}",
                list(&new.replicas)
            );
        }
    }
}

pub fn list(ids: &[BrokerId]) -> String {
    format!("[{}]", ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(","))
}
