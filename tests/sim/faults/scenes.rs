//! Faults that go together. Chance alone would seldom line them up.

use protocol::Request;
use protocol::node::{AlterPartition, PullMetadata, ReplicaFetch};

use super::{Fault, Nemesis, Step};
use crate::cluster::Cluster;
use crate::machine::Jam;
use crate::trace;

impl Nemesis {
    fn draw_follower(&mut self, cluster: &Cluster) -> Option<i32> {
        let state = self.focused(cluster)?;
        self.random.any(state.replicas.iter().filter(|&&id| id != state.leader).map(|id| id.0))
    }

    /// Holds a follower back for a moment, so that the logs end at different offsets. Returns the
    /// leader, whose fall then makes that matter.
    pub(super) fn stagger(&mut self, cluster: &Cluster) -> Option<i32> {
        let leader = Some(self.focused(cluster)?.leader.0).filter(|&id| id > 0)?;
        let follower = self.draw_follower(cluster)?;
        let until_ms = trace::now_ms() + self.random.spread(30, 2000);
        let (from, to, api) = (Some(leader), Some(follower), Some(ReplicaFetch::API.key));
        cluster.network.jam(Jam { from, to, api, spares_new_links: false, until_ms });
        Some(leader)
    }

    pub(super) fn depose(&mut self, cluster: &mut Cluster, leader: i32) {
        use Fault::*;
        let fault = self.random.pick(&[Kill, Kill, Kill, Restart, Reassignment, Partition]);
        self.strike(cluster, fault, leader);
    }

    /// The leader is about to hear of its promotion, and is kept from hearing any more, while
    /// something happens to a follower.
    pub(super) fn unsettle(&mut self, cluster: &Cluster, leader: i32) {
        let Some(follower) = self.draw_follower(cluster) else { return };
        let fault = self.random.pick(&[Fault::PowerCut, Fault::EmptyDisk, Fault::Pause]);
        self.plan(0, Step::Carry(fault, follower));
        if self.random.percent(60) {
            let after_ms = cluster.setup.max_latency_ms + 2;
            let until_ms = trace::now_ms() + self.random.spread(100, 2000);
            let (to, api) = (Some(leader), Some(PullMetadata::API.key));
            self.plan(after_ms, Step::Hold(Jam { to, api, until_ms, ..Jam::default() }));
        }
    }

    /// The leader has just asked to add the joiner to an ISR. It is kept from learning the outcome,
    /// while something happens to the joiner.
    pub(super) fn leave_in_doubt(&mut self, cluster: &Cluster, leader: i32, joiner: i32) {
        let doubt_ms = self.random.spread(100, 4000);
        let until_ms = trace::now_ms() + doubt_ms;
        let jam = match self.random.percent(50) {
            true => {
                Jam { from: Some(leader), api: Some(AlterPartition::API.key), ..Jam::default() }
            }
            false => Jam { to: Some(leader), api: Some(PullMetadata::API.key), ..Jam::default() },
        };
        let jam = Jam { spares_new_links: self.random.percent(50), until_ms, ..jam };
        trace::note(format_args!("{jam:?}"));
        cluster.network.jam(jam);
        let (after_ms, fault) =
            (self.random.spread(1, 64), self.random.pick(&[Fault::Pause, Fault::PowerCut]));
        match self.random.below(3) {
            0 => self.delay(cluster, joiner, ReplicaFetch::API.key, until_ms),
            1 => self.plan(after_ms, Step::Carry(fault, joiner)),
            _ => self.plan(after_ms, Step::FollowUp(Some(joiner))),
        }
    }
}
