//! Deleting logs in the background, in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use storage::{Log, LogName};
use tokio::sync::mpsc;
use tracing::info;

use crate::partition::{Commons, Partition};
use crate::recovery::Unclaimed;

type DirName = (String, i32);

enum Job {
    /// With its place in `log.dirs`.
    Delete(LogName, usize, Box<Log>),
    /// Its log is away for a cut, or offline.
    DeleteOnceBack(Arc<Partition>),
    Release(Arc<Partition>, Box<Log>),
}

pub struct Deleter {
    /// It holds at most one job for each partition that has been hosted.
    jobs: mpsc::UnboundedSender<Job>,
    /// How many deletions are queued under each directory name.
    doomed: Arc<Mutex<BTreeMap<DirName, usize>>>,
}

fn dir_name(name: &LogName) -> DirName {
    (name.topic.clone(), name.partition.index)
}

impl Deleter {
    /// Queued jobs are finished even after the deleter is dropped.
    pub fn start(commons: Arc<Commons>) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        let deleter = Self { jobs, doomed: Arc::default() };
        let doomed = deleter.doomed.clone();
        tokio::spawn(async move {
            while let Some(job) = queue.recv().await {
                let (name, dir, log) = match job {
                    Job::Delete(name, dir, log) => (name, dir, Some(*log)),
                    Job::DeleteOnceBack(partition) => {
                        let log = partition.retire().await.map(|it| it.0);
                        let log = log.or_else(|| partition.take_offline_log());
                        (partition.name.clone(), partition.dir, log)
                    }
                    Job::Release(partition, log) => {
                        partition.return_log(*log);
                        continue;
                    }
                };
                // What stays behind is deleted at the next start.
                let has_failed = commons.dirs[dir].has_failed();
                let delete = move || log.filter(|_| !has_failed).map_or(Ok(()), Log::delete);
                if let Err(error) = commons.host.blocking(delete).await {
                    commons.dirs.report(dir, format_args!("delete {name}"), &error);
                }
                commons.deleted.update(|deleted| deleted.insert(name.partition));
                let (mut doomed, name) = (doomed.lock(), dir_name(&name));
                if let Some(more) = doomed.remove(&name).filter(|&count| count > 1) {
                    doomed.insert(name, more - 1);
                }
            }
        });
        deleter
    }

    fn doom(&self, name: DirName, job: Job) {
        *self.doomed.lock().entry(name).or_insert(0) += 1;
        let _ = self.jobs.send(job);
    }

    /// The partition stops serving at once, or as soon as its cut is done.
    pub fn delete(&self, partition: Arc<Partition>) {
        let name = dir_name(&partition.name);
        match partition.try_retire() {
            Some((log, _)) => {
                self.doom(name, Job::Delete(partition.name.clone(), partition.dir, Box::new(log)))
            }
            None => self.doom(name, Job::DeleteOnceBack(partition)),
        }
    }

    pub fn delete_stray(&self, Unclaimed { name, dir, log, .. }: Unclaimed) {
        info!(
            "deleting {}-{}, which was removed while this broker was away",
            name.topic, name.partition.index
        );
        self.doom(dir_name(&name), Job::Delete(name, dir, Box::new(log)));
    }

    /// Gives a new partition its log, as soon as no deleted one has that directory.
    pub fn when_name_is_free(&self, partition: Arc<Partition>, log: Log) {
        if self.doomed.lock().contains_key(&dir_name(&partition.name)) {
            let _ = self.jobs.send(Job::Release(partition, Box::new(log)));
        } else {
            partition.return_log(log);
        }
    }
}
