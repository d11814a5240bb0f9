//! Who is in the controller quorum.

use std::net::IpAddr;

use protocol::{Address, BrokerId};

use super::key::items;
use super::listeners::parse_address;
use super::report::shown;
use super::{Settings, SettingsError};

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub id: BrokerId,
    /// Not resolved: a name may come to exist only after start-up.
    pub address: Address,
}

/// `own` holds the addresses of this node's quorum listener, the advertised one first.
pub(super) fn voters(
    settings: &Settings,
    node_id: BrokerId,
    is_controller: bool,
    own: &[&Address],
) -> Result<Vec<Voter>, SettingsError> {
    let voters = listed(settings)?;
    let refuse = |cause: String, cure: &str| Err(settings.error(VOTERS, cause, cure));
    if voters.is_empty() {
        if is_controller && let Some(address) = standalone_address(settings, own) {
            return Ok(vec![Voter { id: node_id, address }]);
        }
        let cure = format!("list every controller in {VOTERS}, as id@host:port");
        return match settings.text(BOOTSTRAP_SERVERS) {
            "" => refuse("a broker must know its controllers".into(), "list each as id@host:port"),
            _ => Err(settings.error(BOOTSTRAP_SERVERS, "voters cannot be discovered yet", cure)),
        };
    }
    match (is_controller, voters.iter().any(|voter| voter.id == node_id)) {
        (true, false) => refuse(
            format!("node {node_id} is a controller but not a voter"),
            "add it on every node, or remove controller from process.roles",
        ),
        (false, true) => refuse(
            format!("node {node_id} is a voter but not a controller"),
            "give this broker another node.id, or add controller to process.roles",
        ),
        _ => Ok(voters),
    }
}

fn listed(settings: &Settings) -> Result<Vec<Voter>, SettingsError> {
    let mut voters: Vec<Voter> = Vec::new();
    for item in items(settings.text(VOTERS)) {
        let Some(voter) = parse_voter(item) else {
            let cause = format!("{} is not a voter", shown(item));
            return Err(settings.error(VOTERS, cause, "write it as id@host:port"));
        };
        if voters.iter().any(|other| other.id == voter.id) {
            let cause = format!("node {} is listed twice", voter.id);
            return Err(settings.error(VOTERS, cause, "give each voter its own id"));
        }
        voters.push(voter);
    }
    Ok(voters)
}

fn parse_voter(text: &str) -> Option<Voter> {
    let (id, address) = text.split_once('@')?;
    let id = BrokerId(id.parse().ok()?);
    let address = parse_server(address)?;
    id.is_some().then_some(Voter { id, address })
}

/// Kafka allows a listener's name before the address, and ignores it.
fn parse_server(text: &str) -> Option<Address> {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    parse_address(address).filter(|address| !address.host.is_empty())
}

/// This controller's address, if nothing points to another. In doubt it is `None`: nodes that were
/// meant to share a quorum must not each found their own.
fn standalone_address(settings: &Settings, own: &[&Address]) -> Option<Address> {
    let ip = |address: &Address| address.host.parse::<IpAddr>().ok();
    let is_wildcard =
        |a: &Address| a.host.is_empty() || ip(a).is_some_and(|ip| ip.is_unspecified());
    let is_loopback =
        |a: &Address| a.host == "localhost" || ip(a).is_some_and(|ip| ip.is_loopback());
    let is_own = |server: &Address| {
        own.iter().any(|&mine| {
            let by_name = server.host == "localhost" && is_loopback(mine);
            let local = by_name || (is_loopback(server) && is_wildcard(mine));
            mine.port == server.port && (local || mine.host.eq_ignore_ascii_case(&server.host))
        })
    };
    let servers: Option<Vec<_>> =
        items(settings.text(BOOTSTRAP_SERVERS)).map(parse_server).collect();
    match servers?.as_slice() {
        [] => own.first().map(|&mine| match is_wildcard(mine) {
            true => Address { host: "localhost".into(), port: mine.port },
            false => mine.clone(),
        }),
        servers => servers.first().filter(|_| servers.iter().all(is_own)).cloned(),
    }
}
