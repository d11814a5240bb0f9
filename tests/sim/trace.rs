//! One run's record: its time, its log, what it counted, what went wrong, and a hash of it all.
//!
//! A run has a thread to itself, so the record is that thread's. Nodes' log lines and panics find
//! it there.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Once};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::cues::Cue;
use crate::history::ALARMS;
use crate::machine::Life;

const KEPT_LINES: usize = 60;

#[derive(Default)]
pub struct Trace {
    pub now_ms: u64,
    pub hasher: DefaultHasher,
    pub counts: BTreeMap<String, u64>,
    pub failures: Vec<String>,
    /// The last lines up to the first failure.
    pub lines: VecDeque<String>,
    is_verbose: bool,
    /// The process that is running.
    speaker: Option<Arc<Life>>,
    cues: Vec<(i32, Cue)>,
}

thread_local!(static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) });

fn with<T: Default>(act: impl FnOnce(&mut Trace) -> T) -> T {
    TRACE.with_borrow_mut(|trace| trace.as_mut().map(act).unwrap_or_default())
}

/// Records `run`. A panic anywhere in it is a failure.
pub fn record(is_verbose: bool, run: impl FnOnce()) -> Trace {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        tracing::subscriber::set_global_default(Listener).unwrap();
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match with(|_| true) {
            true => fail(format_args!("{}", panic.to_string().replace('\n', " "))),
            false => usual(panic),
        }));
    });
    TRACE.set(Some(Trace { is_verbose, ..Trace::default() }));
    let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    let mut trace = TRACE.take().unwrap();
    if ended.is_err() && trace.failures.is_empty() {
        trace.failures.push("the run ended in a panic".into());
    }
    trace
}

impl Trace {
    /// What a process does between its death and the end of its turn never happened.
    fn is_muted(&self) -> bool {
        self.speaker.as_ref().is_some_and(|life| life.is_over())
    }

    fn write(&mut self, text: fmt::Arguments<'_>) {
        let speaker = self.speaker.as_ref().map_or(0, |life| life.machine);
        let speaker = if speaker == 0 { "--".into() } else { format!("n{speaker}") };
        let line = format!("{:3}.{:03} {speaker} {text}", self.now_ms / 1000, self.now_ms % 1000);
        self.hasher.write(line.as_bytes());
        if self.is_verbose {
            println!("{line}");
        }
        if self.failures.is_empty() {
            if self.lines.len() == KEPT_LINES {
                self.lines.pop_front();
            }
            self.lines.push_back(line);
        }
    }
}

pub fn now_ms() -> u64 {
    with(|trace| trace.now_ms)
}

pub fn advance(by_ms: u64) {
    with(|trace| trace.now_ms += by_ms);
}

pub fn speak_as(life: Option<&Arc<Life>>) {
    with(|trace| trace.speaker = life.cloned());
}

pub fn note(text: fmt::Arguments<'_>) {
    with(|trace| trace.write(text));
}

pub fn hash(bytes: &[u8]) {
    with(|trace| {
        trace.hasher.write_u64(trace.now_ms);
        trace.hasher.write(bytes);
    });
}

pub fn count(what: impl fmt::Display, times: u64) {
    with(|trace| *trace.counts.entry(what.to_string()).or_default() += times);
}

pub fn fail(why: fmt::Arguments<'_>) {
    with(|trace| {
        if !trace.is_muted() {
            trace.write(format_args!("FAILURE: {why}"));
            trace.failures.push(why.to_string());
        }
    });
}

pub fn has_failed() -> bool {
    with(|trace| !trace.failures.is_empty())
}

/// What nodes have said since the last call.
pub fn take_cues() -> Vec<(i32, Cue)> {
    with(|trace| std::mem::take(&mut trace.cues))
}

fn hear(line: &str) {
    let Some(machine) = with(|trace| {
        let machine = trace.speaker.as_ref().filter(|_| !trace.is_muted())?.machine;
        trace.write(format_args!("{line}"));
        Some(machine)
    }) else {
        return;
    };
    for cue in Cue::in_line(line) {
        count(format_args!("path: {cue:?}"), 1);
        with(|trace| trace.cues.push((machine, cue)));
    }
    if ALARMS.iter().any(|alarm| line.contains(alarm)) {
        fail(format_args!("node {machine} says: {line}"));
    }
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tidemark") && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line(String::new());
        event.record(&mut line);
        hear(&line.0);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

struct Line(String);

impl Visit for Line {
    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        write!(self.0, "{value:?}").unwrap();
    }
}
