//! Settings as DescribeConfigs shows them.

use std::collections::BTreeSet;

use protocol::messages::{ConfigSynonym, DescribedConfig};

use super::key::{Key, Kind, Support};
use super::layers::{Offer, Source, own_value};
use super::table::{self, BROKER, TOPIC};
use super::{Layers, Overrides};

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    /// All keys if absent or empty. Unknown ones are left out.
    pub keys: Option<&'a [String]>,
    pub synonyms: bool,
    pub documentation: bool,
}

impl Layers<'_> {
    pub fn describe_topic(&self, topic: &Overrides, query: &Query) -> Vec<DescribedConfig> {
        let shown = |key: &&Key| key.listed || topic.contains_key(key.name);
        let describe = |key: &'static Key| {
            let source = Source::Topic;
            let own = own_value(topic, key).map(|value| Offer { name: key.name, value, source });
            let inherited = key.inherits.first().map(|name| self.synonyms(name, key.inherits));
            let synonyms = own.into_iter().chain(inherited.into_iter().flatten()).collect();
            query.answer(key.name, key, self.topic_value(topic, key), synonyms)
        };
        TOPIC.keys().filter(shown).filter(|key| query.wants(key.name)).map(describe).collect()
    }

    pub fn describe_broker(&self, query: &Query) -> Vec<DescribedConfig> {
        let listed = BROKER.keys().filter(|key| key.listed).map(|key| key.name);
        let set = [&self.node.values, self.cluster, self.broker].into_iter().flatten();
        let names: BTreeSet<&str> = listed.chain(set.map(|(name, _)| name.as_str())).collect();
        self.describe_broker_keys(names.into_iter(), query)
    }

    /// Only what is set for the whole cluster.
    pub fn describe_cluster_defaults(&self, query: &Query) -> Vec<DescribedConfig> {
        let layers = Layers { broker: &Overrides::new(), ..*self };
        layers.describe_broker_keys(self.cluster.keys().map(String::as_str), query)
    }

    fn describe_broker_keys<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
        query: &Query,
    ) -> Vec<DescribedConfig> {
        let describe = |name: &str| {
            let key = table::broker_key(name)?;
            let family = match table::heir_of(name) {
                _ if name != key.name => &[name, key.name],
                Some(heir) => heir.inherits,
                None => std::slice::from_ref(&key.name),
            };
            let synonyms = self.synonyms(name, family);
            let value = synonyms.first().map(|offer| offer.value.clone());
            let described = query.answer(name, key, value, synonyms);
            Some(DescribedConfig { read_only: !key.dynamic, ..described })
        };
        names.filter(|name| query.wants(name)).filter_map(describe).collect()
    }

    /// Kafka starts the list at the key's own name. So a topic whose retention comes from
    /// `log.retention.hours` has the right value, but calls it a default.
    fn synonyms<'n>(&self, name: &str, family: &[&'n str]) -> Vec<Offer<'n>> {
        self.offers(family).skip_while(|offer| offer.name != name).collect()
    }
}

impl Query<'_> {
    pub(super) fn wants(&self, name: &str) -> bool {
        self.keys.is_none_or(|keys| keys.is_empty() || keys.iter().any(|key| key == name))
    }

    pub(super) fn answer(
        &self,
        name: &str,
        key: &Key,
        value: Option<String>,
        synonyms: Vec<Offer<'_>>,
    ) -> DescribedConfig {
        let is_sensitive = key.kind == Kind::Password;
        let source = synonyms.first().map_or(Source::Default, |offer| offer.source);
        let synonyms = synonyms.into_iter().filter(|_| self.synonyms).map(|offer| ConfigSynonym {
            name: offer.name.to_owned(),
            value: Some(offer.value).filter(|_| !is_sensitive),
            source: offer.source as i8,
        });
        DescribedConfig {
            name: name.to_owned(),
            value: value.filter(|_| !is_sensitive),
            read_only: false,
            source: source as i8,
            is_sensitive,
            synonyms: synonyms.collect(),
            value_type: key.kind as i8,
            documentation: self.documentation.then(|| documentation(key)),
        }
    }
}

pub(super) fn documentation(key: &Key) -> String {
    match key.support {
        Support::Honoured(effect) => effect.to_owned(),
        Support::NoEffect(reason) => format!("No effect: {reason}."),
        Support::Refused { cause, .. } => format!("Refused unless left at its default: {cause}."),
        Support::TopicDefault => table::heir_of(key.name)
            .map(|heir| format!("The default for `{}`. {}", heir.name, documentation(heir)))
            .unwrap_or_default(),
    }
}
