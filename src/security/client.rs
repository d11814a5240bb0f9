//! From a Kafka client's properties to its way into a cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;

use host::Host;
use metadata::settings::{Layers, ListenerSettings, Overrides, Protocol, Settings};
use rpc::Passage;

use super::{Stores, sasl};

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";

/// Blocking. It takes the keys that it uses out of `properties`.
pub fn client_passage(
    host: &Host,
    properties: &mut BTreeMap<String, String>,
) -> Result<Passage, String> {
    let name =
        properties.remove(PROTOCOL).map_or("PLAINTEXT".into(), |it| it.trim().to_uppercase());
    if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*name) {
        return Err(format!("{PROTOCOL}={name}: use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"));
    }
    let protocol = Protocol { has_tls: name.ends_with("SSL"), has_sasl: name.starts_with("SASL") };
    // A broker's keys are a client's too, but for this one.
    let brokers_key = sasl::mechanism_key(false);
    let mechanism = protocol.has_sasl.then(|| properties.remove(MECHANISM)).flatten();
    let shared = properties
        .clone()
        .into_iter()
        .filter(|(key, _)| key.starts_with("ssl.") || key.starts_with("sasl."));
    let (asked, none) = (RefCell::default(), Overrides::new());
    let read = || {
        let (node, _) =
            Settings::parse(shared.chain(mechanism.map(|it| (brokers_key.to_owned(), it))))?;
        let settings = ListenerSettings::new(
            Layers { node: &node, cluster: &none, broker: &none },
            "",
            &asked,
        );
        let tls = protocol
            .has_tls
            .then(|| Stores::load(host, &settings, protocol, true)?.for_dialling(&settings));
        let login = protocol.has_sasl.then(|| sasl::login(host, &settings, false));
        Ok(Passage { tls: tls.transpose()?, login: login.transpose()? })
    };
    let passage = read().map_err(|error: metadata::settings::SettingsError| {
        error.to_string().replace(brokers_key, MECHANISM)
    })?;
    properties.retain(|key, _| !asked.borrow().contains(key));
    Ok(passage)
}
