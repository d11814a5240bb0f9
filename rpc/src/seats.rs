//! How many clients may be connected, and how fast they may come.
//!
//! Nobody knows a client from another node before it has spoken. So a connection that finds no seat
//! is still accepted, as a guest, and has a moment in which to say Hello or to find one after all.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::rates::{AddressPaces, Pace};

/// Of a listener's descriptors, an eighth is kept for guests and other nodes, up to this many.
const MAX_RESERVED_CONNECTIONS: usize = 256;
pub(crate) const GUEST_PATIENCE: Duration = Duration::from_secs(1);
/// Once half of the reserve is taken, so that silent guests cannot keep a node in the accept queue.
const SHORT_GUEST_PATIENCE: Duration = Duration::from_millis(50);

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cap {
    /// `max.connections`
    pub connections: Option<usize>,
    /// `max.connection.creation.rate`
    pub per_second: Option<u32>,
}

/// The operator's limits on clients' connections.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caps {
    pub all: Cap,
    pub by_listener: BTreeMap<String, Cap>,
    /// A listener that `all` does not hold back.
    pub exempt_listener: Option<String>,
    /// `max.connections.per.ip`
    pub per_address: Option<usize>,
    /// `max.connections.per.ip.overrides`
    pub by_address: BTreeMap<IpAddr, usize>,
}

impl Caps {
    /// That of all listeners, and this listener's own.
    fn at(&self, listener: &str) -> (Cap, Cap) {
        let is_exempt = self.exempt_listener.as_deref() == Some(listener);
        let own = self.by_listener.get(listener).copied().unwrap_or_default();
        (if is_exempt { Cap::default() } else { self.all }, own)
    }
}

#[derive(Default)]
pub(crate) struct Seats {
    state: Mutex<State>,
    changed: Notify,
    pace: Pace,
    pub addresses: AddressPaces,
}

#[derive(Default)]
struct State {
    caps: Caps,
    clients: usize,
    by_address: BTreeMap<IpAddr, usize>,
}

impl Seats {
    /// Those who are seated stay.
    pub fn set_caps(&self, caps: Caps) {
        self.state.lock().caps = caps;
        self.changed.notify_waiters();
    }
}

/// One listener.
pub(crate) struct Door {
    seats: Arc<Seats>,
    name: String,
    /// What the descriptors allow.
    max_connections: usize,
    /// By [`Standing`]. It is locked after the seats' state.
    counts: Mutex<[usize; 3]>,
    pace: Pace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Guest,
    Client,
    Node,
}

impl Door {
    pub fn new(seats: Arc<Seats>, name: String, max_connections: usize) -> Arc<Self> {
        let (counts, pace) = Default::default();
        Arc::new(Self { seats, name, max_connections, counts, pace })
    }

    fn reserved(&self) -> usize {
        (self.max_connections / 8).min(MAX_RESERVED_CONNECTIONS)
    }

    /// Seats a new connection, if there is room.
    pub fn enter(self: &Arc<Self>, address: IpAddr) -> Pass {
        self.counts.lock()[Standing::Guest as usize] += 1;
        let mut pass = Pass { door: self.clone(), address, standing: Standing::Guest };
        let _ = pass.take_seat();
        pass
    }
}

/// One connection's place, until it is dropped.
pub(crate) struct Pass {
    door: Arc<Door>,
    address: IpAddr,
    standing: Standing,
}

impl Pass {
    /// How long it may stay without a seat. `None` if it needs none.
    pub fn patience(&self) -> Option<Duration> {
        let [guests, ..] = *self.door.counts.lock();
        let is_thronged = guests > self.door.reserved() / 2;
        (self.standing == Standing::Guest).then_some(if is_thronged {
            SHORT_GUEST_PATIENCE
        } else {
            GUEST_PATIENCE
        })
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// For a connection that has ended without authenticating.
    pub fn note_failure(&self) {
        self.door.seats.addresses.note_failure(self.address);
    }

    pub fn has_failed_lately(&self) -> bool {
        self.door.seats.addresses.has_failed_lately(self.address)
    }

    pub fn is_guest(&self) -> bool {
        self.standing == Standing::Guest
    }

    pub fn is_node(&self) -> bool {
        self.standing == Standing::Node
    }

    /// For a guest. An error names the limit that stands in the way.
    pub fn take_seat(&mut self) -> Result<(), String> {
        let (door, address) = (&self.door, self.address);
        let (mut state, mut counts) = (door.seats.state.lock(), door.counts.lock());
        let ([_, clients, nodes], (all, own)) = (*counts, state.caps.at(&door.name));
        let from_address = state.by_address.get(&address).copied().unwrap_or(0);
        let (address_cap, address_key) = match state.caps.by_address.get(&address) {
            Some(&most) => (Some(most), "its entry in max.connections.per.ip.overrides"),
            None => (state.caps.per_address, "max.connections.per.ip"),
        };
        let by_descriptors = Some(door.max_connections - door.reserved());
        for (who, count, most, limit) in [
            ("its address", from_address, address_cap, address_key),
            ("this node", state.clients, all.connections, "max.connections"),
            ("this listener", clients, own.connections, "its own max.connections"),
            (
                "this listener",
                clients + nodes,
                by_descriptors,
                "its share of the limit on open files",
            ),
        ] {
            if let Some(most) = most.filter(|&most| count >= most) {
                return Err(format!("{who} has {count} connections, and {limit} is {most}"));
            }
        }
        state.clients += 1;
        state.by_address.insert(address, from_address + 1);
        counts[Standing::Guest as usize] -= 1;
        counts[Standing::Client as usize] += 1;
        self.standing = Standing::Client;
        Ok(())
    }

    pub async fn await_seat(&mut self) {
        let seats = self.door.seats.clone();
        loop {
            let changed = seats.changed.notified();
            if self.take_seat().is_ok() {
                return;
            }
            changed.await;
        }
    }

    /// Holds a client's first request back for as long as the rates demand.
    pub async fn keep_pace(&self) -> Result<(), String> {
        self.door.seats.addresses.take_turn(self.address).await?;
        let (all, own) = self.door.seats.state.lock().caps.at(&self.door.name);
        self.door.pace.take_turn(own.per_second).await;
        self.door.seats.pace.take_turn(all.per_second).await;
        Ok(())
    }

    pub fn become_node(&mut self) {
        self.leave();
        self.standing = Standing::Node;
        self.door.counts.lock()[Standing::Node as usize] += 1;
    }

    fn leave(&self) {
        let mut state = self.door.seats.state.lock();
        self.door.counts.lock()[self.standing as usize] -= 1;
        if self.standing == Standing::Client {
            state.clients -= 1;
            if let Some(count) = state.by_address.remove(&self.address).filter(|&count| count > 1) {
                state.by_address.insert(self.address, count - 1);
            }
        }
        drop(state);
        if self.standing != Standing::Guest {
            self.door.seats.changed.notify_waiters();
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.leave();
    }
}
