//! Acting on the log directories' health: offline replicas resign, and full disks are tried again.

use std::time::Duration;

use futures_util::future::{join_all, join3};
use metadata::settings::DiskConfig;
use protocol::PartitionId;
use protocol::node::Resignation;
use tokio::time::{sleep, timeout};

use crate::Broker;

const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_BACKOFF: Duration = Duration::from_millis(25);

impl Broker {
    pub(crate) async fn watch_disks(&self) {
        // A quorum that does not answer must not keep a second failed directory in service.
        let take_offline = self.on_each_alarm(|| async { drop(self.take_offline()) });
        let report = self.on_each_alarm(|| self.report_offline());
        let room = join_all((0..self.commons.dirs.len()).map(|at| self.wait_for_room(at)));
        join3(take_offline, report, room).await;
    }

    async fn on_each_alarm<F: Future<Output = ()>>(&self, act: impl Fn() -> F) {
        let (alarms, mut seen) = (&self.commons.dirs.alarms, 0);
        loop {
            seen = alarms.wait_for(|&count| (count > seen).then_some(count)).await;
            act().await;
        }
    }

    /// Takes the replicas of failed directories offline. Returns all offline replicas that the
    /// metadata does not show as such.
    fn take_offline(&self) -> Vec<PartitionId> {
        let (view, me) = (self.view.load(), self.config.node_id);
        let failed = view.partitions().filter(|it| self.commons.dirs[it.dir].has_failed());
        failed.for_each(|partition| partition.go_offline());
        let offline = view.partitions().filter(|it| it.is_offline()).map(|it| it.name.partition);
        let is_shown = |id| view.image.partition(id).is_some_and(|it| it.1.offline.contains(&me));
        offline.filter(|&id| !is_shown(id)).collect()
    }

    async fn report_offline(&self) {
        let reported = async {
            while let unreported = self.take_offline()
                && !unreported.is_empty()
            {
                let rulings = unreported.into_iter().map(|partition| {
                    self.commons.resignations.submit(Resignation { partition, is_offline: true })
                });
                let mut offset = 0;
                for ruling in rulings.collect::<Vec<_>>() {
                    offset = ruling.await.metadata_offset.max(offset);
                }
                self.status.wait_until(|status| status.metadata_offset >= offset).await;
                sleep(REPORT_BACKOFF).await;
            }
        };
        let patience = DiskConfig::new(&self.config.settings).failure_timeout;
        if timeout(patience, reported).await.is_err() {
            // Its end is then the only way to make others lead.
            self.host.halt(
                "could not tell the controller of offline replicas within \
                 log.dir.failure.timeout.ms: repair the disk and start again",
            );
        }
    }

    async fn wait_for_room(&self, at: usize) {
        let dir = &self.commons.dirs[at];
        while let Some(data) = dir.working() {
            data.ballast().await_full_disk().await;
            sleep(ROOM_CHECK_INTERVAL).await;
            self.restore_ballast(at).await;
            dir.announce_room();
        }
    }

    pub(crate) async fn restore_ballast(&self, dir: usize) {
        let Some(data) = self.commons.dirs[dir].working().cloned() else { return };
        if let Err(error) = self.host.blocking(move || data.ballast().restore()).await {
            self.commons.dirs.report(dir, "set room aside", &error);
        }
    }
}
