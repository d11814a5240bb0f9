//! An operator's requests. Each is sent once, to any broker, and may fail or arrive late.

use protocol::messages::*;
use protocol::{BrokerId, Offset, Request};

use super::{Fault, Nemesis};
use crate::cluster::Cluster;
use crate::setup::{FLEETING, KEPT, is_trimmed};
use crate::trace;

const TIMEOUT_MS: i32 = 1000;
const CREATION_INTERVAL_MS: u64 = 300;
const MAX_PARTITIONS: usize = 4;

impl Nemesis {
    fn send<R: Request>(&mut self, cluster: &Cluster, broker: Option<BrokerId>, request: R) {
        let broker = broker.map_or_else(|| self.random.pick(&cluster.setup.brokers), |id| id.0);
        let office = self.office.clone();
        cluster.clients.spawn(async move { drop(office.call(broker, &request).await) });
    }

    fn draw_replicas(&mut self, cluster: &Cluster) -> Vec<BrokerId> {
        cluster.setup.draw_replicas(&mut self.random).into_iter().map(BrokerId).collect()
    }

    pub fn make_missing_topics(&mut self, cluster: &Cluster) {
        if trace::now_ms() < self.topics_due_ms {
            return;
        }
        self.topics_due_ms = trace::now_ms() + CREATION_INTERVAL_MS;
        // The brokers make these, with segments that a run would never fill.
        for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
            let topic = cluster.oracle.image.topic_named(name);
            if topic.is_some_and(|it| !it.settings.contains_key("flush.ms")) {
                let settings = cluster.setup.draw_topic_settings(name, &mut self.random);
                self.configure(cluster, TOPIC_RESOURCE, name.into(), settings);
            }
        }
        for &(name, partitions) in &cluster.setup.topics {
            if cluster.oracle.image.topic_named(name).is_some() {
                continue;
            }
            let configs = cluster.setup.draw_topic_settings(name, &mut self.random).into_iter();
            let assign = |index| ReplicaAssignment { index, replicas: self.draw_replicas(cluster) };
            let topics = vec![NewTopic {
                name: name.into(),
                assignments: (0..partitions).map(assign).collect(),
                configs: configs
                    .map(|(name, value)| NewConfig { name, value: Some(value) })
                    .collect(),
                ..Default::default()
            }];
            let request =
                CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
            self.send(cluster, None, request);
        }
    }

    pub(super) fn run_errand(
        &mut self,
        cluster: &mut Cluster,
        fault: Fault,
        victim: i32,
    ) -> Option<()> {
        let (image, timeout_ms) = (cluster.oracle.image.clone(), TIMEOUT_MS);
        let (topic, state) = image.partition(self.focus?)?;
        match fault {
            Fault::Election => {
                let election_type = PREFERRED_ELECTION;
                self.send(
                    cluster,
                    None,
                    ElectLeadersRequest { election_type, topics: None, timeout_ms },
                );
            }
            Fault::Reassignment => {
                let replicas = match self.random.percent(50) {
                    true => self.draw_replicas(cluster),
                    // Only the order, so that a preferred election has something to do.
                    false => {
                        self.plan(40, super::Step::Carry(Fault::Election, victim));
                        self.random.some(&state.replicas, usize::MAX)
                    }
                };
                self.reassign(cluster, &topic.name, self.focus?.index, Some(replicas));
            }
            Fault::Cancellation => {
                let (id, _) = cluster.oracle.partitions().find(|it| it.1.is_reassigning())?;
                self.reassign(cluster, &image.topics[&id.topic].name, id.index, None);
            }
            Fault::TopicDeletion => {
                let topics = vec![DoomedTopic { name: None, id: image.topic_named(FLEETING)?.id }];
                self.send(
                    cluster,
                    None,
                    DeleteTopicsRequest { topics, timeout_ms, names: Vec::new() },
                );
                self.topics_due_ms = trace::now_ms() + self.random.spread(1, 256);
            }
            Fault::RecordDeletion => {
                let trimmed =
                    self.random.any(image.topics.values().filter(|it| is_trimmed(&it.name)))?;
                let (id, state) = trimmed.each_partition().next()?;
                let range = cluster.oracle.promised(id);
                let within = self.random.between(range.start as u64, range.end as u64) as i64;
                let offset = Offset(self.random.pick(&[within, range.end]));
                cluster.oracle.allow_start(id, offset.0);
                let partitions = vec![TrimPartition { index: id.index, offset }];
                let topics = vec![TrimTopic { name: trimmed.name.to_string(), partitions }];
                let leader = Some(state.leader).filter(|leader| leader.is_some())?;
                self.send(cluster, Some(leader), DeleteRecordsRequest { topics, timeout_ms });
            }
            Fault::SettingChange => {
                let settings = cluster.setup.draw_topic_settings(&topic.name, &mut self.random);
                // The first is min.insync.replicas, which the cluster has too.
                let (kind, name, setting) = match self.random.below(4) {
                    0 => (BROKER_RESOURCE, String::new(), settings[0].clone()),
                    1 => (TOPIC_RESOURCE, topic.name.to_string(), settings[0].clone()),
                    _ => (TOPIC_RESOURCE, topic.name.to_string(), self.random.any(settings)?),
                };
                self.configure(cluster, kind, name, vec![setting]);
            }
            Fault::NewPartition => {
                let all = &image
                    .topic_named(KEPT)
                    .filter(|it| it.partitions.len() < MAX_PARTITIONS)?
                    .partitions;
                let count = all[0].replicas.len() - all[0].adding.len();
                let ids = self.random.some(&cluster.setup.brokers, count).into_iter().map(BrokerId);
                let assignments = Some(vec![Replicas { ids: ids.collect() }]);
                let topics = vec![GrownTopic {
                    name: KEPT.into(),
                    count: all.len() as i32 + 1,
                    assignments,
                }];
                self.send(
                    cluster,
                    None,
                    CreatePartitionsRequest { topics, timeout_ms, validate_only: false },
                );
            }
            _ => unreachable!("{fault:?} is no errand"),
        }
        Some(())
    }

    fn configure(
        &mut self,
        cluster: &Cluster,
        kind: i8,
        name: String,
        settings: Vec<(String, String)>,
    ) {
        trace::note(format_args!("setting {settings:?} for {name:?}"));
        let edit = |(name, value)| ConfigEdit { name, operation: SET_CONFIG, value: Some(value) };
        let edits = settings.into_iter().map(edit).collect();
        let resources = vec![EditedResource { kind, name, edits }];
        self.send(cluster, None, EditConfigsRequest { resources, validate_only: false });
    }

    fn reassign(
        &mut self,
        cluster: &Cluster,
        name: &str,
        index: i32,
        replicas: Option<Vec<BrokerId>>,
    ) {
        trace::note(format_args!("reassigning {name}-{index} to {replicas:?}"));
        let partitions = vec![ReassignPartition { index, replicas }];
        let topics = vec![ReassignTopic { name: name.into(), partitions }];
        self.send(
            cluster,
            None,
            ReassignRequest { timeout_ms: TIMEOUT_MS, topics, ..Default::default() },
        );
    }
}
