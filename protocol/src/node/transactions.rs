//! Between a transaction's coordinator and the leaders of its partitions.
//!
//! They are sent only once every broker supports `transaction.version`.

use crate::{ErrorCode, PartitionId, api, messages};

api!(Enlist = 30005: Enlist => EnlistReply, in 0..=0, flexible from 0);
api!(PlaceMarkers = 30006: PlaceMarkers => PlacedMarkers, in 0..=0, flexible from 0);

messages! {
    /// A leader asks this before a transaction's first append.
    Enlist {
        transactional_id: String;
        producer_id: i64;
        producer_epoch: i16;
        /// If not, the producer must have added them itself.
        adds: bool;
        partitions: Vec<PartitionId>;
    }
    EnlistReply {
        error: ErrorCode;
        coordinator_epoch: i32;
        /// Those that are not in the transaction.
        missing: Vec<PartitionId>;
    }

    /// It may be sent again, and arrive at any later time.
    PlaceMarkers {
        producer_id: i64;
        producer_epoch: i16;
        is_commit: bool;
        coordinator_epoch: i32;
        decided_ms: i64;
        partitions: Vec<PartitionId>;
    }
    PlacedMarkers {
        /// Those in which the marker is committed.
        done: Vec<PartitionId>;
    }
}
