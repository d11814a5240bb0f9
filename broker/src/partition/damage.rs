//! A partition's part in finding and repairing damage. [`crate::repair`] drives it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use host::Fault;
use protocol::node::{CopyBatches, CopyBatchesReply};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};
use storage::{Log, Offer, Patch, Scrub, Scrubbed, is_in_hole};
use tokio::sync::oneshot;

use super::{NEVER, Partition, State, Whereabouts};

const COPY_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Damage {
    /// The partition is queued for repair, or under it.
    is_tended: bool,
    has_failed_read: bool,
    /// The controller has been told of the present holes.
    is_reported: bool,
    /// The leader of this epoch cannot fill the holes, so they are no reason to stay out of its ISR.
    excused_in: Option<LeaderEpoch>,
    /// Where this leader's records look damaged.
    complaint: Option<(BrokerId, Offset)>,
    /// Where it has since found them sound.
    pub cleared: Option<(BrokerId, Offset)>,
}

/// What a round of repair has to do.
pub struct Needs {
    pub checks_reads: bool,
    pub complaint: Option<(BrokerId, Offset)>,
    pub resigns: bool,
}

/// A log's holes at one moment.
pub struct Holes {
    /// For each, the question to the other replicas, and the patch for when none can help.
    pub wanted: Vec<(CopyBatches, Patch)>,
    pub raw_damage: Option<Offset>,
    /// The other replicas, the leader first. `None` until the metadata has named them.
    pub peers: Option<Vec<BrokerId>>,
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
}

fn is_damaged(log: &Log) -> bool {
    !log.holes().is_empty() || log.raw_damage().is_some()
}

/// Whether the log cannot tell if a leader epoch ends at `offset`, or later.
pub(super) fn blind_hole_at(log: &Log, offset: Offset) -> Option<Range<Offset>> {
    let hole = log.holes().iter().find(|hole| hole.is_blind && hole.offsets.contains(&offset));
    hole.map(|hole| hole.offsets.clone())
}

impl State {
    /// A replica that does not fetch cannot join the ISR. One that is in it must not hold up writes.
    pub(super) fn must_mend_first(&mut self, me: BrokerId) -> bool {
        self.damage.is_tended
            && self.log().is_some_and(|log| !log.holes().is_empty())
            && !self.replica.is_in_isr(me)
            && self.damage.excused_in != Some(self.replica.assignment().leader_epoch)
    }
}

impl Partition {
    fn call_for_repair(&self, damage: &mut Damage) {
        if !std::mem::replace(&mut damage.is_tended, true) {
            self.commons.damaged.update(|damaged| damaged.extend(self.this.upgrade()));
        }
    }

    pub(super) fn look_for_holes(&self, state: &mut State) {
        if state.log().is_some_and(|log| is_damaged(log)) {
            self.call_for_repair(&mut state.damage);
        }
    }

    /// Has the segment scrubbed at once, if damage could explain the error.
    pub(super) fn read_failed(
        &self,
        state: &mut State,
        action: &str,
        error: &io::Error,
    ) -> ErrorCode {
        if is_in_hole(error) {
            return ErrorCode::KAFKA_STORAGE_ERROR;
        }
        state.damage.has_failed_read = true;
        self.call_for_repair(&mut state.damage);
        self.storage_error(action, error)
    }

    /// Has this leader verify its batch at this offset.
    pub(super) fn complain(&self, state: &mut State, spot: (BrokerId, Offset)) {
        state.damage.complaint = Some(spot);
        self.call_for_repair(&mut state.damage);
    }

    pub fn clear_complaint(&self, complaint: (BrokerId, Offset)) {
        self.state.lock().damage.cleared = Some(complaint);
    }

    pub fn excuse_holes(&self, leader_epoch: LeaderEpoch) {
        self.state.lock().damage.excused_in = Some(leader_epoch);
    }

    /// Waits for a log that is away. `None` if it is gone or offline.
    pub(super) async fn with_state<T>(
        &self,
        mut look: impl FnMut(&mut State) -> Option<T>,
    ) -> Option<T> {
        self.wait(NEVER, |state| match state.log {
            Whereabouts::Here(_) => Some(look(state)),
            Whereabouts::Away => None,
            _ => Some(None),
        })
        .await
    }

    pub async fn with_log<T>(&self, mut look: impl FnMut(&mut Log) -> Option<T>) -> Option<T> {
        self.with_state(|state| look(state.log()?)).await
    }

    /// `None` ends the repair: all is well, or the log is gone.
    pub async fn take_needs(&self) -> Option<Needs> {
        self.with_state(|state| {
            let log = state.log()?;
            let (has_holes, is_damaged) = (!log.holes().is_empty(), is_damaged(log));
            let has_peers = state.replica.assignment().members.len() > 1;
            let damage = &mut state.damage;
            let needs = Needs {
                checks_reads: std::mem::take(&mut damage.has_failed_read),
                complaint: damage.complaint.take(),
                resigns: has_holes
                    && has_peers
                    && !std::mem::replace(&mut damage.is_reported, true),
            };
            if is_damaged || needs.checks_reads || needs.complaint.is_some() {
                return Some(needs);
            }
            *damage = Damage { cleared: damage.cleared, ..Damage::default() };
            None
        })
        .await
    }

