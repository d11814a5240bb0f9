//! What the user is told about settings.

use std::fmt;

/// A reply has room for only so much, and a log line should have less.
const MAX_SHOWN_CHARACTERS: usize = 200;

/// One line for the start-up log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Info(String),
    Warning(String),
}

/// Shown as one line: `key=value: cause; cure`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct SettingsError {
    key: String,
    value: Option<String>,
    cause: String,
    cure: String,
}

impl SettingsError {
    pub(super) fn new(
        key: &str,
        value: Option<&str>,
        cause: impl Into<String>,
        cure: impl Into<String>,
    ) -> Self {
        Self { key: key.into(), value: value.map(shown), cause: cause.into(), cure: cure.into() }
    }

    /// The key at fault, so that the caller can say where it was set.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, cause, cure } = self;
        match value {
            Some(value) => write!(out, "{}={value}: {cause}; {cure}", shown(key)),
            None => write!(out, "{} is not set: {cause}; {cure}", shown(key)),
        }
    }
}

/// Someone else's text, made fit for one line. What cannot be seen is spelled out.
pub(super) fn shown(text: &str) -> String {
    let mut line = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_SHOWN_CHARACTERS => return line + "...",
            '"' | '\'' | '\\' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line
}
