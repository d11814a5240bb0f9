//! Storing the partitions' watermarks and starts, when some have changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::{Offset, PartitionId};
use storage::Checkpoint;
use tokio::time::sleep;

use crate::Broker;
use crate::partition::{Commons, Roll};
use crate::view::View;

/// The checkpoints of one directory.
#[derive(Clone, Default)]
pub struct Checkpoints {
    /// In order. Those with nothing below their watermarks are left out.
    all: Vec<Checkpoint>,
    is_unwritten: bool,
    /// The directory has failed, and its partitions have been taken offline.
    is_abandoned: bool,
}

impl IntoIterator for Checkpoints {
    type Item = Checkpoint;
    type IntoIter = std::vec::IntoIter<Checkpoint>;

    fn into_iter(self) -> Self::IntoIter {
        self.all.into_iter()
    }
}

impl Checkpoints {
    /// A partition that is both `deleted` and `changed` has been hosted anew.
    fn update(&mut self, deleted: &BTreeSet<PartitionId>, changed: Vec<Checkpoint>) {
        let (old_count, mut added) = (self.all.len(), Vec::new());
        if !deleted.is_empty() {
            self.all.retain(|it| !deleted.contains(&it.partition));
        }
        let (mut differs, mut has_emptied) = (self.all.len() < old_count, false);
        for new in changed {
            let is_empty = new.high_watermark <= Offset(0);
            match self.all.binary_search_by_key(&new.partition, |it| it.partition) {
                Ok(at) => {
                    differs |= std::mem::replace(&mut self.all[at], new) != new;
                    has_emptied |= is_empty;
                }
                Err(_) => added.extend((!is_empty).then_some(new)),
            }
        }
        if has_emptied {
            self.all.retain(|it| it.high_watermark > Offset(0));
        }
        if !added.is_empty() {
            differs = true;
            self.all.append(&mut added);
            self.all.sort_by_key(|it| it.partition);
        }
        self.is_unwritten |= differs;
    }
}

impl Broker {
    pub(crate) async fn write_checkpoints(&self) {
        // Until then the partitions that the files speak of are not all hosted.
        self.ready().await;
        loop {
            tokio::select! {
                biased;
                () = self.commons.duties.await_any(Roll::Unrecorded) => {}
                () = self.commons.deleted.wait_until(|deleted| !deleted.is_empty()) => {}
            }
            sleep(self.config.high_watermark_checkpoint_interval).await;
            while !self.checkpoint().await {
                sleep(self.config.high_watermark_checkpoint_interval).await;
            }
        }
    }

    /// Stores each working partition's watermark and start, if any has changed. False if that failed.
    pub(crate) async fn checkpoint(&self) -> bool {
        let mut by_dir = self.checkpoints.clone().lock_owned().await;
        if by_dir.is_empty() {
            return false;
        }
        // All in one job, which runs to its end even if this call is dropped.
        let (commons, view) = (self.commons.clone(), self.view.load_full());
        self.host.blocking(move || store(&commons, &view, &mut by_dir)).await
    }
}

fn store(commons: &Arc<Commons>, view: &View, by_dir: &mut [Checkpoints]) -> bool {
    // In this order, a deletion counts after its own partition's changes and before its successor's.
    let unrecorded = commons.duties.take(Roll::Unrecorded);
    let deleted = commons.deleted.update(std::mem::take);
    let mut changed = vec![Vec::new(); by_dir.len()];
    for partition in unrecorded {
        changed[partition.dir].extend(partition.take_checkpoint());
    }
    let mut is_stored = true;
    for (at, (checkpoints, changed)) in by_dir.iter_mut().zip(changed).enumerate() {
        let Some(dir) = commons.dirs[at].working() else {
            if !std::mem::replace(&mut checkpoints.is_abandoned, true) {
                // Or a trim of one would count as stored.
                view.partitions().filter(|it| it.dir == at).for_each(|it| it.go_offline());
            }
            continue;
        };
        checkpoints.update(&deleted, changed);
        if checkpoints.is_unwritten {
            match dir.write_checkpoints(&checkpoints.all) {
                Ok(()) => checkpoints.is_unwritten = false,
                Err(error) => {
                    commons.dirs.report(at, "checkpoint the high watermarks", &error);
                    is_stored = false;
                }
            }
        }
    }
    is_stored
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::*;

    #[test]
    fn the_file_is_due_only_after_a_change_and_holds_the_latest_of_each_partition() {
        type Pairs = &'static [(i32, i64)];
        let steps: &[(&[i32], Pairs, bool, Pairs)] = &[
            (&[], &[(1, 0)], false, &[]),
            (&[], &[(3, 5), (1, 4)], true, &[(1, 4), (3, 5)]),
            (&[9], &[(1, 4)], false, &[(1, 4), (3, 5)]),
            (&[], &[(2, 7), (3, 6)], true, &[(1, 4), (2, 7), (3, 6)]),
            (&[2], &[(2, 1)], true, &[(1, 4), (2, 1), (3, 6)]),
            (&[1], &[], true, &[(2, 1), (3, 6)]),
            (&[], &[(3, 0)], true, &[(2, 1)]),
        ];
        let id = |&index: &i32| PartitionId { topic: Uuid(7), index };
        let each = |pairs: Pairs| {
            Vec::from_iter(pairs.iter().map(|(index, offset)| Checkpoint {
                partition: id(index),
                high_watermark: Offset(*offset),
                log_start: Offset(0),
            }))
        };
        let mut checkpoints = Checkpoints::default();
        for &(deleted, changed, is_due, expected) in steps {
            checkpoints.update(&deleted.iter().map(id).collect(), each(changed));
            assert_eq!(std::mem::take(&mut checkpoints.is_unwritten), is_due, "{changed:?}");
            assert_eq!(checkpoints.all, each(expected));
        }
    }
}
