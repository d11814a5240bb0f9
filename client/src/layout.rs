//! What the cluster consists of: brokers, voters, topics and partitions.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::messages::*;
use protocol::{Address, BrokerId, ErrorCode, TopicId};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Place, check};

/// Kafka answers the same whether it has begun to make a topic or never will.
const CREATION_PATIENCE: Duration = Duration::from_secs(5);
const CREATION_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct Broker {
    pub id: i32,
    pub address: Address,
    pub rack: Option<String>,
    pub is_fenced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub is_internal: bool,
    /// In order.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub index: i32,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// Only after [`Client::add_elr`].
    pub elr: Vec<i32>,
    pub offline: Vec<i32>,
}

#[derive(Clone, Debug, Default)]
pub struct Quorum {
    pub leader: i32,
    pub term: i32,
    pub voters: Vec<Voter>,
}

#[derive(Clone, Debug, Default)]
pub struct Voter {
    pub id: i32,
    /// Metadata records that the leader has committed and it lacks. `None` if it was never heard.
    pub lag: Option<i64>,
    /// Since it last had all, by the leader's clock.
    pub behind_ms: Option<i64>,
}

impl Topic {
    pub fn places(&self) -> impl Iterator<Item = (Place, &Partition)> {
        self.partitions.iter().map(|it| ((self.name.clone(), it.index), it))
    }
}

pub(crate) fn numbers(ids: &[BrokerId]) -> Vec<i32> {
    ids.iter().map(|id| id.0).collect()
}

impl From<MetadataTopic> for Topic {
    fn from(MetadataTopic { name, id, is_internal, partitions, .. }: MetadataTopic) -> Self {
        let mut partitions = Vec::from_iter(partitions.iter().map(|it| Partition {
            index: it.index,
            leader: it.leader.is_some().then_some(it.leader.0),
            leader_epoch: it.leader_epoch.0,
            replicas: numbers(&it.replicas),
            isr: numbers(&it.isr),
            elr: Vec::new(),
            offline: numbers(&it.offline_replicas),
        }));
        partitions.sort_by_key(|it| it.index);
        Self { name: name.unwrap_or_default(), id, is_internal, partitions }
    }
}

pub(crate) fn metadata_of(names: Option<&[&str]>, creates: bool) -> MetadataRequest {
    let named =
        |&name: &&str| MetadataRequestTopic { name: Some(name.into()), ..Default::default() };
    let topics = names.map(|names| names.iter().map(named).collect());
    MetadataRequest { topics, allow_auto_topic_creation: creates, ..Default::default() }
}

impl Client {
    pub(crate) async fn metadata(
        &self,
        names: Option<&[&str]>,
        creates: bool,
    ) -> Result<MetadataReply, Error> {
        let request = metadata_of(names, creates);
        let reply = self.persist(|| self.ask(&request)).await?;
        self.learn(&reply.brokers);
        Ok(reply)
    }

    /// The ids of those that are up.
    pub async fn live_brokers(&self) -> Result<Vec<i32>, Error> {
        Ok(self.metadata(Some(&[]), false).await?.brokers.iter().map(|it| it.id.0).collect())
    }

    /// Those among `names`, or among all, that exist and that the user may see. In order of name.
    pub async fn topics(&self, names: Option<&[&str]>) -> Result<Vec<Topic>, Error> {
        let topics = self.metadata(names, false).await?.topics.into_iter();
        let mut topics = Vec::from_iter(topics.filter(|it| !it.error.is_error()).map(Topic::from));
        topics.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(topics)
    }

    pub async fn topic(&self, name: &str) -> Result<Topic, Error> {
        self.topic_or_new(name, false).await
    }

