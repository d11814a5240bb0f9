//! The fetch stream from a follower to a leader: one connection for all their partitions.
//!
//! The leader remembers each partition's position for as long as the connection lasts, so a request
//! names only what has changed. After records, a divergence or an error for a partition, the leader
//! says no more of it until the follower names it again. A new request ends the wait of the one
//! before, which is how a follower interrupts its long poll.

use bytes::Bytes;

use crate::messages::EpochEnd;
use crate::{BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionId, api, messages};

api!(ReplicaFetch = 30001: ReplicaFetch => ReplicaFetchReply, in 0..=0, flexible from 0);

messages! {
    ReplicaFetch {
        id: BrokerId;
        epoch: BrokerEpoch;
        max_wait_ms: u32;
        max_bytes: u32;
        max_partition_bytes: u32;
        /// Applied before `positions`.
        forgotten: Vec<PartitionId>;
        positions: Vec<ReplicaPosition>;
    }
    #[derive(Copy, Eq)]
    ReplicaPosition {
        partition: PartitionId;
        leader_epoch: LeaderEpoch;
        log_start: Offset;
        log_end: Offset;
        /// The epoch of the follower's last batch, if it has one.
        last_epoch: LeaderEpoch;
    }
    ReplicaFetchReply {
        partitions: Vec<ReplicaData>;
    }
    ReplicaData {
        /// The position that this answers, so that the follower can drop a late reply.
        position: ReplicaPosition;
        error: ErrorCode;
        high_watermark: Offset;
        log_start: Offset;
        diverging: Option<EpochEnd>;
        records: Bytes;
        /// False for mere news of the watermark or the log's start.
        ends_fetch: bool;
        /// Writes wait for this follower, so no throttle may hold it back.
        is_awaited: bool;
    }
}
