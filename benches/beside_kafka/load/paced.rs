//! An idempotent producer that writes numbered records on a schedule, and outlives fail-overs.
//!
//! It has threads and blocking sockets, since tokio's timers are coarser than the delays measured.

use std::fs;
use std::io::{self, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use protocol::messages::{ProduceReply, ProduceRequest};
use protocol::{BrokerId, Request, decode_reply};

use super::outbox::Outbox;
use super::schedule::{LEAD_IN, Schedule};
use super::{Delays, Reader};
use crate::cluster::{Cluster, wait_for};
use crate::support::Connection;
use crate::topics::Topic;

/// Far below any client's default, so that a stall is the cluster's.
const BACKOFF: Duration = Duration::from_millis(20);
const WRITE_PATIENCE: Duration = Duration::from_secs(1);

/// It must be its topic's only writer.
pub struct Paced {
    shared: Arc<Shared>,
    pacer: Option<JoinHandle<()>>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    topic: Topic,
    schedule: Schedule,
    outbox: Mutex<Outbox>,
    has_stopped_pacing: AtomicBool,
    is_over: AtomicBool,
}

/// What a paced producer has had acknowledged.
pub struct Ledger {
    pub delays: Delays,
    topic: Topic,
    schedule: Schedule,
    ends: Vec<i64>,
}

impl Paced {
    /// Writes `rate` records a second for a time, while a consumer follows. Gives the delays until
    /// their acknowledgement, and until the consumer had them.
    pub fn run_followed(
        cluster: &Cluster,
        topic: &Topic,
        rate: u32,
        time: Duration,
    ) -> [Delays; 2] {
        let route = cluster.route(topic).0;
        let paced = Self::begin(cluster, topic, rate);
        let reader = Reader::start_scheduled(&route, &paced.shared.schedule);
        sleep(LEAD_IN + time);
        let ledger = paced.finish();
        [ledger.delays, reader.finish(&ledger.ends).delays]
    }

    /// Returns when the records that are timed begin.
    pub fn start(cluster: &Cluster, topic: &Topic, rate: u32) -> Self {
        let paced = Self::begin(cluster, topic, rate);
        sleep(LEAD_IN);
        paced
    }

    fn begin(cluster: &Cluster, topic: &Topic, rate: u32) -> Self {
        let (first_offsets, producer_id) = (cluster.route(topic).1, cluster.client().producer_id());
        let gap = Duration::from_secs(1) / rate;
        let schedule = Schedule { start: Instant::now(), gap, first_offsets };
        let shared = Arc::new(Shared {
            topic: topic.clone(),
            outbox: Mutex::new(Outbox::new(topic, &schedule, producer_id)),
            schedule,
            has_stopped_pacing: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
        });
        let mut helpers = Vec::new();
        for broker in cluster.brokers() {
            let (address, one, other) = (cluster.address(broker), shared.clone(), shared.clone());
            helpers.push(thread::spawn(move || one.stay_connected(broker, address)));
            helpers.push(thread::spawn(move || other.watch_leaders(address)));
        }
        let pacing = shared.clone();
        Self { shared, pacer: Some(thread::spawn(move || pacing.pace())), helpers }
    }

    /// Writes no more, and waits until all is acknowledged.
    pub fn finish(mut self) -> Ledger {
        let Shared { topic, schedule, outbox, has_stopped_pacing, .. } = &*self.shared;
        has_stopped_pacing.store(true, Relaxed);
        self.pacer.take().unwrap().join().unwrap();
        let ends = wait_for("the last acknowledgements", || {
            assert!(!self.helpers.iter().any(JoinHandle::is_finished), "the producer has failed");
            outbox.lock().final_ends()
        });
        let delays = std::mem::take(&mut outbox.lock().delays);
        Ledger { delays, topic: topic.clone(), schedule: schedule.clone(), ends }
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.shared.has_stopped_pacing.store(true, Relaxed);
        self.shared.is_over.store(true, Relaxed);
        self.shared.outbox.lock().hang_up();
    }
}

impl Ledger {
    /// Reads the log, which must hold every record once, in order, and nothing else.
    pub fn audit(&self, cluster: &Cluster) {
        let (route, ends) = cluster.route(&self.topic);
        assert_eq!(ends, self.ends, "the logs end where the acknowledgements say");
        Reader::start_scheduled(&route, &self.schedule).finish(&ends);
    }
}

impl Shared {
    fn pace(&self) {
        sharpen_timers();
        let mut number = 0;
        while !self.has_stopped_pacing.load(Relaxed) {
            sleep(self.schedule.due_at(number).saturating_duration_since(Instant::now()));
            let (mut outbox, now) = (self.outbox.lock(), Instant::now());
            while self.schedule.due_at(number) <= now {
                outbox.push(number);
                number += 1;
            }
            outbox.send();
        }
    }

    fn stay_connected(&self, broker: BrokerId, address: SocketAddr) {
        while !self.is_over.load(Relaxed) {
            // Brokers come and go. If none takes the records, `finish` gives up.
            let _ = self.take_replies(broker, address);
            self.outbox.lock().disconnected(broker);
            sleep(BACKOFF);
        }
    }

    fn take_replies(&self, broker: BrokerId, address: SocketAddr) -> io::Result<()> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(WRITE_PATIENCE))?;
        let mut outbox = self.outbox.lock();
        outbox.connected(broker, stream.try_clone()?);
        outbox.send();
        drop(outbox);
        let mut replies = BufReader::new(stream);
        while !self.is_over.load(Relaxed) {
            let (reply, now) = (read_reply(&mut replies)?, Instant::now());
            let mut outbox = self.outbox.lock();
            outbox.answered(broker, &reply, now);
            outbox.send();
        }
        Ok(())
    }

    /// Each broker is asked by a thread of its own, so that a frozen one holds up nothing.
    fn watch_leaders(&self, address: SocketAddr) {
        let mut kept = None;
        while !self.is_over.load(Relaxed) {
            let has_doubts = self.outbox.lock().doubts_leaders();
            if has_doubts
                && let Some(mut broker) = kept.take().or_else(|| Connection::open(address).ok())
                && let Some(partitions) = self.topic.describe(&mut broker)
            {
                let mut outbox = self.outbox.lock();
                partitions
                    .iter()
                    .for_each(|it| outbox.hear_of(it.index, it.leader, it.leader_epoch));
                outbox.send();
                kept = Some(broker);
            }
            sleep(BACKOFF);
        }
    }
}

fn read_reply(from: &mut impl Read) -> io::Result<ProduceReply> {
    let mut size = [0; 4];
    from.read_exact(&mut size)?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    from.read_exact(&mut frame)?;
    Ok(decode_reply::<ProduceRequest>(frame.into(), ProduceRequest::API.newest).unwrap().1)
}

/// Linux lets this thread's sleeps overrun by 50 µs, which would count into every delay. Where it
/// cannot be told otherwise, both products bear that alike.
fn sharpen_timers() {
    let thread = fs::read_link("/proc/thread-self").unwrap();
    let _ =
        fs::write(format!("/proc/{}/timerslack_ns", thread.file_name().unwrap().display()), "1");
}
