//! A group's offsets in one topic.

use std::collections::BTreeMap;

use crate::stored::Committed;

/// Enough that the map of a large topic stays cached, and few enough for an insertion to be cheap.
const PAGE_PARTITIONS: i32 = 64;

/// In sorted pages, none of them empty. A group mostly has all of a topic's partitions, and then a
/// commit touches no memory but its own offset's.
#[derive(Default)]
pub struct Partitions(BTreeMap<i32, Vec<(i32, Committed)>>);

fn place_in(page: &[(i32, Committed)], index: i32) -> Result<usize, usize> {
    let usual = index.rem_euclid(PAGE_PARTITIONS) as usize;
    match page.get(usual) {
        Some(&(found, _)) if found == index => Ok(usual),
        _ => page.binary_search_by_key(&index, |&(index, _)| index),
    }
}

impl Partitions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(i32, Committed)> {
        self.0.values().flatten()
    }

    pub fn get(&self, index: i32) -> Option<&Committed> {
        let page = self.0.get(&index.div_euclid(PAGE_PARTITIONS))?;
        Some(&page[place_in(page, index).ok()?].1)
    }

    pub fn set(&mut self, index: i32, committed: Committed) {
        let page = self.0.entry(index.div_euclid(PAGE_PARTITIONS)).or_default();
        match place_in(page, index) {
            Ok(place) => page[place].1 = committed,
            Err(place) => page.insert(place, (index, committed)),
        }
    }

    pub fn remove(&mut self, index: i32) -> Option<Committed> {
        let number = index.div_euclid(PAGE_PARTITIONS);
        let page = self.0.get_mut(&number)?;
        let (_, removed) = page.remove(place_in(page, index).ok()?);
        if page.is_empty() {
            self.0.remove(&number);
        }
        Some(removed)
    }

    pub fn retain(&mut self, mut stays: impl FnMut(i32, &Committed) -> bool) {
        self.0.retain(|_, page| {
            page.retain(|(index, committed)| stays(*index, committed));
            !page.is_empty()
        });
    }
}

#[test]
fn partitions_are_found_and_listed_in_order_however_they_came() {
    let committed = |index: i32| Committed { commit_ms: index.into(), ..Default::default() };
    let mut partitions = Partitions::default();
    for index in (0..400).map(|turn| turn * 37 % 200).chain([i32::MAX, -1]) {
        partitions.set(index, committed(index));
    }
    assert!(partitions.remove(i32::MAX).is_some() && partitions.remove(i32::MAX).is_none());
    partitions.retain(|index, _| index >= 0 && index % 50 != 7);
    let kept = Vec::from_iter((0..200).filter(|index| index % 50 != 7));
    assert_eq!(Vec::from_iter(partitions.iter().map(|&(index, _)| index)), kept);
    for index in -1..300 {
        assert_eq!(partitions.get(index).cloned(), kept.contains(&index).then(|| committed(index)));
    }
    assert!(kept.into_iter().all(|index| partitions.remove(index).is_some()));
    assert!(partitions.is_empty());
}
