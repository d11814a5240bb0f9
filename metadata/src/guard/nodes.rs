//! The messages between nodes, which all need ClusterAction.

use protocol::node::*;

use super::{Guarded, Verdict};
use crate::security::{Access, Operation};

macro_rules! between_nodes {
    ($($request:ty),*) => {$(
        impl Guarded for $request {
            fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
                let checked = access.require_on_cluster(Operation::ClusterAction);
                checked.map_or(Verdict::Close, |()| Verdict::Pass)
            }
        }
    )*};
}

between_nodes! {
    ReplicaFetch, Enlist, PlaceMarkers, CopyBatches, SurveyCompaction, SurveyLogs,
    SurveyWatermarks, RecentElections,
    Heartbeat, AwaitController, RegisterBroker, PullMetadata, AlterPartition, Resign,
    AllocateProducerIds, Forward, ForwardFor,
    AppendEntries, PreVote, RequestVote, InstallSnapshot, SurveyVoter, Observe, HandOver
}
