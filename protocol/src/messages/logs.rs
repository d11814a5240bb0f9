//! Trimming logs, and seeing where they lie.

use super::TopicPartitions;
use crate::{ErrorCode, Offset, api, messages};

api!(DeleteRecords = 21: DeleteRecordsRequest => DeleteRecordsReply, in 0..=2, flexible from 2);
api!(DescribeLogDirs = 35: DescribeLogDirsRequest => DescribeLogDirsReply, in 1..=5, flexible from 2);

messages! {
    DeleteRecordsRequest {
        topics: Vec<TrimTopic>;
        timeout_ms: i32;
    }
    TrimTopic {
        name: String;
        partitions: Vec<TrimPartition>;
    }
    TrimPartition {
        index: i32;
        /// -1 stands for the high watermark.
        offset: Offset;
    }
    DeleteRecordsReply {
        throttle_time_ms: i32;
        topics: Vec<TrimmedTopic>;
    }
    TrimmedTopic {
        name: String;
        partitions: Vec<TrimmedPartition>;
    }
    TrimmedPartition {
        index: i32;
        low_watermark: Offset;
        error: ErrorCode;
    }

    DescribeLogDirsRequest {
        topics: Option<Vec<TopicPartitions>>;
    }
    DescribeLogDirsReply {
        throttle_time_ms: i32;
        error: ErrorCode, in 3..;
        dirs: Vec<DescribedLogDir>;
    }
    DescribedLogDir {
        error: ErrorCode;
        path: String;
        topics: Vec<LogDirTopic>;
        total_bytes: i64, in 4.., or -1;
        usable_bytes: i64, in 4.., or -1;
        is_cordoned: bool, in 5..;
    }
    LogDirTopic {
        name: String;
        partitions: Vec<LogDirPartition>;
    }
    LogDirPartition {
        index: i32;
        size_bytes: i64;
        offset_lag: i64;
        is_future: bool;
    }
}
