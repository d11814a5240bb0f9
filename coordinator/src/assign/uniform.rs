//! Gives members equal numbers of partitions, as far as subscriptions allow, and moves the fewest.
//!
//! Members keep what they have; the rest goes to the least loaded; then the most loaded give way
//! until no partition could go to a member with two fewer.

use std::collections::{BTreeMap, BTreeSet};

use protocol::PartitionId;

use super::Problem;

/// A member's number of partitions, and its place in the problem.
type Load = (usize, usize);

struct Sheet<'a> {
    problem: &'a Problem<'a>,
    /// For each member: places in `topics`, with indexes.
    shares: Vec<Vec<(usize, i32)>>,
    /// For each topic, the subscriptions that have it.
    readers: Vec<Vec<usize>>,
    /// For each subscription, its members.
    loads: Vec<BTreeSet<Load>>,
}

pub fn assign(problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let (mut sheet, is_taken) = Sheet::keeping_previous(problem);
    // Topics with little choice come first, so that the others can even out around them.
    let mut topics: Vec<usize> = (0..problem.topics.len()).collect();
    topics.sort_by_cached_key(|&topic| {
        sheet.readers[topic].iter().map(|&it| sheet.loads[it].len()).sum::<usize>()
    });
    for topic in topics {
        for (index, _) in (0..).zip(&is_taken[topic]).filter(|&(_, &is_taken)| !is_taken) {
            if let Some((_, member)) = sheet.least_loaded(topic) {
                sheet.change(member, |share| share.push((topic, index)));
            }
        }
    }
    while sheet.even_out() {}
    let named =
        |(topic, index): (usize, i32)| PartitionId { topic: problem.topics[topic].0, index };
    sheet.shares.into_iter().map(|share| share.into_iter().map(named).collect()).collect()
}

impl<'a> Sheet<'a> {
    /// With which partitions of each topic are taken.
    fn keeping_previous(problem: &'a Problem<'a>) -> (Self, Vec<Vec<bool>>) {
        let mut sheet = Self {
            problem,
            shares: Vec::new(),
            readers: vec![Vec::new(); problem.topics.len()],
            loads: vec![BTreeSet::new(); problem.subscriptions.len()],
        };
        for (subscription, topics) in problem.subscriptions.iter().enumerate() {
            topics.iter().for_each(|&topic| sheet.readers[topic].push(subscription));
        }
        let places: BTreeMap<_, usize> =
            problem.topics.iter().map(|&(id, _)| id).zip(0..).collect();
        let mut is_taken: Vec<_> =
            problem.topics.iter().map(|&(_, size)| vec![false; size]).collect();
        for (at, member) in problem.members.iter().enumerate() {
            let kept = member.previous.iter().filter_map(|id| {
                let topic = *places.get(&id.topic)?;
                problem.subscriptions[member.subscription].binary_search(&topic).ok()?;
                let is_taken = is_taken[topic].get_mut(usize::try_from(id.index).ok()?)?;
                (!std::mem::replace(is_taken, true)).then_some((topic, id.index))
            });
            sheet.shares.push(kept.collect());
            sheet.loads[member.subscription].insert((sheet.shares[at].len(), at));
        }
        (sheet, is_taken)
    }

    fn least_loaded(&self, topic: usize) -> Option<Load> {
        self.readers[topic].iter().filter_map(|&it| self.loads[it].first()).min().copied()
    }

    fn change<T>(&mut self, member: usize, change: impl FnOnce(&mut Vec<(usize, i32)>) -> T) -> T {
        let loads = &mut self.loads[self.problem.members[member].subscription];
        loads.remove(&(self.shares[member].len(), member));
        let result = change(&mut self.shares[member]);
        loads.insert((self.shares[member].len(), member));
        result
    }

    /// Offers each partition once, always from the most loaded member. Says whether any moved.
    fn even_out(&mut self) -> bool {
        let mut unoffered: Vec<usize> = self.shares.iter().map(Vec::len).collect();
        let mut givers: BTreeSet<Load> = unoffered.iter().copied().zip(0..).collect();
        let mut has_moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            while let Some(at) = unoffered[giver].checked_sub(1) {
                unoffered[giver] = at;
                let least = self.least_loaded(self.shares[giver][at].0);
                let Some((fewer, taker)) = least.filter(|&(fewer, _)| fewer + 1 < load) else {
                    continue;
                };
                let partition = self.change(giver, |share| share.swap_remove(at));
                self.change(taker, |share| share.push(partition));
                if givers.remove(&(fewer, taker)) {
                    givers.insert((fewer + 1, taker));
                }
                givers.insert((load - 1, giver));
                has_moved = true;
                break;
            }
        }
        has_moved
    }
}
