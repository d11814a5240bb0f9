//! The faults that a seed asks for: decks of scenes, each deck shuffled anew.

use std::time::Duration;

use crate::random::Random;

/// So that writers are never shut out for long, and a failure has few suspects.
const MAX_SCENES_UNHEALED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    Terminate,
    ShortPause,
    /// It outlasts the broker's session.
    LongPause,
    TwoWayPartition,
    OneWayPartition,
    ClientPartition,
    Reset,
    LostTail,
    WipedBroker,
    WipedVoter,
    QuorumKilled,
    QuorumPaused,
    QuorumCutOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A partition's leader that owes a writer a reply, and is not the active controller.
    Leader,
    ActiveController,
    /// By preference a node that is starting, stopping or paused.
    Any,
    Broker,
    Voter,
    /// Two of the three voters, or all.
    Majority,
    /// A replica of the scene's partition, by preference one that follows.
    Follower,
    /// A replica of the scene's partition, by preference its leader.
    Replica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// No fault is in force, every ISR is full and every writer is served.
    Healed,
    /// On the heels of the last fault.
    Together,
    /// As soon as the last victim has lost its seats, if its fault lasts that long.
    AfterElection,
    /// The last fault has just ended: its victim may be opening its logs or registering.
    DuringRestart,
    /// The last victim is ready again, and has just begun to fetch.
    DuringCatchUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    pub target: Target,
    pub moment: Moment,
    /// From the moment to the blow.
    pub delay: Duration,
    /// From the scene's last blow to this fault's end.
    pub lasts: Duration,
    /// Decides among the possible victims and partitions. A scene has one.
    pub choice: usize,
    /// Seeds the rest: which links are cut, and how much of a log is lost.
    pub details: u64,
}

#[derive(Clone, Copy)]
enum Card {
    One(Kind, Target),
    /// It stays paused until it is fenced, however long that takes.
    FrozenLeader,
    /// The quorum goes while all else is well, so that writes must go on.
    QuietOutage,
    /// The ISR dwindles to its leader, which then crashes. Only the ELR is left.
    LastLeaderCrashes,
    /// All replicas crash and one loses data, so that the longest log must lead.
    AllReplicasCrash,
}

