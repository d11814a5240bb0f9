//! What a replica with a hole in its log asks of the others.

use bytes::Bytes;

use crate::{ErrorCode, LeaderEpoch, Offset, PartitionId, api, messages};

api!(CopyBatches = 30003: CopyBatches => CopyBatchesReply, in 0..=0, flexible from 0);

messages! {
    /// Any replica answers, whatever its role. It verifies what it sends, so this is also how a
    /// follower has its leader look at a spot. A broker from before this message closes the connection.
    CopyBatches {
        partition: PartitionId;
        from: Offset;
        to: Offset;
        /// The one that the asker has at the last of these offsets.
        leader_epoch: LeaderEpoch;
    }
    CopyBatchesReply {
        /// After an error it is unknown what the replica has.
        error: ErrorCode;
        /// All its batches from `from` and below `to`, committed or not.
        records: Bytes;
        from: Offset;
        to: Offset;
        /// It has no other batch below this offset. Ask again from here for more.
        next: Offset;
        /// Whether its log has a batch of the epoch that was named.
        holds_epoch: bool;
        high_watermark: Offset;
        /// That of its record before the first offset that was asked for.
        epoch_before: LeaderEpoch;
    }
}
