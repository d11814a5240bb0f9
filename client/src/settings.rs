//! Reading and changing settings.

use std::collections::BTreeMap;
use std::fmt;

use protocol::ErrorCode;
use protocol::messages::*;

use crate::{Client, Error, Topic, check};

const MIN_ISR: &str = "min.insync.replicas";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic(String),
    Group(String),
    Broker(i32),
    /// The defaults of all brokers.
    Cluster,
}

/// A key, and its new value. `None` returns it to its default.
pub type Edit = (String, Option<String>);

impl Scope {
    fn kind_and_name(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (TOPIC_RESOURCE, name.clone()),
            Self::Group(name) => (GROUP_RESOURCE, name.clone()),
            Self::Broker(id) => (BROKER_RESOURCE, id.to_string()),
            Self::Cluster => (BROKER_RESOURCE, String::new()),
        }
    }

    fn check(&self, code: ErrorCode, message: Option<&str>) -> Result<(), Error> {
        match self {
            Self::Topic(name) if code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                Err(Error::NoTopic(name.clone()))
            }
            _ => check(|| self.to_string(), code, message),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(out, "topic {name:?}"),
            Self::Group(name) => write!(out, "group {name:?}"),
            Self::Broker(id) => write!(out, "broker {id}"),
            Self::Cluster => out.write_str("the cluster"),
        }
    }
}

impl Client {
    /// A broker's settings are known only to itself.
    async fn ask_about<R: protocol::Request>(
        &self,
        scope: &Scope,
        request: &R,
    ) -> Result<R::Reply, Error> {
        let &Scope::Broker(id) = scope else { return self.persist(|| self.ask(request)).await };
        if !self.live_brokers().await?.contains(&id) {
            return Err(Error::Other(format!(
                "broker {id} is not up; `tidemark cluster status` shows those that are"
            )));
        }
        self.ask_broker(id, request).await
    }

    /// In order of name.
    pub async fn settings(&self, scope: &Scope) -> Result<Vec<DescribedConfig>, Error> {
        let (kind, name) = scope.kind_and_name();
        let request = DescribeConfigsRequest {
            resources: vec![ConfigResource { kind, name, keys: None }],
            ..Default::default()
        };
        let mut configs = Vec::new();
        for it in self.ask_about(scope, &request).await?.resources {
            scope.check(it.error, it.error_message.as_deref())?;
            configs.extend(it.configs);
        }
        configs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(configs)
    }

    pub async fn edit(&self, scope: &Scope, edits: &[Edit]) -> Result<(), Error> {
        let edits = edits.iter().cloned().map(|(name, value)| {
            let operation = if value.is_some() { SET_CONFIG } else { DELETE_CONFIG };
            ConfigEdit { name, operation, value }
        });
        let ((kind, name), edits) = (scope.kind_and_name(), edits.collect());
        let request = EditConfigsRequest {
            resources: vec![EditedResource { kind, name, edits }],
            validate_only: false,
        };
        let attempt = || async {
            let reply = self.ask_about(scope, &request).await?;
            reply
                .resources
                .iter()
                .try_for_each(|it| scope.check(it.error, it.error_message.as_deref()))
        };
        self.persist(attempt).await
    }

    /// The values of `keys`, for each of the topics that still exists.
    pub(crate) async fn topic_values(
        &self,
        topics: &[Topic],
        keys: &[&str],
    ) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let keys = Some(keys.iter().map(|&key| key.to_owned()).collect());
        let resource = |it: &Topic| ConfigResource {
            kind: TOPIC_RESOURCE,
            name: it.name.clone(),
            keys: keys.clone(),
        };
        let request = DescribeConfigsRequest {
            resources: topics.iter().map(resource).collect(),
            ..Default::default()
        };
        let mut values = BTreeMap::new();
        for it in self.persist(|| self.ask(&request)).await?.resources {
            match Scope::Topic(it.name.clone()).check(it.error, it.error_message.as_deref()) {
                Err(Error::NoTopic(_)) => continue,
                checked => checked?,
            }
            values.insert(it.name, it.configs.into_iter().filter_map(|it| it.value).collect());
        }
        Ok(values)
    }

    pub async fn min_isrs(&self, topics: &[Topic]) -> Result<BTreeMap<String, i32>, Error> {
        let values = self.topic_values(topics, &[MIN_ISR]).await?.into_iter();
        Ok(values
            .filter_map(|(name, values)| Some((name, values.first()?.parse().ok()?)))
            .collect())
    }
}
