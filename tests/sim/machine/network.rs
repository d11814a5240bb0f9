//! TCP between machines. A connection keeps its order and loses nothing until it is reset, so what a
//! partition holds up arrives when it heals, however late and whoever has died meanwhile.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::Life;
use super::tap::{Sighted, Tap};
use crate::dice::Random;
use crate::trace;

pub(super) const DIALLER: usize = 0;
pub(super) const SERVER: usize = 1;

/// A connection, and one of its two ends.
pub(super) type EndId = (u64, usize);

pub(super) enum Packet {
    Dial,
    Accepted,
    Data(Bytes),
    Finished,
    Reset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Dialling,
    Open,
    /// The other end sends no more.
    Finished,
    Reset,
    /// No process has it.
    Gone,
}

pub(super) struct End {
    pub machine: i32,
    pub owner: Option<u64>,
    pub phase: Phase,
    /// On its way here, each with the time that it is due.
    coming: VecDeque<(u64, Packet)>,
    pub arrived: VecDeque<Bytes>,
    /// Of all that was sent to it.
    pub unread_bytes: usize,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

pub(super) struct Link {
    pub ends: [End; 2],
    port: u16,
    pub tap: Tap,
}

#[derive(Default)]
pub(super) struct Backlog {
    pub owner: u64,
    pub waiting: VecDeque<u64>,
    pub acceptor: Option<Waker>,
}

/// Holds up packets. `None` matches anything.
#[derive(Clone, Debug, Default)]
pub struct Jam {
    pub from: Option<i32>,
    pub to: Option<i32>,
    /// Only connections whose last request had this API key.
    pub api: Option<i16>,
    /// Only connections that there are already, so that a retry overtakes the first attempt.
    pub spares_new_links: bool,
    pub until_ms: u64,
}

pub(super) struct State {
    pub random: Random,
    pub window_bytes: usize,
    max_latency_ms: u64,
    pub links: BTreeMap<u64, Link>,
    pub listeners: BTreeMap<(i32, u16), Backlog>,
    /// The ends that have something coming.
    awaiting: BTreeSet<EndId>,
    /// Each with the last number given out before it.
    jams: Vec<(Jam, u64)>,
    unpowered: BTreeSet<i32>,
    pub sighted: Vec<Sighted>,
    last_number: u64,
}

#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn new(random: Random, max_latency_ms: u64, window_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            random,
            window_bytes,
            max_latency_ms,
            links: BTreeMap::new(),
            listeners: BTreeMap::new(),
            awaiting: BTreeSet::new(),
            jams: Vec::new(),
            unpowered: BTreeSet::new(),
            sighted: Vec::new(),
            last_number: 0,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub(super) fn new_process_number(&self) -> u64 {
        self.lock().next_number()
    }

    pub fn jam(&self, jam: Jam) {
        let state = &mut *self.lock();
        state.jams.push((jam, state.last_number));
    }

    pub fn heal(&self) {
        self.lock().jams.clear();
    }

    pub fn power_on(&self, machine: i32) {
        self.lock().unpowered.remove(&machine);
    }

    /// Resets this share of a machine's connections. What is in flight is lost.
    pub fn reset(&self, machine: i32, percent: usize) {
        let state = &mut *self.lock();
        let touches = |link: &Link| link.ends.iter().any(|end| end.machine == machine);
        let ids = Vec::from_iter(state.links.iter().filter(|it| touches(it.1)).map(|it| *it.0));
        for id in ids {
            let is_open = state.links[&id].ends.iter().all(|end| end.phase == Phase::Open);
            if is_open && state.random.percent(percent) {
                for side in [DIALLER, SERVER] {
                    state.end((id, side)).coming.clear();
                    state.send((id, 1 - side), Packet::Reset);
                }
            }
        }
    }

    /// The kernel closes a dead process's sockets. Without power, nobody hears of anything.
    pub(super) fn end_process(&self, life: &Life, loses_power: bool) {
        let state = &mut *self.lock();
        state.listeners.retain(|_, backlog| backlog.owner != life.number);
        let ends = state.links.keys().flat_map(|&id| [(id, DIALLER), (id, SERVER)]);
        let owned = |&(id, side): &EndId| state.links[&id].ends[side].owner == Some(life.number);
        for (id, side) in Vec::from_iter(ends.filter(owned)) {
            if !loses_power {
                state.close((id, side));
                continue;
            }
            state.end((id, side)).abandon();
            // Some of what it wrote had left the machine.
            let coming = state.end((id, 1 - side)).coming.len();
            let kept = state.random.below(2 * coming + 1);
            state.end((id, 1 - side)).coming.truncate(kept);
            state.awaiting.insert((id, side));
        }
        if loses_power {
            state.unpowered.insert(life.machine);
        }
    }

