//! Closing the data directories at a clean stop.

use std::io;
use std::sync::Arc;

use protocol::BrokerEpoch;
use storage::{Checkpoint, Log};

use crate::Broker;
use crate::lanes::in_lanes;
use crate::recovery::{Recovered, Unclaimed};

/// A close mostly waits for syncs, and those that wait together share a commit of the journal.
const MAX_PARALLEL_CLOSES: usize = 32;

impl Broker {
    /// Syncs every log, and only then asserts under `epoch` that nothing was lost. A directory with
    /// a log that is offline, or that could not be closed, gets no such marker.
    pub(crate) async fn close(
        self: &Arc<Self>,
        unclaimed: Recovered,
        epoch: Option<BrokerEpoch>,
    ) -> io::Result<()> {
        let dirs = &self.commons.dirs;
        let (mut logs, mut checkpoints) = (Vec::new(), vec![Vec::new(); dirs.len()]);
        let mut is_whole = vec![true; dirs.len()];
        for (partition, Unclaimed { dir, log, high_watermark, .. }) in unclaimed.logs {
            checkpoints[dir].push(Checkpoint { partition, high_watermark, log_start: log.start() });
            logs.push((dir, log));
        }
        for partition in self.view.load_full().partitions() {
            if let Some((log, checkpoint)) = partition.retire().await {
                checkpoints[partition.dir].push(checkpoint);
                logs.push((partition.dir, log));
            }
            is_whole[partition.dir] &= !partition.is_offline();
        }
        logs.retain(|&(dir, _)| !dirs[dir].has_failed());
        let close = |(dir, log): (usize, Log)| (dir, log.name().clone(), log.close());
        let closed = in_lanes(&self.host, MAX_PARALLEL_CLOSES, logs, close, |_| false).await;
        for (dir, name, outcome) in closed {
            if let Err(error) = outcome {
                dirs.report(dir, format_args!("close {name}"), &error);
                is_whole[dir] = false;
            }
        }
        // An empty list tells a later DeleteRecords that these are the last.
        let mut written = self.checkpoints.lock().await;
        let last = std::mem::take(&mut *written);
        for (at, (mut checkpoints, last)) in checkpoints.into_iter().zip(last).enumerate() {
            let Some(dir) = dirs[at].working().cloned() else { continue };
            let view = self.view.load_full();
            let is_offline = |id| view.hosted.get(&id).is_some_and(|it| it.partition.is_offline());
            checkpoints.extend(last.into_iter().filter(|it| is_offline(it.partition)));
            let epoch = epoch.filter(|_| is_whole[at]);
            let (storage, path) = (self.storage.clone(), dirs[at].path.clone());
            let finish = move || {
                storage.withdraw_sync_mark(&path)?;
                dir.write_checkpoints(&checkpoints)?;
                epoch.map_or(Ok(()), |epoch| dir.mark_clean_shutdown(epoch))
            };
            if let Err(error) = self.host.blocking(finish).await {
                dirs.report(at, "record a clean shutdown", &error);
            }
        }
        dirs.check_vital()
    }
}
