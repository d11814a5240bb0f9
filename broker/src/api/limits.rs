//! Limits that several APIs share, and those that the listeners take from the metadata.

use metadata::settings::ConnectionCaps;

use crate::Broker;

/// Well above what a broker hosts. Beyond it, a request gets `INVALID_REQUEST` and has no effect.
const MAX_PARTITIONS_PER_REQUEST: usize = 250_000;

pub(super) fn names_too_many(partitions_by_topic: impl Iterator<Item = usize>) -> bool {
    partitions_by_topic.sum::<usize>() > MAX_PARTITIONS_PER_REQUEST
}

impl Broker {
    /// Waits until the settings of the cluster or of this broker make the caps differ from `known`.
    pub async fn connection_caps_other_than(&self, known: &ConnectionCaps) -> ConnectionCaps {
        loop {
            let seen = self.status.read(|status| status.metadata_offset);
            let caps = self.view.load().image.layers(&self.config).connection_caps(&self.config);
            if caps != *known {
                return caps;
            }
            self.status.wait_until(|status| status.metadata_offset != seen).await;
        }
    }
}