    /// Hands over all that is due. Returns whether anything was, and when the next packet is.
    pub fn deliver(&self, now_ms: u64) -> (bool, u64) {
        let state = &mut *self.lock();
        state.jams.retain(|(jam, _)| jam.until_ms > now_ms);
        let (mut has_delivered, mut next_ms) = (false, u64::MAX);
        for to in Vec::from_iter(state.awaiting.iter().copied()) {
            if !state.links.contains_key(&to.0) {
                state.awaiting.remove(&to);
                continue;
            }
            if state.is_blocked(to) {
                continue;
            }
            while state.end(to).coming.front().is_some_and(|&(due_ms, _)| due_ms <= now_ms) {
                let (_, packet) = state.end(to).coming.pop_front().unwrap();
                state.receive(to, packet);
                has_delivered = true;
            }
            if let Some(&(due_ms, _)) = state.end(to).coming.front() {
                next_ms = next_ms.min(due_ms);
                continue;
            }
            state.awaiting.remove(&to);
            let is_spent = |end: &End| end.phase == Phase::Gone && end.coming.is_empty();
            if state.links[&to.0].ends.iter().all(is_spent) {
                state.links.remove(&to.0);
            }
        }
        (has_delivered, next_ms)
    }

    /// The requests and replies that were written since the last call, in order.
    pub fn take_sighted(&self) -> Vec<Sighted> {
        std::mem::take(&mut self.lock().sighted)
    }
}

impl End {
    fn new(machine: i32, owner: Option<u64>, phase: Phase) -> Self {
        let (coming, arrived) = (VecDeque::new(), VecDeque::new());
        Self { machine, owner, phase, coming, arrived, unread_bytes: 0, reader: None, writer: None }
    }

    fn abandon(&mut self) {
        (self.phase, self.owner, self.reader, self.writer) = (Phase::Gone, None, None, None);
    }
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn end(&mut self, (id, side): EndId) -> &mut End {
        &mut self.links.get_mut(&id).unwrap().ends[side]
    }

    pub fn dial(&mut self, life: &Life, machine: i32, port: u16) -> EndId {
        let ends = [
            End::new(life.machine, Some(life.number), Phase::Dialling),
            End::new(machine, None, Phase::Gone),
        ];
        let id = self.next_number();
        self.links.insert(id, Link { ends, port, tap: Tap::default() });
        self.send((id, DIALLER), Packet::Dial);
        (id, DIALLER)
    }

    pub fn send(&mut self, (id, side): EndId, packet: Packet) {
        let due_ms = trace::now_ms() + self.random.between(1, self.max_latency_ms);
        self.end((id, 1 - side)).coming.push_back((due_ms, packet));
        self.awaiting.insert((id, 1 - side));
    }

    pub fn close(&mut self, own: EndId) {
        let end = self.end(own);
        let last = if end.arrived.is_empty() { Packet::Finished } else { Packet::Reset };
        end.abandon();
        self.send(own, last);
    }

    fn is_blocked(&self, (id, side): EndId) -> bool {
        let link = &self.links[&id];
        let (from, to) = (link.ends[1 - side].machine, link.ends[side].machine);
        let holds = |(jam, last_link): &(Jam, u64)| {
            jam.from.is_none_or(|it| it == from)
                && jam.to.is_none_or(|it| it == to)
                && jam.api.is_none_or(|it| link.tap.api == Some(it))
                && (!jam.spares_new_links || id <= *last_link)
                // A machine can lag behind itself, but is never cut off from itself.
                && (from != to || jam.api.is_some())
        };
        self.unpowered.contains(&to) || self.jams.iter().any(holds)
    }

    fn receive(&mut self, to: EndId, packet: Packet) {
        let link = self.links.get_mut(&to.0).unwrap();
        let end = &mut link.ends[to.1];
        match (packet, end.phase) {
            (Packet::Dial, _) => match self.listeners.get_mut(&(end.machine, link.port)) {
                Some(backlog) => {
                    (end.phase, end.owner) = (Phase::Open, Some(backlog.owner));
                    backlog.waiting.push_back(to.0);
                    backlog.acceptor.take().into_iter().for_each(Waker::wake);
                    return self.send(to, Packet::Accepted);
                }
                None => return self.send(to, Packet::Reset),
            },
            (Packet::Accepted | Packet::Data(_), Phase::Gone) => {
                return self.send(to, Packet::Reset);
            }
            (_, Phase::Gone | Phase::Reset) => return,
            (Packet::Accepted, _) => end.phase = Phase::Open,
            (Packet::Data(bytes), _) => {
                trace::hash(&bytes);
                end.arrived.push_back(bytes);
            }
            (Packet::Finished, _) => end.phase = Phase::Finished,
            (Packet::Reset, _) => end.phase = Phase::Reset,
        }
        [end.reader.take(), end.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}
