//! All that has been promised of one partition: each batch that any replica has shown as committed.

use std::collections::BTreeMap;

use super::keys::Keys;
use crate::machine::{Life, Mark, StoredLog};
use crate::setup::{is_compacted, is_trimmed};
use crate::trace;

pub struct Ledger {
    pub may_be_trimmed: bool,
    has_retention: bool,
    /// The highest start that an operator has asked for.
    pub asked_start: i64,
    /// Only a compacted partition has them.
    pub keys: Option<Keys>,
    /// What compaction had made of each process's log when it was last checked.
    compacted: BTreeMap<u64, Vec<Mark>>,
    /// By first offset. Retention can take a batch before it is ever shown.
    batches: BTreeMap<i64, Mark>,
    pub start: i64,
    /// How far each process's log has been compared.
    compared: BTreeMap<u64, i64>,
    /// How far each has been found to hold every batch.
    held: BTreeMap<u64, i64>,
    /// The process that has led in each epoch, and its machine.
    leaders: BTreeMap<i32, (u64, i32)>,
}

impl Ledger {
    pub fn new(topic: &str, has_retention: bool) -> Self {
        let (batches, compared, held, leaders, compacted) = Default::default();
        let (may_be_trimmed, keys) = (is_trimmed(topic), is_compacted(topic).then(Keys::default));
        let (has_retention, asked_start, start) = (has_retention && may_be_trimmed, 0, 0);
        Self {
            may_be_trimmed,
            has_retention,
            asked_start,
            keys,
            compacted,
            batches,
            start,
            compared,
            held,
            leaders,
        }
    }

    /// No log may start beyond it.
    pub fn max_start(&self) -> i64 {
        if self.has_retention { i64::MAX } else { self.asked_start }
    }

    /// Holds the records of a log against the committed ones, if compaction has changed it.
    pub fn check_keys(&mut self, life: &Life, log: &StoredLog) -> Result<(), String> {
        let mut marks = self.keys.as_ref().map_or(Vec::new(), |_| log.between(0, i64::MAX));
        if marks.iter().any(|mark| mark.is_hole) {
            return Ok(());
        }
        marks.retain(|mark| mark.is_compacted);
        let Some(end) = marks.last().map(|last| last.end) else { return Ok(()) };
        if self.compacted.insert(life.number, marks.clone()) == Some(marks) {
            return Ok(());
        }
        // To compact records, or to replace others by them, is to show them as committed.
        self.note_shown(life, log, 0, end)?;
        let (held, start) = (log.records(0, i64::MAX), self.start.max(self.asked_start));
        let needed_end = self.keys.as_ref().map_or(Ok(0), |keys| keys.check(&held, start))?;
        self.note_shown(life, log, 0, needed_end)
    }

    /// The first committed offset that the process lacks, of those since it was last asked and the
    /// very last.
    pub fn lacked_by(&mut self, life: &Life, log: &StoredLog) -> Option<i64> {
        let last = self.last()?;
        let from = self.held.insert(life.number, last.base).unwrap_or(0);
        let mut due = self.batches.range(from..).map(|(_, &mark)| mark);
        let is_lacked = |mark: &Mark| !log.has_passed(*mark) || log.start() > self.max_start();
        due.find(is_lacked).map(|mark| mark.base)
    }

    /// Whether that batch is a committed one, as it was written or as compaction left it.
    pub fn has(&self, mark: Mark) -> bool {
        self.batches.get(&mark.base) == Some(&mark) || (mark.is_compacted && mark.end <= self.end())
    }

    pub fn last(&self) -> Option<Mark> {
        self.batches.values().next_back().copied()
    }

    pub fn end(&self) -> i64 {
        let unseen_below = self.keys.as_ref().map_or(0, |keys| keys.unseen_below);
        self.last().map_or(0, |last| last.end).max(self.start).max(unseen_below)
    }

    pub fn note_leader(&mut self, epoch: i32, life: &Life) -> Result<(), String> {
        match *self.leaders.entry(epoch).or_insert((life.number, life.machine)) {
            (number, _) if number == life.number => Ok(()),
            (_, first) => {
                Err(format!("brokers {first} and {} both led epoch {epoch}", life.machine))
            }
        }
    }

    pub fn note_start(&mut self, life: &Life, start: i64) -> Result<(), String> {
        if start > self.max_start() {
            let broker = life.machine;
            return Err(format!("broker {broker} has deleted the records below offset {start}"));
        }
        self.start = self.start.max(start);
        Ok(())
    }

    /// That process has said that its log is committed from `start` to `end`.
    pub fn note_shown(
        &mut self,
        life: &Life,
        log: &StoredLog,
        start: i64,
        end: i64,
    ) -> Result<(), String> {
        self.note_start(life, start.max(log.start()))?;
        let broker = life.machine;
        if log.end() < end && end > self.start {
            return Err(format!("broker {broker} showed offset {} and does not have it", end - 1));
        }
        let compared = self.compared.entry(life.number).or_default();
        let marks = log.between((*compared).min(end - 1), end);
        *compared = end.max(*compared);
        for mark in marks.into_iter().filter(|mark| !mark.is_hole) {
            let overlapping = self.batches.range(..mark.end).rev().map(|(_, &it)| it);
            let overlapping = Vec::from_iter(overlapping.take_while(|it| it.end > mark.base));
            let may_differ = mark.is_compacted && self.keys.is_some();
            let differs =
                |it: &&Mark| if may_differ { it.epoch != mark.epoch } else { **it != mark };
            if let Some(promised) = overlapping.iter().find(differs) {
                return Err(format!(
                    "broker {broker} shows another batch at committed offset {}: of epoch {}, and \
                     not {}",
                    mark.base, mark.epoch, promised.epoch
                ));
            }
            if overlapping.iter().map(|it| it.end - it.base).sum::<i64>() >= mark.end - mark.base {
                continue;
            }
            if let Some(keys) = &mut self.keys {
                keys.learn(log.records(mark.base, mark.end));
                if may_differ {
                    trace::count("batches compacted before they were shown", 1);
                    keys.unseen_below = mark.end.max(keys.unseen_below);
                    continue;
                }
            }
            self.batches.insert(mark.base, mark);
        }
        Ok(())
    }
}