    /// With `creates`, the cluster may make it on the way.
    pub async fn topic_or_new(&self, name: &str, creates: bool) -> Result<Topic, Error> {
        let look = || async {
            let found = self.metadata(Some(&[name]), creates).await?.topics.pop();
            match found {
                Some(it) if it.error != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                    check(|| format!("topic {name:?}"), it.error, None).map(|()| it.into())
                }
                _ => Err(Error::NoTopic(name.to_owned())),
            }
        };
        let deadline = Instant::now() + self.patience().min(CREATION_PATIENCE);
        loop {
            match self.persist(look).await {
                Err(Error::NoTopic(_)) if creates && Instant::now() < deadline => {
                    sleep(CREATION_PAUSE).await
                }
                found => return found,
            }
        }
    }

    /// Waits, within the patience, until every broker that answers says so of a topic. The next
    /// command then finds it so wherever it asks.
    pub async fn await_topic(
        &self,
        name: &str,
        holds: impl Fn(Option<&Topic>) -> bool,
    ) -> Result<(), Error> {
        let request = metadata_of(Some(&[name]), false);
        for id in self.live_brokers().await? {
            let look = || async {
                let Ok(mut reply) = self.ask_broker(id, &request).await else { return Ok(()) };
                let topic = reply.topics.pop().filter(|it| !it.error.is_error()).map(Topic::from);
                let code = if holds(topic.as_ref()) {
                    ErrorCode::NONE
                } else {
                    ErrorCode::REQUEST_TIMED_OUT
                };
                check(
                    || format!("topic {name:?}"),
                    code,
                    Some(&format!("it is changed, but broker {id} does not show it")),
                )
            };
            self.persist(look).await?;
        }
        Ok(())
    }

    /// A cluster from before eligible leader replicas has none.
    pub async fn add_elr(&self, topic: &mut Topic) -> Result<(), Error> {
        let topics = vec![TopicName { name: topic.name.clone() }];
        let mut request = DescribeTopicPartitionsRequest { topics, ..Default::default() };
        let mut elrs = BTreeMap::new();
        loop {
            let reply = match self.persist(|| self.ask(&request)).await {
                Err(Error::Unsupported { .. }) => break,
                reply => reply?,
            };
            let (known, partitions) =
                (elrs.len(), reply.topics.into_iter().flat_map(|it| it.partitions));
            elrs.extend(partitions.map(|it| (it.index, numbers(&it.elr.unwrap_or_default()))));
            request.cursor = reply.next_cursor;
            if request.cursor.is_none() || elrs.len() == known {
                break;
            }
        }
        topic
            .partitions
            .iter_mut()
            .for_each(|it| it.elr = elrs.remove(&it.index).unwrap_or_default());
        Ok(())
    }

    /// The cluster's id, and every registered broker in order of id.
    pub async fn brokers(&self) -> Result<(String, Vec<Broker>), Error> {
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        let reply = self.persist(|| self.ask(&request)).await?;
        check(|| "the cluster".into(), reply.error, reply.error_message.as_deref())?;
        let mut brokers = Vec::from_iter(reply.nodes.into_iter().map(|it| Broker {
            id: it.id.0,
            address: Address { host: it.host, port: it.port as u16 },
            rack: it.rack,
            is_fenced: it.is_fenced,
        }));
        brokers.sort_by_key(|it| it.id);
        Ok((reply.cluster_id, brokers))
    }

    /// Whether a broker answers at its advertised address.
    pub async fn probe(&self, id: i32) -> Result<(), Error> {
        self.ask_broker(id, &metadata_of(Some(&[]), false)).await.map(drop)
    }

    /// As its leader sees it.
    pub async fn quorum(&self) -> Result<Quorum, Error> {
        if let Some(denial) = self.denials.lock().quorum.clone() {
            return Err(denial);
        }
        self.describe_quorum().await.inspect_err(|error| {
            if error.code() == Some(ErrorCode::CLUSTER_AUTHORIZATION_FAILED) {
                self.denials.lock().quorum = Some(error.clone());
            }
        })
    }

    async fn describe_quorum(&self) -> Result<Quorum, Error> {
        let subject = || "the quorum".to_owned();
        let reply = self.ask(&DescribeQuorumRequest::of_metadata_log()).await?;
        check(subject, reply.error, reply.error_message.as_deref())?;
        let log = reply.topics.into_iter().flat_map(|it| it.partitions).next();
        let log = log.ok_or_else(|| Error::Other("the quorum's description is empty".into()))?;
        check(subject, log.error, log.error_message.as_deref())?;
        let now_ms = log.voters.iter().map(|it| it.last_caught_up_ms).max().unwrap_or(0);
        let mut voters = Vec::from_iter(log.voters.iter().map(|it| Voter {
            id: it.id.0,
            lag: it.log_end.is_some().then(|| (log.high_watermark - it.log_end).max(0)),
            behind_ms: (it.last_caught_up_ms >= 0).then(|| now_ms - it.last_caught_up_ms),
        }));
        voters.sort_by_key(|it| it.id);
        Ok(Quorum { leader: log.leader.0, term: log.leader_epoch, voters })
    }
}
