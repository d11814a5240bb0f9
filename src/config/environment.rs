//! Settings from variables, named as Kafka's container images name them.

use metadata::settings::{Notice, Settings};

use super::{ConfigError, Given, GivenByKey, Origin};
use crate::security::jaas::JAAS_FILE;

const PREFIX: &str = "KAFKA_";
const STRONGER_PREFIX: &str = "KAFKA_CFG_";
const CLUSTER_ID_VARIABLES: [&str; 3] =
    ["CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID", "KAFKA_CLUSTER_ID"];

/// Names after `KAFKA_` that steer a JVM or an image's scripts. A `*` stands for any text.
#[rustfmt::skip]
const IMAGE_VARIABLES: &[&str] = &[
    "*_OPTS", "OPTS", "JMX_*", "LOG4J*", "TOOLS_LOG4J*", "DEBUG", "HOME", "VERSION", "USER",
    "ENABLE_KRAFT", "KRAFT_VERSION", "SKIP_KRAFT_STORAGE_INIT", "BASE_DIR", "CONF_DIR", "CONF_FILE",
    "VOLUME_DIR", "MOUNTED_CONF_DIR", "INITSCRIPTS_DIR", "DAEMON_*", "EXTRA_FLAGS",
];

/// Names after `KAFKA_` from which an image's scripts would set up logins or certificates.
#[rustfmt::skip]
const SECURITY_VARIABLES: &[&str] = &[
    "*_USER", "*_USERS", "*_PASSWORD", "*_PASSWORDS", "*_CREDENTIALS", "TLS_*", "SSL_*",
];

enum Meaning {
    Setting(String),
    /// Options for a JVM, with the path of a JAAS file.
    Logins(String),
    Image,
    Security,
    NotOurs,
}

pub(super) fn settings(variables: &[(String, String)], notices: &mut Vec<Notice>) -> GivenByKey {
    let mut variables: Vec<_> = variables.iter().collect();
    variables.sort_by_key(|(name, _)| (name.starts_with(STRONGER_PREFIX), name));
    let mut given = GivenByKey::new();
    let (mut image, mut security) = (Vec::new(), Vec::new());
    for (name, value) in variables {
        match meaning(name, value) {
            Meaning::Setting(key) => {
                let origin = Origin::Variable(name.clone());
                given.insert(key, Given { value: value.clone(), origin });
            }
            Meaning::Logins(path) => {
                let origin = Origin::Variable(name.clone());
                given.insert(JAAS_FILE.to_owned(), Given { value: path, origin });
                notices.push(Notice::Info(format!("of {name}, only {JAAS_FILE} is used")));
            }
            Meaning::Image => image.push(name.as_str()),
            Meaning::Security => security.push(name.as_str()),
            Meaning::NotOurs => {}
        }
    }
    if !image.is_empty() {
        let names = image.join(", ");
        notices.push(Notice::Info(format!("ignoring {names}: meant for a JVM or its image")));
    }
    if !security.is_empty() {
        notices.push(Notice::Warning(format!(
            "ignoring {}: only an image's scripts know them; give keys and users in the ssl.* and sasl.* settings",
            security.join(", ")
        )));
    }
    given
}

pub(super) fn cluster_id(variables: &[(String, String)]) -> Result<Option<String>, ConfigError> {
    let named = variables.iter().filter(|(name, _)| CLUSTER_ID_VARIABLES.contains(&name.as_str()));
    let mut ids = named.map(|(name, id)| (name, id.trim())).filter(|(_, id)| !id.is_empty());
    let Some((first_name, first_id)) = ids.next() else {
        return Ok(None);
    };
    match ids.find(|&(_, id)| id != first_id) {
        Some((name, _)) => Err(ConfigError::Malformed {
            origin: Origin::Variable(name.clone()),
            problem: format!("{first_name} names another cluster; set only one of them"),
        }),
        None => Ok(Some(first_id.to_owned())),
    }
}

fn meaning(name: &str, value: &str) -> Meaning {
    let Some(rest) = name.strip_prefix(PREFIX) else {
        return Meaning::NotOurs;
    };
    if CLUSTER_ID_VARIABLES.contains(&name) || is_service_link(name, value) {
        return Meaning::NotOurs;
    }
    let key = key_of(name.strip_prefix(STRONGER_PREFIX).unwrap_or(rest));
    let is_among = |patterns: &[&str]| patterns.iter().any(|pattern| matches(pattern, rest));
    if name.starts_with(STRONGER_PREFIX) || Settings::is_known(&key) {
        Meaning::Setting(key)
    } else if is_among(IMAGE_VARIABLES) {
        let option = format!("-D{JAAS_FILE}=");
        let path =
            value.split_whitespace().find_map(|word| word.trim_matches('"').strip_prefix(&option));
        path.map_or(Meaning::Image, |path| Meaning::Logins(path.trim_start_matches('=').to_owned()))
    } else if is_among(SECURITY_VARIABLES) {
        Meaning::Security
    } else {
        Meaning::Setting(key)
    }
}

fn key_of(name: &str) -> String {
    let dotted = name.to_lowercase().replace('_', ".");
    dotted.replace("...", "-").replace("..", "_")
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    }
}

/// Kubernetes describes each service in variables named after it, and ours is often `kafka-*`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    let is_port_link = |words: &[&str]| matches!(words, ["PORT", _, "TCP" | "UDP" | "SCTP"]);
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (name.ends_with("_PORT") && is_url)
        || words.windows(2).any(|words| matches!(words, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(is_port_link)
}
