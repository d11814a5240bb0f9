//! Limits that several APIs share, and those that the listeners take from the metadata.

use std::sync::Arc;

use metadata::Image;
use metadata::security::Quotas;
use metadata::settings::ConnectionCaps;

use crate::Broker;

/// Well above what a broker hosts. Beyond it, a request gets `INVALID_REQUEST` and has no effect.
const MAX_PARTITIONS_PER_REQUEST: usize = 250_000;

pub(super) fn names_too_many(partitions_by_topic: impl Iterator<Item = usize>) -> bool {
    partitions_by_topic.sum::<usize>() > MAX_PARTITIONS_PER_REQUEST
}

impl Broker {
    pub async fn quotas_other_than(&self, known: &Arc<Quotas>) -> Arc<Quotas> {
        self.await_in_image(|image| {
            (!Arc::ptr_eq(&image.quotas, known)).then(|| image.quotas.clone())
        })
        .await
    }

    /// Waits until the settings of the cluster or of this broker make the caps differ from `known`.
    pub async fn connection_caps_other_than(&self, known: &ConnectionCaps) -> ConnectionCaps {
        let caps = |image: &Image| image.layers(&self.config).connection_caps(&self.config);
        self.await_in_image(|image| Some(caps(image)).filter(|caps| caps != known)).await
    }

    async fn await_in_image<T>(&self, pick: impl Fn(&Image) -> Option<T>) -> T {
        loop {
            let seen = self.status.read(|status| status.metadata_offset);
            if let Some(found) = pick(&self.view.load().image) {
                return found;
            }
            self.status.wait_until(|status| status.metadata_offset != seen).await;
        }
    }
}
