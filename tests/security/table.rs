//! Every row of both dispatch tables, in every version, for those who may not use it.

use std::io;
use std::net::SocketAddr;

use broker::BrokerSession;
use bytes::Bytes;
use controller::ControllerSession;
use protocol::messages::*;
use protocol::node::{Hello, is_node_api};
use protocol::{Api, Request};
use rpc::{Route, Session};

use crate::samples::{self, Sample, TOPICS};
use crate::scene::Scene;
use crate::support::{Connection, Credentials, PATIENCE, TopicPartition, wait_until};

/// As in Kafka, these need no right, and show only what the sender may see.
const OPEN: [(&str, &str); 4] = [
    ("DescribeTopicPartitions", "topics: []"),
    ("ListGroups", "groups: []"),
    ("ListTransactions", "transactions: []"),
    ("DescribeCluster", "nodes: [Described"),
];

struct Walk {
    scene: Scene,
    samples: Vec<Sample>,
    /// Each id in the samples, and that of the topic here.
    ids: Vec<([u8; 16], [u8; 16])>,
}

impl Walk {
    fn start() -> Self {
        let scene = Scene::start(&[]);
        let (client, mut ids) = (scene.cluster.client(), Vec::new());
        for (name, id) in TOPICS {
            client.write(&client.create_topic(name, &[], &[])[0], &["kept"; 40]);
            let own = scene.connect("admin").metadata(Some(name)).unwrap().topics[0].id;
            ids.push((id.0.to_be_bytes(), own.0.to_be_bytes()));
        }
        // A group and a transactional id, which the lists must hide.
        for key_type in [GROUP_KEY, TRANSACTION_KEY] {
            client.call(&FindCoordinatorRequest {
                key_type,
                keys: vec!["a".into()],
                ..Default::default()
            });
        }
        let topics = vec![CommitTopic {
            name: TOPICS[0].0.into(),
            partitions: vec![Default::default()],
            ..Default::default()
        }];
        let commit = OffsetCommitRequest { group_id: "group".into(), topics, ..Default::default() };
        let init = InitProducerIdRequest {
            transactional_id: Some("payer".into()),
            transaction_timeout_ms: 1000,
            ..Default::default()
        };
        wait_until("the coordinators", || {
            !scene.connect("admin").call(&commit, 9).unwrap().topics[0].partitions[0]
                .error
                .is_error()
                && !client.call(&init).error.is_error()
        });
        Self { scene, samples: samples::all(), ids }
    }

    /// The metadata's offset, and the bounds of every log.
    fn state(&self) -> Vec<i64> {
        let mut admin = self.scene.connect("admin");
        let quorum = admin.call(&DescribeQuorumRequest::of_metadata_log(), 2).unwrap();
        let mut state = vec![quorum.topics[0].partitions[0].high_watermark.0];
        for topic in admin.metadata(None).unwrap().topics {
            let partition = TopicPartition { topic: topic.name.unwrap(), index: 0 };
            state.extend(
                [admin.log_start(&partition), admin.log_end(&partition)]
                    .map(|it| it.unwrap().unwrap()),
            );
        }
        state
    }

    fn rows(&self) -> Vec<(SocketAddr, Api, i16)> {
        let cluster = &self.scene.cluster;
        let brokers =
            BrokerSession::ROUTES.iter().map(Route::api).map(|api| (cluster.brokers[&1], api));
        let controllers = ControllerSession::ROUTES
            .iter()
            .map(Route::api)
            .map(|api| (cluster.controllers[&1], api));
        let rows = brokers.chain(controllers);
        rows.flat_map(|(address, api)| (api.oldest..=api.newest).map(move |it| (address, api, it)))
            .collect()
    }

