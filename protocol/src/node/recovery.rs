//! What the controller asks of brokers when no replica is known to be complete.

use crate::messages::EpochEnd;
use crate::{BrokerEpoch, LeaderEpoch, Offset, PartitionId, api, messages};

api!(SurveyLogs = 30002: SurveyLogs => SurveyLogsReply, in 0..=0, flexible from 0);

messages! {
    SurveyLogs {
        partitions: Vec<Leaderless>;
    }
    #[derive(Copy)]
    Leaderless {
        partition: PartitionId;
        /// A replica answers only once it knows of this epoch, in which its log cannot change.
        leader_epoch: LeaderEpoch;
    }
    SurveyLogsReply {
        epoch: BrokerEpoch;
        logs: Vec<SurveyedLog>;
        /// One for each of `logs`. The first release sends none.
        histories: Vec<EpochHistory>, tag 0;
    }
    EpochHistory {
        /// A log's latest leader epochs, newest first.
        ends: Vec<EpochEnd>;
    }
    #[derive(Copy)]
    SurveyedLog {
        partition: PartitionId;
        /// That of its last batch, if it has one.
        last_epoch: LeaderEpoch;
        log_start: Offset;
        log_end: Offset;
    }
}
