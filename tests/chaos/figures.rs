//! What a run really did. A run without faults proves nothing unless it did enough.

use std::collections::BTreeMap;
use std::fs;

use crate::killer::Death;
use crate::plan::{Moment, Target};
use crate::run::Run;

/// In a shorter run, the rarer events may fail to come by chance.
const KILLS_FOR_VARIETY: usize = 60;

#[derive(Debug)]
#[expect(dead_code, reason = "some are only printed")]
pub struct Figures {
    kills: usize,
    by_target: BTreeMap<Target, usize>,
    by_moment: BTreeMap<Moment, usize>,
    with_writes_in_flight: usize,
    /// The victim had been sent a batch, and never answered it.
    leaders_killed_owing_a_reply: usize,
    killed_while_starting: usize,
    with_two_nodes_down: usize,
    records_acknowledged: usize,
    records_consumed: usize,
    consumed_from_followers: usize,
    visible_ends_checked: usize,
    segments: usize,
    recoveries: usize,
    cuts_on_promotion: usize,
    cuts_by_followers: usize,
    settle_timeouts: usize,
    elections_from_the_elr: usize,
    elections_of_the_longest_log: usize,
}

impl Figures {
    pub fn of(run: &Run) -> Self {
        let deaths =
            |holds: &dyn Fn(&Death) -> bool| run.deaths.iter().filter(|it| holds(it)).count();
        let lines = |text| run.cluster.sandbox.lines_with(text).len();
        let histories = || run.histories.iter().map(|(_, history)| history);
        let owed_a_reply = |death: &Death| {
            let mut of_victim = run.interruptions.iter().filter(|it| it.broker == death.node);
            of_victim.any(|it| (it.sent_at..it.noticed_at).contains(&death.at))
        };
        Self {
            kills: run.deaths.len(),
            by_target: tally(run.deaths.iter().map(|death| death.kill.target)),
            by_moment: tally(run.deaths.iter().map(|death| death.kill.moment)),
            with_writes_in_flight: deaths(&|it| it.writers_in_flight > 0),
            leaders_killed_owing_a_reply: deaths(&|it| {
                it.kill.target == Target::Leader && owed_a_reply(it)
            }),
            killed_while_starting: deaths(&|it| it.was_starting),
            with_two_nodes_down: deaths(&|it| it.nodes_down > 1),
            records_acknowledged: histories().map(|it| it.acknowledged.len()).sum(),
            records_consumed: histories().flat_map(|it| &it.consumed).map(Vec::len).sum(),
            consumed_from_followers: run.consumed_from_followers,
            visible_ends_checked: histories().map(|it| it.visible_ends.len()).sum(),
            segments: segments(run),
            recoveries: lines("log(s) after an unclean shutdown"),
            cuts_on_promotion: lines("on becoming leader"),
            cuts_by_followers: lines(" ends epoch "),
            settle_timeouts: lines("the ISR did not report"),
            elections_from_the_elr: lines("from the ELR"),
            elections_of_the_longest_log: lines("its log is the longest"),
        }
    }

    pub fn assert_enough(&self, kills: usize) {
        let on = |target| self.by_target.get(&target).copied().unwrap_or(0);
        assert_eq!((self.kills, self.with_writes_in_flight), (kills, kills));
        assert!(on(Target::Leader) >= kills / 4 * 2);
        assert!(on(Target::ActiveController) >= kills / 4);
        assert!(on(Target::Any) >= kills / 4);
        if kills < KILLS_FOR_VARIETY {
            return;
        }
        // A writer may be between two batches just as the signal lands.
        assert!(self.leaders_killed_owing_a_reply * 2 >= on(Target::Leader));
        assert!(self.with_two_nodes_down > 0);
        assert!(self.records_acknowledged > kills * 10);
        assert!(self.records_consumed * 2 > self.records_acknowledged);
        assert!(self.consumed_from_followers * 4 > self.records_consumed);
        assert!(self.visible_ends_checked > kills);
        assert!(self.segments > 24, "the logs must roll");
        assert!(self.recoveries > kills / 4);
        assert!(self.cuts_by_followers > 0, "some dead leader must have been ahead");
    }
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Over all replicas.
fn segments(run: &Run) -> usize {
    let dirs = run.histories.iter().flat_map(|(partition, history)| {
        history.replicas.keys().map(|&id| run.cluster.data_dir(id).join(partition.to_string()))
    });
    let files = dirs.flat_map(fs::read_dir).flatten().flatten();
    files.filter(|file| file.path().extension().is_some_and(|it| it == "log")).count()
}
