//! Judging a cluster: what is wrong with it, and what stopping some nodes would do.

use std::collections::{BTreeMap, BTreeSet};

use protocol::effective_min_isr;

use crate::{Partition, Quorum, Topic, Voter};

/// A voter that has not had the whole log for this long is not counted on.
const MAX_BEHIND_MS: i64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Offline,
    UnderMinIsr,
    UnderReplicated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub topic: String,
    pub partition: i32,
    pub condition: Condition,
    pub reason: String,
}

#[derive(Default)]
pub struct Snapshot {
    pub topics: Vec<Topic>,
    pub min_isrs: BTreeMap<String, i32>,
    /// The brokers that are not fenced, and answer. Without a quorum, the metadata misses the others.
    pub up: BTreeSet<i32>,
    /// The other registered ones.
    pub down: BTreeSet<i32>,
    /// The replicas that moves are filling, by topic and partition.
    pub adding: BTreeMap<crate::Place, Vec<i32>>,
}

impl Condition {
    pub fn name(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::UnderMinIsr => "under-min-isr",
            Self::UnderReplicated => "under-replicated",
        }
    }
}

fn list(ids: &[i32]) -> String {
    Vec::from_iter(ids.iter().map(i32::to_string)).join(",")
}

impl Snapshot {
    /// The worst first.
    pub fn findings(&self) -> Vec<Finding> {
        self.each(|topic, partition| {
            let in_sync = self.in_sync(partition, &[]);
            let adding = self.adding.get(&(topic.name.clone(), partition.index));
            let is_missed =
                |id: &&i32| !in_sync.contains(id) && !adding.is_some_and(|it| it.contains(id));
            let missed = Vec::from_iter(
                partition.replicas.iter().filter(is_missed).map(|&id| self.absence(partition, id)),
            );
            let (missed, min_isr) = (missed.join(", "), self.min_isr(topic, partition));
            if !partition.leader.is_some_and(|id| self.up.contains(&id)) {
                let cure = match (partition.leader, &partition.elr[..]) {
                    (Some(_), _) => "no controller has elected another".to_owned(),
                    (None, []) => "start its replicas, as none is known to be complete".to_owned(),
                    (None, elr) => {
                        format!("start one of {}, which hold every committed record", list(elr))
                    }
                };
                Some((Condition::Offline, format!("no leader: {missed}; {cure}")))
            } else if in_sync.len() < min_isr {
                let count = in_sync.len();
                Some((
                    Condition::UnderMinIsr,
                    format!("{count} in sync, and acks=all needs {min_isr}: {missed}"),
                ))
            } else {
                (!missed.is_empty()).then_some((Condition::UnderReplicated, missed))
            }
        })
    }

    /// The partitions that would be left with fewer than min ISR, or with fewer still. A node that
    /// seems down is not counted on, and yet may be serving: only this client may have failed to reach it.
    pub fn harm_of_stopping(&self, nodes: &[i32]) -> Vec<Finding> {
        self.each(|topic, partition| {
            let (left, min_isr) = (self.in_sync(partition, nodes), self.min_isr(topic, partition));
            if left.len() >= min_isr || !partition.isr.iter().any(|id| nodes.contains(id)) {
                return None;
            }
            Some(match left.is_empty() {
                true => (Condition::Offline, "no replica would be in sync".to_owned()),
                false => (
                    Condition::UnderMinIsr,
                    format!("only {} would be in sync, and min ISR is {min_isr}", list(&left)),
                ),
            })
        })
    }

    /// The quorum learns of a silent voter only after a while, so its broker's fate counts too.
    pub fn is_sound(&self, voter: &Voter) -> bool {
        !self.down.contains(&voter.id) && voter.behind_ms.is_some_and(|ms| ms <= MAX_BEHIND_MS)
    }

    /// Why the quorum would lose its majority, if it would.
    pub fn harm_to_quorum(&self, quorum: &Quorum, nodes: &[i32]) -> Option<String> {
        let (stopped, others): (Vec<_>, Vec<_>) =
            quorum.voters.iter().partition(|it| nodes.contains(&it.id));
        let (left, all) =
            (others.into_iter().filter(|it| self.is_sound(it)).count(), quorum.voters.len());
        (!stopped.is_empty() && left <= all / 2).then(|| {
            format!("the quorum would lose its majority, with {left} of {all} voters left")
        })
    }

    fn each(
        &self,
        judge: impl Fn(&Topic, &Partition) -> Option<(Condition, String)>,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for topic in &self.topics {
            findings.extend(topic.partitions.iter().filter_map(|it| {
                let (condition, reason) = judge(topic, it)?;
                Some(Finding { topic: topic.name.clone(), partition: it.index, condition, reason })
            }));
        }
        findings.sort_by_key(|it| it.condition);
        findings
    }

