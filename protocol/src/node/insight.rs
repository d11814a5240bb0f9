//! What nodes ask each other for their metrics and their console. A node of an earlier release closes
//! the connection, and the figure is then missing.

use crate::{BrokerId, LeaderEpoch, Offset, PartitionId, api, messages};

api!(SurveyWatermarks = 30007: SurveyWatermarks => SurveyWatermarksReply, in 0..=0, flexible from 0);
api!(RecentElections = 30019: RecentElections => RecentElectionsReply, in 0..=0, flexible from 0);

messages! {
    SurveyWatermarks {
        partitions: Vec<PartitionId>;
    }
    SurveyWatermarksReply {
        /// One for each partition, and -1 for one that the broker lacks.
        watermarks: Vec<Offset>;
    }

    /// Those that a controller has decided since it started.
    RecentElections {
        most: i32;
    }
    RecentElectionsReply {
        /// Newest first.
        elections: Vec<PastElection>;
    }
    /// Partitions of one topic that fared alike.
    PastElection {
        time_ms: i64;
        topic: String;
        partitions: Vec<i32>;
        previous: BrokerId;
        leader: BrokerId;
        leader_epoch: LeaderEpoch;
        /// `isr`, `elr`, `unclean` or `none`.
        kind: String;
        cause: String;
    }
}
