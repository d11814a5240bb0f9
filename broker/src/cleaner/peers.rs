//! Learning that no replica still has the records that some tombstones delete.
//!
//! One answer from each would not show it: a replica that has answered can lose its disk, and copy
//! such a record from another before that one is compacted and answers. So all are asked twice. If
//! no answer has changed, then between the rounds no replica had such a record, and none can get one.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::BrokerId;
use protocol::node::CompactionReport;
use rpc::Peer;
use tracing::debug;

use crate::Broker;
use crate::partition::{Partition, Question};

const PATIENCE: Duration = Duration::from_secs(2);

/// The connections of one look at all partitions.
pub struct Peers<'a> {
    broker: &'a Broker,
    /// `None` for a broker that is fenced or has not answered, and is not waited for again.
    known: BTreeMap<BrokerId, Option<Peer>>,
}

impl<'a> Peers<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        Self { broker, known: BTreeMap::new() }
    }

    /// Gives the brokers that expired tombstones still wait for.
    pub async fn clear_tombstones(&mut self, partition: &Partition) -> Vec<BrokerId> {
        let Some(question) = partition.question() else { return Vec::new() };
        let first = self.ask_all(partition, &question).await;
        let is_behind = |report: &Option<CompactionReport>| {
            report.as_ref().is_none_or(|it| it.compacted_to < question.request.wanted)
        };
        if first.iter().any(is_behind) {
            return question.peers_where(first.iter().map(is_behind));
        }
        let second = self.ask_all(partition, &question).await;
        let held =
            first.into_iter().zip(second).map(|(first, second)| held_between(first?, second?));
        let held = Vec::from_iter(held);
        if held.iter().any(Option::is_none) {
            return question.peers_where(held.iter().map(Option::is_none));
        }
        partition.clear_tombstones(&question, &Vec::from_iter(held.into_iter().flatten()))
    }

    /// Even after one has not answered the others are asked, which prompts them.
    async fn ask_all(
        &mut self,
        partition: &Partition,
        question: &Question,
    ) -> Vec<Option<CompactionReport>> {
        let mut reports = vec![None; question.peers.len()];
        for (&id, slot) in question.peers.iter().zip(&mut reports) {
            let known = self.known.entry(id).or_insert_with(|| self.broker.peer(id));
            let Some(peer) = known else { continue };
            match peer.call(&question.request, PATIENCE).await {
                Ok(report) if !report.error.is_error() => *slot = Some(report),
                Ok(report) => debug!("{partition}: broker {id} gave no report: {}", report.error),
                Err(error) => {
                    debug!("{partition}: broker {id} gave no report: {error}");
                    *known = None;
                }
            }
        }
        reports
    }
}

/// What was true of a replica all the time between its two answers.
fn held_between(first: CompactionReport, second: CompactionReport) -> Option<CompactionReport> {
    // Only the first shows how far it had come between the rounds.
    (first.stamp == second.stamp).then_some(CompactionReport { replicas: second.replicas, ..first })
}

#[cfg(test)]
mod tests {
    use protocol::Offset;

    use super::*;

    #[test]
    fn two_answers_count_only_under_one_stamp_and_as_far_as_the_first_goes() {
        let report = |stamp, to, replicas: &[i32]| CompactionReport {
            stamp,
            compacted_to: Offset(to),
            replicas: replicas.iter().copied().map(BrokerId).collect(),
            ..Default::default()
        };
        assert_eq!(held_between(report(1, 5, &[1]), report(2, 5, &[1])), None);
        let held = held_between(report(1, 5, &[1]), report(1, 9, &[1, 2]));
        assert_eq!(held, Some(report(1, 5, &[1, 2])));
    }
}
