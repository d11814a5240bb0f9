//! How far the groups that this broker coordinates are behind.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coordinator::{Groups, Name};
use futures_util::future::join_all;
use protocol::node::SurveyWatermarks;
use protocol::{BrokerId, Offset, PartitionId};

use super::PATIENCE;
use crate::Broker;
use crate::view::View;

type Watermarks = BTreeMap<PartitionId, Offset>;

#[derive(Debug, Default)]
pub struct Lags {
    /// Offsets between the commits and the watermarks, by group and topic.
    pub known: BTreeMap<(Name, Arc<str>), i64>,
    /// The commits whose partitions' watermarks could not be had.
    pub unknown: usize,
}

impl Broker {
    pub async fn lags(self: &Arc<Self>) -> Lags {
        let (broker, view) = (self.clone(), self.view.load_full());
        let look = move || {
            let groups = broker.groups.glance(|groups: &Groups| groups.positions(&view.image));
            let ids = groups.iter().flat_map(|(_, positions)| positions).map(|&(id, _)| id);
            let sorted = broker.own_watermarks(&view, ids.collect());
            (groups, sorted, view)
        };
        let (groups, (mut watermarks, by_leader), view) = self.host.blocking(look).await;
        let asked = by_leader.into_iter().map(|(leader, ids)| self.watermarks_at(leader, ids));
        watermarks.extend(join_all(asked).await.into_iter().flatten().flatten());
        let sum = move || {
            let mut lags = Lags::default();
            for (group, positions) in groups {
                for (id, position) in positions {
                    match watermarks.get(&id).zip(view.image.topics.get(&id.topic)) {
                        Some((&end, topic)) => {
                            let lag =
                                lags.known.entry((group.clone(), topic.name.clone())).or_default();
                            *lag = lag.saturating_add((end - position).max(0));
                        }
                        None => lags.unknown += 1,
                    }
                }
            }
            lags
        };
        self.host.blocking(sum).await
    }

    /// Those of the partitions in whose ISR this broker is, and the others by their leaders.
    fn own_watermarks(
        &self,
        view: &View,
        ids: BTreeSet<PartitionId>,
    ) -> (Watermarks, BTreeMap<BrokerId, Vec<PartitionId>>) {
        let (mut own, mut by_leader) = (Watermarks::new(), BTreeMap::<_, Vec<_>>::new());
        for id in ids {
            let Some((_, state)) = view.image.partition(id) else { continue };
            match view.watermark(id).filter(|_| state.isr.contains(&self.config.node_id)) {
                Some(watermark) => _ = own.insert(id, watermark),
                None => by_leader.entry(state.leader).or_default().push(id),
            }
        }
        (own, by_leader)
    }

    async fn watermarks_at(
        &self,
        leader: BrokerId,
        partitions: Vec<PartitionId>,
    ) -> Option<Watermarks> {
        let request = SurveyWatermarks { partitions };
        let reply = self.peer(leader)?.call(&request, PATIENCE).await.ok()?;
        Some(
            request
                .partitions
                .into_iter()
                .zip(reply.watermarks)
                .filter(|it| it.1.is_some())
                .collect(),
        )
    }
}
