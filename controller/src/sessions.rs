//! Which brokers the active controller has heard from. None of this is stored: a new controller
//! gives every unfenced broker a fresh session.

use std::collections::BTreeMap;
use std::time::Duration;

use metadata::{Broker, BrokerState, Image};
use protocol::BrokerId;

const MIN_DEFAULT_SESSION_MS: u64 = 2000;
const HEARTBEATS_PER_SESSION: u64 = 4;

struct Session {
    heard_at_ms: u64,
    length_ms: u64,
    /// Counts heartbeats, so that one can be told from the last in the same millisecond.
    beats: u64,
    metadata_offset: u64,
    /// The metadata offset by which it had given up its partitions.
    shutdown_offset: Option<u64>,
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

    pub fn renew(&mut self, broker: &Broker, metadata_offset: u64, now_ms: u64) {
        let by_heartbeats = HEARTBEATS_PER_SESSION * u64::from(broker.heartbeat_interval_ms);
        let default_ms = by_heartbeats.max(MIN_DEFAULT_SESSION_MS);
        let length_ms = self.fixed_length.map_or(default_ms, |length| length.as_millis() as u64);
        let old = self.live.get(&broker.id);
        let (beats, shutdown_offset) =
            old.map_or((0, None), |old| (old.beats + 1, old.shutdown_offset));
        let session =
            Session { heard_at_ms: now_ms, length_ms, beats, metadata_offset, shutdown_offset };
        self.live.insert(broker.id, session);
    }

    pub fn end(&mut self, id: BrokerId) {
        self.live.remove(&id);
    }

    /// `None` if the broker has no session.
    pub fn beats(&self, id: BrokerId) -> Option<u64> {
        self.live.get(&id).map(|session| session.beats)
    }

    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.live.values().map(|session| session.heard_at_ms + session.length_ms).min()
    }

    /// Ends the lapsed sessions, and returns each broker with its silence.
    pub fn expire(&mut self, now_ms: u64) -> Vec<(BrokerId, u64)> {
        let lapsed = self
            .live
            .extract_if(.., |_, session| session.heard_at_ms + session.length_ms <= now_ms);
        lapsed.map(|(id, session)| (id, now_ms - session.heard_at_ms)).collect()
    }

    /// The controller itself stood still, so that much of the silence was its own.
    pub fn forgive(&mut self, stalled_ms: u64, now_ms: u64) {
        for session in self.live.values_mut() {
            session.heard_at_ms = (session.heard_at_ms + stalled_ms).min(now_ms);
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
