//! What a replica asks of the others before it removes tombstones.

use crate::{BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionId, api, messages};

api!(SurveyCompaction = 30004: SurveyCompaction => CompactionReport, in 0..=0, flexible from 0);

messages! {
    /// Any replica answers, whatever its role. A broker from before this message closes the connection.
    SurveyCompaction {
        partition: PartitionId;
        /// The answer goes no further than this.
        below: Offset;
        /// The asker waits until the replica has compacted up to here, so it should do that soon.
        wanted: Offset;
    }
    #[derive(Eq)]
    CompactionReport {
        error: ErrorCode;
        /// Below it, its disk has no record that a later one below it has replaced or deleted.
        compacted_to: Offset;
        /// That of its record before that offset, unless its log starts later.
        leader_epoch: LeaderEpoch;
        /// Changes whenever an earlier answer may have ceased to hold.
        stamp: i64;
        /// All that are assigned, as far as it knows.
        replicas: Vec<BrokerId>;
    }
}
