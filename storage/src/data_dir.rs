//! A data directory: its lock, its identity, and the files that speak for all of its logs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use host::files::{File, FileSystem, Open};
use host::sealed::Format;
use host::{Ballast, Host, failed_sync};
use parking_lot::Mutex;
use protocol::{BrokerEpoch, BrokerId, Offset, PartitionId, Uuid};
use tracing::warn;

use crate::encoding::{At, Decoded, get_list, is_damage, put_list, read_sealed};
use crate::names::{self, FileName, LogName};

const LOCK: &str = ".lock";
/// An empty file. It need not be durable, as it speaks only of what is in memory.
const FAILED_SYNC: &str = "failed-sync";
const KAFKA_IDENTITY: &str = "meta.properties";
/// The first line of a `meta.properties` that is ours.
const OUR_MARK: &str = "# Written by Tidemark, for Kafka's tools to read.\n";
const METADATA_TOPIC: &str = "__cluster_metadata";

type Sealed = (&'static str, Format);
const IDENTITY: Sealed = ("identity", Format { kind: *b"TMID", version: 1 });
const FOUNDERS: Sealed = ("initial-controllers", Format { kind: *b"TMIC", version: 1 });
const INITIAL_USERS: Sealed = ("initial-users", Format { kind: *b"TMIU", version: 1 });
const CLEAN_SHUTDOWN: Sealed = ("clean-shutdown", Format { kind: *b"TMCS", version: 1 });
const CHECKPOINTS: Sealed = ("checkpoints", Format { kind: *b"TMCP", version: 1 });

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirIdentity {
    pub cluster_id: String,
    pub node_id: BrokerId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub partition: PartitionId,
    pub high_watermark: Offset,
    pub log_start: Offset,
}

/// One data directory, locked until this is dropped. Every call is blocking.
pub struct DataDir {
    host: Host,
    path: PathBuf,
    /// Two writers of one file would share its draft.
    writing: Mutex<()>,
    ballast: Arc<Ballast>,
    _lock: Arc<dyn File>,
}

impl DataDir {
    /// Makes the directory if it is missing.
    pub fn lock(host: &Host, path: &Path) -> io::Result<Self> {
        let made = host.files.create_dir_all(path).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => io::ErrorKind::NotADirectory.into(),
            _ => error,
        });
        made.at(path)?;
        if read_meta_properties(host, path)?.is_some_and(|text| !text.starts_with(OUR_MARK)) {
            let why = "Apache Kafka wrote this directory (it holds meta.properties), and Tidemark \
                       cannot use it: set log.dirs to an empty directory";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why)).at(path);
        }
        let lock_path = path.join(LOCK);
        let lock = host.files.open(&lock_path, Open::OrCreate).at(&lock_path)?;
        if !lock.try_lock().at(&lock_path)? {
            let why = "the data directory is locked by another process: stop that process, or \
                       give this node its own log.dirs";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why)).at(path);
        }
        let (writing, ballast) = (Mutex::new(()), Ballast::new(host.files.clone(), path));
        Ok(Self { host: host.clone(), path: path.into(), writing, ballast, _lock: lock })
    }

    pub fn ballast(&self) -> &Arc<Ballast> {
        &self.ballast
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if the directory is not formatted.
    pub fn identity(&self) -> io::Result<Option<DirIdentity>> {
        self.read(IDENTITY, |from| {
            let node_id = BrokerId(from.try_get_i32()?);
            let text: Vec<u8> = get_list(from, |from| from.try_get_u8())?;
            Ok(DirIdentity { cluster_id: String::from_utf8_lossy(&text).into(), node_id })
        })
    }

    pub fn format(&self, identity: &DirIdentity) -> io::Result<()> {
        let mut payload = identity.node_id.0.to_be_bytes().to_vec();
        put_list(&mut payload, identity.cluster_id.bytes(), |byte, to| to.put_u8(byte));
        self.write(IDENTITY, &payload)?;
        // The directory itself may be new. Its parent need not be ours to read.
        let parent = self.path.join("..");
        match self.host.files.sync_dir(&parent) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            outcome => outcome.at(&parent),
        }
    }

    /// The id in `meta.properties`, if there is one.
    pub fn directory_id(&self) -> io::Result<Option<Uuid>> {
        let text = read_meta_properties(&self.host, &self.path)?.unwrap_or_default();
        Ok(text.lines().find_map(|line| Uuid::parse(line.strip_prefix("directory.id=")?)))
    }

    /// Writes `meta.properties`, where Kafka's `add-controller` looks up a controller's ids.
    pub fn publish(&self, identity: &DirIdentity, directory_id: Uuid) -> io::Result<()> {
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        let cluster_id: String = identity.cluster_id.encode_utf16().map(escape).collect();
        let text = format!(
            "{OUR_MARK}version=1\ncluster.id={cluster_id}\nnode.id={}\ndirectory.id={directory_id}\n",
            identity.node_id
        );
        let (files, path) = (&self.host.files, self.path.join(KAFKA_IDENTITY));
        let draft = path.with_added_extension("tmp");
        let replace = || {
            let file = files.open(&draft, Open::OrCreate)?;
            file.set_size(0)?;
            file.write_all_at(text.as_bytes(), 0)?;
            file.sync()?;
            files.rename(&draft, &path)?;
            files.sync_dir(&self.path).map_err(failed_sync)
        };
        let _writing = self.writing.lock();
        self.ballast.with_room(replace).at(&path)
    }

    /// The voters to found a quorum with, each as `id@host:port`, if formatting has settled that.
    pub fn founders(&self) -> io::Result<Option<Vec<String>>> {
        let get = |from: &mut &[u8]| {
            let text: Vec<u8> = get_list(from, |from| from.try_get_u8())?;
            Ok(String::from_utf8_lossy(&text).into_owned())
        };
        self.read(FOUNDERS, |from| get_list(from, get))
    }

    pub fn set_founders(&self, voters: &[String]) -> io::Result<()> {
        let mut payload = Vec::new();
        put_list(&mut payload, voters.iter(), |voter, to| {
            put_list(to, voter.bytes(), |byte, to| to.put_u8(byte));
        });
        self.write(FOUNDERS, &payload)
    }

    /// The metadata records with which a controller founds a cluster's users.
    pub fn initial_users(&self) -> io::Result<Option<Vec<u8>>> {
        self.read(INITIAL_USERS, |from| Ok(std::mem::take(from).to_vec()))
    }

    pub fn set_initial_users(&self, records: &[u8]) -> io::Result<()> {
        self.write(INITIAL_USERS, records)
    }

    /// Reads the marker and removes it durably. A damaged one counts as none.
    pub fn take_clean_shutdown(&self) -> io::Result<Option<BrokerEpoch>> {
        let epoch = match self.read(CLEAN_SHUTDOWN, |from| from.try_get_i64().map(BrokerEpoch)) {
            Ok(None) => return Ok(None),
            Err(error) if is_damage(&error) => {
                warn!("Taking the last shutdown for unclean: {error}");
                None
            }
            outcome => outcome?,
        };
        let path = self.path.join(CLEAN_SHUTDOWN.0);
        self.host.files.remove_file(&path).at(&path)?;
        self.host.files.sync_dir(&self.path).map_err(failed_sync).at(&self.path)?;
        Ok(epoch)
    }

    /// Call it only after every log in the directory is closed.
    pub fn mark_clean_shutdown(&self, epoch: BrokerEpoch) -> io::Result<()> {
        self.write(CLEAN_SHUTDOWN, &epoch.0.to_be_bytes())
    }

    /// A damaged file counts as empty: checkpoints are only lower bounds.
    pub fn read_checkpoints(&self) -> io::Result<Vec<Checkpoint>> {
        let get = |from: &mut &[u8]| {
            let topic = Uuid(from.try_get_u128()?);
            Ok(Checkpoint {
                partition: PartitionId { topic, index: from.try_get_i32()? },
                high_watermark: Offset(from.try_get_i64()?),
                log_start: Offset(from.try_get_i64()?),
            })
        };
        match self.read(CHECKPOINTS, |from| get_list(from, get)) {
            Err(error) if is_damage(&error) => {
                warn!("Starting without checkpoints: {error}");
                Ok(Vec::new())
            }
            outcome => outcome.map(Option::unwrap_or_default),
        }
    }

    pub fn write_checkpoints(&self, checkpoints: &[Checkpoint]) -> io::Result<()> {
        let mut payload = Vec::new();
        put_list(&mut payload, checkpoints.iter(), |checkpoint, to| {
            to.put_u128(checkpoint.partition.topic.0);
            to.put_i32(checkpoint.partition.index);
            to.put_i64(checkpoint.high_watermark.0);
            to.put_i64(checkpoint.log_start.0);
        });
        self.write(CHECKPOINTS, &payload)
    }

    /// Has the next process call [`host::files::File::drop_cache`] on the logs.
    pub fn note_failure(&self) {
        note_failed_sync(&*self.host.files, &self.path);
    }

    /// After a failed sync, batches may be readable that are not on the disk, and that no later sync
    /// will put there. Call it before any log is opened, so that recovery sees what the disk holds.
    pub fn forget_unwritten(&self) -> io::Result<()> {
        let (files, entries) = (&self.host.files, self.host.files.list(&self.path).at(&self.path)?);
        if entries.iter().all(|entry| entry.name != FAILED_SYNC) {
            return Ok(());
        }
        warn!("{} has failed before, so its logs are read from the disk anew", self.path.display());
        let is_log = |name: &str| names::parse_directory(name).is_some();
        for log in entries.iter().filter(|entry| entry.is_dir && is_log(&entry.name)) {
            let dir = self.path.join(&log.name);
            for entry in files.list(&dir).at(&dir)? {
                if FileName::parse(&entry.name).is_some() {
                    let path = dir.join(&entry.name);
                    let file = files.open(&path, Open::Existing).at(&path)?;
                    file.sync().map_err(failed_sync).and_then(|()| file.drop_cache()).at(&path)?;
                }
            }
        }
        let path = self.path.join(FAILED_SYNC);
        files.remove_file(&path).at(&path)
    }

    /// Also finishes interrupted deletions, so call it before any log is in use.
    pub fn list_logs(&self) -> io::Result<Vec<LogName>> {
        self.list_directories()?.iter().filter_map(|it| self.log_in(it).transpose()).collect()
    }

    /// The first half of [`Self::list_logs`], for a caller that shares the second among threads.
    pub fn list_directories(&self) -> io::Result<Vec<String>> {
        let mut kept = Vec::new();
        for entry in self.host.files.list(&self.path).at(&self.path)? {
            if entry.is_dir && names::is_deleted(&entry.name) {
                let path = self.path.join(&entry.name);
                self.host.files.remove_dir_all(&path).at(&path)?;
            } else if entry.is_dir {
                kept.push(entry.name);
            }
        }
        Ok(kept)
    }

    pub fn log_in(&self, directory: &str) -> io::Result<Option<LogName>> {
        let named = names::parse_directory(directory).filter(|it| it.0 != METADATA_TOPIC);
        let Some((topic, index)) = named else { return Ok(None) };
        let id = self.topic_id_in(&self.path.join(directory))?;
        Ok(id
            .map(|id| LogName { topic: topic.into(), partition: PartitionId { topic: id, index } }))
    }

    /// Segments without an id are moved out of the way of the log that will need their directory.
    fn topic_id_in(&self, path: &Path) -> io::Result<Option<Uuid>> {
        let mut has_segments = false;
        for entry in self.host.files.list(path).at(path)? {
            match FileName::parse(&entry.name) {
                Some(FileName::Topic(id)) => return Ok(Some(id)),
                Some(FileName::Segment(_)) => has_segments = true,
                _ => {}
            }
        }
        if has_segments {
            let aside = self.path.join(names::set_aside(self.host.random.bytes(), names::STRAY));
            self.host.files.rename(path, &aside).at(path)?;
            warn!("Moved {} to {}: no file in it names its topic", path.display(), aside.display());
        }
        Ok(None)
    }

    fn read<T>(
        &self,
        (name, format): Sealed,
        decode: impl FnOnce(&mut &[u8]) -> Decoded<T>,
    ) -> io::Result<Option<T>> {
        read_sealed(&*self.host.files, format, &self.path.join(name), decode)
    }

    fn write(&self, (name, format): Sealed, payload: &[u8]) -> io::Result<()> {
        let _writing = self.writing.lock();
        self.ballast.with_room(|| format.write(&*self.host.files, &self.path.join(name), payload))
    }
}

/// A file system that cannot even do this must be mounted anew, which empties its cache as well.
pub(crate) fn note_failed_sync(files: &dyn FileSystem, data_dir: &Path) {
    let _ = files.open(&data_dir.join(FAILED_SYNC), Open::OrCreate);
}

fn read_meta_properties(host: &Host, dir: &Path) -> io::Result<Option<String>> {
    let path = dir.join(KAFKA_IDENTITY);
    match host.files.open(&path, Open::Existing).and_then(|file| file.read_all()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(|bytes| Some(String::from_utf8_lossy(&bytes).into_owned())).at(&path),
    }
}
