//! Opening the data directories at start.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_util::future::join_all;
use host::Fault;
use host::sealed::Format;
use metadata::Image;
use metadata::settings::Overrides;
use protocol::{BrokerEpoch, Offset, PartitionId, Uuid};
use storage::{Checkpoint, DataDir, Log, LogName};
use tracing::{info, warn};

use crate::Broker;
use crate::config::PartitionConfig;
use crate::lanes::in_lanes;

/// In each data directory: the origin of the metadata that its logs belong to (16 bytes), and the
/// number of directories that the broker had (u32).
const LINEAGE: Format = Format { kind: *b"TMLN", version: 1 };
const LINEAGE_FILE: &str = "lineage";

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
    /// A directory that had failed before its logs were found. Any missing log may be in it.
    pub unread_dir: Option<usize>,
    /// For each data directory that has one.
    lineages: Vec<Option<(Uuid, u32)>>,
}

/// In directories of logs.
#[derive(Default)]
pub struct Progress {
    pub found: AtomicU64,
    pub done: AtomicU64,
    pub has_ended: AtomicBool,
}

struct Survey {
    clean_epoch: Option<BrokerEpoch>,
    lineage: Option<(Uuid, u32)>,
    checkpoints: BTreeMap<PartitionId, Checkpoint>,
    directories: Vec<String>,
}

/// What one directory held at start.
struct Opened {
    logs: Vec<Unclaimed>,
    /// If nothing in it has been lost since.
    clean_epoch: Option<BrokerEpoch>,
    lineage: Option<(Uuid, u32)>,
    checked_bytes: u64,
}

impl Broker {
    pub(crate) async fn recover(self: &Arc<Self>) -> io::Result<Recovered> {
        let started_ms = self.host.clock.monotonic_ms();
        let (mut recovered, mut clean_epochs, mut checked_bytes) =
            (Recovered::default(), Vec::new(), 0);
        let openings = (0..self.commons.dirs.len()).map(|dir| self.open_or_fail(dir));
        for (dir, opened) in join_all(openings).await.into_iter().enumerate() {
            let opened = opened?;
            clean_epochs.push(opened.as_ref().and_then(|opened| opened.clean_epoch));
            recovered.lineages.push(opened.as_ref().and_then(|opened| opened.lineage));
            let Some(opened) = opened else {
                recovered.unread_dir = Some(dir);
                continue;
            };
            checked_bytes += opened.checked_bytes;
            for found in opened.logs {
                if let Some(twin) = recovered.logs.insert(found.name.partition, found) {
                    return Err(self.stored_twice(&twin, dir));
                }
            }
            self.restore_ballast(dir).await;
        }
        self.commons.dirs.check_vital()?;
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
        self.recovery.has_ended.store(true, Relaxed);
        Ok(recovered)
    }

    /// `None` if the directory has failed, and the node can do without it.
    async fn open_or_fail(self: &Arc<Self>, dir: usize) -> io::Result<Option<Opened>> {
        let dirs = &self.commons.dirs;
        let Some(data) = dirs[dir].working().cloned() else { return Ok(None) };
        match self.open_dir(dir, data.clone()).await {
            Err(error) if Fault::of(&error) == Fault::Failure => {
                self.host.blocking(move || data.note_failure()).await;
                dirs.report(dir, "recover the logs", &error);
                dirs.check_vital().map(|()| None)
            }
            opened => opened.map(Some),
        }
    }

