//! What a run really did. A run without anomalies proves nothing unless it did enough.

use std::collections::{BTreeMap, BTreeSet};

use crate::nemesis::Blow;
use crate::plan::{Kind, Mix, Moment, Target};
use crate::round::Round;
use crate::stage::Stage;
use crate::tails;

/// In a shorter run, the rarer events may fail to come by chance.
const FAULTS_FOR_VARIETY: usize = 50;
const FAULTS_FOR_RARITIES: usize = 200;

#[derive(Debug, Default)]
pub struct Figures {
    pub faults: usize,
    by_kind: BTreeMap<Kind, usize>,
    by_target: BTreeMap<Target, usize>,
    by_moment: BTreeMap<Moment, usize>,
    with_writes_in_flight: usize,
    with_another_in_force: usize,
    on_starting_nodes: usize,
    /// The victim had been sent a batch, and never answered it.
    leaders_hit_owing_a_reply: usize,
    logs_shortened: usize,
    times_held_by_partitions: usize,
    connections_reset: usize,
    records_acknowledged: usize,
    acknowledged_without_quorum: usize,
    records_consumed: usize,
    consumed_from_followers: usize,
    visible_ends_checked: usize,
    transactions_committed: usize,
    /// Over all replicas.
    segments: usize,
    /// By the names in [`EVENTS`].
    events: BTreeMap<&'static str, usize>,
}

/// What the nodes' logs tell of, and the words by which it is known.
const EVENTS: &[(&str, &str)] = &[
    ("clean restarts", "log(s) after a clean shutdown"),
    ("crash recoveries", "log(s) after an unclean shutdown"),
    ("cuts by followers", " ends epoch "),
    ("cuts in recovery", "Cutting "),
    ("cuts on promotion", "on becoming leader"),
    ("elections from the ELR", "from the ELR"),
    ("elections of the longest log", "its log is the longest"),
    ("fences for death", ", which is dead"),
    ("fences for silence", ", which sent no heartbeat"),
    ("quorum elections", "is elected leader of the quorum"),
    ("settle time-outs", "the ISR did not report"),
    ("voters refilled", "has caught up with the quorum's log"),
];

impl Figures {
    pub fn add(&mut self, round: &Round, stage: &Stage) {
        let owed_a_reply = |blow: &Blow| {
            let mut of_victim =
                round.interruptions.iter().filter(|it| it.broker == blow.victims[0]);
            of_victim.any(|it| (it.sent_at..it.noticed_at).contains(&blow.at))
        };
        for blow in &round.blows {
            self.faults += 1;
            *self.by_kind.entry(blow.fault.kind).or_default() += 1;
            *self.by_target.entry(blow.fault.target).or_default() += 1;
            *self.by_moment.entry(blow.fault.moment).or_default() += 1;
            self.with_writes_in_flight += usize::from(blow.had_writes_in_flight);
            self.with_another_in_force += usize::from(blow.overlapped);
            self.on_starting_nodes += usize::from(blow.was_starting);
            self.leaders_hit_owing_a_reply +=
                usize::from(blow.fault.target == Target::Leader && owed_a_reply(blow));
            self.logs_shortened += blow.logs_shortened;
        }
        self.transactions_committed += round.transactions;
        for (partition, history) in &round.histories {
            self.records_acknowledged += history.acknowledged.len();
            self.records_consumed += history.consumed.iter().map(Vec::len).sum::<usize>();
            self.visible_ends_checked += history.visible_ends.len();
            for &id in history.replicas.keys() {
                let dir = stage.cluster.data_dir(id).join(partition.to_string());
                self.segments += tails::files(&dir, "log").len();
            }
        }
        self.acknowledged_without_quorum += round.acknowledged_without_quorum;
        self.consumed_from_followers += round.consumed_from_followers;
        self.times_held_by_partitions = stage.proxy.times_held();
        self.connections_reset = stage.proxy.connections_reset();
        let logs = stage.cluster.sandbox.logs();
        let count = |words| logs.iter().map(|(_, log)| log.matches(words).count()).sum();
        self.events = EVENTS.iter().map(|&(name, words)| (name, count(words))).collect();
    }

    /// Each thing that happened too seldom. The bars are far below the usual figures.
    pub fn shortfalls(&self, mix: Mix) -> Vec<String> {
        let (sample, faults) = (mix.sample(), self.faults);
        let decks = faults / sample.len();
        let mut bars = Vec::new();
        let mut demand = |name: &str, count: usize, least: usize| {
            bars.extend((count < least).then(|| format!("{name}: {count}, and not {least}")));
        };
        // A scene may draw its kinds, so only one of each is sure in a deck.
        for kind in BTreeSet::from_iter(sample.iter().map(|it| it.kind)) {
            demand(&format!("{kind:?}"), self.by_kind.get(&kind).copied().unwrap_or(0), decks);
        }
        if faults < FAULTS_FOR_VARIETY {
            return bars;
        }
        let on_leaders = self.by_target.get(&Target::Leader).copied().unwrap_or(0);
        demand("faults with writes in flight", self.with_writes_in_flight, faults / 3);
        demand("faults with another in force", self.with_another_in_force, faults / 25);
        demand("leaders hit owing a reply", self.leaders_hit_owing_a_reply, on_leaders / 10);
        demand("records acknowledged", self.records_acknowledged, faults * 10);
        demand("records consumed", self.records_consumed, self.records_acknowledged / 2);
        demand("from followers", self.consumed_from_followers, self.records_consumed / 4);
        demand("visible ends checked", self.visible_ends_checked, faults);
        demand("segments", self.segments, 25);
        let mut events = vec![
            ("crash recoveries", faults / 10),
            ("fences for death", faults / 10),
            ("quorum elections", faults / 20),
            ("cuts by followers", 1),
        ];
        if faults >= FAULTS_FOR_RARITIES {
            events.push(("cuts on promotion", 1));
        }
        if mix == Mix::Everything {
            demand("logs shortened", self.logs_shortened, decks);
            demand("times held by partitions", self.times_held_by_partitions, decks);
            demand("connections reset", self.connections_reset, decks);
            demand("acknowledged without a quorum", self.acknowledged_without_quorum, decks);
            let each_deck = [
                "clean restarts",
                "elections from the ELR",
                "elections of the longest log",
                "fences for silence",
                "voters refilled",
            ];
            events.extend(each_deck.map(|name| (name, decks)));
            if faults >= FAULTS_FOR_RARITIES {
                events.push(("cuts in recovery", 1));
            }
        }
        events.into_iter().for_each(|(name, least)| demand(name, self.events[name], least));
        bars
    }
}

#[test]
fn a_run_in_which_the_faults_did_nothing_falls_short() {
    let events = EVENTS.iter().map(|&(name, _)| (name, 0)).collect();
    let shortfalls =
        Figures { faults: 500, events, ..Default::default() }.shortfalls(Mix::Everything);
    for name in ["WipedVoter", "elections from the ELR", "elections of the longest log"] {
        assert!(shortfalls.iter().any(|line| line.starts_with(name)), "{name}");
    }
}
