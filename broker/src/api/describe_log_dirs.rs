//! DescribeLogDirs.

use std::collections::BTreeSet;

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
    let dirs = broker.dirs.iter().map(|dir| {
        let (total_bytes, usable_bytes) = broker
            .host
            .files
            .space(dir.path())
            .map_or((-1, -1), |(total, free)| (total as i64, free as i64));
        let path = std::path::absolute(dir.path())
            .unwrap_or_else(|_| dir.path().into())
            .display()
            .to_string();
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
        if request.topics.is_none() || named.contains(&(name, index)) {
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
