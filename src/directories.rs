//! A node's data directories, and whose they are.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use host::{Fault, Host};
use metadata::settings::{InitialUser, NodeConfig, Voter};
use metadata::{Record, RecordBatch};
use protocol::{BrokerId, Uuid};
use storage::{DataDir, DirIdentity};
use tracing::error;

/// Every directory that the node's roles use, locked until this is dropped. All calls block.
pub struct Directories {
    node_id: BrokerId,
    /// `log.dirs` first, each with its cluster id if it is formatted.
    all: Vec<(Arc<DataDir>, Option<String>)>,
    log_dir_count: usize,
    /// Why each of `log.dirs` that is not among `all` could not be opened.
    failures: Vec<io::Error>,
    /// A controller's `metadata.log.dir`, which is among `all`.
    metadata_dir: Option<Arc<DataDir>>,
    /// Names `metadata_dir`. Until that is formatted, it is only drawn.
    directory_id: Uuid,
}

impl Directories {
    /// Leaves out those of `log.dirs` that do not work, if the node can do without them.
    pub fn lock(host: &Host, config: &NodeConfig) -> io::Result<Self> {
        let mut paths: Vec<&PathBuf> =
            config.log_dirs.iter().filter(|_| config.is_broker).collect();
        let (log_dir_count, node_id) = (paths.len(), config.node_id);
        if config.is_controller && !paths.contains(&&config.metadata_log_dir) {
            paths.push(&config.metadata_log_dir);
        }
        let (mut all, mut failures) = (Vec::new(), Vec::new());
        for path in paths {
            let holds_quorum = config.is_controller && *path == config.metadata_log_dir;
            let opened = DataDir::lock(host, path).and_then(|dir| Ok((dir.identity()?, dir)));
            let (identity, dir) = match opened {
                Err(error)
                    if matches!(Fault::of(&error), Fault::Failure | Fault::FullDisk)
                        && !holds_quorum
                        && failures.len() + 1 < log_dir_count =>
                {
                    failures.push(error);
                    continue;
                }
                opened => opened.map_err(with_cure)?,
            };
            if let Some(other) = identity.as_ref().map(|it| it.node_id).filter(|&id| id != node_id)
            {
                return Err(io::Error::other(format!(
                    "{} belongs to node {other}, but node.id is {node_id}: correct node.id, or use another directory",
                    path.display()
                )));
            }
            all.push((Arc::new(dir), identity.map(|it| it.cluster_id)));
        }
        let metadata_dir = (all.iter().map(|(dir, _)| dir.clone()))
            .find(|dir| config.is_controller && dir.path() == config.metadata_log_dir);
        let stored_id = metadata_dir.as_ref().map_or(Ok(None), |dir| dir.directory_id())?;
        let directory_id = stored_id.unwrap_or_else(|| Uuid::from_random(host.random.bytes()));
        for failure in &failures {
            error!("a log directory is offline: {failure}; repair it and restart this broker");
        }
        let log_dir_count = log_dir_count - failures.len();
        Ok(Self { node_id, all, log_dir_count, failures, metadata_dir, directory_id })
    }

    /// Fails if any directory was left out.
    pub fn require_all(mut self) -> io::Result<Self> {
        self.failures.pop().map_or(Ok(self), |error| Err(with_cure(error)))
    }

    pub(crate) fn directory_id(&self) -> Uuid {
        self.directory_id
    }

    /// The voters that this controller was formatted to found a quorum with, if that was settled.
    pub(crate) fn founders(&self) -> io::Result<Option<Vec<Voter>>> {
        let Some(dir) = &self.metadata_dir else { return Ok(None) };
        let parse = |text: &String| {
            let why =
                || format!("{} names {text:?} as an initial controller", dir.path().display());
            Voter::parse(text).ok_or_else(|| io::Error::other(why() + ": format it again"))
        };
        dir.founders().map_err(with_cure)?.map(|all| all.iter().map(parse).collect()).transpose()
    }