const KILLS: &[Card] = &[
    Card::One(Kind::Kill, Target::Leader),
    Card::One(Kind::Kill, Target::Leader),
    Card::One(Kind::Kill, Target::ActiveController),
    Card::One(Kind::Kill, Target::Any),
];
const OTHERS: &[Card] = {
    use {Card::*, Kind::*, Target::*};
    &[
        One(Terminate, Leader),
        One(Terminate, ActiveController),
        One(Terminate, Any),
        One(ShortPause, Leader),
        One(ShortPause, Any),
        One(LongPause, ActiveController),
        One(TwoWayPartition, Leader),
        One(TwoWayPartition, ActiveController),
        One(TwoWayPartition, Any),
        One(OneWayPartition, Leader),
        One(OneWayPartition, ActiveController),
        One(OneWayPartition, Any),
        One(ClientPartition, Leader),
        One(ClientPartition, Broker),
        One(Reset, Leader),
        One(Reset, ActiveController),
        One(LostTail, Leader),
        One(LostTail, Broker),
        One(WipedBroker, Leader),
        One(WipedVoter, ActiveController),
        One(WipedVoter, Voter),
        One(QuorumKilled, Majority),
        One(QuorumPaused, Majority),
        One(QuorumCutOff, Majority),
        FrozenLeader,
        QuietOutage,
        LastLeaderCrashes,
        LastLeaderCrashes,
        AllReplicasCrash,
        AllReplicasCrash,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    Everything,
    OnlyKills,
}

impl Mix {
    fn deck(self) -> Vec<Card> {
        match self {
            Self::Everything => [KILLS, KILLS, KILLS, OTHERS].concat(),
            Self::OnlyKills => KILLS.to_vec(),
        }
    }

    /// The faults of one deck, of whatever seed.
    pub fn sample(self) -> Vec<Fault> {
        Plan::new(Random(0), self).take(self.deck().len()).flatten().collect()
    }
}

/// Scenes without end. The faults of one scene are all in force together.
pub struct Plan {
    random: Random,
    mix: Mix,
    hand: Vec<Card>,
    scenes_unhealed: usize,
}

impl Plan {
    pub fn new(random: Random, mix: Mix) -> Self {
        Self { random, mix, hand: Vec::new(), scenes_unhealed: 0 }
    }

    fn steps(&mut self, card: Card) -> Vec<(Kind, Target, Moment)> {
        use {Kind::*, Moment::*, Target::*};
        let random = &mut self.random;
        match card {
            Card::One(kind, target) if self.scenes_unhealed == MAX_SCENES_UNHEALED => {
                vec![(kind, target, Healed)]
            }
            Card::One(kind, target) => {
                // Without enough healing, most leaders would have no full ISR to settle with.
                let moments = [
                    [Healed, Healed, Together, Together],
                    [AfterElection, AfterElection, DuringRestart, DuringCatchUp],
                ];
                vec![(kind, target, random.pick(moments.as_flattened()))]
            }
            Card::FrozenLeader => vec![(LongPause, Leader, Healed), (Reset, Any, AfterElection)],
            Card::QuietOutage => {
                vec![(random.pick(&[QuorumKilled, QuorumPaused, QuorumCutOff]), Majority, Healed)]
            }
            Card::LastLeaderCrashes => vec![
                (random.pick(&[Kill, Terminate]), Follower, Healed),
                (random.pick(&[Terminate, LongPause]), Follower, AfterElection),
                (random.pick(&[LostTail, WipedBroker]), Replica, AfterElection),
            ],
            Card::AllReplicasCrash => {
                let mut steps = Vec::from_iter((0..3).map(|_| {
                    let target = random.pick(&[Follower, Replica]);
                    (Kill, target, random.pick(&[Together, AfterElection]))
                }));
                steps[0].2 = Healed;
                steps[random.below(3)].0 = random.pick(&[LostTail, LostTail, WipedBroker]);
                steps
            }
        }
    }

    fn duration(&mut self, kind: Kind, target: Target) -> Duration {
        use Kind::*;
        const SHORT: (u64, usize) = (0, 80);
        const MEDIUM: (u64, usize) = (20, 500);
        // Longer than a session, and than a follower may lag.
        const LONG: (u64, usize) = (1300, 600);
        let (least_ms, spread_ms) = match kind {
            Reset => (0, 1),
            // The scene has already waited for the node to lose its seats.
            LongPause if target != Target::ActiveController => MEDIUM,
            Kill | Terminate | LostTail | WipedBroker | WipedVoter => {
                self.random.pick(&[SHORT, SHORT, MEDIUM])
            }
            ShortPause => MEDIUM,
            ClientPartition => (300, 700),
            TwoWayPartition | OneWayPartition => self.random.pick(&[MEDIUM, LONG, LONG]),
            LongPause | QuorumKilled | QuorumPaused | QuorumCutOff => LONG,
        };
        Duration::from_millis(least_ms) + self.random.up_to_ms(spread_ms)
    }
}

impl Iterator for Plan {
    type Item = Vec<Fault>;

    fn next(&mut self) -> Option<Vec<Fault>> {
        if self.hand.is_empty() {
            self.hand = self.mix.deck();
        }
        let card = self.hand.swap_remove(self.random.below(self.hand.len()));
        let (steps, choice) = (self.steps(card), self.random.below(1 << 16));
        let starts_healed = steps[0].2 == Moment::Healed;
        self.scenes_unhealed = if starts_healed { 0 } else { self.scenes_unhealed + 1 };
        let faults = steps.into_iter().map(|(kind, target, moment)| {
            let is_leisurely = matches!(moment, Moment::Healed | Moment::DuringRestart);
            let delay = self.random.up_to_ms(if is_leisurely { 60 } else { 4 });
            let (lasts, details) = (self.duration(kind, target), self.random.fork().0);
            Fault { kind, target, moment, delay, lasts, choice, details }
        });
        Some(faults.collect())
    }
}

#[test]
fn a_seed_fixes_the_plan() {
    let plan = |seed| Vec::from_iter(Plan::new(Random(seed), Mix::Everything).take(200));
    assert_eq!(plan(7), plan(7));
    assert_ne!(plan(7), plan(8));
}
