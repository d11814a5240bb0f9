//! The offsets topic is compacted, and a coordinator loads what is left.

use std::fs;

use protocol::messages::*;
use protocol::{ErrorCode, Offset};

use crate::support::{Cluster, Role, wait_for, wait_until};
use crate::table::EAGER_CLEANER;

fn commit(cluster: &Cluster, group: &str, offset: i64) -> ErrorCode {
    let partitions = vec![CommitPartition { offset: Offset(offset), ..Default::default() }];
    let topics = vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = OffsetCommitRequest {
        group_id: group.into(),
        generation: -1,
        topics,
        ..Default::default()
    };
    cluster.connect(1).call(&request, 9).unwrap().topics[0].partitions[0].error
}

fn committed(cluster: &Cluster, group: &str) -> i64 {
    let wanted = WantedOffsets { name: "t".into(), partitions: vec![0], ..Default::default() };
    let request = OffsetFetchRequest {
        group_id: group.into(),
        topics: Some(vec![wanted]),
        ..Default::default()
    };
    wait_for("the coordinator", || {
        let reply = cluster.connect(1).call(&request, 7).unwrap();
        (!reply.error.is_error()).then(|| reply.topics[0].partitions[0].offset.0)
    })
}

#[test]
fn commits_and_deleted_groups_leave_the_offsets_topic() {
    let settings = [
        EAGER_CLEANER,
        "offsets.topic.num.partitions=1",
        "log.cleaner.max.compaction.lag.ms=1",
        "log.cleaner.delete.retention.ms=0",
    ];
    let mut cluster = Cluster::start(&[Role::Combined], &settings);
    cluster.client().create_topic("t", &[&[1]], &[]);
    cluster.client().call(&FindCoordinatorRequest { keys: vec!["g".into()], ..Default::default() });
    assert_eq!(committed(&cluster, "kept"), -1);
    for offset in 0..100 {
        for group in ["kept", "deleted"] {
            assert_eq!(commit(&cluster, group, offset), ErrorCode::NONE);
        }
    }
    cluster.client().call(&DeleteGroupsRequest { group_ids: vec!["deleted".into()] });
    let dir = cluster.data_dir(1).join(format!("{OFFSETS_TOPIC}-0"));
    let mentions = |group: &str| {
        let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        let bytes = Vec::from_iter(paths.flat_map(|path| fs::read(path).unwrap_or_default()));
        bytes.windows(group.len()).filter(|it| *it == group.as_bytes()).count()
    };
    wait_until("one commit to be left", || (mentions("kept"), mentions("deleted")) == (1, 0));
    cluster.kill(1);
    cluster.start_node(1);
    assert_eq!((committed(&cluster, "kept"), committed(&cluster, "deleted")), (99, -1));
}
