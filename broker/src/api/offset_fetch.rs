//! OffsetFetch.

use coordinator::Groups;
use protocol::ErrorCode;
use protocol::messages::{
    GroupOffsets, OffsetFetchGroup, OffsetFetchReply, OffsetFetchRequest, PartitionOffset,
    TopicOffsets, WantedOffsets,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

const FIRST_VERSION_WITH_GROUP_ERROR: i16 = 2;
const FIRST_VERSION_WITH_GROUPS: i16 = 8;

impl Serve<OffsetFetchRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: OffsetFetchRequest,
        responder: Responder<OffsetFetchRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        let OffsetFetchRequest { group_id, topics, mut groups, require_stable } = request;
        if version < FIRST_VERSION_WITH_GROUPS {
            groups.push(OffsetFetchGroup { group_id, topics, ..Default::default() });
        }
        responder.later(async move {
            let fetched = broker.ask_each::<Groups, _, _>(
                groups,
                |wanted| &wanted.group_id,
                |wanted, groups, step| {
                    let mut topics = groups.fetch(wanted, version, step.image)?;
                    if require_stable {
                        groups.confirm_tenure(step)?;
                        groups.withhold_unstable(&wanted.group_id, &mut topics, step.image);
                    }
                    Ok(topics)
                },
            );
            let mut groups: Vec<_> = (fetched.await.into_iter())
                .map(|(wanted, outcome)| answer(wanted, outcome.flatten(), version))
                .collect();
            match groups.pop_if(|_| version < FIRST_VERSION_WITH_GROUPS) {
                Some(GroupOffsets { topics, error, .. }) => {
                    OffsetFetchReply { topics, error, ..Default::default() }
                }
                None => OffsetFetchReply { groups, ..Default::default() },
            }
        })
    }
}

fn answer(
    wanted: OffsetFetchGroup,
    outcome: Result<Vec<TopicOffsets>, ErrorCode>,
    version: i16,
) -> GroupOffsets {
    let error = outcome.as_ref().err().copied().unwrap_or_default();
    let refused = |WantedOffsets { name, id, partitions }| {
        let each = |index| PartitionOffset { index, error, ..Default::default() };
        TopicOffsets { name, id, partitions: Vec::into_iter(partitions).map(each).collect() }
    };
    let topics = match (outcome, wanted.topics) {
        (Ok(topics), _) => topics,
        (Err(_), Some(topics)) if version < FIRST_VERSION_WITH_GROUP_ERROR => {
            topics.into_iter().map(refused).collect()
        }
        (Err(_), _) => Vec::new(),
    };
    GroupOffsets { group_id: wanted.group_id, topics, error }
}
