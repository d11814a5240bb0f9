//! Which of several places gives a setting its value.

use super::key::{Key, Kind};
use super::table::{self, BROKER};
use super::{Overrides, Settings};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// Everything that one broker knows of its settings, under the names of broker keys.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub node: &'a Settings,
    /// The dynamic defaults of the whole cluster.
    pub cluster: &'a Overrides,
    /// The dynamic settings of this broker.
    pub broker: &'a Overrides,
}

/// Strongest first. The numbers are those of DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Topic = 1,
    Group = 8,
    Broker = 2,
    Cluster = 3,
    Node = 4,
    Default = 5,
}

/// A value that some layer offers.
pub(super) struct Offer<'a> {
    pub name: &'a str,
    pub value: String,
    pub source: Source,
}

impl Layers<'_> {
    /// What the layers hold under any of `names`, strongest first. A stored value that this
    /// version cannot read is passed over, since a newer node may have accepted it.
    pub(super) fn offers<'n>(&self, names: &[&'n str]) -> impl Iterator<Item = Offer<'n>> {
        let layers = [
            (Source::Broker, Some(self.broker)),
            (Source::Cluster, Some(self.cluster)),
            (Source::Node, Some(&self.node.values)),
            (Source::Default, None),
        ];
        layers.into_iter().flat_map(move |(source, layer)| {
            names.iter().filter_map(move |&name| {
                let value = match layer {
                    Some(layer) => {
                        let text = layer.get(name)?;
                        table::broker_key(name)?.normalise(text)?
                    }
                    None => BROKER.find(name)?.default?.to_owned(),
                };
                Some(Offer { name, value, source })
            })
        })
    }

    /// The value of a topic key, in that key's unit.
    pub(super) fn topic_value(&self, topic: &Overrides, key: &Key) -> Option<String> {
        own_value(topic, key)
            .or_else(|| self.offers(key.inherits).next().map(|offer| convert(offer, key)))
            .or_else(|| key.default.map(str::to_owned))
    }
}

pub(super) fn own_value(topic: &Overrides, key: &Key) -> Option<String> {
    key.normalise(topic.get(key.name)?)
}

fn convert(offer: Offer<'_>, heir: &Key) -> String {
    let (Kind::Long, Ok(number)) = (heir.kind, offer.value.parse::<i64>()) else {
        return offer.value;
    };
    let converted = match offer.name.rsplit('.').next() {
        _ if heir.name == "retention.ms" && number < 0 => -1,
        Some("hours") => number.saturating_mul(HOUR_MS),
        Some("minutes") => number.saturating_mul(MINUTE_MS),
        _ => number,
    };
    converted.to_string()
}
