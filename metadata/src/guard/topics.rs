//! Seeing, making and deleting topics.

use protocol::ErrorCode;
use protocol::messages::*;

use super::mutations::{Mutating, ration};
use super::{Guarded, Ration, Verdict, explained, may_see_topic, take_refused};
use crate::security::Access;
use crate::security::Operation::{Alter, Create, Delete, Describe, DescribeConfigs};
use crate::security::Resource::Topic;

fn require_create(access: &Access<'_>, name: &str) -> Result<(), ErrorCode> {
    if access.may_on_cluster(Create) { Ok(()) } else { access.require(Create, Topic, name) }
}

impl Guarded for MetadataRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let creates = self.allow_auto_topic_creation && access.config.auto_create_topics;
        let refuse = |wanted: &MetadataRequestTopic| {
            let name = wanted.name.as_deref().filter(|_| !wanted.id.is_some()).unwrap_or_default();
            let is_new =
                creates && !wanted.id.is_some() && access.image.topic_named(name).is_none();
            let checked = access.require_on_topic(Describe, name, wanted.id);
            let error = checked
                .and_then(|()| if is_new { require_create(access, name) } else { Ok(()) })
                .err()?;
            let name = (!wanted.id.is_some()).then(|| name.to_owned());
            Some(MetadataTopic { error, name, id: wanted.id, ..Default::default() })
        };
        let refused = self.topics.as_mut().map(|it| take_refused(it, refuse)).unwrap_or_default();
        // In version 0 an empty list asks for all.
        let is_emptied = !refused.is_empty() && self.topics.as_ref().is_some_and(Vec::is_empty);
        let (of_topics, of_cluster) =
            (self.include_topic_authorized_operations, self.include_cluster_authorized_operations);
        Verdict::amend(move |reply: &mut MetadataReply, access| {
            reply.topics.retain_mut(|topic| {
                let Some(name) = &topic.name else { return !is_emptied };
                if of_topics {
                    topic.authorized_operations = access.operations(Topic, name);
                }
                !is_emptied && may_see_topic(access, name)
            });
            reply.topics.extend(refused);
            if of_cluster {
                reply.cluster_authorized_operations = access.cluster_operations();
            }
        })
    }
}

impl Guarded for DescribeTopicPartitionsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let wants_all = self.topics.is_empty();
        let first = self.cursor.as_ref().map_or("", |cursor| &cursor.topic).to_owned();
        let is_first_named = wants_all || self.topics.iter().any(|it| it.name == first);
        let mut refused = take_refused(&mut self.topics, |TopicName { name }| {
            let error = access.require(Describe, Topic, name).err()?;
            Some(DescribedTopic { error, name: Some(name.clone()), ..Default::default() })
        });
        if wants_all {
            // They cannot be taken out afterwards, as the next cursor might name one.
            let visible = access.image.topic_ids.keys().filter(|name| may_see_topic(access, name));
            self.topics.extend(visible.map(|name| TopicName { name: name.to_string() }));
        }
        refused.retain(|it| it.name.as_ref() >= Some(&first));
        match self.topics.iter().map(|it| &it.name).filter(|&name| *name >= first).min() {
            Some(next) if is_first_named && *next != first => {
                self.cursor = Some(Cursor { topic: next.clone(), partition: 0 });
            }
            Some(_) => {}
            None => {
                return Verdict::Refuse(DescribeTopicPartitionsReply {
                    topics: refused,
                    ..Default::default()
                });
            }
        }
        Verdict::amend(move |reply: &mut DescribeTopicPartitionsReply, access| {
            for topic in reply.topics.iter_mut().filter(|it| !it.error.is_error()) {
                topic.authorized_operations =
                    access.operations(Topic, topic.name.as_deref().unwrap_or_default());
            }
            // Those beyond this page come with a later one.
            let next = reply.next_cursor.as_ref().map(|cursor| &cursor.topic);
            reply
                .topics
                .extend(refused.into_iter().filter(|it| next.is_none() || it.name.as_ref() < next));
        })
    }
}

impl Guarded for CreateTopicsRequest {
    const IS_FORWARDED: bool = true;
    const RATION: Option<Ration<Self>> = Some(ration);

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let verdict = self.sieve(|topic| require_create(access, &topic.name).map_err(explained));
        verdict.and(|reply, access| {
            for topic in reply.topics.iter_mut().filter(|it| !it.error.is_error()) {
                if !access.may(DescribeConfigs, Topic, &topic.name) {
                    let (name, config_error) =
                        (topic.name.clone(), ErrorCode::TOPIC_AUTHORIZATION_FAILED);
                    *topic =
                        CreatedTopic { name, id: topic.id, config_error, ..Default::default() };
                }
            }
        })
    }
}

impl Guarded for DeleteTopicsRequest {
    const IS_FORWARDED: bool = true;
    const RATION: Option<Ration<Self>> = Some(ration);

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if access.may_on_cluster(Delete) {
            return Verdict::Pass;
        }
        self.sieve(|DoomedTopic { name, id }| {
            let name = name.as_deref().unwrap_or_default();
            let checked = access.require_on_topic(Describe, name, *id).and_then(|()| {
                match id.is_some() || access.image.topic_named(name).is_some() {
                    true => access.require_on_topic(Delete, name, *id),
                    false => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
                }
            });
            checked.map_err(|code| match code {
                ErrorCode::TOPIC_AUTHORIZATION_FAILED => explained(code),
                _ => code.because("There is no such topic."),
            })
        })
    }
}

impl Guarded for CreatePartitionsRequest {
    const IS_FORWARDED: bool = true;
    const RATION: Option<Ration<Self>> = Some(ration);

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        self.sieve(|topic| access.require(Alter, Topic, &topic.name).map_err(explained))
    }
}
