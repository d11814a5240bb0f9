//! ListOffsets: a partition's first offset, its last, or the one at a time.

use std::collections::BTreeSet;

use protocol::messages::{
    DEBUGGING_REPLICA, ListOffsetsPartition, ListOffsetsReply, ListOffsetsRequest, ListedPartition,
    ListedTopic, READ_COMMITTED,
};
use protocol::{ErrorCode, LeaderEpoch, Offset};
use rpc::{Outcome, Responder, Serve};
use storage::{TimeQuery, TimeSearch};

use super::BrokerSession;
use super::limits::names_too_many;
use crate::partition::{Lookup, Partition};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;
const FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE: i16 = 5;

enum Plan {
    Known(Offset, LeaderEpoch),
    Search { search: TimeSearch, may_be_stale: bool },
    Stale,
}

impl Serve<ListOffsetsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: ListOffsetsRequest,
        responder: Responder<ListOffsetsRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            let is_too_large = names_too_many(request.topics.iter().map(|it| it.partitions.len()));
            let repeated = if is_too_large { BTreeSet::new() } else { repeated(&request) };
            let view = broker.view.load_full();
            let mut topics = Vec::new();
            for topic in &request.topics {
                let mut partitions = Vec::new();
                for wanted in &topic.partitions {
                    let listed = match view.find_named(&topic.name, wanted.index) {
                        _ if is_too_large || repeated.contains(&(&topic.name, wanted.index)) => {
                            Err(ErrorCode::INVALID_REQUEST)
                        }
                        _ if version < first_version_for(wanted.timestamp) => {
                            Err(ErrorCode::UNSUPPORTED_VERSION)
                        }
                        Ok(hosted) => list(&hosted.partition, wanted, &request, version).await,
                        Err(code) => Err(code),
                    };
                    let listed = listed
                        .unwrap_or_else(|error| ListedPartition { error, ..Default::default() });
                    partitions.push(ListedPartition { index: wanted.index, ..listed });
                }
                topics.push(ListedTopic { name: topic.name.clone(), partitions });
            }
            ListOffsetsReply { topics, ..Default::default() }
        })
    }
}

fn repeated(request: &ListOffsetsRequest) -> BTreeSet<(&String, i32)> {
    let mut seen = BTreeSet::new();
    let all = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it.index)));
    all.filter(|&key| !seen.insert(key)).collect()
}

fn first_version_for(timestamp: i64) -> i16 {
    match timestamp {
        EARLIEST.. => 1,
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        EARLIEST_PENDING_UPLOAD => 11,
        _ => i16::MAX,
    }
}

fn plan(lookup: &Lookup<'_>, timestamp: i64, is_debugging: bool, reads_committed: bool) -> Plan {
    let may_be_stale = !is_debugging && lookup.watermark_may_be_stale();
    let search =
        |query| Plan::Search { search: lookup.search(query, reads_committed), may_be_stale };
    match timestamp {
        // The visible end must never move backwards.
        LATEST if may_be_stale => Plan::Stale,
        LATEST if is_debugging => Plan::Known(lookup.log_end(), lookup.leader_epoch()),
        LATEST => Plan::Known(lookup.visible_end(reads_committed), lookup.leader_epoch()),
        EARLIEST | EARLIEST_LOCAL => match lookup.log_start() {
            (start, _) if start == lookup.log_end() => Plan::Known(start, lookup.leader_epoch()),
            (start, epoch) => Plan::Known(start, epoch),
        },
        // Nothing is tiered.
        LATEST_TIERED | EARLIEST_PENDING_UPLOAD => Plan::Known(Offset::NONE, LeaderEpoch::NONE),
        MAX_TIMESTAMP => search(TimeQuery::Max),
        _ => search(TimeQuery::AtOrAfter(timestamp)),
    }
}

async fn list(
    partition: &Partition,
    wanted: &ListOffsetsPartition,
    request: &ListOffsetsRequest,
    version: i16,
) -> Result<ListedPartition, ErrorCode> {
    let is_debugging = request.replica_id == DEBUGGING_REPLICA;
    let reads_committed = request.isolation_level == READ_COMMITTED && !is_debugging;
    let stale = match version {
        FIRST_VERSION_WITH_OFFSET_NOT_AVAILABLE.. => ErrorCode::OFFSET_NOT_AVAILABLE,
        _ => ErrorCode::LEADER_NOT_AVAILABLE,
    };
    let look = |lookup: Lookup<'_>| plan(&lookup, wanted.timestamp, is_debugging, reads_committed);
    let nothing = ListedPartition::default();
    loop {
        let (search, may_be_stale) =
            match partition.look_up(wanted.current_leader_epoch, !is_debugging, look).await? {
                Plan::Known(offset, leader_epoch) => {
                    return Ok(ListedPartition { offset, leader_epoch, ..nothing });
                }
                Plan::Stale => return Err(stale),
                Plan::Search { search, may_be_stale } => (search, may_be_stale),
            };
        let Some(found) = partition.run_search(search).await else { continue };
        return match found? {
            Some(storage::Found { offset, timestamp, leader_epoch }) => {
                Ok(ListedPartition { offset, timestamp, leader_epoch, ..nothing })
            }
            None if may_be_stale => Err(stale),
            None => Ok(nothing),
        };
    }
}
