mod groups;
mod operations;
mod resignations;

use std::collections::BTreeMap;
use std::sync::Arc;

use metadata::settings::{NodeConfig, Settings};
use metadata::{Image, Partition, Record, RecordBatch};
use protocol::messages::{CreateTopicsRequest, NewConfig, NewTopic, ReplicaAssignment};
use protocol::node::{AdvertisedListener, AlterPartition, IsrMember, IsrProposal, RegisterBroker};
use protocol::{BrokerEpoch, BrokerId, ErrorCode, PartitionId, Uuid};

use super::Draft;
use Step::*;

#[derive(Default)]
struct Counter(std::sync::atomic::AtomicU64);

impl host::Random for Counter {
    fn next_u64(&self) -> u64 {
        self.0.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    }
}

#[derive(Clone, Copy)]
enum Step {
    Fence(i32),
    Unfence(i32),
    ShutDown(i32),
    RestartClean(i32),
    RestartUnclean(i32),
    Propose(&'static [i32]),
    Offline(i32),
    Damaged(i32),
}

struct Fixture(Draft);

impl Fixture {
    /// Active brokers from 1 up, in these racks.
    fn brokers(racks: &[&str]) -> Self {
        let pairs = [
            ("node.id", "1"),
            ("process.roles", "controller"),
            ("listeners", "CONTROLLER://localhost:9093"),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", "1@localhost:9093"),
            ("min.insync.replicas", "2"),
        ];
        let (settings, _) =
            Settings::parse(pairs.map(|(key, value)| (key.into(), value.into()))).unwrap();
        let mut draft = Draft::new(
            Image::default(),
            Arc::new(NodeConfig::new(settings).unwrap()),
            Arc::new(Counter::default()),
        );
        draft.found_cluster(Some("test".into()));
        let mut fixture = Self(draft);
        for (rack, id) in racks.iter().zip(1..) {
            let request =
                RegisterBroker { rack: Some(rack.to_string()), ..fixture.registration(id) };
            fixture.0.register(request, false).unwrap();
            fixture.0.unfence(BrokerId(id));
        }
        fixture
    }

    fn one_partition(settings: &[(&str, &str)]) -> Self {
        let mut fixture = Self::brokers(&["", "", ""]);
        let config = |&(name, value): &(&str, &str)| NewConfig {
            name: name.into(),
            value: Some(value.into()),
        };
        fixture.create(NewTopic {
            assignments: vec![ReplicaAssignment {
                index: 0,
                replicas: [1, 2, 3].map(BrokerId).into(),
            }],
            configs: settings.iter().map(config).collect(),
            ..Default::default()
        });
        fixture
    }

    fn create(&mut self, topic: NewTopic) -> Vec<Vec<BrokerId>> {
        let count = self.0.image.topics.len();
        let topics = vec![NewTopic { name: format!("topic{count}"), ..topic }];
        let reply = self.0.create_topics(&CreateTopicsRequest { topics, ..Default::default() });
        assert_eq!(reply.topics[0].error_message, None);
        self.0.image.topics[&reply.topics[0].id]
            .partitions
            .iter()
            .map(|partition| partition.replicas.clone())
            .collect()
    }

    fn place(&mut self, partitions: i32, replication_factor: i16) -> Vec<Vec<BrokerId>> {
        self.create(NewTopic { partitions, replication_factor, ..Default::default() })
    }

    fn registration(&self, id: i32) -> RegisterBroker {
        RegisterBroker {
            id: BrokerId(id),
            incarnation: Uuid(self.0.image.offset.into()),
            features: protocol::features::supported(),
            listeners: vec![AdvertisedListener::default()],
            ..Default::default()
        }
    }

    fn epoch(&self, id: i32) -> BrokerEpoch {
        self.0.image.brokers[&BrokerId(id)].epoch
    }

    fn id(&self) -> PartitionId {
        PartitionId { topic: self.0.image.topic_ids["topic0"], index: 0 }
    }

    fn partition(&self) -> &Partition {
        self.0.image.partition(self.id()).unwrap().1
    }

    fn proposal(&self, isr: &[i32]) -> AlterPartition {
        let Partition { leader, leader_epoch, partition_epoch, .. } = *self.partition();
        let isr =
            isr.iter().map(|&id| IsrMember { id: BrokerId(id), epoch: self.epoch(id) }).collect();
        let proposals = vec![IsrProposal {
            partition: self.id(),
            leader_epoch,
            partition_epoch,
            isr,
            is_drained: false,
        }];
        AlterPartition { id: leader, epoch: self.epoch(leader.0), proposals }
    }

    fn alter(&mut self, request: &AlterPartition) -> ErrorCode {
        let reply = self.0.alter_partitions(request);
        reply.outcomes.first().copied().unwrap_or(reply.error)
    }

