//! The settings that a node was started with.

use std::collections::BTreeMap;
use std::fmt;

use super::check::accept;
use super::key::{Key, Support};
use super::report::shown;
use super::table::{self, BROKER, TOPIC};
use super::{Notice, Overrides, SettingsError, connections};

/// A node's own settings: only known keys, with valid values in their normal form.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Settings {
    pub(super) values: Overrides,
}

/// What becomes of one key and its value, whatever the others are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Used,
    /// With the reason.
    NoEffect(&'static str),
    /// With the warning.
    Unknown(String),
    Refused(SettingsError),
}

fn idle_reason(name: &str, key: &'static Key) -> Option<&'static str> {
    match table::support_of(key) {
        Support::NoEffect(reason) => Some(reason),
        _ => connections::idle_prefix(name, key),
    }
}

impl Settings {
    pub fn judge(name: &str, text: &str) -> Verdict {
        let Some(key) = table::broker_key(name) else { return Verdict::Unknown(unknown(name)) };
        match accept(name, key, text) {
            Ok(_) => idle_reason(name, key).map_or(Verdict::Used, Verdict::NoEffect),
            Err(error) => Verdict::Refused(error),
        }
    }

    /// Of two pairs with one key the later wins, and only it is checked.
    pub fn parse(
        pairs: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(Self, Vec<Notice>), SettingsError> {
        let mut values = Overrides::new();
        let mut notices = Vec::new();
        let mut idle_by_reason = BTreeMap::<&str, Vec<String>>::new();
        let mut given = Overrides::new();
        given.extend(pairs);
        for (name, text) in given {
            let Some(key) = table::broker_key(&name) else {
                notices.push(Notice::Warning(unknown(&name)));
                continue;
            };
            let value = accept(&name, key, &text)?;
            if let Some(reason) = idle_reason(&name, key) {
                idle_by_reason.entry(reason).or_default().push(shown(&name));
            }
            values.insert(name, value);
        }
        notices.extend(idle_by_reason.into_iter().map(|(reason, names)| {
            let verb = if names.len() == 1 { "has" } else { "have" };
            Notice::Info(format!("{} {verb} no effect here: {reason}", names.join(", ")))
        }));
        let mut settings = Self { values };
        settings.join_node_and_broker_id()?;
        Ok((settings, notices))
    }

    /// Whether a name is one of Kafka's broker keys, or one of ours.
    pub fn is_known(key: &str) -> bool {
        table::broker_key(key).is_some()
    }

    pub fn is_explicit(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    fn join_node_and_broker_id(&mut self) -> Result<(), SettingsError> {
        let broker_id = self.values.get("broker.id").filter(|&id| id != "-1");
        let id = match (self.values.get("node.id"), broker_id) {
            (Some(node_id), Some(broker_id)) if node_id != broker_id => {
                let cause = format!("it is another name for node.id, which is {node_id}");
                return Err(self.error("broker.id", cause, "set only one of them"));
            }
            (Some(id), _) | (_, Some(id)) => id.clone(),
            (None, None) => return Ok(()),
        };
        self.values.extend(["node.id", "broker.id"].map(|name| (name.into(), id.clone())));
        Ok(())
    }

    /// The explicit value, or else the default.
    pub(super) fn value(&self, name: &'static str) -> Option<&str> {
        self.values.get(name).map(String::as_str).or(BROKER.row(name).default)
    }

    /// Empty when there is no value.
    pub(super) fn text(&self, name: &'static str) -> &str {
        self.value(name).unwrap_or_default()
    }

    pub fn error(
        &self,
        name: &'static str,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> SettingsError {
        SettingsError::new(name, self.values.get(name).map(String::as_str), cause, cure)
    }
}

/// Shows no values, since some are passwords.
impl fmt::Debug for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_set().entries(self.values.keys()).finish()
    }
}

fn unknown(name: &str) -> String {
    match TOPIC.find(name).and_then(|key| key.inherits.first()) {
        Some(default) => {
            format!("{name} is a topic's setting and is ignored; a node's name for it is {default}")
        }
        None => {
            let nearest = BROKER.nearest(name);
            format!("{} is unknown and is ignored; the nearest name is {nearest}", shown(name))
        }
    }
}