    /// The reply in words.
    fn send(
        &self,
        address: SocketAddr,
        credentials: &Credentials,
        api: Api,
        version: i16,
    ) -> io::Result<String> {
        let sample = self.samples.iter().find(|it| it.api == api).expect("every API has a sample");
        let mut body = sample.bodies[(version - api.oldest) as usize][0].to_vec();
        if api == DescribeClusterRequest::API && address == self.scene.cluster.controllers[&1] {
            let request = DescribeClusterRequest {
                endpoint_type: CONTROLLER_ENDPOINTS,
                ..Default::default()
            };
            body = api.encode(version, &request).to_vec();
        }
        for (theirs, ours) in &self.ids {
            while let Some(at) = body.windows(16).position(|it| it == theirs) {
                body[at..at + 16].copy_from_slice(ours);
            }
        }
        let mut connection = Connection::open_as(address, credentials, PATIENCE)?;
        if is_node_api(api.key) {
            connection.call(&Hello::default(), 0)?;
        }
        // A correlation id, an empty client id, and perhaps no tags.
        let zeros = &[0; 7][..6 + usize::from(version >= api.first_flexible)];
        let reply: Bytes = connection
            .exchange(&[&api.key.to_be_bytes(), &version.to_be_bytes(), zeros, &body].concat())?;
        Ok((sample.show_reply)(version, reply).unwrap())
    }

    fn credentials(&self, address: SocketAddr, user: &str) -> Credentials {
        match address == self.scene.cluster.brokers[&1] {
            true => self.scene.authority.for_brokers(user),
            false => self.scene.authority.for_controllers(user),
        }
    }
}

fn is_closed(outcome: &io::Result<String>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock)
}

#[test]
fn an_unauthenticated_client_is_refused_every_api_and_changes_nothing() {
    let walk = Walk::start();
    let (before, nobody) =
        (walk.state(), Credentials { tls: Some(walk.scene.authority.client(None)), login: None });
    for (address, api, version) in walk.rows() {
        let outcome = walk.send(address, &nobody, api, version);
        assert!(is_closed(&outcome), "{} v{version}: {outcome:?}", api.name);
    }
    assert_eq!(walk.state(), before);
}

#[test]
fn an_unauthorised_client_is_refused_every_api_and_changes_nothing() {
    let walk = Walk::start();
    let before = walk.state();
    for (address, api, version) in walk.rows() {
        let outcome = walk.send(address, &walk.credentials(address, "other"), api, version);
        let is_open =
            |it: &&(&str, &str)| it.0 == api.name && address == walk.scene.cluster.brokers[&1];
        let words = match OPEN.iter().find(is_open) {
            Some(open) => open.1,
            // Their first versions have no field for it.
            None if (api.name, version) == ("DescribeLogDirs", 1)
                || (api.name, version) == ("DescribeLogDirs", 2) =>
            {
                "dirs: []"
            }
            None if (api.name, version) == ("DescribeCluster", 0) => "nodes: []",
            None => "AUTHORIZATION_FAILED",
        };
        let is_refused = match &outcome {
            Ok(reply) => reply.contains(words) && !is_node_api(api.key),
            Err(_) => is_closed(&outcome) && is_node_api(api.key),
        };
        assert!(is_refused, "{} v{version}: {outcome:?}", api.name);
        if is_node_api(api.key) {
            let line = format!("denied {} to", api.name);
            wait_until(&line, || !walk.scene.cluster.sandbox.lines_with(&line).is_empty());
        }
    }
    assert_eq!(walk.state(), before);

    // The same requests do have an effect.
    for (address, api, version) in walk.rows().into_iter().filter(|it| it.2 == it.1.newest) {
        if !is_node_api(api.key) && api != JoinGroupRequest::API && api != AddRaftVoterRequest::API
        {
            let reply =
                walk.send(address, &walk.credentials(address, "admin"), api, version).unwrap();
            assert!(!reply.contains("AUTHORIZATION_FAILED"), "{}: {reply}", api.name);
        }
    }
    assert_ne!(walk.state(), before);
}
