//! Gathers a node's settings from its file, its environment and its command line.

mod environment;
mod properties;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use metadata::settings::{NodeConfig, Notice, Settings, SettingsError};

pub use properties::Entry;

/// With none of these set, the user has described no cluster and gets [`SINGLE_NODE`].
const CLUSTER_KEYS: [&str; 5] = [
    "process.roles",
    "listeners",
    "controller.listener.names",
    "controller.quorum.voters",
    "controller.quorum.bootstrap.servers",
];
const SINGLE_NODE: [(&str, &str); 4] = [
    ("process.roles", "broker,controller"),
    ("listeners", "PLAINTEXT://:9092,CONTROLLER://:9093"),
    ("advertised.listeners", "PLAINTEXT://localhost:9092"),
    ("controller.listener.names", "CONTROLLER"),
];

/// Weakest first.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub environment: Vec<(String, String)>,
    /// Each is `KEY=VALUE`.
    pub overrides: Vec<String>,
}

#[derive(Debug)]
pub struct Loaded {
    pub config: NodeConfig,
    pub cluster_id: Option<String>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {error}; give the path of a properties file", path.display())]
    Unreadable { path: PathBuf, error: std::io::Error },
    #[error("{origin}: {problem}")]
    Malformed { origin: Origin, problem: String },
    #[error("{origin}: {error}")]
    Invalid { origin: Origin, error: Box<SettingsError> },
    /// About a key that nobody set.
    #[error(transparent)]
    Incomplete(Box<SettingsError>),
}

/// Where a value was given.
#[derive(Clone, Debug)]
pub enum Origin {
    Line(PathBuf, usize),
    Variable(String),
    Override,
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(path, line) => write!(out, "{}:{line}", path.display()),
            Self::Variable(name) => write!(out, "{}", name.escape_debug()),
            Self::Override => out.write_str("--override"),
        }
    }
}

struct Given {
    value: String,
    origin: Origin,
}

type GivenByKey = BTreeMap<String, Given>;

pub fn load(sources: &Sources) -> Result<Loaded, ConfigError> {
    let mut notices = Vec::new();
    let mut given = match &sources.file {
        Some(path) => read_file(path, &mut notices)?,
        None => GivenByKey::new(),
    };
    given.extend(environment::settings(&sources.environment, &mut notices));
    for text in &sources.overrides {
        let (key, value) = split_override(text)?;
        given.insert(key, Given { value, origin: Origin::Override });
    }

    let defaults = single_node_defaults(&given, &mut notices);
    let pairs = given.iter().map(|(key, given)| (key.clone(), given.value.clone()));
    let locate = |error: SettingsError| match given.get(error.key()) {
        Some(given) => ConfigError::Invalid { origin: given.origin.clone(), error: error.into() },
        None => ConfigError::Incomplete(error.into()),
    };
    let (settings, noted) = Settings::parse(defaults.into_iter().chain(pairs)).map_err(locate)?;
    notices.extend(noted);
    let config = NodeConfig::new(settings).map_err(locate)?;
    Ok(Loaded { config, cluster_id: environment::cluster_id(&sources.environment)?, notices })
}

/// A properties file's entries, in order.
pub fn read_properties(path: &Path) -> Result<Vec<Entry>, ConfigError> {
    #[allow(clippy::disallowed_methods, reason = "settings are read before there is a host")]
    let bytes = std::fs::read(path)
        .map_err(|error| ConfigError::Unreadable { path: path.to_owned(), error })?;
    properties::parse(&bytes).map_err(|error| ConfigError::Malformed {
        origin: Origin::Line(path.to_owned(), error.line),
        problem: error.problem.to_owned(),
    })
}

fn read_file(path: &Path, notices: &mut Vec<Notice>) -> Result<GivenByKey, ConfigError> {
    let (entries, origin) = (read_properties(path)?, |line| Origin::Line(path.to_owned(), line));
    if entries.is_empty() {
        notices.push(Notice::Warning(format!("{} holds no settings", path.display())));
    }
    let mut given = GivenByKey::new();
    for Entry { line, key, value } in entries {
        let (place, name) = (origin(line), key.escape_debug());
        if given.get(&key).is_some_and(|earlier| earlier.value != value) {
            notices.push(Notice::Info(format!("{place}: {name} replaces an earlier value")));
        }
        if let Some(oddity) = properties::oddity(&value).filter(|_| is_free_text(&key)) {
            notices.push(Notice::Warning(format!("{place}: {oddity} of {name}, as in Kafka")));
        }
        given.insert(key, Given { value, origin: place });
    }
    Ok(given)
}

/// The honoured keys that take any text, so that no later check would catch a slip in them.
fn is_free_text(key: &str) -> bool {
    matches!(key, "log.dirs" | "log.dir" | "metadata.log.dir" | "broker.rack")
}

fn split_override(text: &str) -> Result<(String, String), ConfigError> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err(ConfigError::Malformed {
            origin: Origin::Override,
            problem: format!("{text:?} is not a setting; write it as KEY=VALUE"),
        }),
    }
}

fn single_node_defaults(given: &GivenByKey, notices: &mut Vec<Notice>) -> Vec<(String, String)> {
    if CLUSTER_KEYS.iter().any(|&key| given.contains_key(key)) {
        return Vec::new();
    }
    notices.push(Notice::Info(
        "no roles, listeners or voters are set: running as a single node on ports 9092 and 9093"
            .into(),
    ));
    let id = (!given.contains_key("broker.id")).then_some(("node.id", "1"));
    SINGLE_NODE.into_iter().chain(id).map(|(key, value)| (key.into(), value.into())).collect()
}
