//! Consumer groups: who is in them, and what they have committed.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::join_all;
use protocol::messages::*;
use protocol::wire::Reader;
use protocol::{ErrorCode, Offset, Request};

use crate::{Client, Error, Gathered, Offsets, Place, by_topic, check};

#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub id: String,
    pub state: String,
    /// `classic` or `consumer`.
    pub protocol: String,
    /// `None` if the watermark of one of its partitions could not be had, or the user sees no commit.
    pub lag: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub state: String,
    pub protocol: &'static str,
    pub coordinator: i32,
    pub members: Vec<GroupMember>,
}

#[derive(Clone, Debug, Default)]
pub struct GroupMember {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<Place>,
}

pub(crate) fn check_group(
    group: &str,
    code: ErrorCode,
    message: Option<&str>,
) -> Result<(), Error> {
    check(|| format!("group {group:?}"), code, message)
}

fn places(name: &str, partitions: &[i32]) -> Vec<Place> {
    partitions.iter().map(|&index| (name.to_owned(), index)).collect()
}

/// What a classic consumer's leader has assigned. It begins with a version.
fn assigned(bytes: Bytes) -> Vec<Place> {
    let mut from = Reader::new(bytes, 0, false);
    let topics = from.read::<i16>().and_then(|_| from.read::<Vec<TopicPartitions>>());
    topics.unwrap_or_default().iter().flat_map(|it| places(&it.name, &it.partitions)).collect()
}

fn offsets_of(groups: impl Iterator<Item = String>) -> OffsetFetchRequest {
    let groups = groups.map(|group_id| OffsetFetchGroup { group_id, ..Default::default() });
    OffsetFetchRequest { groups: groups.collect(), ..Default::default() }
}

fn committed_in(group: &GroupOffsets) -> Result<Offsets, Error> {
    check_group(&group.group_id, group.error, None)?;
    let mut offsets = Offsets::new();
    for topic in &group.topics {
        for it in &topic.partitions {
            check_group(&group.group_id, it.error, None)?;
            offsets
                .extend(it.offset.is_some().then(|| ((topic.name.clone(), it.index), it.offset.0)));
        }
    }
    Ok(offsets)
}

impl Client {
    pub(crate) async fn coordinator(&self, group: &str) -> Result<i32, Error> {
        let request = FindCoordinatorRequest { keys: vec![group.to_owned()], ..Default::default() };
        let found = self.ask(&request).await?.coordinators.pop().unwrap_or_default();
        check_group(group, found.error, found.error_message.as_deref())?;
        self.learn(&[NodeEndpoint {
            id: found.node_id,
            host: found.host,
            port: found.port,
            rack: None,
        }]);
        Ok(found.node_id.0)
    }

    /// It waits out a change of coordinator, which `take` must report as the reply does.
    pub(crate) async fn ask_coordinator<R: Request, T>(
        &self,
        group: &str,
        request: &R,
        take: impl Fn(R::Reply, i32) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = || async {
            let coordinator = self.coordinator(group).await?;
            take(self.ask_broker(coordinator, request).await?, coordinator)
        };
        self.persist(attempt).await
    }

    /// In order of id.
    pub async fn groups(&self) -> Result<Gathered<Vec<Listed>>, Error> {
        let asked = self.live_brokers().await?.into_iter().map(|id| self.groups_at(id));
        let (mut all, mut groups) = (Gathered::<Vec<Listed>>::default(), Vec::new());
        for listed in join_all(asked).await {
            listed.map_or_else(|error| all.note(error), |listed| groups.extend(listed));
        }
        let watermarks = self
            .watermarks_for(groups.iter().flat_map(|(_, it)| it.keys()).cloned().collect())
            .await?;
        for (ListedGroup { group_id: id, state, group_type: protocol, .. }, committed) in groups {
            let mut lags = committed
                .iter()
                .map(|(place, &at)| Some(watermarks.found.get(place)?.saturating_sub(at).max(0)));
            let lag = lags.try_fold(0i64, |sum, lag| Some(sum.saturating_add(lag?)));
            all.found.push(Listed {
                id,
                state,
                protocol: protocol.to_lowercase(),
                lag: lag.filter(|_| !committed.is_empty()),
            });
        }
        watermarks.error.into_iter().for_each(|error| all.note(error));
        all.found.sort_by(|one, other| one.id.cmp(&other.id));
        Ok(all)
    }

