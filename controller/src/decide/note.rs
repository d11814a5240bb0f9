//! The log lines that explain decisions.

use std::sync::Arc;

use metadata::Partition;
use protocol::BrokerId;
use tracing::{info, warn};

use super::election::Election;

/// A batch with more notes than this names partitions that changed alike in one line.
const MAX_SEPARATE_NOTES: usize = 256;
const MAX_PARTITIONS_IN_A_LINE: usize = 200;
/// How far back such a line is looked for.
const OPEN_LINES: usize = 64;

/// Partitions are kept as data, since a fail-over should not wait for thousands of lines.
pub enum Note {
    Line(String),
    Warning(String),
    Partition {
        topic: Arc<str>,
        indexes: Vec<i32>,
        old: Arc<Partition>,
        new: Arc<Partition>,
        election: Option<Election>,
        cause: Arc<str>,
    },
}

/// What has happened to a partition.
pub(super) struct Change<'a> {
    pub topic: &'a Arc<str>,
    pub old: &'a Arc<Partition>,
    pub new: &'a Arc<Partition>,
    pub election: Option<Election>,
    pub cause: &'a Arc<str>,
}

impl Change<'_> {
    pub fn note(&self, index: i32, notes: &mut Vec<Note>) {
        let is_crowded = notes.len() >= MAX_SEPARATE_NOTES;
        for note in notes.iter_mut().rev().take(if is_crowded { OPEN_LINES } else { 0 }) {
            match note {
                Note::Partition { topic, indexes, old, new, election, cause }
                    if topic == self.topic =>
                {
                    if (&*old, &*new, *election, &*cause)
                        == (self.old, self.new, self.election, self.cause)
                        && indexes.len() < MAX_PARTITIONS_IN_A_LINE
                    {
                        return indexes.push(index);
                    }
                }
                _ => break,
            }
        }
        notes.push(Note::Partition {
            topic: self.topic.clone(),
            indexes: vec![index],
            old: self.old.clone(),
            new: self.new.clone(),
            election: self.election,
            cause: self.cause.clone(),
        });
    }
}

impl Note {
    pub fn log(&self) {
        let (topic, index, old, new, election, cause) = match self {
            Self::Line(line) => return info!("{line}"),
            Self::Warning(line) => return warn!("{line}"),
            Self::Partition { topic, indexes, old, new, election, cause } => {
                let index = match &indexes[..] {
                    [only] => only.to_string(),
                    all => {
                        format!("{{{}}}", Vec::from_iter(all.iter().map(i32::to_string)).join(","))
                    }
                };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_names_each_partition_once_in_few_lines() {
        let (topic, cause, mut notes) = ("t".into(), "why".into(), Vec::new());
        let states =
            [0, 1, 2].map(|id| Arc::new(Partition { leader: BrokerId(id), ..Default::default() }));
        for index in 0..10_000 {
            let (old, new) = (&states[0], &states[index % 3]);
            Change { topic: &topic, old, new, election: None, cause: &cause }
                .note(index as i32, &mut notes);
            assert!(index >= MAX_SEPARATE_NOTES || notes.len() == index + 1);
        }
        assert!(notes.len() < MAX_SEPARATE_NOTES + 50, "{}", notes.len());
        let mut named = Vec::new();
        for note in notes {
            let Note::Partition { indexes, new, .. } = note else { unreachable!() };
            assert!(indexes.iter().all(|index| index % 3 == new.leader.0));
            named.extend(indexes);
        }
        named.sort();
        assert_eq!(named, Vec::from_iter(0..10_000));
    }
}
