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

    pub async fn clear_tombstones(&mut self, partition: &Partition) {
        let Some(question) = partition.question() else { return };
        let Some(first) = self.ask_all(partition, &question).await else { return };
        if first.iter().any(|report| report.compacted_to < question.request.wanted) {
            return;
        }
        let Some(second) = self.ask_all(partition, &question).await else { return };
        let reports = first.into_iter().zip(second).map(|(first, second)| {
            // Only the first shows how far it had come between the rounds.
            (first.stamp == second.stamp)
                .then_some(CompactionReport { replicas: second.replicas, ..first })
        });
        if let Some(reports) = reports.collect::<Option<Vec<_>>>() {
            partition.clear_tombstones(&question, &reports);
        }
    }

    /// `None` if one has not answered. The others are still asked, which prompts them.
    async fn ask_all(
        &mut self,
        partition: &Partition,
        question: &Question,
    ) -> Option<Vec<CompactionReport>> {
        let mut reports = Vec::new();
        for &id in &question.peers {
            let known = self.known.entry(id).or_insert_with(|| self.broker.peer(id));
            let Some(peer) = known else { continue };
            match peer.call(&question.request, PATIENCE).await {
                Ok(report) if !report.error.is_error() => reports.push(report),
                Ok(report) => debug!("{partition}: broker {id} gave no report: {}", report.error),
                Err(error) => {
                    debug!("{partition}: broker {id} gave no report: {error}");
                    *known = None;
                }
            }
        }
        (reports.len() == question.peers.len()).then_some(reports)
    }
}
