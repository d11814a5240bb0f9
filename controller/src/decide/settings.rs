//! Changing the settings of topics, of brokers and of the cluster.

use metadata::settings::{
    Overrides, check_broker_overrides, check_topic_overrides, edit_overrides,
};
use metadata::{Record, Scope};
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, Refusal};

use super::topics::distinct;
use super::{Draft, Occasion};

pub const MIN_ISR: &str = "min.insync.replicas";

impl Draft {
    pub fn replace_settings(&mut self, request: &AlterConfigsRequest) -> AlterConfigsReply {
        let as_edits =
            |resource: &ReplacedResource| {
                let edits = resource.configs.iter().cloned().map(|NewConfig { name, value }| {
                    ConfigEdit { name, operation: SET_CONFIG, value }
                });
                EditedResource {
                    kind: resource.kind,
                    name: resource.name.clone(),
                    edits: edits.collect(),
                }
            };
        let resources: Vec<_> = request.resources.iter().map(as_edits).collect();
        self.alter_all(&resources, true, request.validate_only)
    }

    pub fn edit_settings(&mut self, request: &EditConfigsRequest) -> AlterConfigsReply {
        self.alter_all(&request.resources, false, request.validate_only)
    }

    fn alter_all(
        &mut self,
        resources: &[EditedResource],
        replaces: bool,
        validate_only: bool,
    ) -> AlterConfigsReply {
        let resources = distinct(resources, |it| (it.kind, it.name.clone())).into_iter().map(
            |(resource, repeats)| {
                let outcome = match repeats {
                    true => Err(ErrorCode::INVALID_REQUEST
                        .because("The request names this resource more than once.")),
                    false if resource.kind == GROUP_RESOURCE => {
                        self.alter_group(resource, replaces, validate_only)
                    }
                    false => self.alter(resource, replaces, validate_only),
                };
                AlteredResource::new(resource.kind, &resource.name, outcome)
            },
        );
        AlterConfigsReply { resources: resources.collect(), ..Default::default() }
    }

    fn alter(
        &mut self,
        resource: &EditedResource,
        replaces: bool,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let (scope, what) = self.scope_of(resource)?;
        let (old, is_topic) =
            (self.image.settings(scope).clone(), matches!(scope, Scope::Topic(_)));
        let new = edit_overrides(
            if replaces { Overrides::new() } else { old.clone() },
            &resource.edits,
            is_topic,
        )?;
        // An earlier release may have stored a key that is now read only at start-up.
        let edited = resource.edits.iter().filter_map(|edit| new.get_key_value(&edit.name));
        let edited = edited.map(|(key, value)| (key.clone(), value.clone())).collect();
        let warnings =
            if is_topic { check_topic_overrides(&new) } else { check_broker_overrides(&edited) }?;
        self.guard_min_isr(scope, &new)?;
        if validate_only {
            return Ok(());
        }
        let is_edited =
            |warning: &&String| resource.edits.iter().any(|edit| warning.starts_with(&edit.name));
        warnings
            .iter()
            .filter(is_edited)
            .for_each(|warning| self.warn(format!("{what}: {warning}")));
        for key in old.keys().chain(new.keys()) {
            if self.set(scope, key, new.get(key).cloned()) {
                let change = new.get(key).map_or("removed".to_owned(), |value| {
                    format!("set to {:.200}", value.escape_debug().to_string())
                });
                self.note(format!("{what}: {key} {change}"));
            }
        }
        // As in Kafka, writing the cluster's value counts even if it stays the same.
        let is_written =
            scope == Scope::Cluster && resource.edits.iter().any(|edit| edit.name == MIN_ISR);
        if is_written || old.get(MIN_ISR) != new.get(MIN_ISR) {
            self.clear_elrs(scope, format!("{MIN_ISR} was set for {what}"));
        }
        Ok(())
    }

    fn scope_of(
        &self,
        EditedResource { kind, name, .. }: &EditedResource,
    ) -> Result<(Scope, String), Refusal> {
        match *kind {
            TOPIC_RESOURCE => match self.image.topic_named(name) {
                Some(topic) => Ok((Scope::Topic(topic.id), format!("topic {name}"))),
                None => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    .because(format!("There is no topic '{name}'."))),
            },
            BROKER_RESOURCE if name.is_empty() => Ok((Scope::Cluster, "the cluster".to_owned())),
            BROKER_RESOURCE => {
                match name.parse().map(BrokerId) {
                    Ok(id) if self.image.brokers.contains_key(&id) || id == self.config.node_id => {
                        Ok((Scope::Broker(id), format!("broker {id}")))
                    }
                    Ok(id) => Err(ErrorCode::BROKER_ID_NOT_REGISTERED
                        .because(format!("Broker {id} is not registered."))),
                    Err(_) => Err(ErrorCode::INVALID_REQUEST
                        .because(format!("'{name}' is not a broker's id."))),
                }
            }
            other => Err(ErrorCode::INVALID_REQUEST
                .because(format!("Resources of type {other} have no settings here."))),
        }
    }

    fn guard_min_isr(&self, scope: Scope, new: &Overrides) -> Result<(), Refusal> {
        let fault = match (scope, new.contains_key(MIN_ISR)) {
            _ if !self.image.has_elr() => return Ok(()),
            (Scope::Cluster, false) => "removed for the cluster",
            (Scope::Broker(_), true) => "set for one broker",
            _ => return Ok(()),
        };
        let why = format!(
            "{MIN_ISR} cannot be {fault} while eligible leader replicas are on, as all nodes must agree on it."
        );
        Err(ErrorCode::INVALID_CONFIG.because(why))
    }

    /// Whether that is a change.
    pub(super) fn set(&mut self, scope: Scope, key: &str, value: Option<String>) -> bool {
        let is_change = self.image.settings(scope).get(key) != value.as_ref();
        if is_change {
            self.push(Record::Setting { scope, key: key.to_owned(), value });
        }
        is_change
    }

    pub(super) fn clear_elrs(&mut self, scope: Scope, cause: String) {
        self.revise_all(cause, Occasion::NewMinIsr, |topic, partition| {
            (scope == Scope::Cluster || scope == Scope::Topic(topic.id)).then(|| partition.clone())
        });
    }
}
