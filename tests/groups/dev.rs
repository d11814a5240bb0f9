//! Groups under `tidemark dev`.

use protocol::messages::*;

use crate::group::{Group, OK};
use crate::support::{Client, Connection, Sandbox, Signal, TopicPartition, tidemark, wait_for};

#[test]
fn one_node_or_three_need_no_setting_and_keep_no_first_member_waiting() {
    for count in [1, 3] {
        let mut sandbox = Sandbox::new();
        let addresses = Vec::from_iter((0..count).map(|_| sandbox.address()));
        let (nodes, port) = (count.to_string(), addresses[0].port().to_string());
        let mut dev =
            sandbox.spawn("dev", tidemark().args(["dev", "--nodes", &nodes, "--port", &port]));
        dev.await_output("Ctrl-C stops the cluster");
        let client = Client::new(addresses.clone());
        client.create_topic("t", &[], &[]);

        let find = FindCoordinatorRequest { keys: vec!["g".into()], ..Default::default() };
        let mut group = wait_for("a coordinator", || {
            let coordinator = client.call(&find).coordinators[0].node_id.0;
            let address = addresses[usize::try_from(coordinator - 1).ok()?];
            let connection = Connection::open(address).unwrap();
            let mut group = Group { id: "g".into(), coordinator, connection };
            group.committed().is_ok().then_some(group)
        });
        let member = group.join_classic();
        assert_eq!(group.commit_as((&member.member_id, member.generation), 1), OK);
        let offsets = TopicPartition { topic: OFFSETS_TOPIC.into(), index: 0 };
        assert_eq!(wait_for("the offsets topic", || client.state(&offsets)).replicas.len(), count);

        let keys = Some(vec!["group.initial.rebalance.delay.ms".into()]);
        let name = group.coordinator.to_string();
        let resources = vec![ConfigResource { kind: BROKER_RESOURCE, name, keys }];
        let described = group.call(&DescribeConfigsRequest { resources, ..Default::default() });
        assert_eq!(described.resources[0].configs[0].value.as_deref(), Some("0"));
        dev.signal(Signal::INT);
        assert!(dev.await_exit().success());
    }
}
