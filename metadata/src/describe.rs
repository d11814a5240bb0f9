//! The requests about settings and ACLs that any node answers from its image.

use std::collections::BTreeSet;

use protocol::messages::*;
use protocol::{ErrorCode, Refusal, check_topic_name};

use crate::Image;
use crate::settings::{NodeConfig, Query};

/// Loggers and client metrics: kinds that Kafka has, and of which there are none here.
const EMPTY_KINDS: [i8; 2] = [8, 16];

/// How often one request may name resources again, with other keys.
const MAX_REPEATS: usize = 100;

impl Image {
    pub fn describe_configs(
        &self,
        node: &NodeConfig,
        request: &DescribeConfigsRequest,
    ) -> DescribeConfigsReply {
        // Repeats would let a small request ask for an enormous reply.
        let mut seen = BTreeSet::new();
        let distinct =
            request.resources.iter().filter(|it| seen.insert((it.kind, &it.name, keys_of(it))));
        let (mut named, mut repeats) = (BTreeSet::new(), 0);
        let resources = distinct.map(|resource| {
            let is_repeat = !named.insert((resource.kind, &resource.name));
            repeats += usize::from(is_repeat);
            let query = Query {
                keys: keys_of(resource),
                synonyms: request.include_synonyms,
                documentation: request.include_documentation,
            };
            let blank = DescribedResource {
                kind: resource.kind,
                name: resource.name.clone(),
                ..Default::default()
            };
            let described = match is_repeat && repeats > MAX_REPEATS {
                true => Err(ErrorCode::INVALID_REQUEST
                    .because(format!("The request repeats more than {MAX_REPEATS} resources."))),
                false => describe(self, node, resource, &query),
            };
            match described {
                Ok(configs) => DescribedResource { configs, ..blank },
                Err(refusal) => DescribedResource {
                    error: refusal.code,
                    error_message: Some(refusal.message),
                    ..blank
                },
            }
        });
        DescribeConfigsReply { resources: resources.collect(), ..Default::default() }
    }

    pub fn describe_acls(&self, node: &NodeConfig, filter: &AclFilter) -> DescribeAclsReply {
        node.security.require_authorizer().map_or_else(Into::into, |()| self.acls.describe(filter))
    }

    /// Version 0 asks only for client metrics.
    pub fn list_config_resources(
        &self,
        request: &ListConfigResourcesRequest,
        version: i16,
    ) -> ListConfigResourcesReply {
        let mut reply = ListConfigResourcesReply::default();
        let is_known = |kind| {
            [TOPIC_RESOURCE, BROKER_RESOURCE, GROUP_RESOURCE].contains(kind)
                || EMPTY_KINDS.contains(kind)
        };
        if !request.kinds.iter().all(is_known) {
            reply.error = ErrorCode::UNSUPPORTED_VERSION;
        } else if version > 0 {
            let topics = self
                .topic_ids
                .keys()
                .map(|name| ListedResource { name: name.to_string(), kind: TOPIC_RESOURCE });
            let brokers = self
                .brokers
                .keys()
                .map(|id| ListedResource { name: id.to_string(), kind: BROKER_RESOURCE });
            let groups = self
                .group_settings
                .keys()
                .map(|id| ListedResource { name: id.clone(), kind: GROUP_RESOURCE });
            reply.resources.extend(
                brokers
                    .chain(topics)
                    .chain(groups)
                    .filter(|it| request.kinds.is_empty() || request.kinds.contains(&it.kind)),
            );
        }
        reply
    }
}

/// An empty list asks for all keys, as null does.
fn keys_of(resource: &ConfigResource) -> Option<&[String]> {
    resource.keys.as_deref().filter(|keys| !keys.is_empty())
}

fn describe(
    image: &Image,
    node: &NodeConfig,
    resource: &ConfigResource,
    query: &Query<'_>,
) -> Result<Vec<DescribedConfig>, Refusal> {
    let (layers, name, me) = (image.layers(node), resource.name.as_str(), node.node_id);
    match resource.kind {
        TOPIC_RESOURCE => {
            check_topic_name(name)
                .map_err(|why| ErrorCode::INVALID_TOPIC_EXCEPTION.because(why))?;
            let unknown = || {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    .because(format!("There is no topic '{name}'."))
            };
            Ok(layers.describe_topic(&image.topic_named(name).ok_or_else(unknown)?.settings, query))
        }
        BROKER_RESOURCE if name.is_empty() => Ok(layers.describe_cluster_defaults(query)),
        BROKER_RESOURCE if name == me.to_string() => Ok(layers.describe_broker(query)),
        BROKER_RESOURCE => {
            Err(ErrorCode::INVALID_REQUEST.because(format!("This is broker {me}, not '{name}'.")))
        }
        GROUP_RESOURCE if name.is_empty() => {
            Err(ErrorCode::INVALID_REQUEST.because("The group id is empty."))
        }
        GROUP_RESOURCE => {
            let own = image.group_settings.get(name).cloned().unwrap_or_default();
            Ok(layers.describe_group(&own, query))
        }
        other => Err(ErrorCode::INVALID_REQUEST
            .because(format!("Resources of type {other} have no settings here."))),
    }
}
