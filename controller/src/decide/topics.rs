//! Making and deleting topics.

use std::collections::BTreeMap;

use metadata::settings::{Overrides, Query, check_topic_overrides};
use metadata::{Record, Scope};
use protocol::messages::{
    CreateTopicsReply, CreateTopicsRequest, CreatedConfig, CreatedTopic, DeleteTopicsReply,
    DeleteTopicsRequest, DeletedTopic, DoomedTopic, NewTopic, ReplicaAssignment,
};
use protocol::{BrokerId, ErrorCode, Refusal, TopicId, check_topic_name};

use super::Draft;
use super::placement::Placer;

/// Kafka's limit. It bounds one entry of the Raft log.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
const METADATA_TOPIC: &str = "__cluster_metadata";

/// Each distinct item once, in order, with whether it came more than once.
pub fn distinct<T, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> Vec<(&T, bool)> {
    let mut counts = BTreeMap::new();
    items.iter().for_each(|item| *counts.entry(key(item)).or_insert(0) += 1);
    items.iter().filter_map(|item| Some((item, counts.remove(&key(item))? > 1))).collect()
}

pub fn too_many_partitions() -> Refusal {
    ErrorCode::POLICY_VIOLATION
        .because(format!("One request may make at most {MAX_PARTITIONS_PER_REQUEST} partitions."))
}

pub fn named_twice() -> Refusal {
    ErrorCode::INVALID_REQUEST.because("The request names this topic more than once.")
}

impl Draft {
    pub fn create_topics(&mut self, request: &CreateTopicsRequest) -> CreateTopicsReply {
        let size = |topic: &NewTopic| {
            topic.assignments.len().max(self.partition_count(topic).max(1) as usize)
        };
        let is_too_large =
            request.topics.iter().map(size).sum::<usize>() > MAX_PARTITIONS_PER_REQUEST;
        let mut placer = Placer::new(&self.image);
        let topics = distinct(&request.topics, |topic| topic.name.clone()).into_iter().map(
            |(topic, repeats)| {
                let created = if is_too_large {
                    Err(too_many_partitions())
                } else if repeats {
                    Err(named_twice())
                } else {
                    self.create_topic(topic, self.new_id(), &mut placer, request.validate_only)
                };
                created.unwrap_or_else(|refusal| CreatedTopic::refused(topic.name.clone(), refusal))
            },
        );
        CreateTopicsReply { topics: topics.collect(), ..Default::default() }
    }

    fn partition_count(&self, topic: &NewTopic) -> i32 {
        if topic.partitions == -1 { self.config.num_partitions } else { topic.partitions }
    }

    fn create_topic(
        &mut self,
        topic: &NewTopic,
        id: TopicId,
        placer: &mut Placer,
        validate_only: bool,
    ) -> Result<CreatedTopic, Refusal> {
        let name = &topic.name;
        self.check_new_name(name)?;
        let settings = settings_of(topic)?;
        let warnings = check_topic_overrides(&settings)?;
        let assignment = self.assignment_of(topic, placer)?;

        let described =
            self.image.layers(&self.config).describe_topic(&settings, &Query::default());
        let configs = described.into_iter().map(|config| CreatedConfig {
            name: config.name,
            value: config.value,
            read_only: config.read_only,
            source: config.source,
            is_sensitive: config.is_sensitive,
        });
        let (partitions, factor) = (assignment.len(), assignment[0].len());
        if !validate_only {
            self.note(format!(
                "created topic {name} with {partitions} partition(s) of {factor} replica(s)"
            ));
            warnings.iter().for_each(|why| self.warn(format!("topic {name}: {why}")));
            self.write_topic(id, name, settings, assignment);
        }
        Ok(CreatedTopic {
            name: name.clone(),
            id,
            partitions: partitions as i32,
            replication_factor: factor as i16,
            configs: Some(configs.collect()),
            ..Default::default()
        })
    }

    fn write_topic(
        &mut self,
        id: TopicId,
        name: &str,
        settings: Overrides,
        assignment: Vec<Vec<BrokerId>>,
    ) {
        self.push(Record::Topic { id, name: name.into() });
        for (key, value) in settings {
            self.push(Record::Setting { scope: Scope::Topic(id), key, value: Some(value) });
        }
        self.write_partitions(id, 0, assignment);
    }

    fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        check_topic_name(name).map_err(|why| ErrorCode::INVALID_TOPIC_EXCEPTION.because(why))?;
        if name == METADATA_TOPIC {
            return Err(ErrorCode::INVALID_REQUEST.because(format!("The name {name} is reserved.")));
        }
        if self.image.topic_ids.contains_key(name) {
            return Err(
                ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("Topic '{name}' already exists."))
            );
        }
        match self.image.namesake(name) {
            Some(other) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("Topic '{name}' differs from '{other}' only in '.' and '_'."))),
            None => Ok(()),
        }
    }

    /// At least one partition, each with an active replica.
    fn assignment_of(
        &self,
        topic: &NewTopic,
        placer: &mut Placer,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        if !topic.assignments.is_empty() {
            if (topic.partitions, topic.replication_factor) != (-1, -1) {
                let why = "With a replica assignment, the partition count and replication factor must be -1.";
                return Err(ErrorCode::INVALID_REQUEST.because(why));
            }
            let checked = self.check_assignment(&topic.assignments);
            return checked.map_err(|why| ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(why));
        }
        let factor = match topic.replication_factor {
            -1 => self.config.default_replication_factor,
            given => given,
        };
        if factor <= 0 {
            let why = "The replication factor must be above 0, or -1 for the default.";
            return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(why));
        }
        let partitions = self.partition_count(topic);
        if partitions <= 0 {
            let why = "The number of partitions must be above 0, or -1 for the default.";
            return Err(ErrorCode::INVALID_PARTITIONS.because(why));
        }
        placer.place(partitions as usize, factor as usize)
    }

    fn check_assignment(&self, given: &[ReplicaAssignment]) -> Result<Vec<Vec<BrokerId>>, String> {
        let mut ordered: Vec<&ReplicaAssignment> = given.iter().collect();
        ordered.sort_by_key(|partition| partition.index);
        if !ordered.iter().map(|partition| partition.index).eq(0..given.len() as i32) {
            return Err(
                "Partitions must be numbered from 0, each once and without gaps.".to_owned()
            );
        }
        let assignment: Vec<_> =
            ordered.into_iter().map(|partition| partition.replicas.clone()).collect();
        self.check_new_partitions(0, &assignment, assignment[0].len())?;
        Ok(assignment)
    }

    pub fn delete_topics(
        &mut self,
        request: &DeleteTopicsRequest,
        version: i16,
    ) -> DeleteTopicsReply {
        let doomed = request.doomed();
        let topics = distinct(&doomed, |topic| (topic.name.clone(), topic.id)).into_iter().map(
            |(topic, repeats)| {
                let deleted = match (self.config.delete_topics, repeats) {
                    (false, _) => Err(DeleteTopicsRequest::disabled(version)),
                    (true, true) => Err(named_twice()),
                    (true, false) => self.delete_topic(topic),
                };
                deleted.unwrap_or_else(|refusal| DeletedTopic::refused(topic.clone(), refusal))
            },
        );
        DeleteTopicsReply { topics: topics.collect(), ..Default::default() }
    }

    fn delete_topic(&mut self, doomed: &DoomedTopic) -> Result<DeletedTopic, Refusal> {
        let missing = |code: ErrorCode| code.because("There is no such topic.");
        let topic = match (&doomed.name, doomed.id.is_some()) {
            (Some(name), false) => {
                self.image.topic_named(name).ok_or(missing(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
            }
            (None, true) => {
                self.image.topics.get(&doomed.id).ok_or(missing(ErrorCode::UNKNOWN_TOPIC_ID))
            }
            _ => Err(ErrorCode::INVALID_REQUEST.because("Give either a topic's name or its id.")),
        }?;
        let (id, name) = (topic.id, topic.name.to_string());
        self.push(Record::RemoveTopic(id));
        self.note(format!("deleted topic {name}"));
        Ok(DeletedTopic { name: Some(name), id, ..Default::default() })
    }
}

fn settings_of(topic: &NewTopic) -> Result<Overrides, Refusal> {
    let pairs = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.clone(), value.clone())),
        None => {
            Err(ErrorCode::INVALID_CONFIG.because(format!("{} has a null value.", config.name)))
        }
    });
    pairs.collect()
}
