//! OffsetForLeaderEpoch, by which a consumer finds out whether the log was cut under it.

use protocol::ErrorCode;
use protocol::messages::{
    EpochEnd, EpochEndPartition, EpochEndTopic, OffsetForLeaderEpochReply,
    OffsetForLeaderEpochRequest,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::limits::names_too_many;
use crate::partition::Lookup;

impl Serve<OffsetForLeaderEpochRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: OffsetForLeaderEpochRequest,
        responder: Responder<OffsetForLeaderEpochRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let (view, mut topics) = (broker.view.load_full(), Vec::new());
            let is_too_large = names_too_many(request.topics.iter().map(|it| it.partitions.len()));
            for topic in request.topics {
                let mut partitions = Vec::new();
                for wanted in topic.partitions {
                    let look = |lookup: Lookup<'_>| lookup.end_of_epoch(wanted.leader_epoch);
                    let found = match view.find_named(&topic.name, wanted.index) {
                        _ if is_too_large => Err(ErrorCode::INVALID_REQUEST),
                        Ok(hosted) => {
                            hosted.partition.look_up(wanted.current_leader_epoch, true, look).await
                        }
                        Err(code) => Err(code),
                    };
                    let EpochEnd { epoch, end } = found.ok().flatten().unwrap_or_default();
                    let error = found.err().unwrap_or_default();
                    partitions.push(EpochEndPartition {
                        error,
                        index: wanted.index,
                        leader_epoch: epoch,
                        end_offset: end,
                    });
                }
                topics.push(EpochEndTopic { name: topic.name, partitions });
            }
            OffsetForLeaderEpochReply { topics, ..Default::default() }
        })
    }
}
