//! Planning where replicas go, so that brokers hold equal numbers, racks are spanned and little moves.

use std::collections::{BTreeMap, BTreeSet};

use crate::Place;

/// Each partition's replicas, with the preferred leader first.
pub type Assignment = BTreeMap<Place, Vec<i32>>;

/// Every registered broker, with its rack.
pub type Racks = BTreeMap<i32, Option<String>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "partition {}-{} has {replicas} replicas, and too few brokers that are up would be left for them; \
     add a broker first", place.0, place.1
)]
pub struct TooFewBrokers {
    pub place: Place,
    pub replicas: usize,
}

struct Row<'a> {
    place: &'a Place,
    old: &'a [i32],
    new: Vec<i32>,
}

struct Planner<'a> {
    racks: &'a Racks,
    rows: Vec<Row<'a>>,
    /// Of the brokers that may take replicas.
    loads: BTreeMap<i32, usize>,
}

/// Evens out replicas and preferred leaders over `targets`. Other brokers keep what they have.
pub fn balance(now: &Assignment, racks: &Racks, targets: &BTreeSet<i32>) -> Assignment {
    let mut planner = Planner::new(now, racks, targets);
    planner.span_racks();
    planner.level(|_, _| true);
    planner.level_leaders(|_| true);
    planner.finish()
}

/// Moves every replica of `leaving` to one of `targets`. Others move only to keep those even, if they were.
pub fn drain(
    now: &Assignment,
    racks: &Racks,
    targets: &BTreeSet<i32>,
    leaving: i32,
) -> Result<Assignment, TooFewBrokers> {
    let mut planner = Planner::new(now, racks, targets);
    planner.loads.remove(&leaving);
    let was_even = planner.spread() <= 1;
    for row in 0..planner.rows.len() {
        let Row { place, new, .. } = &planner.rows[row];
        if new.contains(&leaving) {
            let lack = || TooFewBrokers { place: (*place).clone(), replicas: new.len() };
            let to = planner.best_for(row, leaving).ok_or_else(lack)?;
            planner.shift(row, leaving, to);
        }
    }
    planner.level(|row, id| !row.old.contains(&id));
    planner.level(|_, _| was_even);
    planner.level_leaders(|row| row.old != row.new);
    Ok(planner.finish())
}

impl<'a> Planner<'a> {
    fn new(now: &'a Assignment, racks: &'a Racks, targets: &BTreeSet<i32>) -> Self {
        let mut sizes = BTreeMap::<&str, i64>::new();
        now.keys().for_each(|(topic, _)| *sizes.entry(topic).or_default() += 1);
        let mut rows =
            Vec::from_iter(now.iter().map(|(place, old)| Row { place, old, new: old.clone() }));
        // Moves are taken from the front, so each topic has its share there.
        rows.sort_by_key(|row| ((2 * i64::from(row.place.1) + 1) << 20) / sizes[&*row.place.0]);
        let mut loads = BTreeMap::from_iter(targets.iter().map(|&id| (id, 0)));
        now.values().flatten().for_each(|&id| _ = loads.entry(id).and_modify(|load| *load += 1));
        Self { racks, rows, loads }
    }

    fn spread(&self) -> usize {
        let loads = || self.loads.values();
        loads().max().zip(loads().min()).map_or(0, |(most, least)| most - least)
    }

    /// How many racks a partition would span with `to` in the place of `from`.
    fn span(&self, row: usize, from: i32, to: i32) -> usize {
        let replicas = &self.rows[row].new;
        let rack =
            |&id: &i32| self.racks.get(if id == from { &to } else { &id }).and_then(Option::as_ref);
        (0..replicas.len())
            .filter(|&at| replicas[..at].iter().all(|it| rack(it) != rack(&replicas[at])))
            .count()
    }

    /// The emptiest of the brokers with which the partition spans the most racks.
    fn best_for(&self, row: usize, from: i32) -> Option<i32> {
        let others = self.loads.iter().filter(|(id, _)| !self.rows[row].new.contains(id));
        others
            .min_by_key(|&(&to, &load)| (std::cmp::Reverse(self.span(row, from, to)), load))
            .map(|(&to, _)| to)
    }

