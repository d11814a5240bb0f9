//! The table of APIs in `docs/compatibility.md`, which the dispatch tables write.

use std::collections::BTreeMap;
use std::fs;

use broker::BrokerSession;
use controller::ControllerSession;
use protocol::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use protocol::node::is_node_api;
use protocol::{Api, Request};
use rpc::{Route, Session};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/compatibility.md");
const MARK: &str =
    "<!-- The rest is written by `UPDATE_DOCS=1 cargo test --test cluster api_versions`. -->\n";

fn served<S: Session>() -> BTreeMap<i16, Api> {
    let unrouted =
        [ApiVersionsRequest::API, SaslHandshakeRequest::API, SaslAuthenticateRequest::API];
    let apis = S::ROUTES.iter().map(Route::api).chain(unrouted);
    apis.filter(|api| !is_node_api(api.key)).map(|api| (api.key, api)).collect()
}

fn table() -> String {
    let (broker, controller) = (served::<BrokerSession>(), served::<ControllerSession>());
    let mut table = "\n| Key | API | Versions | Listeners |\n|---|---|---|---|\n".to_owned();
    for (key, api) in broker.iter().chain(&controller).collect::<BTreeMap<_, _>>() {
        let Api { name, oldest, newest, .. } = api;
        let versions =
            if oldest == newest { oldest.to_string() } else { format!("{oldest}-{newest}") };
        let listeners = match (broker.contains_key(key), controller.contains_key(key)) {
            (true, true) => "Both",
            (true, false) => "Broker",
            (false, _) => "Controller",
        };
        table += &format!("| {key} | {name} | {versions} | {listeners} |\n");
    }
    table
}

#[test]
fn the_manual_shows_the_dispatch_tables() {
    let written = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = written.split_once(MARK).unwrap();
    let expected = format!("{prose}{MARK}{}", table());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &expected).unwrap();
    }
    let is_current = fs::read_to_string(PAGE).unwrap() == expected;
    assert!(is_current, "docs/compatibility.md is stale: run this test with UPDATE_DOCS=1");
}
