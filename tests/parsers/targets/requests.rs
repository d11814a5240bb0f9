//! Handling. An input is a row of requests for one running node, each behind [`MARK`]: a byte each
//! for the route and the version, and then a body.

use std::sync::LazyLock;

use broker::BrokerSession;
use controller::ControllerSession;
use protocol::messages::{
    ApiVersionsRequest, MetadataRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, UnregisterBrokerRequest,
};
use protocol::node::{HandOver, Hello, PreVote, SurveyLogs, is_node_api};
use protocol::{Api, Request};
use rpc::Session;

use super::batches::reseal;
use super::files;
use super::messages::SAMPLES;
use super::node::{self, BROKER_PORT, CONTROLLER_PORT, Client, STORED};
use super::samples::OWN_EPOCH;

pub const MARK: [u8; 3] = *b"\xfe\xed\n";

/// Every row of both dispatch tables, with its port.
static ROUTES: LazyLock<Vec<(u16, Api)>> = LazyLock::new(|| {
    let unlisted = [
        ApiVersionsRequest::API,
        Hello::API,
        SaslHandshakeRequest::API,
        SaslAuthenticateRequest::API,
    ];
    let brokers = BrokerSession::ROUTES.iter().map(|route| route.api()).chain(unlisted);
    let controllers = ControllerSession::ROUTES.iter().map(|route| route.api()).chain(unlisted);
    brokers
        .map(|api| (BROKER_PORT, api))
        .chain(controllers.map(|api| (CONTROLLER_PORT, api)))
        .collect()
});

fn route_of(route: u8) -> (u16, Api) {
    ROUTES[usize::from(route) % ROUTES.len()]
}

pub fn name_of(route: u8) -> &'static str {
    route_of(route).1.name
}

pub fn run(input: &[u8]) -> bool {
    // Other nodes are trusted, and so is an operator who unregisters the broker.
    let (mut may_stop, mut has_answered) = (false, false);
    let requests = split(input, &MARK);
    // A sole voter listens to no other, so a row that opens like Raft's meets one of two.
    let opening = requests.iter().find_map(|request| request.first());
    let raft = PreVote::API.key..=HandOver::API.key;
    let is_raft = opening.is_some_and(|&route| raft.contains(&route_of(route).1.key));
    let files = if is_raft { files::with_a_second_voter() } else { STORED[0].clone() };
    may_stop |= is_raft;
    let ended = node::run(&files, &[], async |client| {
        let epoch = client.call(&SurveyLogs::default()).await.unwrap_or_default().epoch;
        for request in requests {
            let &[route, version, ref body @ ..] = request else { continue };
            let (port, api) = route_of(route);
            let version = api.oldest + i16::from(version) % (api.newest - api.oldest + 1);
            let body = split(body, &OWN_EPOCH.0.to_be_bytes()).join(&epoch.0.to_be_bytes()[..]);
            may_stop |= is_node_api(api.key) || api == UnregisterBrokerRequest::API;
            has_answered |= send(client, port, api, version, body).await;
        }
        let all = MetadataRequest { topics: None, ..Default::default() };
        assert!(client.call(&all).await.is_some() || may_stop, "the node no longer answers");
    });
    assert!(ended.is_ok() || may_stop, "a client has stopped the node: {ended:?}");
    has_answered
}

async fn send(client: &Client, port: u16, api: Api, version: i16, mut body: Vec<u8>) -> bool {
    if api == ProduceRequest::API
        && let Ok(mut request) = api.reader(version, body.clone().into()).read::<ProduceRequest>()
    {
        for partition in request.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.records = partition.records.take().map(|records| reseal(&records).into());
        }
        body = api.encode(version, &request).into();
    }
    let Some(reply) = client.send(port, api, version, &body).await else { return false };
    let sample = SAMPLES.iter().find(|sample| sample.api == api);
    assert!(
        sample.is_none_or(|it| (it.show_reply)(version, reply).is_some()),
        "a malformed {} reply",
        api.name
    );
    true
}

fn split<'a>(mut bytes: &'a [u8], mark: &[u8]) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    while let Some(at) = bytes.windows(mark.len()).position(|window| window == mark) {
        parts.push(&bytes[..at]);
        bytes = &bytes[at + mark.len()..];
    }
    parts.push(bytes);
    parts
}

/// One request each. An API without a sample starts from zeros and ones, its shortest lengths.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (route, &(_, api)) in (0..).zip(ROUTES.iter()) {
        let sample = SAMPLES.iter().find(|sample| sample.api == api);
        for (at, version) in (0..).zip(api.oldest..=api.newest) {
            let filler = [u8::from(version >= api.first_flexible); 100];
            let body = sample.map_or(&filler[..], |it| &it.bodies[usize::from(at)][0]);
            seeds.push([&MARK[..], &[route, at], body].concat());
        }
    }
    seeds
}
