//! Which brokers the active controller has heard from. None of this is stored: a new controller
//! gives every unfenced broker a fresh session.
//!
//! A broker that misses heartbeats is probed. If that goes unanswered too, then neither its control
//! thread nor its workers run, and half a session is enough. Clients begin to time out after about a
//! second, and one that then waits on the silent broker for its metadata takes several more to recover.

use std::collections::BTreeMap;
use std::time::Duration;

use metadata::{Broker, BrokerState, Image};
use protocol::BrokerId;

const MIN_DEFAULT_SESSION_MS: u64 = 2000;
const HEARTBEATS_PER_SESSION: u64 = 4;
/// The end of a short session, in which the probe has to be answered.
const PROBE_WINDOW_MS: u64 = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    None,
    /// A probe has gone out at this time, and no answer has come.
    ProbedAt(u64),
    /// This silence gets the whole session.
    Spared,
}

struct Session {
    heard_at_ms: u64,
    length_ms: u64,
    /// The length if a probe goes unanswered.
    short_length_ms: u64,
    doubt: Doubt,
    /// Counts heartbeats, so that one can be told from the last in the same millisecond.
    beats: u64,
    metadata_offset: u64,
    /// The metadata offset by which it had given up its partitions.
    shutdown_offset: Option<u64>,
}

impl Session {
    fn probe_at_ms(&self) -> Option<u64> {
        (self.doubt == Doubt::None && self.short_length_ms < self.length_ms)
            .then(|| self.heard_at_ms + self.short_length_ms - PROBE_WINDOW_MS)
    }

    fn end_ms(&self) -> u64 {
        let whole_ms = self.heard_at_ms + self.length_ms;
        match self.doubt {
            Doubt::ProbedAt(at_ms) => whole_ms.min(at_ms + PROBE_WINDOW_MS),
            Doubt::None | Doubt::Spared => whole_ms,
        }
    }
}

pub struct Sessions {
    /// `broker.session.timeout.ms`, if it is set.
    fixed_length: Option<Duration>,
    live: BTreeMap<BrokerId, Session>,
}

impl Sessions {
    pub fn new(image: &Image, fixed_length: Option<Duration>, now_ms: u64) -> Self {
        let mut sessions = Self { fixed_length, live: BTreeMap::new() };
        for broker in image.brokers.values().filter(|broker| broker.state != BrokerState::Fenced) {
            sessions.renew(broker, 0, now_ms);
        }
        sessions
    }

    /// Counts a silence from before this controller was active. The broker keeps time enough to
    /// find the new controller, and all of a session whose length is set.
    pub fn backdate(&mut self, id: BrokerId, silence: Duration) {
        if let Some(session) = self.live.get_mut(&id).filter(|_| self.fixed_length.is_none()) {
            let counted_ms = (silence.as_millis() as u64).min(session.length_ms * 3 / 10);
            session.heard_at_ms = session.heard_at_ms.saturating_sub(counted_ms);
        }
    }

    pub fn renew(&mut self, broker: &Broker, metadata_offset: u64, now_ms: u64) {
        let by_heartbeats = HEARTBEATS_PER_SESSION * u64::from(broker.heartbeat_interval_ms);
        let fixed_ms = self.fixed_length.map(|length| length.as_millis() as u64);
        let old = self.live.get(&broker.id);
        let session = Session {
            heard_at_ms: now_ms,
            length_ms: fixed_ms.unwrap_or(by_heartbeats.max(MIN_DEFAULT_SESSION_MS)),
            short_length_ms: fixed_ms.unwrap_or(by_heartbeats.max(MIN_DEFAULT_SESSION_MS / 2)),
            doubt: Doubt::None,
            beats: old.map_or(0, |old| old.beats + 1),
            metadata_offset,
            shutdown_offset: old.and_then(|old| old.shutdown_offset),
        };
        self.live.insert(broker.id, session);
    }

    pub fn end(&mut self, id: BrokerId) {
        self.live.remove(&id);
    }

    /// Ends the session unless there has been a heartbeat since it had `beats`.
    pub fn end_if_silent(&mut self, id: BrokerId, beats: u64) -> bool {
        self.beats(id) == Some(beats) && self.live.remove(&id).is_some()
    }

    /// `None` if the broker has no session.
    pub fn beats(&self, id: BrokerId) -> Option<u64> {
        self.live.get(&id).map(|session| session.beats)
    }

    /// When the next probe is due, or the next session lapses.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.live.values().map(|it| it.probe_at_ms().unwrap_or_else(|| it.end_ms())).min()
    }

    /// The brokers to probe now.
    pub fn doubt(&mut self, now_ms: u64) -> Vec<BrokerId> {
        let mut doubted = Vec::new();
        for (&id, session) in &mut self.live {
            if session.probe_at_ms().is_some_and(|at_ms| at_ms <= now_ms) {
                session.doubt = Doubt::ProbedAt(now_ms);
                doubted.push(id);
            }
        }
        // When most fall silent together, the fault is more likely here or in what they share.
        let silent = self.live.values().filter(|session| session.doubt != Doubt::None).count();
        if silent > self.live.len() / 2 {
            let probed = self.live.values_mut().filter(|session| session.doubt != Doubt::None);
            probed.for_each(|session| session.doubt = Doubt::Spared);
        }
        doubted
    }

    /// The broker has answered a probe.
    pub fn spare(&mut self, id: BrokerId) {
        if let Some(session) = self.live.get_mut(&id).filter(|it| it.doubt != Doubt::None) {
            session.doubt = Doubt::Spared;
        }
    }

    /// The reply to its heartbeat is held up, and it sends no other meanwhile.
    pub fn excuse(&mut self, id: BrokerId) {
        if let Some(session) = self.live.get_mut(&id) {
            session.doubt = Doubt::Spared;
        }
    }

    pub fn has_lapsed(&self, now_ms: u64) -> bool {
        self.live.values().any(|session| session.end_ms() <= now_ms)
    }

    /// Ends the lapsed sessions, and returns each broker with its silence.
    pub fn expire(&mut self, now_ms: u64) -> Vec<(BrokerId, u64)> {
        let lapsed = self.live.extract_if(.., |_, session| session.end_ms() <= now_ms);
        lapsed.map(|(id, session)| (id, now_ms - session.heard_at_ms)).collect()
    }

    /// The controller itself stood still, so that much of the silence was its own.
    pub fn forgive(&mut self, stalled_ms: u64, now_ms: u64) {
        for session in self.live.values_mut() {
            session.heard_at_ms = (session.heard_at_ms + stalled_ms).min(now_ms);
            if let Doubt::ProbedAt(_) = session.doubt {
                session.doubt = Doubt::None;
            }
        }
    }

    /// Whether every live broker has read that `id`, which is shutting down, leads nothing.
    pub fn all_know_of_shutdown(&mut self, id: BrokerId, image: &Image) -> bool {
        let Some(session) = self.live.get_mut(&id) else { return false };
        let needed = *session.shutdown_offset.get_or_insert(image.offset);
        let mut routing =
            self.live.iter().filter(|&(&other, _)| other == id || image.is_active(other));
        routing.all(|(_, session)| session.metadata_offset >= needed)
    }
}

#[cfg(test)]
mod tests;
