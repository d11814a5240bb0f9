//! Holding keys and values against the table.

use protocol::{ErrorCode, Refusal};

use super::key::{Key, Support};
use super::report::shown;
use super::table::{self, TOPIC};
use super::{Overrides, SettingsError};

/// The value in its normal form, if it is valid and we can keep its promise.
pub(super) fn accept(name: &str, key: &Key, text: &str) -> Result<String, SettingsError> {
    let Some(value) = key.normalise(text) else {
        let cure = format!("use {}", key.expectation());
        return Err(SettingsError::new(name, Some(text), "the value is not valid", cure));
    };
    match table::support_of(key) {
        Support::Refused { cause, cure } if !value.is_empty() && key.default != Some(&value) => {
            Err(SettingsError::new(name, Some(&value), cause, cure))
        }
        _ => Ok(value),
    }
}

/// Checks a topic's own settings, and returns a warning for each one that has no effect here.
pub fn check_topic_overrides(overrides: &Overrides) -> Result<Vec<String>, Refusal> {
    let invalid = |message: String| ErrorCode::INVALID_CONFIG.because(message);
    let mut warnings = Vec::new();
    for (name, text) in overrides {
        let Some(key) = TOPIC.find(name) else {
            let nearest = table::heir_of(name).map_or_else(|| TOPIC.nearest(name), |key| key.name);
            let name = shown(name);
            return Err(invalid(format!(
                "Unknown topic config name: {name}; the nearest is {nearest}"
            )));
        };
        accept(name, key, text).map_err(|error| invalid(error.to_string()))?;
        if let Support::NoEffect(reason) = key.support {
            warnings.push(format!("{name} has no effect here: {reason}"));
        }
    }
    let number = |name: &str| overrides.get(name)?.trim().parse::<i64>().ok();
    if let (Some(least), Some(most)) =
        (number("min.compaction.lag.ms"), number("max.compaction.lag.ms"))
        && least > most
    {
        return Err(invalid(format!(
            "min.compaction.lag.ms={least} exceeds max.compaction.lag.ms={most}; lower it"
        )));
    }
    Ok(warnings)
}