    /// Settles the founders, and perhaps the directory's id. False, with no change, if
    /// `metadata.log.dir` is formatted already.
    pub fn set_founders(&mut self, voters: &[Voter], own_id: Option<Uuid>) -> io::Result<bool> {
        let Some(dir) = &self.metadata_dir else { return Ok(true) };
        if dir.identity()?.is_some() {
            return Ok(false);
        }
        let texts = voters.iter().map(|voter| format!("{}@{}", voter.id, voter.address));
        dir.set_founders(&Vec::from_iter(texts))?;
        self.directory_id = own_id.unwrap_or(self.directory_id);
        Ok(true)
    }

    pub(crate) fn initial_users(&self) -> io::Result<Vec<InitialUser>> {
        let stored = self.metadata_dir.as_ref().map_or(Ok(None), |dir| dir.initial_users())?;
        let batch = stored
            .map(|bytes| RecordBatch::decode(&bytes))
            .transpose()
            .map_err(io::Error::other)?;
        let users =
            batch.into_iter().flat_map(|batch| batch.records).filter_map(|record| match record {
                Record::User { name, scram, credential } => Some((name, scram, credential?)),
                _ => None,
            });
        Ok(users.collect())
    }

    /// False, with no change, unless there is a `metadata.log.dir` that is yet to be formatted.
    pub fn set_initial_users(&self, users: Vec<InitialUser>) -> io::Result<bool> {
        let Some(dir) = &self.metadata_dir else { return Ok(false) };
        if dir.identity()?.is_some() {
            return Ok(false);
        }
        let records = users.into_iter().map(|(name, scram, it)| Record::User {
            name,
            scram,
            credential: Some(it),
        });
        let batch = RecordBatch { base_offset: 0, nonce: 0, records: records.collect() };
        dir.set_initial_users(&batch.encode()).map(|()| true)
    }

    /// A sole founder needs nobody's answer, so it must found only once: if it later loses its log,
    /// it looks for the quorum like any newcomer.
    pub(crate) fn retire_sole_founder(&self) -> io::Result<()> {
        match &self.metadata_dir {
            Some(dir) if dir.founders()?.is_some_and(|all| all.len() == 1) => dir.set_founders(&[]),
            _ => Ok(()),
        }
    }

    pub(crate) fn log_dirs(&self) -> Vec<Arc<DataDir>> {
        self.all[..self.log_dir_count].iter().map(|(dir, _)| dir.clone()).collect()
    }

    /// The cluster that the formatted directories belong to, if there are any.
    pub fn cluster_id(&self) -> Option<&str> {
        self.all.iter().find_map(|(_, cluster_id)| cluster_id.as_deref())
    }

    /// Formats the directories that are not, and returns their paths. If one belongs to another
    /// cluster, it changes nothing.
    pub fn format(&mut self, cluster_id: &str) -> io::Result<Vec<PathBuf>> {
        for (dir, stored) in &self.all {
            if let Some(stored) = stored.as_deref().filter(|&stored| stored != cluster_id) {
                return Err(io::Error::other(format!(
                    "{} belongs to cluster {stored}, but the cluster id given is {cluster_id}: correct the id, or use an empty directory",
                    dir.path().display()
                )));
            }
        }
        let mut formatted = Vec::new();
        let identity = DirIdentity { cluster_id: cluster_id.to_owned(), node_id: self.node_id };
        for (dir, stored) in self.all.iter_mut().filter(|(_, stored)| stored.is_none()) {
            dir.format(&identity)?;
            *stored = Some(cluster_id.to_owned());
            formatted.push(dir.path().to_owned());
        }
        if let Some(dir) = &self.metadata_dir
            && (dir.directory_id()? != Some(self.directory_id) || !formatted.is_empty())
        {
            dir.publish(&identity, self.directory_id)?;
        }
        Ok(formatted)
    }
}

/// Errors of the other kinds carry a cure already.
fn with_cure(error: io::Error) -> io::Error {
    use io::ErrorKind::{AlreadyExists, InvalidData, ResourceBusy, Unsupported};
    let cure = match error.kind() {
        AlreadyExists if error.to_string().contains("log.dirs") => return error,
        ResourceBusy | Unsupported => return error,
        InvalidData => {
            "remove that file, and the node writes it again from its settings and the quorum"
        }
        _ => "set log.dirs to a directory that this user can write to",
    };
    io::Error::new(error.kind(), format!("{error}; {cure}"))
}
