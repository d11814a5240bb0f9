//! Feature levels.

use metadata::{Record, Scope};
use protocol::features::{
    ELR_VERSION, GROUP_VERSION, METADATA_VERSION, SECURITY_VERSION, supported, supports,
};
use protocol::messages::{
    FeatureRange, FeatureUpdate, UNSAFE_DOWNGRADE, UPGRADE, UpdateFeaturesRequest,
};
use protocol::{BrokerId, ErrorCode, Refusal};

use super::Draft;
use super::settings::MIN_ISR;

/// What each voter supports, or `None` if it did not answer.
pub type VoterFeatures = Vec<(BrokerId, Option<Vec<FeatureRange>>)>;

impl Draft {
    pub(super) fn turn_on_features(&mut self) {
        // `metadata.version` comes first, as it allows all other records.
        let mut features = supported();
        features.sort_by_key(|feature| feature.name != METADATA_VERSION);
        features.into_iter().for_each(|feature| self.set_feature(&feature.name, feature.max));
    }

    /// All of the updates or none.
    pub fn update_features(
        &mut self,
        request: &UpdateFeaturesRequest,
        voters: &VoterFeatures,
    ) -> Result<(), Refusal> {
        for update in &request.updates {
            let FeatureUpdate { name, level, .. } = update;
            let refuse = |why| {
                ErrorCode::INVALID_UPDATE_VERSION
                    .because(format!("Cannot set {name} to {level}: {why}."))
            };
            self.check_update(update, voters).map_err(refuse)?;
        }
        for FeatureUpdate { name, level, .. } in
            request.updates.iter().filter(|_| !request.validate_only)
        {
            if *level != self.image.feature_level(name) {
                self.note(format!("set feature {name} to {level}"));
                self.set_feature(name, *level);
            }
        }
        Ok(())
    }

    /// A node from before the feature would stop at its records.
    pub fn turn_on_security(&mut self, voters: &VoterFeatures) -> Result<(), Refusal> {
        if self.image.feature_level(SECURITY_VERSION) > 0 {
            return Ok(());
        }
        let update =
            FeatureUpdate { name: SECURITY_VERSION.into(), level: 1, ..Default::default() };
        self.check_update(&update, voters).map_err(|why| {
            ErrorCode::UNSUPPORTED_VERSION
                .because(format!("ACLs, users and quotas need every node upgraded, and {why}."))
        })?;
        self.note(format!("set feature {SECURITY_VERSION} to 1"));
        self.set_feature(SECURITY_VERSION, 1);
        Ok(())
    }

    fn check_update(&self, update: &FeatureUpdate, voters: &VoterFeatures) -> Result<(), String> {
        let FeatureUpdate { name, level, upgrade_type, allow_downgrade } = update;
        let (current, is_downgrade) =
            (self.image.feature_level(name), *allow_downgrade || *upgrade_type != UPGRADE);
        if !(UPGRADE..=UNSAFE_DOWNGRADE).contains(upgrade_type) {
            return Err(format!("there is no upgrade type {upgrade_type}"));
        } else if *level < current && !is_downgrade {
            return Err(format!("it is at {current}, and this is not marked as a downgrade"));
        } else if *level > current && is_downgrade && !allow_downgrade {
            return Err(format!("it is at {current}, so this is no downgrade"));
        } else if *level < current
            && [METADATA_VERSION, GROUP_VERSION, SECURITY_VERSION].contains(&&**name)
        {
            return Err("the log may hold records that the lower level lacks".to_owned());
        }
        // Fenced brokers count, since they may come back.
        let brokers =
            self.image.brokers.values().map(|broker| ("broker", broker.id, Some(&broker.features)));
        for (role, id, ranges) in
            voters.iter().map(|(id, ranges)| ("controller", *id, ranges.as_ref())).chain(brokers)
        {
            match ranges {
                Some(ranges) if !supports(ranges, name, *level) => {
                    return Err(format!("{role} {id} does not support that"));
                }
                None if *level > current => return Err(format!("{role} {id} does not answer")),
                _ => {}
            }
        }
        Ok(())
    }

    fn set_feature(&mut self, name: &str, level: i16) {
        self.push(Record::Feature {
            name: name.to_owned(),
            level,
            epoch: self.image.offset as i64,
        });
        if name != ELR_VERSION {
            return;
        }
        if level > 0 {
            // The ELR is right only if every node uses the same minimum, whatever its own file says.
            for id in self.image.broker_settings.keys().copied().collect::<Vec<_>>() {
                self.set(Scope::Broker(id), MIN_ISR, None);
            }
            if !self.image.cluster_settings.contains_key(MIN_ISR) {
                self.set(
                    Scope::Cluster,
                    MIN_ISR,
                    Some(self.config.min_insync_replicas.to_string()),
                );
            }
        }
        self.clear_elrs(Scope::Cluster, format!("{ELR_VERSION} was set to {level}"));
    }
}
