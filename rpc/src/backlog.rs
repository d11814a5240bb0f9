//! The memory for requests that await their answers, and for replies that await their readers.
//!
//! A reply's size is known only when it exists, so nobody can be made to wait for room. Beyond the
//! limit, the connections that have stood still for the longest are closed instead.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;

/// A connection that holds no more than this is not counted.
const OWN_BYTES: usize = 256 << 10;
/// Sending so much puts a connection last in line to be closed.
const PROGRESS_BYTES: usize = 64 << 10;

pub(crate) struct Backlog {
    max_bytes: usize,
    /// The sum of the holdings. It changes only under the lock of the one that does.
    bytes: AtomicUsize,
    last_ticket: AtomicU64,
    /// By first ticket. Within the limit, a connection takes this lock only when it is first counted,
    /// and when it ends.
    holdings: Mutex<BTreeMap<u64, Arc<Mutex<Holding>>>>,
}

#[derive(Default)]
struct Holding {
    /// A connection that finds its bytes gone must close.
    bytes: usize,
    ticket: u64,
    waker: Option<Waker>,
}

impl Backlog {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: 0.into(), last_ticket: 0.into(), holdings: Mutex::default() }
    }

    /// Whether half is taken.
    pub fn is_crowded(&self) -> bool {
        self.bytes.load(Relaxed) > self.max_bytes / 2
    }

    fn is_over(&self) -> bool {
        self.bytes.load(Relaxed) > self.max_bytes
    }

    fn draw_ticket(&self) -> u64 {
        self.last_ticket.fetch_add(1, Relaxed) + 1
    }

    fn enrol(&self) -> (u64, Arc<Mutex<Holding>>) {
        let key = self.draw_ticket();
        (key, self.holdings.lock().entry(key).or_default().clone())
    }

    fn set(&self, holding: &mut Holding, bytes: usize) {
        self.bytes.fetch_add(bytes.wrapping_sub(replace(&mut holding.bytes, bytes)), Relaxed);
    }

    fn make_room(&self, spared_key: u64) {
        let holdings = self.holdings.lock();
        // Another may have made room meanwhile, and at this one's cost.
        if !self.is_over() || holdings.get(&spared_key).is_some_and(|it| it.lock().bytes == 0) {
            return;
        }
        let others = holdings.iter().filter(|&(&key, _)| key != spared_key);
        let mut line = Vec::from_iter(others.filter_map(|(_, holding)| {
            let Holding { bytes, ticket, .. } = *holding.lock();
            (bytes > 0).then_some((ticket, holding))
        }));
        line.sort_unstable_by_key(|&(ticket, _)| ticket);
        for (ticket, holding) in line.into_iter().take_while(|_| self.is_over()) {
            let mut holding = holding.lock();
            // With a new ticket it has moved since, and is last in line.
            if holding.ticket == ticket {
                self.set(&mut holding, 0);
                holding.waker.take().into_iter().for_each(Waker::wake);
            }
        }
    }
}

/// One connection's part of the [`Backlog`].
pub(crate) struct Share {
    backlog: Arc<Backlog>,
    entry: Option<(u64, Arc<Mutex<Holding>>)>,
    is_counted: bool,
    /// Since the ticket was drawn.
    sent_bytes: usize,
}

impl Share {
    pub fn new(backlog: Arc<Backlog>) -> Self {
        Self { backlog, entry: None, is_counted: false, sent_bytes: 0 }
    }

    pub fn note_sent(&mut self, bytes: usize) {
        self.sent_bytes = self.sent_bytes.saturating_add(bytes);
    }

    /// Says what the connection holds while it waits. An error is the reason to close it.
    pub fn declare(&mut self, bytes: usize, waker: &Waker) -> Result<(), String> {
        if bytes <= OWN_BYTES {
            self.withdraw();
            return Ok(());
        }
        let backlog = &self.backlog;
        let (key, holding) = self.entry.get_or_insert_with(|| backlog.enrol());
        let (mut holding, was_counted) = (holding.lock(), replace(&mut self.is_counted, true));
        if was_counted && holding.bytes == 0 {
            return Err(format!(
                "unread replies and waiting requests fill the {} bytes that all clients may hold, \
                 and its own had stood still for the longest",
                backlog.max_bytes
            ));
        }
        if !was_counted || self.sent_bytes >= PROGRESS_BYTES {
            (holding.ticket, self.sent_bytes) = (backlog.draw_ticket(), 0);
        }
        holding.waker = Some(waker.clone());
        backlog.set(&mut holding, bytes);
        drop(holding);
        if backlog.is_over() {
            backlog.make_room(*key);
        }
        Ok(())
    }

    fn withdraw(&mut self) {
        if take(&mut self.is_counted)
            && let Some((_, holding)) = &self.entry
        {
            self.backlog.set(&mut holding.lock(), 0);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.withdraw();
        if let Some((key, _)) = &self.entry {
            self.backlog.holdings.lock().remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn stays(share: &mut Share, bytes: usize) -> bool {
        share.declare(bytes, Waker::noop()).is_ok()
    }

    #[test]
    fn only_as_many_as_needed_go_and_those_that_stood_still_first() {
        let backlog = Arc::new(Backlog::new(4 * MIB));
        let mut shares = [(); 5].map(|()| Share::new(backlog.clone()));
        assert!(shares[..4].iter_mut().all(|share| stays(share, MIB)));
        shares[0].note_sent(PROGRESS_BYTES);
        shares[1].note_sent(PROGRESS_BYTES - 1);
        assert!(shares[..2].iter_mut().all(|share| stays(share, MIB)));
        assert!(stays(&mut shares[4], 2 * MIB));
        assert_eq!(shares.each_mut().map(|it| stays(it, MIB)), [true, false, false, true, true]);
        assert!(stays(&mut shares[1], OWN_BYTES), "it has let go by itself");
        assert!(stays(&mut shares[1], 9 * MIB), "one alone may pass the limit");
        drop(shares);
        assert_eq!((backlog.bytes.load(Relaxed), backlog.holdings.lock().len()), (0, 0));
    }

    #[test]
    fn within_the_limit_a_known_connection_takes_no_shared_lock() {
        let backlog = Arc::new(Backlog::new(4 * MIB));
        let mut share = Share::new(backlog.clone());
        assert!(stays(&mut share, MIB));
        let (done, awaited) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let _held = backlog.holdings.lock();
            scope.spawn(|| done.send([0, 4 * MIB, MIB].map(|bytes| stays(&mut share, bytes))));
            assert_eq!(awaited.recv_timeout(std::time::Duration::from_secs(60)), Ok([true; 3]));
        });
    }

    #[test]
    fn one_that_was_ousted_on_its_way_to_make_room_ousts_nobody() {
        let backlog = Arc::new(Backlog::new(4 * MIB));
        let [mut first, mut second] = [(); 2].map(|()| Share::new(backlog.clone()));
        assert!(stays(&mut first, 5 * MIB) && stays(&mut second, 5 * MIB));
        backlog.make_room(first.entry.as_ref().unwrap().0);
        assert!(stays(&mut second, 5 * MIB) && !stays(&mut first, 5 * MIB));
    }

    #[test]
    fn the_sum_survives_threads_that_oust_each_other() {
        let backlog = Arc::new(Backlog::new(4 * MIB));
        let churn = |seed: usize| {
            let mut share = Share::new(backlog.clone());
            for step in 0..20_000 {
                if !stays(&mut share, (seed + step) % 4 * MIB) {
                    share = Share::new(backlog.clone());
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
        assert_eq!((backlog.bytes.load(Relaxed), backlog.holdings.lock().len()), (0, 0));
    }
}