    fn shift(&mut self, row: usize, from: i32, to: i32) {
        self.rows[row].new.iter_mut().filter(|id| **id == from).for_each(|id| *id = to);
        self.loads.entry(from).and_modify(|load| *load -= 1);
        self.loads.entry(to).and_modify(|load| *load += 1);
    }

    /// A partition's replicas on brokers that take part, the fullest first.
    fn sources(&self, row: usize) -> Vec<i32> {
        let mut ids = Vec::from_iter(
            self.rows[row].new.iter().copied().filter(|id| self.loads.contains_key(id)),
        );
        ids.sort_by_key(|id| std::cmp::Reverse(self.loads[id]));
        ids
    }

    fn span_racks(&mut self) {
        for row in 0..self.rows.len() {
            for from in self.sources(row) {
                if let Some(to) = self
                    .best_for(row, from)
                    .filter(|&to| self.span(row, from, to) > self.span(row, from, from))
                {
                    self.shift(row, from, to);
                }
            }
        }
    }

    /// Brokers above the mean give to those below first, so that no replica's move is made up for by
    /// another's. Only racks can leave work for the last stage.
    fn level(&mut self, may_move: impl Fn(&Row<'_>, i32) -> bool) {
        let (total, count) = (self.loads.values().sum::<usize>(), self.loads.len().max(1));
        let (low, high) = (total / count, total.div_ceil(count));
        for (above, below) in [(high, low), (high, high), (low, low), (0, usize::MAX)] {
            let mut has_moved = true;
            while std::mem::take(&mut has_moved) {
                for row in 0..self.rows.len() {
                    for from in self.sources(row) {
                        if self.loads[&from] > above
                            && may_move(&self.rows[row], from)
                            && let Some(to) = self.best_for(row, from)
                            && self.loads[&to] < below.min(self.loads[&from] - 1)
                            && self.span(row, from, to) >= self.span(row, from, from)
                        {
                            self.shift(row, from, to);
                            has_moved = true;
                        }
                    }
                }
            }
        }
    }

    /// It only changes the order of replicas, which moves no data.
    fn level_leaders(&mut self, may_change: impl Fn(&Row<'_>) -> bool) {
        let mut led = BTreeMap::from_iter(self.loads.keys().map(|&id| (id, 0usize)));
        self.rows
            .iter()
            .filter_map(|row| row.new.first())
            .for_each(|&id| _ = led.entry(id).and_modify(|it| *it += 1));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for row in self.rows.iter_mut().filter(|row| may_change(row)) {
                let counts =
                    row.new.iter().enumerate().filter_map(|(at, id)| Some((*led.get(id)?, at)));
                if let Some(((fewest, at), &first)) =
                    counts.min().zip(row.new.first().and_then(|id| led.get(id)))
                    && first > fewest + 1
                {
                    led.extend([(row.new[0], first - 1), (row.new[at], fewest + 1)]);
                    row.new.swap(0, at);
                    has_changed = true;
                }
            }
        }
    }

    /// The partitions that change.
    fn finish(self) -> Assignment {
        self.rows
            .into_iter()
            .filter(|row| row.old != row.new)
            .map(|row| (row.place.clone(), row.new))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BROKERS: i32 = 6;

    /// Partitions of one to three replicas, on the first so many brokers.
    fn assignments() -> impl Strategy<Value = Assignment> {
        (3..=BROKERS).prop_flat_map(|used| {
            let replicas =
                proptest::sample::subsequence(Vec::from_iter(0..used), 1..=3).prop_shuffle();
            let places = (0..).map(|index| (format!("t{}", index % 3), index / 3));
            proptest::collection::vec(replicas, 1..60)
                .prop_map(move |all| places.clone().zip(all).collect())
        })
    }

    fn racks(count: i32) -> Racks {
        (0..BROKERS).map(|id| (id, (count > 0).then(|| (id % count).to_string()))).collect()
    }

    fn loads(assignment: &Assignment) -> Vec<usize> {
        (0..BROKERS).map(|id| assignment.values().filter(|it| it.contains(&id)).count()).collect()
    }

    fn after(now: &Assignment, plan: &Assignment) -> (Assignment, usize) {
        let moved = plan
            .iter()
            .flat_map(|(place, new)| new.iter().filter(|id| !now[place].contains(id)))
            .count();
        for (place, new) in plan {
            assert_eq!(BTreeSet::from_iter(new).len(), now[place].len());
        }
        (now.clone().into_iter().chain(plan.clone()).collect(), moved)
    }

    fn spread(loads: &[usize]) -> usize {
        loads.iter().max().unwrap() - loads.iter().min().unwrap()
    }

    fn span(replicas: &[i32], racks: &Racks) -> usize {
        BTreeSet::from_iter(replicas.iter().map(|id| &racks[id])).len()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_balance_is_even_with_the_fewest_moves_and_then_stays(now in assignments()) {
            let all = (0..BROKERS).collect();
            let (new, moved) = after(&now, &balance(&now, &racks(0), &all));
            let (mut before, mut even) = (loads(&now), loads(&new));
            before.sort();
            even.sort();
            prop_assert!(even[even.len() - 1] - even[0] <= 1, "{even:?}");
            prop_assert_eq!(moved, before.iter().zip(&even).map(|(old, new)| old.saturating_sub(*new)).sum::<usize>());
            prop_assert_eq!(balance(&new, &racks(0), &all), Assignment::new());
        }

        #[test]
        fn a_balance_spans_all_the_racks_that_it_can(now in assignments(), count in 2..=3) {
            let (racks, all) = (racks(count), (0..BROKERS).collect());
            let (new, _) = after(&now, &balance(&now, &racks, &all));
            for replicas in new.values() {
                prop_assert_eq!(span(replicas, &racks), replicas.len().min(count as usize));
            }
            let loads = loads(&new);
            for (one, other) in (0..BROKERS).flat_map(|one| (0..BROKERS).map(move |other| (one, other))) {
                prop_assert!(one % count != other % count || loads[one as usize] <= loads[other as usize] + 1, "{loads:?}");
            }
            prop_assert_eq!(balance(&new, &racks, &all), Assignment::new());
        }

        #[test]
        fn a_drain_moves_one_brokers_replicas_and_narrows_no_span(now in assignments(), count in 0..=3) {
            let racks = racks(count);
            let (new, moved) = after(&now, &drain(&now, &racks, &(0..BROKERS).collect(), 0).unwrap());
            prop_assert_eq!(loads(&new)[0], 0);
            prop_assert!(moved == loads(&now)[0] || spread(&loads(&now)[1..]) <= 1);
            prop_assert!(now.iter().all(|(place, old)| span(&new[place], &racks) >= span(old, &racks)));
        }
    }

    #[test]
    fn a_drain_keeps_even_brokers_even_though_its_own_replicas_have_no_choice() {
        let lists: [&[i32]; 6] = [&[0, 1, 2], &[0, 1, 2], &[0, 1, 2], &[3], &[3], &[3]];
        let now = Assignment::from_iter(
            (0..).zip(lists).map(|(index, it)| (("t".into(), index), it.to_vec())),
        );
        let (new, moved) = after(&now, &drain(&now, &racks(0), &[0, 1, 2, 3].into(), 0).unwrap());
        assert_eq!((&loads(&new)[..4], moved), (&[0, 4, 4, 4][..], 5));
    }

    #[test]
    fn a_drain_is_refused_where_too_few_brokers_are_left() {
        let now = Assignment::from([(("t".into(), 0), vec![0, 1, 2])]);
        let refused = drain(&now, &racks(0), &[0, 1, 2].into(), 0);
        assert_eq!(refused, Err(TooFewBrokers { place: ("t".into(), 0), replicas: 3 }));
    }

    #[test]
    fn preferred_leaders_are_evened_out_without_a_move() {
        let now = Assignment::from_iter((0..9).map(|index| (("t".into(), index), vec![0, 1, 2])));
        let (new, moved) = after(&now, &balance(&now, &racks(0), &[0, 1, 2].into()));
        assert_eq!(
            ([0, 1, 2].map(|id| new.values().filter(|it| it[0] == id).count()), moved),
            ([3; 3], 0)
        );
    }
}
