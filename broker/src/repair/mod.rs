//! Repairing logs that have holes, from the other replicas.
//!
//! A replica first gives up its seat, and then asks the others, whatever their roles. Offsets are
//! given up only when all of them have answered that they cannot help.

mod peers;
mod scrub;

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use host::Fault;
use protocol::node::CopyBatches;
use protocol::{BrokerId, Offset};
use storage::{Log, Patch};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{error, info, warn};

use crate::Broker;
use crate::partition::{Holes, Partition, Seat};

/// Bounds the memory for patches, and the disk's load from rewrites.
const MAX_PARALLEL_ROUNDS: usize = 2;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// A rewrite that failed may have read a whole segment.
const FAULT_BACKOFF: Duration = Duration::from_secs(5);
/// Between the two rounds that must find no copy. A replica that was behind may catch up meanwhile,
/// and a follower may learn that the offsets are to be cut anyway.
const LAST_CHANCE: Duration = Duration::from_millis(500);

struct Repair {
    broker: Arc<Broker>,
    partition: Arc<Partition>,
    turns: Arc<Semaphore>,
    backoff: Duration,
    /// The holes for which the last round found no copy.
    hopeless: Vec<(Offset, Offset)>,
    /// Those that the log last named as not answering.
    awaited: Vec<BrokerId>,
}

impl Broker {
    pub(crate) async fn repair_logs(self: &Arc<Self>) {
        let (damaged, mut repairs) = (&self.commons.damaged, JoinSet::new());
        let turns = Arc::new(Semaphore::new(MAX_PARALLEL_ROUNDS));
        loop {
            damaged.wait_until(|damaged| !damaged.is_empty()).await;
            while repairs.try_join_next().is_some() {}
            for partition in damaged.update(std::mem::take) {
                let repair = Repair {
                    broker: self.clone(),
                    partition,
                    turns: turns.clone(),
                    backoff: FIRST_BACKOFF,
                    hopeless: Vec::new(),
                    awaited: Vec::new(),
                };
                repairs.spawn(repair.run());
            }
        }
    }
}

impl Repair {
    async fn run(mut self) {
        let partition = self.partition.clone();
        while let Some(needs) = partition.take_needs().await {
            let pause = if needs.resigns {
                self.resign().await;
                Duration::ZERO
            } else {
                self.round().await
            };
            if let Some(complaint) = needs.complaint {
                self.complain(complaint).await;
            }
            if needs.checks_reads {
                self.check_reads().await;
            }
            sleep(pause).await;
        }
    }

    async fn resign(&self) {
        let partition = &self.partition;
        match partition.resign().await {
            Seat::Resigned => {
                info!("{partition}: this replica has given up its seat, to be repaired")
            }
            Seat::Kept => info!("{partition}: no other replica could lead, so this one serves on"),
        }
        // Its holes keep it from fetching, and it can still serve what it has.
        partition.resume();
    }

    /// Scrubs the segments in which reads have failed.
    async fn check_reads(&self) {
        let (turn, mut is_sound) = (self.turns.acquire().await, true);
        let suspects = |log: &mut Log| Some(Vec::from_iter(iter::from_fn(|| log.scrub_suspect())));
        for scrub in self.partition.with_log(suspects).await.unwrap_or_default() {
            is_sound &= self.partition.run_scrub(scrub).await.is_ok_and(|it| it.is_sound());
        }
        drop(turn);
        // Reads that fail for another reason must not keep the disk busy.
        if is_sound {
            sleep(MAX_BACKOFF).await;
        }
    }

