//! Deleting logs in the background, in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use host::Host;
use parking_lot::Mutex;
use storage::{Log, LogName};
use tokio::sync::mpsc;
use tracing::info;

use crate::partition::Partition;
use crate::recovery::Unclaimed;

type DirName = (String, i32);

enum Job {
    Delete(LogName, Box<Log>),
    /// Its log is away for a cut.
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
    pub fn start(host: Host) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        let deleter = Self { jobs, doomed: Arc::default() };
        let doomed = deleter.doomed.clone();
        tokio::spawn(async move {
            while let Some(job) = queue.recv().await {
                let (name, log) = match job {
                    Job::Delete(name, log) => (name, Some(*log)),
                    Job::DeleteOnceBack(partition) => {
                        (partition.name.clone(), partition.retire().await.map(|it| it.0))
                    }
                    Job::Release(partition, log) => {
                        partition.return_log(*log);
                        continue;
                    }
                };
                if let Err(error) = host.blocking(move || log.map_or(Ok(()), Log::delete)).await {
                    return host.halt(format!(
                        "cannot delete a log: {error}; repair the disk and start again"
                    ));
                }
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
            Some((log, _)) => self.doom(name, Job::Delete(partition.name.clone(), Box::new(log))),
            None => self.doom(name, Job::DeleteOnceBack(partition)),
        }
    }

    pub fn delete_stray(&self, Unclaimed { name, log, .. }: Unclaimed) {
        info!(
            "deleting {}-{}, which was removed while this broker was away",
            name.topic, name.partition.index
        );
        self.doom(dir_name(&name), Job::Delete(name, Box::new(log)));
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
