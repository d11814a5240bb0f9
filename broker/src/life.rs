//! A broker's life: recover, register, follow the metadata, and stop cleanly.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use controller_client::{Lifeline, MetadataFeed};
use host::BoxFuture;
use metadata::Image;
use protocol::BrokerEpoch;
use protocol::node::RegisterBroker;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Broker;
use crate::reconcile::Reconciler;
use crate::recovery::Recovered;

/// Long enough for slow followers to be dropped from the ISR.
const DRAIN_PATIENCE: Duration = Duration::from_millis(replication::DRAIN_TIMEOUT_MS + 1000);
const DRAIN_POLL: Duration = Duration::from_millis(1);
/// Without it, the last nodes of a cluster that is stopped at once would wait for ever.
const QUORUM_PATIENCE: Duration = Duration::from_secs(5);

impl Broker {
    /// Serves until `stop`, which says whether to hand over its partitions, and then syncs its logs.
    pub async fn run(self: Arc<Self>, stop: impl Future<Output = bool>) -> io::Result<()> {
        let (asked, ask) = oneshot::channel();
        let mut life = self.live(ask);
        tokio::select! {
            biased;
            ended = &mut life => return ended,
            hands_over = stop => asked.send(hands_over).unwrap_or_default(),
        }
        life.await
    }

    /// Boxed, so that it is compiled here and not by each caller.
    fn live(self: Arc<Self>, stop: oneshot::Receiver<bool>) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(self.serve_until(async { stop.await == Ok(true) }))
    }

    async fn serve_until(self: Arc<Self>, stop: impl Future<Output = bool>) -> io::Result<()> {
        let mut recovered = self.recover().await?;
        let request = RegisterBroker {
            id: self.config.node_id,
            cluster_id: self.identity.cluster_id.get().cloned(),
            incarnation: self.identity.incarnation,
            listeners: self.config.advertised.clone(),
            rack: self.config.rack.clone(),
            previous_epoch: recovered.clean_epoch.unwrap_or_default(),
            features: protocol::features::supported(),
            heartbeat_interval_ms: self.config.heartbeat_interval.as_millis() as u32,
        };
        Lifeline::start(self.link.clone(), self.config.clone(), request, self.status.clone());
        tokio::select! {
            biased;
            failed = self.serve(&mut recovered) => failed?,
            () = async { if stop.await { self.hand_over().await } } => {}
        }
        let epoch = self.epoch().or(recovered.clean_epoch);
        self.close(recovered, epoch).await
    }

    async fn serve(self: &Arc<Self>, recovered: &mut Recovered) -> io::Result<()> {
        let (epoch, _) = self.status.wait_for(|status| status.registration.clone()).await;
        let mut metadata = pin!(self.follow_metadata(epoch, recovered));
        let reports = self.commons.isr_reporter.run(self.link.clone(), epoch, |refused| {
            if let Some(hosted) = self.view.load().hosted.get(&refused.partition) {
                hosted.partition.proposal_refused(&refused);
            }
        });
        tokio::select! {
            biased;
            failed = &mut metadata => failed,
            () = reports => Ok(()),
            () = self.commons.resignations.run(self.link.clone(), epoch) => Ok(()),
            () = self.watch_disks() => Ok(()),
            () = self.keep_house() => Ok(()),
        }
    }

    async fn follow_metadata(
        self: &Arc<Self>,
        epoch: BrokerEpoch,
        recovered: &mut Recovered,
    ) -> io::Result<()> {
        let (me, mut feed) = (self.config.node_id, MetadataFeed::new(self.link.clone()));
        // Older metadata would have this process resume its predecessor's leaderships.
        let (mut image, mut changes) = loop {
            let (image, changes) = feed.next().await.map_err(io::Error::other)?;
            if image.offset >= epoch.0 as u64 {
                break (image, changes);
            }
        };
        changes.everything = true;
        self.bind_to_origin(
            recovered,
            image.cluster.as_ref().map(|it| it.origin).unwrap_or_default(),
        )
        .await?;
        self.warn_of_overruled_settings(&image);
        let mut reconciler = Reconciler::new(self.clone(), epoch);
        loop {
            // Newer metadata would have it act for its successor.
            match image.brokers.get(&me) {
                Some(registered) if registered.epoch == epoch => {}
                Some(_) => return Err(io::Error::other(Lifeline::superseded(me))),
                None => {
                    return Err(io::Error::other(format!(
                        "an operator has unregistered broker {me}: start it to register it again"
                    )));
                }
            }
            let (offset, is_active) = (image.offset, image.is_active(me));
            reconciler.apply(image, &changes, recovered).await;
            self.update_coordinators(&changes);
            if is_active && !self.is_ready.get() {
                self.is_ready.set(true);
            }
            self.status.update(|status| status.metadata_offset = offset);
            (image, changes) = feed.next().await.map_err(io::Error::other)?;
        }
    }

    fn warn_of_overruled_settings(&self, image: &Image) {
        const KEY: &str = "min.insync.replicas";
        let own = self.config.min_insync_replicas.to_string();
        if let Some(clusters) = image.cluster_settings.get(KEY).filter(|&clusters| *clusters != own)
            && self.config.settings.is_explicit(KEY)
        {
            warn!(
                "{KEY}={own} has no effect: the cluster's value, {clusters}, comes before it; change that with \
                 kafka-configs.sh --alter --entity-type brokers --entity-default"
            );
        }
    }

    async fn hand_over(&self) {
        if !self.config.controlled_shutdown || !self.is_ready.get() {
            return;
        }
        info!("handing over this broker's partitions");
        self.is_draining.store(true, Ordering::Relaxed);
        self.view.load().partitions().for_each(|partition| partition.begin_stopping());
        let undrained =
            || Vec::from_iter(self.view.load().partitions().filter(|it| !it.is_drained()).cloned());
        let drained = async {
            let mut awaited = undrained();
            while !awaited.is_empty() {
                sleep(DRAIN_POLL).await;
                awaited.retain(|partition| !partition.is_drained());
                if awaited.is_empty() {
                    // Others may have come to lead meanwhile.
                    awaited = undrained();
                }
            }
        };
        if timeout(DRAIN_PATIENCE, drained).await.is_err() {
            warn!(
                "followers of {} partition(s) did not catch up, so acks=1 records may be lost",
                undrained().len()
            );
        }
        self.status.update(|status| status.wants_shutdown = true);
        if timeout(QUORUM_PATIENCE, self.status.wait_until(|status| status.may_shut_down))
            .await
            .is_err()
        {
            warn!(
                "the quorum has not answered in {} s: stopping without it",
                QUORUM_PATIENCE.as_secs()
            );
        }
    }
}