    /// Returns how long to wait before the next.
    async fn round(&mut self) -> Duration {
        let turns = self.turns.clone();
        let _turn = turns.acquire().await;
        let Some(holes) = self.partition.holes().await else { return Duration::ZERO };
        if holes.wanted.is_empty() {
            return self.set_aside(&holes).await.unwrap_or(Duration::ZERO);
        }
        let Some(peers) = &holes.peers else { return FIRST_BACKOFF };
        let hopeless = std::mem::take(&mut self.hopeless);
        let mut silent = Vec::new();
        for &peer in peers {
            match self.gather(peer, &holes).await {
                Some(patches) if !patches.is_empty() => {
                    return self.apply(&patches, Some(peer)).await;
                }
                Some(_) => {}
                None => silent.push(peer),
            }
        }
        if !silent.contains(&holes.leader) {
            self.partition.excuse_holes(holes.leader_epoch);
        }
        if silent.is_empty() {
            let ends = |(asked, _): &(CopyBatches, _)| (asked.from, asked.to);
            let is_lost = |it: &&_| peers.is_empty() || hopeless.contains(&ends(it));
            let mut lost = Vec::new();
            for (request, gap) in holes.wanted.iter().filter(is_lost) {
                match self.last_resort(peers, request).await {
                    Some(Some((peer, patch))) => {
                        warn!(
                            "{}: nothing proves that broker {peer} has the very records that were damaged at offset {}, but no replica has likelier ones",
                            self.partition, request.from
                        );
                        return self.apply(&[patch], Some(peer)).await;
                    }
                    Some(None) => lost.push(gap.clone()),
                    None => return self.backoff,
                }
            }
            self.hopeless = holes.wanted.iter().map(ends).collect();
            return if lost.is_empty() { LAST_CHANCE } else { self.apply(&lost, None).await };
        }
        if self.backoff == MAX_BACKOFF && silent != self.awaited {
            let ids = Vec::from_iter(silent.iter().map(BrokerId::to_string)).join(", ");
            warn!(
                "{}: the repair waits for broker(s) {ids}, which may have the only copy; if they are gone for good, reassign the partition without them",
                self.partition
            );
            self.awaited = silent;
        }
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        self.set_aside(&holes).await.unwrap_or(self.backoff)
    }

    /// Takes damaged bytes out of a segment, though nothing can replace them yet. `Some` is how long
    /// to wait after a failure.
    async fn set_aside(&self, holes: &Holes) -> Option<Duration> {
        self.rewrite(holes.raw_damage?, &[]).await.err()
    }

    /// Without a source, the patches give their offsets up.
    async fn apply(&self, mut patches: &[Patch], source: Option<BrokerId>) -> Duration {
        let partition = &self.partition;
        while let Some(first) = patches.first() {
            let end = match self.rewrite(first.offsets().start, patches).await {
                Ok(end) => end,
                Err(pause) => return pause,
            };
            let count = patches.partition_point(|patch| patch.offsets().start < end).max(1);
            let done;
            (done, patches) = patches.split_at(count);
            for offsets in done.iter().map(Patch::offsets) {
                let (first, last) = (offsets.start, offsets.end + -1);
                match source {
                    Some(id) => {
                        info!("{partition}: repaired offsets {first} to {last} from broker {id}")
                    }
                    None => error!(
                        "{partition}: offsets {first} to {last} are lost, as no replica has a sound copy; readers now step over them"
                    ),
                }
            }
        }
        // Even a patch that did not take must not make the rounds spin.
        FIRST_BACKOFF
    }

    /// Gives the segment's end, or else how long to wait.
    async fn rewrite(&self, offset: Offset, patches: &[Patch]) -> Result<Offset, Duration> {
        match self.partition.rewrite(offset, patches).await {
            Ok(offsets) => offsets.map(|offsets| offsets.end).ok_or(FIRST_BACKOFF),
            // There may well be room for writes, if not for a second copy of a segment.
            Err(error) if Fault::of(&error) == Fault::FullDisk => {
                warn!("cannot repair {} yet: {error}", self.partition);
                Err(FAULT_BACKOFF)
            }
            Err(error) => {
                self.partition.report("repair", &error);
                Err(FAULT_BACKOFF)
            }
        }
    }
}