    /// Of the topics that these partitions belong to.
    pub async fn watermarks_for(
        &self,
        places: BTreeSet<Place>,
    ) -> Result<Gathered<Offsets>, Error> {
        let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|(topic, _)| &**topic)));
        Ok(self.watermarks(&self.topics(Some(&names)).await?).await)
    }

    async fn groups_at(&self, broker: i32) -> Result<Vec<(ListedGroup, Offsets)>, Error> {
        let listed = self.ask_broker(broker, &ListGroupsRequest::default()).await?;
        check(|| format!("the groups of broker {broker}"), listed.error, None)?;
        // Only consumers commit offsets. A group that has nothing else has no type.
        let consumers =
            listed.groups.iter().filter(|it| ["", "consumer"].contains(&&*it.protocol_type));
        let allowed = consumers.filter(|it| !self.denials.lock().groups.contains(&it.group_id));
        let request = offsets_of(allowed.map(|it| it.group_id.clone()));
        let fetched = match request.groups.is_empty() {
            true => Vec::new(),
            false => self.ask_broker(broker, &request).await?.groups,
        };
        let (denied, fetched): (Vec<_>, Vec<_>) =
            fetched.iter().partition(|it| it.error == ErrorCode::GROUP_AUTHORIZATION_FAILED);
        self.denials.lock().groups.extend(denied.iter().map(|it| it.group_id.clone()));
        let fetched = BTreeMap::from_iter(fetched.into_iter().map(|it| (&it.group_id, it)));
        let with_offsets = |group: ListedGroup| {
            let offsets = fetched.get(&group.group_id).map(|it| committed_in(it)).transpose()?;
            Ok((group, offsets.unwrap_or_default()))
        };
        listed.groups.into_iter().map(with_offsets).collect()
    }

    pub async fn group(&self, id: &str) -> Result<Group, Error> {
        let request =
            DescribeConsumerGroupsRequest { group_ids: vec![id.to_owned()], ..Default::default() };
        let take = |mut reply: DescribeConsumerGroupsReply, coordinator| {
            let group = reply.groups.pop().unwrap_or_default();
            check_group(id, group.error, group.error_message.as_deref())?;
            let members = group.members.into_iter().map(|it| GroupMember {
                partitions: it
                    .assignment
                    .topics
                    .iter()
                    .flat_map(|it| places(&it.name, &it.partitions))
                    .collect(),
                id: it.member_id,
                client_id: it.client_id,
                host: it.client_host,
            });
            Ok(Group {
                state: group.state,
                protocol: "consumer",
                coordinator,
                members: members.collect(),
            })
        };
        match self.ask_coordinator(id, &request, take).await {
            Err(Error::Unsupported { .. })
            | Err(Error::Refused {
                code: ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::UNSUPPORTED_VERSION,
                ..
            }) => self.classic_group(id).await,
            described => described,
        }
    }

    async fn classic_group(&self, id: &str) -> Result<Group, Error> {
        let request =
            DescribeGroupsRequest { group_ids: vec![id.to_owned()], ..Default::default() };
        let take = |mut reply: DescribeGroupsReply, coordinator| {
            let group = reply.groups.pop().unwrap_or_default();
            check_group(id, group.error, group.error_message.as_deref())?;
            // Before version 6, that is how a group is said not to exist.
            if group.state == "Dead" {
                check_group(id, ErrorCode::GROUP_ID_NOT_FOUND, None)?;
            }
            let members = group.members.into_iter().map(|it| GroupMember {
                partitions: if group.protocol_type == "consumer" {
                    assigned(it.assignment)
                } else {
                    Vec::new()
                },
                id: it.member_id,
                client_id: it.client_id,
                host: it.client_host,
            });
            Ok(Group {
                members: members.collect(),
                state: group.state,
                protocol: "classic",
                coordinator,
            })
        };
        self.ask_coordinator(id, &request, take).await
    }

    pub async fn committed(&self, group: &str) -> Result<Offsets, Error> {
        let request = OffsetFetchRequest {
            require_stable: true,
            ..offsets_of([group.to_owned()].into_iter())
        };
        self.ask_coordinator(group, &request, |mut reply, _| {
            committed_in(&reply.groups.pop().unwrap_or_default())
        })
        .await
    }

    /// `member` is an id and an epoch. Without one, the group must be empty.
    pub async fn commit(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
        offsets: &Offsets,
    ) -> Result<(), Error> {
        let each = offsets.iter().map(|(place, &offset)| {
            let metadata = Some(String::new());
            (
                place,
                CommitPartition {
                    index: place.1,
                    offset: Offset(offset),
                    metadata,
                    ..Default::default()
                },
            )
        });
        let topics = by_topic(each).map(|(name, partitions)| CommitTopic {
            name,
            partitions,
            ..Default::default()
        });
        let (member_id, generation) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest {
            group_id: group.to_owned(),
            generation,
            member_id: member_id.to_owned(),
            topics: topics.collect(),
            ..Default::default()
        };
        let take = |reply: OffsetCommitReply, _| {
            reply
                .topics
                .iter()
                .flat_map(|it| &it.partitions)
                .try_for_each(|it| check_group(group, it.error, None))
        };
        self.ask_coordinator(group, &request, take).await
    }

    pub async fn delete_group(&self, id: &str) -> Result<(), Error> {
        let request = DeleteGroupsRequest { group_ids: vec![id.to_owned()] };
        let take = |reply: DeleteGroupsReply, _| {
            reply
                .groups
                .iter()
                .try_for_each(|it| check_group(id, it.error, it.error_message.as_deref()))
        };
        self.ask_coordinator(id, &request, take).await
    }
}
