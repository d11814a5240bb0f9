//! ApiVersions, answered from the dispatch table.

use bytes::Bytes;
use protocol::messages::{
    ApiRange, ApiVersionsReply, ApiVersionsRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use protocol::node::is_node_api;
use protocol::wire::DecodeError;
use protocol::{Api, ErrorCode, Request, RequestHeader};

use crate::{Identity, Outcome, Responder, Session};

pub(crate) fn answer<S: Session>(
    session: &S,
    identity: &Identity,
    header: RequestHeader,
    rest: Bytes,
) -> Result<Outcome, DecodeError> {
    let own = ApiVersionsRequest::API;
    if !own.serves(header.version) {
        // Every client can read version 0, and learns from it which version to try.
        let refusal = ApiVersionsReply {
            error: ErrorCode::UNSUPPORTED_VERSION,
            apis: vec![range(own)],
            ..Default::default()
        };
        return Ok(Responder::<ApiVersionsRequest>::to(RequestHeader { version: 0, ..header })
            .now(&refusal));
    }
    let mut reply = ApiVersionsReply {
        error: check(&header.body(rest)?, header.version, identity),
        ..Default::default()
    };
    if !reply.error.is_error() {
        let routed = S::ROUTES.iter().map(|route| route.api).filter(|api| !is_node_api(api.key));
        let unrouted = [own, SaslHandshakeRequest::API, SaslAuthenticateRequest::API];
        reply.apis.extend(routed.chain(unrouted).map(range));
        reply.apis.sort_by_key(|api| api.key);
        (reply.finalized_features_epoch, reply.finalized_features) = session.features();
        reply.supported_features = protocol::features::supported();
        // Older clients fail on a lowest level of 0.
        reply.supported_features.retain(|feature| feature.min > 0 || header.version >= 4);
    }
    Ok(Responder::<ApiVersionsRequest>::to(header).now(&reply))
}

fn range(api: Api) -> ApiRange {
    // Like Kafka, list Produce from v0 without serving it: librdkafka compresses only if it is.
    let oldest = if api == ProduceRequest::API { 0 } else { api.oldest };
    ApiRange { key: api.key, oldest, newest: api.newest }
}

fn check(request: &ApiVersionsRequest, version: i16, identity: &Identity) -> ErrorCode {
    let labels = [&request.client_software_name, &request.client_software_version];
    let names_a_node = request.node_id.is_some();
    if (version >= 3 && !labels.iter().all(|label| is_label(label)))
        || request.cluster_id.is_some() != names_a_node
    {
        ErrorCode::INVALID_REQUEST
    } else if names_a_node
        && (request.node_id != identity.node_id
            || identity.is_foreign(request.cluster_id.as_deref()))
    {
        ErrorCode::REBOOTSTRAP_REQUIRED
    } else {
        ErrorCode::NONE
    }
}

fn is_label(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '.' || c == '-')
}
