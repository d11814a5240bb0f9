//! The topics that a group's members want, by name and by pattern.

use std::collections::{BTreeMap, BTreeSet};

use metadata::Image;
use regex::bytes::Regex;

use super::pattern;
use crate::groups::TopicNews;
use crate::stored::{Key, Profile, StoredPattern};
use crate::tally::Tally;
use crate::{Name, Step};

#[derive(Clone, Default)]
pub struct Subscriptions {
    names: Tally,
    patterns: BTreeMap<String, Pattern>,
}

#[derive(Clone)]
struct Pattern {
    /// `None` for one that is too large to keep.
    compiled: Option<Regex>,
    member_count: usize,
    /// `None` until it has been resolved and stored.
    topics: Option<BTreeSet<Name>>,
}

impl Pattern {
    /// A stored one that this release cannot read matches nothing.
    fn matcher(&self, regex: &str) -> impl Fn(&str) -> bool + use<> {
        let compiled = self.compiled.clone().or_else(|| pattern::compile(regex).ok());
        move |name| compiled.as_ref().is_some_and(|it| it.is_match(name.as_bytes()))
    }

    fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().flatten().map(|name| &**name)
    }

    /// Looks at all topics afresh, and stores the result if it is new.
    fn resolve(&mut self, group_id: &str, regex: &str, step: &mut Step<'_>) {
        let matches = self.matcher(regex);
        let topics = step.image.topic_ids.keys().filter(|name| matches(name)).cloned();
        let topics = Some(topics.collect());
        if self.topics != topics {
            self.topics = topics;
            self.store(group_id, regex, step);
        }
    }

    fn store(&self, group_id: &str, regex: &str, step: &mut Step<'_>) {
        let stored = StoredPattern {
            topics: self.topics().map(str::to_owned).collect(),
            metadata_offset: step.image.offset as i64,
            resolved_ms: step.wall_ms,
        };
        step.out.journal.put(group_id, Key::Pattern { regex }, &stored);
    }
}

impl Subscriptions {
    pub(super) fn add(&mut self, profile: &Profile) {
        profile.topic_names.iter().for_each(|name| self.names.add(name));
        if let Some(text) = &profile.topic_regex {
            let new = || Pattern {
                compiled: pattern::compile_to_keep(text),
                member_count: 0,
                topics: None,
            };
            self.patterns.entry(text.clone()).or_insert_with(new).member_count += 1;
        }
    }

    pub(super) fn remove(&mut self, profile: &Profile) {
        profile.topic_names.iter().for_each(|name| self.names.remove(name));
        if let Some(pattern) = profile.topic_regex.as_ref().and_then(|it| self.patterns.get_mut(it))
        {
            pattern.member_count -= 1;
        }
    }

    pub(super) fn restore_pattern(&mut self, regex: &str, stored: StoredPattern) {
        if let Some(pattern) = self.patterns.get_mut(regex) {
            pattern.topics = Some(stored.topics.into_iter().map(Name::from).collect());
        }
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        self.patterns.keys().map(String::as_str)
    }

    /// Resolves the patterns that are new, and drops those that no member has any more.
    pub(super) fn store_patterns(&mut self, group_id: &str, step: &mut Step<'_>) {
        self.patterns.retain(|regex, pattern| {
            if pattern.member_count == 0 {
                step.out.journal.delete(group_id, Key::Pattern { regex });
            } else if pattern.topics.is_none() {
                pattern.resolve(group_id, regex, step);
            }
            pattern.member_count > 0
        });
    }

    /// Brings the patterns up to date, and says whether the news may concern the group.
    pub(super) fn follow(&mut self, group_id: &str, news: &TopicNews, step: &mut Step<'_>) -> bool {
        let TopicNews::Of(names) = news else {
            self.patterns.iter_mut().for_each(|(regex, it)| it.resolve(group_id, regex, step));
            return true;
        };
        let mut is_concerned = names.iter().any(|name| self.names.count(name) > 0);
        for (regex, pattern) in &mut self.patterns {
            let matches = pattern.matcher(regex);
            let matching: Vec<_> = names.iter().filter(|name| matches(name)).collect();
            is_concerned |= !matching.is_empty();
            let (topics, mut is_changed) = (pattern.topics.get_or_insert_default(), false);
            for name in matching {
                is_changed |= match step.image.topic_ids.contains_key(name) {
                    true => topics.insert(name.clone()),
                    false => topics.remove(name),
                };
            }
            if is_changed {
                pattern.store(group_id, regex, step);
            }
        }
        is_concerned
    }

    /// Some may not exist.
    pub fn topics(&self) -> BTreeSet<&str> {
        self.names.names().chain(self.patterns.values().flat_map(Pattern::topics)).collect()
    }

    pub(super) fn topics_of<'a>(&'a self, profile: &'a Profile) -> BTreeSet<&'a str> {
        let matched = self.pattern_of(profile).into_iter().flat_map(Pattern::topics);
        profile.topic_names.iter().map(String::as_str).chain(matched).collect()
    }

    pub(super) fn covers(&self, profile: &Profile, topic: &str) -> bool {
        let matched = || self.pattern_of(profile).and_then(|pattern| pattern.topics.as_ref());
        profile.topic_names.binary_search_by_key(&topic, |name| name).is_ok()
            || matched().is_some_and(|topics| topics.contains(topic))
    }

    fn pattern_of(&self, profile: &Profile) -> Option<&Pattern> {
        self.patterns.get(profile.topic_regex.as_ref()?)
    }

    /// Of all that an assignor knows about the topics. It is stored, so it is FNV-1a for ever.
    pub(super) fn hash(&self, image: &Image) -> i64 {
        let topics = self.topics().into_iter().filter_map(|name| image.topic_named(name));
        let numbers = topics.flat_map(|topic| [topic.id.0, topic.partitions.len() as u128]);
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        numbers.flat_map(u128::to_be_bytes).fold(0xcbf2_9ce4_8422_2325, mix) as i64
    }
}
