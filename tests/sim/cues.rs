//! The log lines by which nodes show that they took a rare path.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    IsrElection,
    ElrElection,
    LongestLogElection,
    CutOnPromotion,
    SettleTimeout,
    PromotionBelowMinIsr,
    FollowerCut,
    FollowerStartsOver,
    SegmentsBelowStartRemoved,
    Retention,
    Drain,
    DrainGivenUp,
    ShrinkForLag,
    ReassignmentEnded,
    Registration,
    TornLogCut,
    SeatGivenUp,
    SeatKept,
    Repair,
    Compaction,
    TombstonesRemoved,
    GroupsLoaded,
    MemberExpired,
    QuorumElection,
    TornQuorumLogCut,
    SnapshotInstall,
    VoterEmpty,
    VoterFilled,
}

/// A long run must meet each of them, which also shows that the wording is still the product's.
pub const CUES: &[(Cue, &str)] = &[
    (Cue::IsrElection, " from the ISR, "),
    (Cue::ElrElection, " from the ELR, "),
    (Cue::LongestLogElection, " from outside the ISR and ELR, "),
    (Cue::CutOnPromotion, " on becoming leader in epoch "),
    (Cue::SettleTimeout, "did not report within leader.promotion.timeout.ms"),
    (Cue::PromotionBelowMinIsr, "the ISR is below min.insync.replicas"),
    (Cue::FollowerCut, " ends epoch "),
    (Cue::FollowerStartsOver, "emptying the log"),
    (Cue::SegmentsBelowStartRemoved, "they are below the log's start"),
    (Cue::Retention, "is over retention.bytes"),
    (Cue::Drain, " drains so that "),
    (Cue::DrainGivenUp, "did not catch up, so acks=1"),
    (Cue::ShrinkForLag, "a follower lagged"),
    (Cue::ReassignmentEnded, "the reassignment has ended"),
    (Cue::Registration, " registered with epoch "),
    (Cue::TornLogCut, "Cutting "),
    (Cue::SeatGivenUp, "has given up its seat, to be repaired"),
    (Cue::SeatKept, "so this one serves on"),
    (Cue::Repair, ": repaired offsets "),
    (Cue::Compaction, ": compacted offsets "),
    (Cue::TombstonesRemoved, " of them expired tombstones"),
    (Cue::GroupsLoaded, " group(s) in "),
    (Cue::MemberExpired, " was silent for "),
    (Cue::QuorumElection, "is elected leader of the quorum"),
    (Cue::TornQuorumLogCut, "its last write was not finished"),
    (Cue::SnapshotInstall, "installed the leader's snapshot"),
    (Cue::VoterEmpty, "started empty in a quorum that has a log"),
    (Cue::VoterFilled, "may vote from now on"),
];

impl Cue {
    pub fn in_line(line: &str) -> impl Iterator<Item = Self> {
        CUES.iter().filter(|(_, words)| line.contains(words)).map(|&(cue, _)| cue)
    }
}
