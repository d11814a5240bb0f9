//! Deciding what goes wrong, where and when.
//!
//! Each seed uses only some kinds of fault, so that no kind always hides another. Besides coming at
//! random times, faults follow at once on elections, registrations and ISR proposals, since that is
//! where the races are.

mod errands;
mod losses;
mod scenes;
mod strikes;

use std::collections::BTreeMap;
use std::sync::Arc;

use protocol::PartitionId;

use crate::clients::{Office, Pace};
use crate::cluster::Cluster;
use crate::cues::Cue;
use crate::dice::Random;
use crate::machine::Jam;
use crate::trace;
use losses::Losses;

/// Writers speed up this long before a fault, and stay busy this long after it.
const WARNING_MS: u64 = 25;
const AFTERMATH_MS: u64 = 40;
/// A chain of faults that follow on each other's effects ends here.
const MAX_FOLLOW_UPS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    KillAll,
    PowerCut,
    PowerCutAll,
    EmptyDisk,
    Pause,
    Restart,
    RestartAll,
    Partition,
    OneWayPartition,
    Delay,
    Reset,
    ClockSkew,
    SlowDisk,
    FailedDisk,
    FullDisk,
    Corruption,
    Election,
    Reassignment,
    Cancellation,
    TopicDeletion,
    RecordDeletion,
    SettingChange,
    NewPartition,
}

/// Each with its usual weight.
pub const FAULTS: &[(Fault, usize)] = &[
    (Fault::Kill, 10),
    (Fault::KillAll, 1),
    (Fault::PowerCut, 10),
    (Fault::PowerCutAll, 3),
    (Fault::EmptyDisk, 3),
    (Fault::Pause, 6),
    (Fault::Restart, 5),
    (Fault::RestartAll, 1),
    (Fault::Partition, 5),
    (Fault::OneWayPartition, 5),
    (Fault::Delay, 16),
    (Fault::Reset, 4),
    (Fault::ClockSkew, 1),
    (Fault::SlowDisk, 3),
    (Fault::FailedDisk, 4),
    (Fault::FullDisk, 3),
    (Fault::Corruption, 4),
    (Fault::Election, 5),
    (Fault::Reassignment, 6),
    (Fault::Cancellation, 2),
    (Fault::TopicDeletion, 3),
    (Fault::RecordDeletion, 4),
    (Fault::SettingChange, 3),
    (Fault::NewPartition, 1),
];

/// Where a victim is missing, one is drawn.
enum Step {
    Warn,
    Strike(Option<i32>),
    FollowUp(Option<i32>),
    Carry(Fault, i32),
    Hold(Jam),
    MendDisk(i32),
    MendClock(i32),
}

pub struct Nemesis {
    random: Random,
    office: Arc<Office>,
    /// Each kind as many times as its weight.
    bag: Vec<Fault>,
    usual_gap_ms: u64,
    max_length_ms: u64,
    follow_up_percent: usize,
    follow_ups_left: u32,
    agenda: BTreeMap<(u64, u64), Step>,
    planned: u64,
    /// Victims are chosen by their part in this partition.
    focus: Option<PartitionId>,
    busy_until_ms: u64,
    topics_due_ms: u64,
    losses: Losses,
}

impl Nemesis {
    pub fn new(office: Arc<Office>, mut random: Random) -> Self {
        let mut bag = vec![Fault::Kill];
        for &(fault, weight) in FAULTS {
            bag.extend(std::iter::repeat_n(fault, weight * random.pick(&[0, 0, 1, 1, 3])));
        }
        let mut nemesis = Self {
            office,
            bag,
            usual_gap_ms: random.spread(500, 2000),
            max_length_ms: random.pick(&[300, 1500, 1500, 9000]),
            follow_up_percent: random.pick(&[0, 10, 30, 60]),
            follow_ups_left: 0,
            agenda: BTreeMap::new(),
            planned: 0,
            focus: None,
            busy_until_ms: 0,
            topics_due_ms: 0,
            losses: Losses::default(),
            random,
        };
        let first_ms = nemesis.random.between(0, 2000);
        nemesis.plan(first_ms, Step::Warn);
        nemesis
    }

    fn plan(&mut self, after_ms: u64, step: Step) {
        self.planned += 1;
        self.agenda.insert((trace::now_ms() + after_ms, self.planned), step);
    }

    fn length_ms(&mut self) -> u64 {
        self.random.spread(4, self.max_length_ms)
    }