    fn run(mut self, steps: &[Step]) -> Self {
        for &step in steps {
            match step {
                Fence(id) => self.0.fence(BrokerId(id), "is silent"),
                Unfence(id) => self.0.unfence(BrokerId(id)),
                ShutDown(id) => self.0.begin_shutdown(BrokerId(id)),
                RestartClean(id) | RestartUnclean(id) => {
                    let previous_epoch = if matches!(step, RestartClean(_)) {
                        self.epoch(id)
                    } else {
                        BrokerEpoch::NONE
                    };
                    self.0
                        .register(RegisterBroker { previous_epoch, ..self.registration(id) }, false)
                        .unwrap();
                    self.0.unfence(BrokerId(id));
                }
                Propose(isr) => assert_eq!(self.alter(&self.proposal(isr)), ErrorCode::NONE),
                Offline(id) => assert_eq!(self.resign(id, true), ErrorCode::NONE),
                Damaged(id) => assert_eq!(self.resign(id, false), ErrorCode::NONE),
            }
        }
        self
    }

    fn summary(&self) -> String {
        let list =
            |ids: &[BrokerId]| ids.iter().map(BrokerId::to_string).collect::<Vec<_>>().join(",");
        let Partition { leader, isr, elr, is_recovering, .. } = self.partition();
        let recovering = if *is_recovering { " recovering" } else { "" };
        format!("leader={leader} isr={} elr={}{recovering}", list(isr), list(elr))
    }
}

#[test]
fn leaders_come_from_the_isr_then_the_elr() {
    let all_down = [Fence(3), Fence(2), Fence(1)];
    let then = |steps: &[Step]| [&all_down, steps].concat();
    let cases = [
        ("an ISR member takes over", vec![Fence(1)], "leader=2 isr=2,3 elr="),
        ("so it does on a shutdown", vec![ShutDown(1)], "leader=2 isr=2,3 elr="),
        ("a new process loses its seats", vec![RestartClean(1)], "leader=2 isr=2,3 elr="),
        ("a late leaver stays eligible", vec![Fence(3), Fence(2)], "leader=1 isr=1 elr=2"),
        ("so do laggards", vec![Propose(&[1])], "leader=1 isr=1 elr=2,3"),
        ("min ISR empties the ELR", vec![Propose(&[1]), Propose(&[1, 2])], "leader=1 isr=1,2 elr="),
        (
            "a crash ends eligibility",
            vec![Fence(3), Fence(2), RestartUnclean(2)],
            "leader=1 isr=1 elr=",
        ),
        ("the ISR may be empty", then(&[]), "leader=-1 isr= elr=1,2"),
        ("an ELR member leads", then(&[Unfence(2)]), "leader=2 isr=2 elr=1"),
        ("after a clean restart too", then(&[RestartClean(2)]), "leader=2 isr=2 elr=1"),
        ("an early leaver does not", then(&[Unfence(3)]), "leader=-1 isr= elr=1,2"),
        ("nor a crashed leader before the ELR", then(&[RestartUnclean(1)]), "leader=-1 isr= elr=2"),
        (
            "nor anyone once all have crashed",
            then(&[RestartUnclean(1), RestartUnclean(2)]),
            "leader=-1 isr= elr=",
        ),
    ];
    for (rule, steps, expected) in cases {
        assert_eq!(Fixture::one_partition(&[]).run(&steps).summary(), expected, "{rule}");
    }
}

#[test]
fn only_a_change_of_leader_raises_the_leader_epoch() {
    let epochs = |steps| {
        let partition = Fixture::one_partition(&[]).run(steps).partition().clone();
        (partition.leader_epoch.0, partition.partition_epoch.0)
    };
    assert_eq!(epochs(&[Fence(3), Propose(&[1, 2])]), (0, 2));
    assert_eq!(epochs(&[Fence(3), Fence(2), Fence(1), Unfence(1)]), (2, 4));
}

#[test]
fn each_kind_of_stale_proposal_gets_its_own_error() {
    type Edit = fn(&mut AlterPartition);
    let cases: [(Edit, ErrorCode); 12] = [
        (|it| it.epoch.0 -= 1, ErrorCode::STALE_BROKER_EPOCH),
        (|it| it.proposals[0].partition.topic = Uuid(99), ErrorCode::UNKNOWN_TOPIC_ID),
        (|it| it.proposals[0].partition.index = 1, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (|it| it.proposals[0].leader_epoch.0 += 1, ErrorCode::NOT_CONTROLLER),
        (|it| it.proposals[0].partition_epoch.0 += 1, ErrorCode::NOT_CONTROLLER),
        (|it| it.proposals[0].leader_epoch.0 -= 1, ErrorCode::FENCED_LEADER_EPOCH),
        (
            |it| IsrMember { id: it.id, epoch: it.epoch } = it.proposals[0].isr[0],
            ErrorCode::INVALID_REQUEST,
        ),
        (|it| it.proposals[0].partition_epoch.0 -= 1, ErrorCode::INVALID_UPDATE_VERSION),
        (|it| it.proposals[0].isr.truncate(1), ErrorCode::INVALID_REQUEST),
        (|it| it.proposals[0].isr[0].id = BrokerId(3), ErrorCode::INVALID_REQUEST),
        (|it| it.proposals[0].isr[0].epoch.0 -= 1, ErrorCode::INELIGIBLE_REPLICA),
        (|it| it.proposals[0].isr[0].epoch = BrokerEpoch::NONE, ErrorCode::NONE),
    ];
    for (number, (edit, expected)) in cases.into_iter().enumerate() {
        let mut fixture = Fixture::one_partition(&[]).run(&[RestartUnclean(1)]);
        let mut request = fixture.proposal(&[1, 2, 3]);
        edit(&mut request);
        assert_eq!(fixture.alter(&request), expected, "case {number}");
        assert_eq!(fixture.partition().isr.len() == 3, !expected.is_error(), "case {number}");
    }
    for leaving in [Fence(1), ShutDown(1)] {
        let mut fixture = Fixture::one_partition(&[]).run(&[leaving]);
        assert_eq!(fixture.alter(&fixture.proposal(&[1, 2, 3])), ErrorCode::INELIGIBLE_REPLICA);
    }
}

#[test]
fn a_second_process_waits_for_the_first_and_a_retry_is_harmless() {
    let mut fixture = Fixture::one_partition(&[]);
    let request = fixture.registration(1);
    let refused = fixture.0.register(request.clone(), true).unwrap_err();
    assert_eq!(refused.code, ErrorCode::DUPLICATE_BROKER_REGISTRATION);
    let foreign = RegisterBroker { cluster_id: Some("other".into()), ..request.clone() };
    assert_eq!(
        fixture.0.register(foreign, false).unwrap_err().code,
        ErrorCode::INCONSISTENT_CLUSTER_ID
    );

    let epoch = fixture.0.register(request.clone(), false).unwrap();
    assert!(matches!(fixture.0.records.last(), Some(Record::Broker(last)) if last.epoch == epoch));
    assert_eq!(fixture.0.register(request, true), Ok(epoch));
}

fn spread(ids: impl Iterator<Item = BrokerId>, brokers: usize) -> usize {
    let mut counts = vec![0; brokers];
    ids.for_each(|id| counts[id.0 as usize - 1] += 1);
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

#[test]
fn placement_is_even_within_a_topic_and_across_small_ones() {
    for brokers in 1..=7 {
        for factor in 1..=brokers.min(4) as i16 {
            for partitions in [1, 5, 12, 50] {
                let placed = Fixture::brokers(&vec![""; brokers]).place(partitions, factor);
                let what = format!("{partitions}x{factor} on {brokers}");
                assert!(spread(placed.iter().map(|replicas| replicas[0]), brokers) <= 1, "{what}");
                assert!(spread(placed.concat().into_iter(), brokers) <= 1, "{what}");
            }
        }
    }
    let mut fixture = Fixture::brokers(&["", "", ""]);
    assert_eq!(spread((0..9).map(|_| fixture.place(1, 2)[0][0]), 3), 0);
}

#[test]
fn a_dead_brokers_partitions_go_to_all_the_others() {
    let mut successors = BTreeMap::new();
    for replicas in Fixture::brokers(&["", "", ""]).place(12, 3) {
        *successors.entry((replicas[0], replicas[1])).or_insert(0) += 1;
    }
    assert_eq!(successors.into_values().collect::<Vec<_>>(), [2; 6]);
}

#[test]
fn a_partition_spans_every_rack_and_a_fenced_broker_never_leads() {
    let racks = ["a", "a", "a", "b", "b", "c"];
    for replicas in Fixture::brokers(&racks).run(&[Fence(6)]).place(20, 3) {
        let mut used: Vec<&str> = replicas.iter().map(|id| racks[id.0 as usize - 1]).collect();
        assert_ne!(used[0], "c");
        used.sort();
        assert_eq!(used, ["a", "b", "c"]);
    }
}

#[test]
fn records_and_snapshots_rebuild_the_same_image() {
    let steps = [Offline(3), ShutDown(2), Fence(1), RestartUnclean(1)];
    let Draft { image, records, .. } =
        Fixture::one_partition(&[("retention.ms", "5")]).run(&steps).0;
    let batch =
        RecordBatch::decode(&RecordBatch { base_offset: 0, nonce: 1, records }.encode()).unwrap();
    let mut replayed = Image::default();
    batch.records.into_iter().for_each(|record| replayed.apply(record).unwrap());
    assert_eq!(replayed, image);
    assert_eq!(Image::from_snapshot(&image.to_snapshot()).unwrap(), image);
}