    pub async fn holes(&self) -> Option<Holes> {
        let (partition, me) = (self.name.partition, self.commons.me);
        self.with_state(|state| {
            let assignment = state.replica.assignment();
            let (leader, leader_epoch) = (assignment.leader, assignment.leader_epoch);
            let mut members = Vec::from_iter(assignment.members.iter().map(|member| member.id));
            members.sort_by_key(|&id| id != leader);
            let peers = members.iter().copied().filter(|&id| id != me).collect();
            let peers = members.contains(&me).then_some(peers);
            let log = state.log()?;
            let wanted = log.holes().iter().map(|hole| {
                let Range { start, end: to } = hole.offsets;
                let (from, leader_epoch) = (start.max(log.start()), log.epoch_at(to + -1));
                (CopyBatches { partition, from, to, leader_epoch }, log.give_up(start..to))
            });
            let (wanted, raw_damage) = (wanted.collect(), log.raw_damage());
            Some(Holes { wanted, raw_damage, peers, leader, leader_epoch })
        })
        .await
    }

    /// Runs a scrub or a copy, and acts on the damage that it finds.
    pub async fn run_scrub(&self, scrub: Scrub) -> Result<Scrubbed, ErrorCode> {
        let scrubbed = self.commons.host.blocking(move || scrub.run()).await;
        let scrubbed = scrubbed.map_err(|error| self.storage_error("scrub", &error))?;
        if !scrubbed.is_sound() {
            let note = |state: &mut State| {
                if state.log()?.note_damage(&scrubbed) {
                    (state.damage.is_reported, state.damage.excused_in) = (false, None);
                }
                self.look_for_holes(state);
                Some(())
            };
            self.with_state(note).await;
        }
        Ok(scrubbed)
    }

    pub async fn copy_batches(&self, request: &CopyBatches) -> Result<CopyBatchesReply, ErrorCode> {
        let plan = |state: &mut State| {
            let high_watermark = state.replica.high_watermark();
            let log = state.log()?;
            let (holds_epoch, next) = (log.holds_epoch(request.leader_epoch), request.to);
            let epoch_before = log.epoch_at(request.from + -1);
            let reply = CopyBatchesReply {
                holds_epoch,
                high_watermark,
                next,
                epoch_before,
                ..Default::default()
            };
            Some((log.copy(request.from..request.to, COPY_BYTES), reply))
        };
        let (copy, reply) = self.with_state(plan).await.ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?;
        let Some(copy) = copy else { return Ok(reply) };
        let copied = self.run_scrub(copy).await?;
        // Damage is a hole by now, which the next answer steps over.
        if !copied.is_whole_copy {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR);
        }
        let Range { start: from, end: to } = copied.copied_offsets;
        Ok(CopyBatchesReply { records: copied.copied, from, to, next: copied.next, ..reply })
    }

    /// What may be taken of another replica's answer.
    pub async fn vet(
        &self,
        asked: &CopyBatches,
        reply: &CopyBatchesReply,
        is_last_resort: bool,
    ) -> Option<Patch> {
        let offer = Offer {
            from: reply.from,
            to: reply.to,
            records: reply.records.clone(),
            held_epoch: if reply.holds_epoch { asked.leader_epoch } else { LeaderEpoch::NONE },
            high_watermark: reply.high_watermark,
        };
        self.with_log(|log| match is_last_resort {
            true => log.presume(&offer, reply.epoch_before),
            false => log.vet(&offer),
        })
        .await
    }

    /// Writes the segment at `offset` anew, with the patches that belong in it. Returns its offsets
    /// if that worked. Requests are held only while the new file takes the place of the old.
    pub async fn rewrite(
        self: &Arc<Self>,
        offset: Offset,
        patches: &[Patch],
    ) -> io::Result<Option<Range<Offset>>> {
        let planned = self.with_log(|log| log.rewrite(offset, patches).transpose()).await;
        let Some(rewrite) = planned.transpose()? else { return Ok(None) };
        let offsets = rewrite.offsets();
        let rewritten = match self.commons.host.blocking(move || rewrite.run()).await {
            Ok(rewritten) => rewritten?,
            Err(error) if Fault::of(&error) == Fault::NoDescriptors => return Err(error),
            Err(error) => {
                self.fail("sync", &error);
                return Ok(None);
            }
        };
        let (sender, installed) = oneshot::channel();
        let mut job = Some((rewritten, sender));
        let install = |state: &mut State| {
            let (rewritten, sender) = job.take()?;
            let work =
                |log: &mut Log| log.install(rewritten).map(|is_done| _ = sender.send(is_done));
            self.rework_log(state, "repair", work);
            Some(())
        };
        self.with_state(install).await;
        // A draft that is left over removes its file.
        drop(self.commons.host.blocking(move || drop(job)));
        Ok((installed.await == Ok(true)).then_some(offsets))
    }
}