    /// Does what is due, and answers what the last step has brought.
    pub fn act(&mut self, cluster: &mut Cluster, cues: &[(i32, Cue)]) {
        let now_ms = trace::now_ms();
        self.losses.observe(cluster, cues);
        self.make_missing_topics(cluster);
        self.follow_up(cluster, cues);
        while let Some(due) = self.agenda.first_entry().filter(|due| due.key().0 <= now_ms) {
            match due.remove() {
                Step::Warn => {
                    if self.random.percent(40) || self.focused(cluster).is_none() {
                        self.focus = self.random.any(cluster.oracle.partitions().map(|it| it.0));
                    }
                    self.keep_busy(WARNING_MS);
                    let victim = self.random.percent(35).then(|| self.stagger(cluster)).flatten();
                    self.plan(WARNING_MS, Step::Strike(victim));
                }
                Step::Strike(victim) => {
                    // Several at once, or nearly.
                    for _ in 0..self.random.pick(&[0, 0, 1, 1, 2, 3]) {
                        let after_ms = self.random.spread(1, 128);
                        self.plan(after_ms, Step::FollowUp(None));
                    }
                    self.follow_ups_left = MAX_FOLLOW_UPS;
                    match victim {
                        Some(leader) => self.depose(cluster, leader),
                        None => self.strike_any(cluster, None),
                    }
                    let gap_ms = self.random.between(1, 2 * self.usual_gap_ms);
                    self.plan(gap_ms, Step::Warn);
                }
                Step::FollowUp(victim) => self.strike_any(cluster, victim),
                Step::Carry(fault, victim) => self.strike(cluster, fault, victim),
                Step::Hold(jam) => cluster.network.jam(jam),
                Step::MendDisk(id) => strikes::mend_disk(cluster.machine(id)),
                Step::MendClock(id) => strikes::mend_clock(cluster.machine(id)),
            }
        }
        let pace =
            self.focus.filter(|_| now_ms < self.busy_until_ms).map_or(Pace::Calm, Pace::Busy);
        if self.office.pace.get() != pace {
            self.office.pace.set(pace);
        }
    }

    fn keep_busy(&mut self, for_ms: u64) {
        self.busy_until_ms = self.busy_until_ms.max(trace::now_ms() + for_ms);
    }

    fn follow_up(&mut self, cluster: &mut Cluster, cues: &[(i32, Cue)]) {
        let is_turning = |&(_, cue): &(i32, Cue)| {
            use Cue::*;
            matches!(
                cue,
                IsrElection
                    | ElrElection
                    | LongestLogElection
                    | CutOnPromotion
                    | SettleTimeout
                    | Drain
                    | Registration
                    | QuorumElection
                    | ShrinkForLag
            )
        };
        if cues.iter().any(is_turning) {
            self.keep_busy(AFTERMATH_MS);
            if self.follows_up() {
                let after_ms = self.random.spread(1, 16) - 1;
                self.plan(after_ms, Step::FollowUp(None));
            }
        }
        for (partition, leader) in std::mem::take(&mut cluster.oracle.promotions) {
            if Some(partition) == self.focus && self.follows_up() {
                self.unsettle(cluster, leader);
            }
        }
        for (partition, leader, joiner) in std::mem::take(&mut cluster.oracle.proposals) {
            if self.follows_up() {
                self.focus = Some(partition);
                self.leave_in_doubt(cluster, leader, joiner);
            }
        }
    }

    fn follows_up(&mut self) -> bool {
        let does = self.follow_ups_left > 0 && self.random.percent(self.follow_up_percent);
        self.follow_ups_left -= u32::from(does);
        does
    }

    fn focused<'a>(&self, cluster: &'a Cluster) -> Option<&'a metadata::Partition> {
        cluster.oracle.image.partition(self.focus?).map(|(_, state)| &**state)
    }

    fn strike_any(&mut self, cluster: &mut Cluster, victim: Option<i32>) {
        let fault = self.random.pick(&self.bag);
        let victim = victim.unwrap_or_else(|| self.draw_victim(cluster));
        self.strike(cluster, fault, victim);
    }

    fn draw_victim(&mut self, cluster: &Cluster) -> i32 {
        let state = self.focused(cluster).cloned().unwrap_or_default();
        let followers =
            |ids: &[_]| Vec::from_iter(ids.iter().copied().filter(|&id| id != state.leader));
        let candidates = match self.random.below(10) {
            0..3 => vec![state.leader],
            3..6 => followers(&[&state.isr[..], &state.elr].concat()),
            6..8 => followers(&state.replicas),
            8 => return cluster.oracle.quorum_leader,
            _ => Vec::new(),
        };
        let drawn = self.random.any(candidates.iter().map(|id| id.0).filter(|&id| id > 0));
        drawn.unwrap_or_else(|| self.random.between(1, cluster.setup.node_count as u64) as i32)
    }

    /// Ends every fault. Nodes that are down, or on their way down, come back at once.
    pub fn relent(&mut self, cluster: &mut Cluster) {
        trace::note(format_args!("the faults stop"));
        self.office.pace.set(Pace::Calm);
        cluster.network.heal();
        for machine in cluster.machines.values_mut() {
            strikes::mend_disk(machine);
            strikes::mend_clock(machine);
            machine.start_at_ms = 0;
            machine.doom.iter_mut().for_each(|doom| doom.downtime_ms = 0);
            machine.process.iter_mut().for_each(|process| process.paused_until_ms = 0);
        }
    }
}
