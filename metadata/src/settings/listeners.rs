//! Where a node listens and what it advertises, checked against its roles.

use std::collections::BTreeMap;
use std::net::IpAddr;

use protocol::Address;
use protocol::node::AdvertisedListener;

use super::key::items;
use super::report::shown;
use super::{Protocol, Settings, SettingsError};

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const CONTROLLER_NAMES: &str = "controller.listener.names";
const INTER_BROKER_NAME: &str = "inter.broker.listener.name";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];
/// The longest name in the DNS, which also keeps names and hosts within a wire string.
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// An empty host means every interface.
    pub bind: Address,
    pub is_controller: bool,
}

pub(super) struct Listeners<'a> {
    settings: &'a Settings,
    controller_names: Vec<String>,
    pub bound: Vec<Listener>,
    /// As written in `advertised.listeners`, controller listeners too.
    announced: Vec<Listener>,
}

impl<'a> Listeners<'a> {
    pub fn new(
        settings: &'a Settings,
        is_broker: bool,
        is_controller: bool,
    ) -> Result<Self, SettingsError> {
        let controller_names: Vec<_> =
            items(settings.text(CONTROLLER_NAMES)).map(str::to_uppercase).collect();
        if controller_names.is_empty() {
            let cause = "every node must know the name of the controllers' listener";
            return Err(settings.error(CONTROLLER_NAMES, cause, "set it, usually to CONTROLLER"));
        }
        if !controller_names.iter().all(|name| is_name(name)) {
            let cure = "use only ASCII letters, digits, '_' and '-'";
            return Err(settings.error(CONTROLLER_NAMES, "that cannot name a listener", cure));
        }
        let bound = parse_list(settings, LISTENERS, &controller_names)?;
        let announced = parse_list(settings, ADVERTISED, &controller_names)?;
        let listeners = Self { settings, controller_names, bound, announced };
        listeners.check_roles(is_broker, is_controller)?;
        listeners.check_protocols()?;
        listeners.check_ports()?;
        Ok(listeners)
    }

    /// The addresses of the quorum's listener: the advertised one, if any, and then the bound one.
    pub fn quorum_addresses(&self) -> Vec<&Address> {
        let all = self.announced.iter().chain(&self.bound);
        let is_first = |listener: &&Listener| self.controller_names.first() == Some(&listener.name);
        all.filter(is_first).map(|listener| &listener.bind).collect()
    }

    /// What a broker registers, with the listener for other brokers first.
    pub fn advertised(&self) -> Result<Vec<AdvertisedListener>, SettingsError> {
        let settings = self.settings;
        let (key, given) = match self.announced.as_slice() {
            [] => (LISTENERS, &self.bound),
            _ => (ADVERTISED, &self.announced),
        };
        let mut advertised = Vec::new();
        for Listener { name, bind, .. } in given.iter().filter(|given| !given.is_controller) {
            if !self.is_bound(name) {
                let cause = format!("{name} is not among the listeners");
                return Err(settings.error(key, cause, "add it to listeners, or remove it here"));
            }
            if bind.host == "0.0.0.0" {
                let cause = format!("clients would be told to reach {name} at 0.0.0.0");
                let cure = format!("give it a host that they can reach in {ADVERTISED}");
                return Err(settings.error(key, cause, cure));
            }
            advertised.push(AdvertisedListener { name: name.clone(), address: bind.clone() });
        }
        let inter_broker = self.inter_broker_name()?;
        let Some(at) = advertised.iter().position(|listener| listener.name == inter_broker) else {
            let names: Vec<_> = advertised.iter().map(|listener| listener.name.as_str()).collect();
            if names.is_empty() {
                let cause = "a broker must advertise a listener that is not the controllers'";
                return Err(settings.error(key, cause, "add one"));
            }
            let cause = format!("{} is not an advertised broker listener", shown(&inter_broker));
            let cure = format!("set it to {}", names.join(" or "));
            return Err(settings.error(INTER_BROKER_NAME, cause, cure));
        };
        advertised[..=at].rotate_right(1);
        Ok(advertised)
    }

    fn inter_broker_name(&self) -> Result<String, SettingsError> {
        match self.settings.text(INTER_BROKER_NAME) {
            "" => Ok(self.settings.text("security.inter.broker.protocol").to_owned()),
            _ if self.settings.is_explicit("security.inter.broker.protocol") => {
                let cause = "security.inter.broker.protocol is set as well";
                Err(self.settings.error(INTER_BROKER_NAME, cause, "set only one of them"))
            }
            name => Ok(name.to_uppercase()),
        }
    }

    fn is_bound(&self, name: &str) -> bool {
        self.bound.iter().any(|listener| listener.name == name)
    }

    fn check_protocols(&self) -> Result<(), SettingsError> {
        let settings = self.settings;
        let protocols = self.protocols()?;
        let listed = self.bound.iter().chain(&self.announced).map(|listener| &listener.name);
        for name in listed.chain(&self.controller_names) {
            if !protocols.contains_key(name) {
                let name = shown(name);
                let cause = format!("the listener {name} has no protocol");
                let cure = format!("list every listener here, this one as {name}:PLAINTEXT");
                return Err(settings.error(PROTOCOL_MAP, cause, cure));
            }
        }
        Ok(())
    }

