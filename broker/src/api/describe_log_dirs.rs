//! DescribeLogDirs.

use std::collections::BTreeSet;

use protocol::ErrorCode;
use protocol::messages::{
    DescribeLogDirsReply, DescribeLogDirsRequest, DescribedLogDir, LogDirPartition, LogDirTopic,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use crate::Broker;

impl Serve<DescribeLogDirsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeLogDirsRequest,
        responder: Responder<DescribeLogDirsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(self.broker.host.blocking(move || describe(&broker, &request)))
    }
}

fn describe(broker: &Broker, request: &DescribeLogDirsRequest) -> DescribeLogDirsReply {
    let dirs = broker.commons.dirs.iter().map(|dir| {
        let path = std::path::absolute(&dir.path).unwrap_or_else(|_| dir.path.clone());
        let path = path.display().to_string();
        if dir.has_failed() {
            let (error, total_bytes, usable_bytes) = (ErrorCode::KAFKA_STORAGE_ERROR, -1, -1);
            return DescribedLogDir {
                error,
                path,
                total_bytes,
                usable_bytes,
                ..Default::default()
            };
        }
        let (total_bytes, usable_bytes) = broker
            .host
            .files
            .space(&dir.path)
            .map_or((-1, -1), |(total, free)| (total as i64, free as i64));
        DescribedLogDir { path, total_bytes, usable_bytes, ..Default::default() }
    });
    let mut dirs: Vec<_> = dirs.collect();
    let named = request
        .topics
        .iter()
        .flatten()
        .flat_map(|topic| topic.partitions.iter().map(|&index| (&topic.name, index)));
    let named: BTreeSet<_> = named.collect();
    for partition in broker.view.load().partitions() {
        let (name, index) = (&partition.name.topic, partition.name.partition.index);
        let is_wanted = request.topics.is_none() || named.contains(&(name, index));
        if is_wanted && !dirs[partition.dir].error.is_error() {
            let described = LogDirPartition {
                index,
                size_bytes: partition.size_bytes() as i64,
                ..Default::default()
            };
            let topics = &mut dirs[partition.dir].topics;
            match topics.last_mut().filter(|last| last.name == *name) {
                Some(last) => last.partitions.push(described),
                None => {
                    topics.push(LogDirTopic { name: name.clone(), partitions: vec![described] })
                }
            }
        }
    }
    DescribeLogDirsReply { dirs, ..Default::default() }
}
