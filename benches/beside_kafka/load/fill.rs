//! The first record of each partition of a new topic.

use std::collections::BTreeSet;

use protocol::Request;
use protocol::messages::ProduceRequest;

use super::outbox::RETRIABLE;
use crate::cluster::{Cluster, PATIENCE, wait_for};
use crate::support::{Connection, batch};
use crate::topics::Topic;

/// Returns when every partition has acknowledged one. All leaders are at work at once.
pub fn write_to_each(cluster: &Cluster, topic: &Topic) {
    let (record, version) = (batch(&["first"], None), ProduceRequest::API.newest);
    let mut left: BTreeSet<i32> = (0..topic.partition_count as i32).collect();
    wait_for(&format!("a record in each partition of {}", topic.name), || {
        let mut asked = Vec::new();
        for (leader, mut share) in cluster.try_route(topic)?.shares {
            share.retain(|index| left.contains(index));
            if !share.is_empty() {
                let request = topic.produce(share.into_iter().map(|index| (index, record.clone())));
                let mut leader = Connection::open_with(leader, PATIENCE).unwrap();
                leader.send(&request, version).unwrap();
                asked.push(leader);
            }
        }
        for mut leader in asked {
            for it in leader.receive::<ProduceRequest>(version).unwrap().topics.remove(0).partitions
            {
                if it.error.is_error() {
                    assert!(RETRIABLE.contains(&it.error), "{}: {}", topic.name, it.error);
                } else {
                    left.remove(&it.index);
                }
            }
        }
        left.is_empty().then_some(())
    });
}