    pub fn protocols(&self) -> Result<BTreeMap<String, Protocol>, SettingsError> {
        let settings = self.settings;
        let mut protocols = BTreeMap::new();
        for entry in items(settings.text(PROTOCOL_MAP)) {
            let (name, protocol) = entry.rsplit_once(':').unwrap_or_default();
            let (name, protocol) = (name.trim().to_uppercase(), protocol.trim().to_uppercase());
            if name.is_empty() || !PROTOCOLS.contains(&protocol.as_str()) {
                let cause = format!("{} is not a listener and its protocol", shown(entry));
                return Err(settings.error(PROTOCOL_MAP, cause, "write it as NAME:PLAINTEXT"));
            }
            // Letting the later entry win could turn a secured listener into an open one.
            if protocols.insert(name.clone(), protocol.clone()).is_some_and(|old| old != protocol) {
                let cause = format!("{} has two protocols", shown(&name));
                return Err(settings.error(PROTOCOL_MAP, cause, "keep one"));
            }
        }
        // As in Kafka, nothing is assumed on a node that has a secured listener.
        let is_secured = |name: &String| PROTOCOLS[1..].contains(&&**name);
        let mut names = self.bound.iter().map(|it| &it.name).chain(&self.controller_names);
        if !settings.is_explicit(PROTOCOL_MAP) && !names.any(is_secured) {
            for name in &self.controller_names {
                protocols.entry(name.clone()).or_insert_with(|| PLAINTEXT.to_owned());
            }
        }
        let protocol = |it: String| Protocol {
            has_tls: it.ends_with("SSL"),
            has_sasl: it.starts_with("SASL"),
        };
        Ok(protocols.into_iter().map(|(name, it)| (name, protocol(it))).collect())
    }

    /// Like Kafka, lets two listeners share a port only on an IPv4 and an IPv6 address.
    fn check_ports(&self) -> Result<(), SettingsError> {
        let is_ipv4 = |address: &Address| address.host.parse().ok().map(|ip: IpAddr| ip.is_ipv4());
        for (at, Listener { name, bind, .. }) in self.bound.iter().enumerate() {
            let clashes = |other: &&Listener| {
                let apart = is_ipv4(bind).zip(is_ipv4(&other.bind)).is_some_and(|(a, b)| a != b);
                bind.port != 0 && bind.port == other.bind.port && !apart
            };
            if let Some(other) = self.bound[..at].iter().find(clashes) {
                let cause = format!("{} and {name} share port {}", other.name, bind.port);
                return Err(self.settings.error(LISTENERS, cause, "give each its own"));
            }
        }
        Ok(())
    }

    fn check_roles(&self, is_broker: bool, is_controller: bool) -> Result<(), SettingsError> {
        let refuse = |cause: String, cure: &str| Err(self.settings.error(LISTENERS, cause, cure));
        for name in &self.controller_names {
            if is_controller && !self.is_bound(name) {
                let cause = format!("a controller must listen on {}", shown(name));
                return refuse(cause, &format!("add {}://:9093 or the like", shown(name)));
            }
            if !is_controller && self.is_bound(name) {
                let cause = format!("{name} is for controllers, and this node is only a broker");
                return refuse(cause, "remove it, or add controller to process.roles");
            }
        }
        match self.bound.iter().find(|listener| !listener.is_controller) {
            Some(Listener { name, .. }) if !is_broker => {
                let cause = format!("{name} is for brokers, and this node is only a controller");
                refuse(cause, "remove it, or add broker to process.roles")
            }
            None if is_broker => {
                let cause = "a broker needs a listener that is not the controllers'";
                refuse(cause.into(), "add PLAINTEXT://:9092 or the like")
            }
            _ => Ok(()),
        }
    }
}

fn parse_list(
    settings: &Settings,
    key: &'static str,
    controller_names: &[String],
) -> Result<Vec<Listener>, SettingsError> {
    let mut listeners: Vec<Listener> = Vec::new();
    for item in items(settings.text(key)) {
        let parts = item.split_once("://").filter(|(name, _)| !name.is_empty() && is_name(name));
        let Some((name, Some(bind))) = parts.map(|(name, rest)| (name, parse_address(rest))) else {
            let cause = format!("{} is not a listener", shown(item));
            return Err(settings.error(key, cause, "write it as NAME://host:port"));
        };
        let name = name.to_uppercase();
        if listeners.iter().any(|listener| listener.name == name) {
            return Err(settings.error(key, format!("{name} is named twice"), "rename one"));
        }
        listeners.push(Listener { is_controller: controller_names.contains(&name), name, bind });
    }
    Ok(listeners)
}

/// Reads `host:port`, where the host may be empty or an IPv6 address in brackets.
pub fn parse_address(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    is_name(host).then_some(Address { host: host.to_owned(), port: port.parse().ok()? })
}

fn is_name(text: &str) -> bool {
    let legal = |c: char| c.is_ascii_alphanumeric() || "-%._:".contains(c);
    text.len() <= MAX_NAME_BYTES && text.chars().all(legal)
}