    fn in_sync(&self, partition: &Partition, stopped: &[i32]) -> Vec<i32> {
        partition
            .isr
            .iter()
            .copied()
            .filter(|id| self.up.contains(id) && !stopped.contains(id))
            .collect()
    }

    fn min_isr(&self, topic: &Topic, partition: &Partition) -> usize {
        effective_min_isr(
            self.min_isrs.get(&topic.name).copied().unwrap_or(1),
            partition.replicas.len(),
        )
    }

    fn absence(&self, partition: &Partition, id: i32) -> String {
        match (self.up.contains(&id), partition.offline.contains(&id)) {
            (false, _) => format!("broker {id} is down"),
            (true, true) => format!("broker {id} has a failed log directory"),
            (true, false) => format!("broker {id} is behind"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(leader: Option<i32>, isr: &[i32], up: &[i32]) -> Snapshot {
        let partition = Partition {
            leader,
            replicas: vec![1, 2, 3],
            isr: isr.into(),
            elr: vec![2],
            ..Default::default()
        };
        Snapshot {
            topics: vec![Topic {
                name: "t".into(),
                partitions: vec![partition],
                ..Default::default()
            }],
            min_isrs: [("t".into(), 2)].into(),
            up: up.iter().copied().collect(),
            down: [1, 2, 3].into_iter().filter(|id| !up.contains(id)).collect(),
            ..Default::default()
        }
    }

    fn said(findings: Vec<Finding>) -> String {
        findings.iter().map(|it| format!("{}: {}", it.condition.name(), it.reason)).collect()
    }

    #[test]
    fn each_unhealthy_partition_has_its_reason() {
        for (leader, isr, up, expected) in [
            (Some(1), &[1, 2, 3][..], &[1, 2, 3][..], ""),
            (Some(1), &[1, 2], &[1, 2, 3], "under-replicated: broker 3 is behind"),
            (
                Some(1),
                &[1, 2],
                &[1],
                "under-min-isr: 1 in sync, and acks=all needs 2: broker 2 is down, broker 3 is down",
            ),
            (
                Some(1),
                &[1, 2, 3],
                &[2, 3],
                "offline: no leader: broker 1 is down; no controller has elected another",
            ),
            (
                None,
                &[],
                &[3],
                "offline: no leader: broker 1 is down, broker 2 is down, broker 3 is behind; start one of 2, which hold every committed record",
            ),
        ] {
            assert_eq!(said(snapshot(leader, isr, up).findings()), expected);
        }
        let moving = Snapshot {
            adding: [(("t".into(), 0), vec![3])].into(),
            ..snapshot(Some(1), &[1, 2], &[1, 2, 3])
        };
        assert_eq!(moving.findings(), []);
    }

    #[test]
    fn a_stop_harms_only_what_it_takes_below_the_minimum() {
        for (isr, stopped, expected) in [
            (&[1, 2, 3][..], &[1][..], ""),
            (&[1, 2], &[3], ""),
            (&[1], &[3], ""),
            (&[1, 2], &[2], "under-min-isr: only 1 would be in sync, and min ISR is 2"),
            (&[1, 2], &[1, 2], "offline: no replica would be in sync"),
        ] {
            assert_eq!(
                said(snapshot(Some(1), isr, &[1, 2, 3]).harm_of_stopping(stopped)),
                expected
            );
        }
    }

    #[test]
    fn a_node_that_this_client_cannot_reach_is_not_taken_for_stopped() {
        let snapshot = snapshot(Some(1), &[1, 2], &[1]);
        let voters = [1, 2, 3].map(|id| Voter { id, lag: Some(0), behind_ms: Some(0) });
        assert_eq!(snapshot.harm_of_stopping(&[2]).len(), 1);
        assert!(
            snapshot
                .harm_to_quorum(&Quorum { voters: voters.into(), ..Default::default() }, &[2])
                .is_some()
        );
    }

    #[test]
    fn voters_that_are_down_or_behind_do_not_count_for_the_majority() {
        let harms = |up: &[i32], third_behind_ms, stopped| {
            let voters = [(1, 0), (2, 0), (3, third_behind_ms)].map(|(id, ms)| Voter {
                id,
                lag: Some(0),
                behind_ms: Some(ms),
            });
            let quorum = Quorum { voters: voters.into(), ..Default::default() };
            snapshot(None, &[], up).harm_to_quorum(&quorum, &[stopped]).is_some()
        };
        assert!(!harms(&[1, 2, 3], 0, 1) && !harms(&[1, 2], 0, 3) && !harms(&[1, 2], 0, 4));
        assert!(harms(&[1, 2], 0, 1) && harms(&[1, 2, 3], 10_000, 1));
    }
}
