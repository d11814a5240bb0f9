//! The memory for requests that await their answers, and for replies that await their readers.
//!
//! A reply's size is known only when it exists, so nobody can be made to wait for room. Beyond the
//! limit, the connections that have stood still for the longest are closed instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::Mutex;

/// A connection that holds no more than this is not counted, and takes no lock.
const OWN_BYTES: usize = 256 << 10;
/// Sending so much puts a connection last in line to be closed.
const PROGRESS_BYTES: usize = 64 << 10;

pub(crate) struct Backlog {
    max_bytes: usize,
    is_crowded: AtomicBool,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    bytes: usize,
    last_ticket: u64,
    /// By ticket. A connection that finds its own gone must close.
    holders: BTreeMap<u64, (usize, Waker)>,
}

impl Ledger {
    fn remove(&mut self, ticket: u64) -> Option<Waker> {
        let (bytes, waker) = self.holders.remove(&ticket)?;
        self.bytes -= bytes;
        Some(waker)
    }
}

impl Backlog {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, is_crowded: AtomicBool::new(false), ledger: Mutex::default() }
    }

    /// Whether half is taken.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    fn publish(&self, ledger: &Ledger) {
        // Every request reads the flag, so it is written only when it changes.
        let is_crowded = ledger.bytes > self.max_bytes / 2;
        if is_crowded != self.is_crowded() {
            self.is_crowded.store(is_crowded, Ordering::Relaxed);
        }
    }
}

/// One connection's part of the [`Backlog`].
pub(crate) struct Share {
    backlog: Arc<Backlog>,
    ticket: Option<u64>,
    /// Since the ticket was drawn.
    sent_bytes: usize,
}

impl Share {
    pub fn new(backlog: Arc<Backlog>) -> Self {
        Self { backlog, ticket: None, sent_bytes: 0 }
    }

    pub fn note_sent(&mut self, bytes: usize) {
        self.sent_bytes = self.sent_bytes.saturating_add(bytes);
    }

    /// Says what the connection holds while it waits. An error is the reason to close it.
    pub fn declare(&mut self, bytes: usize, waker: &Waker) -> Result<(), String> {
        if bytes <= OWN_BYTES && self.ticket.is_none() {
            return Ok(());
        }
        let (backlog, ticket) = (&self.backlog, self.ticket.take());
        let mut ledger = backlog.ledger.lock();
        let was_ousted = ticket.is_some_and(|ticket| ledger.remove(ticket).is_none());
        if bytes > OWN_BYTES {
            if was_ousted {
                return Err(format!(
                    "unread replies and waiting requests fill the {} bytes that all clients may \
                     hold, and its own had stood still for the longest",
                    backlog.max_bytes
                ));
            }
            while ledger.bytes + bytes > backlog.max_bytes
                && let Some(&oldest) = ledger.holders.keys().next()
            {
                ledger.remove(oldest).into_iter().for_each(Waker::wake);
            }
            let ticket = ticket.filter(|_| self.sent_bytes < PROGRESS_BYTES).unwrap_or_else(|| {
                (self.sent_bytes, ledger.last_ticket) = (0, ledger.last_ticket + 1);
                ledger.last_ticket
            });
            ledger.holders.insert(ticket, (bytes, waker.clone()));
            ledger.bytes += bytes;
            self.ticket = Some(ticket);
        }
        backlog.publish(&ledger);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _ = self.declare(0, Waker::noop());
    }
}
