//! Opening the data directories at start, and closing them at a clean stop.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use host::sealed::Format;
use metadata::Image;
use metadata::settings::Overrides;
use protocol::{BrokerEpoch, Offset, PartitionId, Uuid};
use storage::{Checkpoint, Log, LogName};
use tracing::{info, warn};

use crate::Broker;
use crate::config::PartitionConfig;

/// In each data directory: the origin of the metadata that its logs belong to (16 bytes), and the
/// number of directories that the broker had (u32).
const LINEAGE: Format = Format { kind: *b"TMLN", version: 1 };
const LINEAGE_FILE: &str = "lineage";
const MAX_PARALLEL_CLOSES: usize = 8;

/// A log that no partition holds.
pub struct Unclaimed {
    pub name: LogName,
    pub dir: usize,
    pub log: Log,
    pub high_watermark: Offset,
}

#[derive(Default)]
pub struct Recovered {
    pub logs: BTreeMap<PartitionId, Unclaimed>,
    /// The epoch under which the last process stopped, if nothing has been lost since.
    pub clean_epoch: Option<BrokerEpoch>,
    /// For each data directory that has one.
    lineages: Vec<Option<(Uuid, u32)>>,
}

struct Survey {
    clean_epoch: Option<BrokerEpoch>,
    lineage: Option<(Uuid, u32)>,
    checkpoints: BTreeMap<PartitionId, Checkpoint>,
    names: Vec<LogName>,
}

impl Broker {
    pub(crate) async fn recover(self: &Arc<Self>) -> io::Result<Recovered> {
        let started_ms = self.host.clock.monotonic_ms();
        let (mut recovered, mut clean_epochs, mut checked_bytes) =
            (Recovered::default(), Vec::new(), 0);
        for dir in 0..self.dirs.len() {
            let broker = self.clone();
            let mut survey = self.host.blocking(move || broker.survey(dir)).await?;
            let was_clean = survey.clean_epoch.is_some();
            let mut is_whole =
                survey.lineage.is_none_or(|(_, dirs)| dirs as usize <= self.dirs.len());
            let mut opened = stream::iter(survey.names)
                .map(|name| self.open_log(dir, name, was_clean))
                .buffered(self.config.recovery_threads_per_dir.max(1));
            while let Some((mut found, recovery)) = opened.try_next().await? {
                let id = found.name.partition;
                if let Some(checkpoint) = survey.checkpoints.remove(&id) {
                    is_whole &= found.log.end() >= checkpoint.high_watermark;
                    found.log.advance_start(checkpoint.log_start);
                    found.high_watermark = checkpoint.high_watermark;
                }
                found.high_watermark =
                    found.high_watermark.clamp(found.log.start(), found.log.end());
                found.log.set_high_watermark(found.high_watermark);
                is_whole &= !recovery.lost_data;
                checked_bytes += recovery.checked_bytes;
                if let Some(twin) = recovered.logs.insert(id, found) {
                    return Err(self.stored_twice(&twin, dir));
                }
            }
            is_whole &= survey
                .checkpoints
                .values()
                .all(|missing| missing.high_watermark <= missing.log_start);
            if was_clean && !is_whole {
                warn!(
                    "records are missing from {} or a directory beside it, though the last shutdown was clean",
                    self.dirs[dir].path().display()
                );
            }
            clean_epochs.push(survey.clean_epoch.filter(|_| is_whole));
            recovered.lineages.push(survey.lineage);
        }
        recovered.clean_epoch =
            clean_epochs.iter().copied().reduce(|a, b| a.filter(|_| a == b)).flatten();
        if !recovered.logs.is_empty() {
            let shutdown = if recovered.clean_epoch.is_some() { "a clean" } else { "an unclean" };
            let (logs, took_ms) =
                (recovered.logs.len(), self.host.clock.monotonic_ms() - started_ms);
            info!(
                "recovered {logs} log(s) after {shutdown} shutdown in {took_ms} ms, checking {checked_bytes} bytes"
            );
        }
        Ok(recovered)
    }