    async fn open_dir(self: &Arc<Self>, dir: usize, data: Arc<DataDir>) -> io::Result<Opened> {
        let (broker, surveyed) = (self.clone(), data.clone());
        let mut survey = self.host.blocking(move || broker.survey(&surveyed)).await?;
        let (was_clean, dirs) = (survey.clean_epoch.is_some(), &self.commons.dirs);
        let mut is_whole = survey.lineage.is_none_or(|(_, count)| count as usize <= dirs.len());
        let (mut logs, mut checked_bytes) = (Vec::new(), 0);
        let opened = self.open_logs(dir, data.clone(), survey.directories, was_clean).await?;
        let storage = self.storage.clone();
        self.host.blocking(move || storage.end_recovery(data.path())).await;
        for (mut found, recovery) in opened {
            if let Some(checkpoint) = survey.checkpoints.remove(&found.name.partition) {
                is_whole &= found.log.end() >= checkpoint.high_watermark;
                found.log.advance_start(checkpoint.log_start);
                found.high_watermark = checkpoint.high_watermark;
            }
            found.high_watermark = found.high_watermark.clamp(found.log.start(), found.log.end());
            found.log.set_high_watermark(found.high_watermark);
            is_whole &= !recovery.lost_data;
            checked_bytes += recovery.checked_bytes;
            logs.push(found);
        }
        is_whole &=
            survey.checkpoints.values().all(|missing| missing.high_watermark <= missing.log_start);
        if was_clean && !is_whole {
            warn!(
                "records are missing from {} or a directory beside it, though the last shutdown was clean",
                dirs[dir].path.display()
            );
        }
        let clean_epoch = survey.clean_epoch.filter(|_| is_whole);
        Ok(Opened { logs, clean_epoch, lineage: survey.lineage, checked_bytes })
    }

    fn survey(&self, dir: &DataDir) -> io::Result<Survey> {
        self.storage.begin_recovery(dir.path())?;
        dir.forget_unwritten()?;
        let lineage = LINEAGE
            .read(&*self.host.files, &dir.path().join(LINEAGE_FILE))
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidData => {
                    let cure = "remove that file, and it is written again";
                    io::Error::new(error.kind(), format!("{error}; {cure}"))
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
            directories: dir.list_directories()?,
        })
    }

    /// Stops at the first error.
    async fn open_logs(
        &self,
        dir: usize,
        data: Arc<DataDir>,
        directories: Vec<String>,
        was_clean: bool,
    ) -> io::Result<Vec<(Unclaimed, storage::Recovery)>> {
        // The topic's own settings come with the metadata, before any chore can act on these.
        let config = PartitionConfig::new(&self.config, &Image::default(), &Overrides::new()).log;
        let storage = self.storage.clone();
        let open = move |directory: String| {
            let Some(name) = data.log_in(&directory)? else { return Ok(None) };
            let (log, recovery) =
                Log::open(&storage, data.path(), name.clone(), config.clone(), was_clean)?;
            Ok(Some((Unclaimed { name, dir, log, high_watermark: Offset(0) }, recovery)))
        };
        let (threads, progress) = (self.config.recovery_threads_per_dir, self.recovery.clone());
        progress.found.fetch_add(directories.len() as u64, Relaxed);
        let open =
            move |directory| open(directory).inspect(|_| _ = progress.done.fetch_add(1, Relaxed));
        let opened = in_lanes(&self.host, threads, directories, open, io::Result::is_err).await;
        opened.into_iter().filter_map(Result::transpose).collect()
    }

    fn stored_twice(&self, twin: &Unclaimed, dir: usize) -> io::Error {
        let [first, second] = [twin.dir, dir].map(|at| self.commons.dirs[at].path.display());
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
        let dirs = &self.commons.dirs;
        let lineage = (origin, dirs.len() as u32);
        for (at, (dir, stored)) in dirs.iter().zip(&recovered.lineages).enumerate() {
            let Some(dir) = dir.working().cloned() else { continue };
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
                let write =
                    move || dir.ballast().with_room(|| LINEAGE.write(&*files, &path, &payload));
                if let Err(error) = self.host.blocking(write).await {
                    // Without the file the check above is not made, until a later start writes it.
                    // With one of another origin, that start would be refused.
                    let is_foreign = stored.is_some_and(|(stored, _)| stored != origin);
                    if dirs.report(at, "store the lineage", &error) != Fault::Failure && is_foreign
                    {
                        return Err(error);
                    }
                }
            }
        }
        dirs.check_vital()
    }
}
