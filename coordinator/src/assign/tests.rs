//! What the assignors promise, on seeded random groups.

use std::collections::BTreeSet;

use metadata::settings::Assignor::{self, Range, Uniform};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::{PartitionId, Uuid};

use super::{Problem, Subscriber, assign};

type Targets = Vec<Vec<PartitionId>>;

/// Topic `n` has the id `n`. Members beyond `previous` are new.
fn run(
    assignor: Assignor,
    sizes: &[usize],
    wants: &[BTreeSet<usize>],
    previous: &Targets,
) -> Targets {
    let distinct = Vec::from_iter(BTreeSet::from_iter(wants));
    let members = wants.iter().enumerate().map(|(at, wanted)| Subscriber {
        subscription: distinct.binary_search(&wanted).unwrap(),
        instance_id: None,
        previous: previous.get(at).map_or(&[], |it| it),
    });
    let problem = Problem {
        topics: (0..).map(Uuid).zip(sizes.iter().copied()).collect(),
        subscriptions: distinct.iter().map(|it| it.iter().copied().collect()).collect(),
        members: members.collect(),
    };
    let targets = assign(assignor, &problem);
    let mut given = targets.concat();
    given.sort_unstable();
    let read = BTreeSet::from_iter(wants.iter().flatten());
    let all = read.into_iter().flat_map(|&topic| {
        (0..sizes[topic] as i32).map(move |index| PartitionId { topic: Uuid(topic as u128), index })
    });
    assert_eq!(given, Vec::from_iter(all), "each partition goes to one member");
    for (target, wanted) in targets.iter().zip(wants) {
        assert!(target.iter().all(|id| wanted.contains(&(id.topic.0 as usize))));
    }
    targets
}

fn alike(members: usize, topics: usize) -> Vec<BTreeSet<usize>> {
    vec![(0..topics).collect(); members]
}

/// The partitions that were taken from a member that is still there.
fn moves(before: &Targets, after: &Targets) -> usize {
    let lost = |(old, new): (&Vec<PartitionId>, &Vec<PartitionId>)| {
        old.iter().filter(|id| !new.contains(id)).count()
    };
    before.iter().zip(after).map(lost).sum()
}

#[test]
fn five_hundred_members_share_five_thousand_partitions() {
    let first = run(Uniform, &[100; 50], &alike(1, 50), &Vec::new());
    let all = run(Uniform, &[100; 50], &alike(500, 50), &first);
    assert!(all.iter().all(|target| target.len() == 10));
    assert_eq!(moves(&all, &run(Uniform, &[100; 50], &alike(501, 50), &all)), 9);
}

#[test]
fn range_orders_static_members_by_instance_id() {
    let members = [None, Some("b"), Some("a")].map(|instance_id| Subscriber {
        subscription: 0,
        instance_id,
        previous: &[],
    });
    let problem = Problem {
        topics: vec![(Uuid(1), 4)],
        subscriptions: vec![vec![0]],
        members: members.into(),
    };
    let indexes = |target: Vec<PartitionId>| target.iter().map(|id| id.index).collect();
    let shares: Vec<Vec<i32>> = assign(Range, &problem).into_iter().map(indexes).collect();
    assert_eq!(shares, [vec![3], vec![2], vec![0, 1]]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn uniform_is_even_and_moves_the_fewest(sizes in vec(1..30usize, 1..5), counts in vec(1..12usize, 2..6)) {
        let (total, mut before) = (sizes.iter().sum::<usize>(), Targets::new());
        for count in counts {
            before.truncate(count);
            let after = run(Uniform, &sizes, &alike(count, sizes.len()), &before);
            let (share, spare) = (total / count, total % count);
            prop_assert!(after.iter().all(|it| (share..=share + 1).contains(&it.len())));
            let excess = Vec::from_iter(before.iter().map(|it| it.len().saturating_sub(share)).filter(|&it| it > 0));
            prop_assert_eq!(moves(&before, &after), excess.iter().sum::<usize>() - spare.min(excess.len()));
            before = after;
        }
    }

    #[test]
    fn uniform_leaves_no_move_that_would_help(
        sizes in vec(1..20usize, 5),
        rounds in vec(vec(btree_set(0..5usize, 0..4), 1..9), 1..4),
    ) {
        let mut before = Targets::new();
        for wants in rounds {
            let after = run(Uniform, &sizes, &wants, &before);
            for (target, id) in after.iter().flat_map(|target| target.iter().map(move |id| (target, id))) {
                let mut readers = after.iter().zip(&wants).filter(|(_, it)| it.contains(&(id.topic.0 as usize)));
                prop_assert!(readers.all(|(other, _)| other.len() + 1 >= target.len()));
            }
            prop_assert_eq!(&run(Uniform, &sizes, &wants, &after), &after, "nothing moves without a cause");
            run(Range, &sizes, &wants, &before);
            before = after;
        }
    }

    #[test]
    fn range_divides_topics_of_one_size_alike(size in 1..40usize, members in 1..12usize) {
        for target in run(Range, &[size, size], &alike(members, 2), &Vec::new()) {
            let (first, second) = target.split_at(target.len() / 2);
            prop_assert!((size / members..=size.div_ceil(members)).contains(&first.len()));
            prop_assert!(first.iter().zip(second).all(|(one, other)| one.index == other.index));
            prop_assert!(first.windows(2).all(|pair| pair[0].index + 1 == pair[1].index));
        }
    }
}