    fn survey(&self, dir: usize) -> io::Result<Survey> {
        let dir = &self.dirs[dir];
        let lineage = LINEAGE
            .read(&*self.host.files, &dir.path().join(LINEAGE_FILE))
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => {
                    io::Error::other(format!("{error}; remove that file, and it is written again"))
                }
                _ => error,
            })?
            .and_then(|contents| {
                let (origin, dirs) = contents.payload.split_first_chunk()?;
                Some((Uuid(u128::from_be_bytes(*origin)), u32::from_be_bytes(*dirs.first_chunk()?)))
            });
        Ok(Survey {
            lineage,
            clean_epoch: dir.take_clean_shutdown()?,
            checkpoints: dir.read_checkpoints()?.into_iter().map(|it| (it.partition, it)).collect(),
            names: dir.list_logs()?,
        })
    }

    async fn open_log(
        self: &Arc<Self>,
        dir: usize,
        name: LogName,
        was_clean: bool,
    ) -> io::Result<(Unclaimed, storage::Recovery)> {
        let broker = self.clone();
        let open = move || {
            // The topic's own settings come with the metadata, before any chore can act on these.
            let config =
                PartitionConfig::new(&broker.config, &Image::default(), &Overrides::new()).log;
            let (log, recovery) = Log::open(
                &broker.storage,
                broker.dirs[dir].path(),
                name.clone(),
                config,
                was_clean,
            )?;
            Ok((Unclaimed { name, dir, log, high_watermark: Offset(0) }, recovery))
        };
        self.host.blocking(open).await
    }

    fn stored_twice(&self, twin: &Unclaimed, dir: usize) -> io::Error {
        let (first, second) =
            (self.dirs[twin.dir].path().display(), self.dirs[dir].path().display());
        let LogName { topic, partition } = &twin.name;
        io::Error::other(format!(
            "{topic}-{} is in both {first} and {second}: remove one copy",
            partition.index
        ))
    }

    /// A broker deletes the logs that the metadata does not name, so that must be the metadata
    /// that they were made under.
    pub(crate) async fn bind_to_origin(
        self: &Arc<Self>,
        recovered: &Recovered,
        origin: Uuid,
    ) -> io::Result<()> {
        let lineage = (origin, self.dirs.len() as u32);
        for (at, (dir, stored)) in self.dirs.iter().zip(&recovered.lineages).enumerate() {
            let has_logs = recovered.logs.values().any(|log| log.dir == at);
            if has_logs && stored.is_some_and(|(stored_origin, _)| stored_origin != origin) {
                return Err(io::Error::other(format!(
                    "{} holds partitions that the quorum has never known, as it began again from \
                     nothing: restore the controllers' metadata.log.dir, or empty this directory",
                    dir.path().display()
                )));
            }
            if *stored != Some(lineage) {
                let (files, path) = (self.host.files.clone(), dir.path().join(LINEAGE_FILE));
                let payload = [&origin.0.to_be_bytes()[..], &lineage.1.to_be_bytes()].concat();
                self.host.blocking(move || LINEAGE.write(&*files, &path, &payload)).await?;
            }
        }
        Ok(())
    }

    /// Syncs every log, and only then asserts under `epoch` that nothing was lost.
    pub(crate) async fn close(
        self: &Arc<Self>,
        unclaimed: Recovered,
        epoch: Option<BrokerEpoch>,
    ) -> io::Result<()> {
        let (mut logs, mut checkpoints) = (Vec::new(), vec![Vec::new(); self.dirs.len()]);
        for (partition, Unclaimed { dir, log, high_watermark, .. }) in unclaimed.logs {
            checkpoints[dir].push(Checkpoint { partition, high_watermark, log_start: log.start() });
            logs.push(log);
        }
        for partition in self.view.load_full().partitions() {
            if let Some((log, checkpoint)) = partition.retire().await {
                checkpoints[partition.dir].push(checkpoint);
                logs.push(log);
            }
        }
        let closes = stream::iter(logs).map(|log| self.host.blocking(move || log.close()));
        closes.buffer_unordered(MAX_PARALLEL_CLOSES).try_collect::<()>().await?;
        // An empty list tells a later DeleteRecords that these are the last.
        let mut written = self.checkpoints.lock().await;
        written.clear();
        for (dir, checkpoints) in self.dirs.iter().cloned().zip(checkpoints) {
            let finish = move || {
                dir.write_checkpoints(&checkpoints)?;
                epoch.map_or(Ok(()), |epoch| dir.mark_clean_shutdown(epoch))
            };
            self.host.blocking(finish).await?;
        }
        Ok(())
    }
}
