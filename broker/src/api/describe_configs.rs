//! DescribeConfigs.

use std::collections::BTreeSet;

use metadata::Image;
use metadata::settings::{NodeConfig, Query};
use protocol::messages::{
    BROKER_RESOURCE, ConfigResource, DescribeConfigsReply, DescribeConfigsRequest, DescribedConfig,
    DescribedResource, TOPIC_RESOURCE,
};
use protocol::{ErrorCode, Refusal, check_topic_name};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeConfigsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeConfigsRequest,
        responder: Responder<DescribeConfigsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let (view, mut seen) = (broker.view.load(), BTreeSet::new());
            // Repeats would let a small request ask for an enormous reply.
            let distinct =
                request.resources.iter().filter(|it| seen.insert((it.kind, &it.name, keys_of(it))));
            let resources = distinct.map(|resource| {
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
                match describe(&view.image, &broker.config, resource, &query) {
                    Ok(configs) => DescribedResource { configs, ..blank },
                    Err(refusal) => DescribedResource {
                        error: refusal.code,
                        error_message: Some(refusal.message),
                        ..blank
                    },
                }
            });
            DescribeConfigsReply { resources: resources.collect(), ..Default::default() }
        })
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
    let (layers, name, me) = (image.layers(&node.settings), resource.name.as_str(), node.node_id);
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
        other => Err(ErrorCode::INVALID_REQUEST
            .because(format!("Resources of type {other} have no settings here."))),
    }
}
