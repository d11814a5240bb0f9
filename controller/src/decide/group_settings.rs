//! Changing the settings of one consumer group.

use metadata::Record;
use metadata::settings::{Overrides, edit_overrides};
use protocol::features::GROUP_VERSION;
use protocol::messages::EditedResource;
use protocol::{ErrorCode, Refusal};

use super::Draft;

impl Draft {
    pub(super) fn alter_group(
        &mut self,
        EditedResource { name: group, edits, .. }: &EditedResource,
        replaces: bool,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        if group.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST.because("The group id is empty."));
        }
        // A node from before the feature would stop at the record.
        if self.image.feature_level(GROUP_VERSION) == 0 {
            return Err(ErrorCode::INVALID_CONFIG.because(format!(
                "Groups have settings only from {GROUP_VERSION} 1: upgrade every node, and run \
                 kafka-features.sh upgrade --feature {GROUP_VERSION}=1."
            )));
        }
        let old = self.image.group_settings.get(group).cloned().unwrap_or_default();
        let kept = if replaces { Overrides::new() } else { Overrides::clone(&old) };
        let new = edit_overrides(kept, edits, false)?;
        let warnings = self.image.layers(&self.config).groups_config().check_overrides(&new)?;
        if validate_only {
            return Ok(());
        }
        let what = format!("group {:.200}", group.escape_debug().to_string());
        let is_edited =
            |warning: &&String| edits.iter().any(|edit| warning.starts_with(&edit.name));
        warnings.iter().filter(is_edited).for_each(|why| self.warn(format!("{what}: {why}")));
        let added = new.keys().filter(|&key| !old.contains_key(key));
        for key in old.keys().chain(added).filter(|&key| old.get(key) != new.get(key)) {
            let value = new.get(key).cloned();
            self.note(match &value {
                Some(value) => {
                    format!("{what}: {key} set to {:.200}", value.escape_debug().to_string())
                }
                None => format!("{what}: {key} removed"),
            });
            self.push(Record::GroupSetting { group: group.clone(), key: key.clone(), value });
        }
        Ok(())
    }
}
