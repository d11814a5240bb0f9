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

/// How a node finds a quorum whose voters it does not know, and how that quorum finds it.
#[derive(Clone, Debug)]
pub struct Discovery {
    pub bootstrap_servers: Vec<Address>,
    /// Whether the voters are listed, and not inferred for a controller that stands alone.
    pub has_listed_voters: bool,
    /// The name of the quorum's listener.
    pub listener_name: String,
    /// A controller's own address on that listener. An empty host is the machine's name.
    pub own_address: Address,
}

impl Discovery {
    pub(super) fn new(settings: &Settings, own: &[&Address]) -> Result<Self, SettingsError> {
        let server = |item| {
            parse_server(item).ok_or_else(|| {
                let cause = format!("{} is not a server", shown(item));
                settings.error(BOOTSTRAP_SERVERS, cause, "write it as host:port")
            })
        };
        let servers = items(settings.text(BOOTSTRAP_SERVERS)).map(server);
        let name = items(settings.text("controller.listener.names")).next();
        let mut own_address = own.first().map(|&address| address.clone()).unwrap_or_default();
        if is_wildcard(&own_address) {
            own_address.host.clear();
        }
        Ok(Self {
            bootstrap_servers: servers.collect::<Result<_, _>>()?,
            has_listed_voters: items(settings.text(VOTERS)).next().is_some(),
            listener_name: name.unwrap_or("CONTROLLER").to_uppercase(),
            own_address,
        })
    }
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
        return match items(settings.text(BOOTSTRAP_SERVERS)).next() {
            Some(_) => Ok(voters),
            None => refuse(
                "a broker must know its controllers".into(),
                "list each as id@host:port, or set controller.quorum.bootstrap.servers",
            ),
        };
    }
    match (is_controller, voters.iter().any(|voter| voter.id == node_id)) {
        (true, false) => refuse(
            format!("node {node_id} is a controller but not a voter"),
            "list it on every node or, to add it to a running quorum, set only \
             controller.quorum.bootstrap.servers",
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
        let Some(voter) = Voter::parse(item) else {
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

impl Voter {
    /// Reads `id@host:port`.
    pub fn parse(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        let id = BrokerId(id.parse().ok()?);
        let address = parse_server(address)?;
        id.is_some().then_some(Self { id, address })
    }
}

fn ip(address: &Address) -> Option<IpAddr> {
    address.host.parse().ok()
}

fn is_wildcard(address: &Address) -> bool {
    address.host.is_empty() || ip(address).is_some_and(|ip| ip.is_unspecified())
}

/// Kafka allows a listener's name before the address, and ignores it.
fn parse_server(text: &str) -> Option<Address> {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    parse_address(address).filter(|address| !address.host.is_empty())
}

/// This controller's address, if nothing points to another. In doubt it is `None`: nodes that were
/// meant to share a quorum must not each found their own.
fn standalone_address(settings: &Settings, own: &[&Address]) -> Option<Address> {
    let is_own = |server: &Address| {
        own.iter().any(|&mine| {
            let by_name = server.host == "localhost" && mine.is_loopback();
            let local = by_name || (server.is_loopback() && is_wildcard(mine));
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
