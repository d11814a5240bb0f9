//! The limits of `docs/limits.md`, on real processes. Each waits for states, and asserts nothing
//! about time.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod connections;
mod requests;
mod stalls;
#[path = "../support/mod.rs"]
mod support;

use protocol::Request;
use protocol::messages::{FetchPartition, FetchRequest, FetchTopic};
use support::{Cluster, Role, TopicPartition};

/// A node on its own, and a topic of one partition.
fn alone(settings: &[&str], topic_settings: &[&str]) -> (Cluster, TopicPartition) {
    let cluster = Cluster::start(&[Role::Combined], settings);
    let partition = cluster.client().create_topic("t", &[&[1]], topic_settings).remove(0);
    (cluster, partition)
}

fn frame<R: Request>(request: &R, version: i16) -> bytes::Bytes {
    protocol::encode_request(request, version, 1).into_bytes()
}

/// For all that the first partitions of topic `t` hold.
fn fetch(partitions: i32) -> FetchRequest {
    let partition = |index| FetchPartition {
        index,
        fetch_offset: protocol::Offset(0),
        max_bytes: i32::MAX,
        ..Default::default()
    };
    let partitions = (0..partitions).map(partition).collect();
    let topics = vec![FetchTopic { name: "t".into(), partitions, ..Default::default() }];
    FetchRequest { topics, ..Default::default() }
}
