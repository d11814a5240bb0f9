//! Idempotent producers that send the same request again and again, under acks=all.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use protocol::ErrorCode;
use protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, sleep_until};

use super::batches::Template;
use super::link::Link;
use super::{Content, Delays, Reader, runtime};
use crate::cluster::PATIENCE;
use crate::random::Random;
use crate::topics::Route;

const PRODUCER_ID_BACKOFF: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Shape {
    pub producers: usize,
    pub spread: Spread,
    /// Requests on one connection.
    pub in_flight: usize,
    pub batch_records: usize,
    pub value_bytes: usize,
    pub content: Content,
}

#[derive(Clone, Copy)]
pub enum Spread {
    /// A producer has one partition, and one connection.
    OnePartition,
    /// It has a connection to each leader, and a request has a batch for all that this one leads.
    AllPartitions,
}

#[derive(Clone)]
pub enum Until {
    Time(Duration),
    ValueBytes(f64),
    Raised(Arc<AtomicBool>),
}

#[derive(Default)]
pub struct Written {
    pub requests: f64,
    pub records: f64,
    pub value_bytes: f64,
    pub seconds: f64,
    /// From when each request was due, until its reply.
    pub delays: Delays,
}

/// It must be its topic's only writer. The connections stay open between runs.
pub struct Flood {
    lanes: Vec<Lane>,
    runtime: Runtime,
    route: Route,
    shape: Shape,
    /// Where each partition ends, by what has been acknowledged.
    ends: Vec<i64>,
}

struct Lane {
    link: Link,
    template: Template,
}

struct Run {
    shape: Shape,
    until: Until,
    start: Instant,
    written: Written,
    ends: Vec<i64>,
}

impl Flood {
    pub fn connect(route: &Route, shape: Shape) -> Self {
        let (topic, mut random) = (&route.topic, Random(0));
        let batch = |_| shape.content.batch(shape.batch_records, shape.value_bytes, &mut random);
        let batches: Vec<_> = (0..topic.partition_count).map(batch).collect();
        let (runtime, mut lanes) = (runtime(), Vec::new());
        for producer in 0..shape.producers {
            let (own, mut id) = ([(producer % topic.partition_count) as i32], None);
            for (&leader, share) in &route.shares {
                let partitions = match shape.spread {
                    Spread::AllPartitions => share.as_slice(),
                    Spread::OnePartition if share.contains(&own[0]) => &own,
                    Spread::OnePartition => continue,
                };
                let mut link = runtime.block_on(Link::open(leader));
                let id = *id.get_or_insert_with(|| runtime.block_on(producer_id(&mut link)));
                lanes.push(Lane { link, template: Template::new(topic, partitions, &batches, id) });
            }
        }
        Self { lanes, runtime, route: route.clone(), shape, ends: route.ends() }
    }

    pub fn ends(&self) -> &[i64] {
        &self.ends
    }

    /// Flat out, or at so many requests a second from all connections in turn.
    pub fn run(&mut self, until: Until, rate: Option<f64>) -> Written {
        let (start, lane_count) = (Instant::now(), self.lanes.len() as u32);
        let (written, ends) = (Written::default(), self.ends.clone());
        let run = Rc::new(RefCell::new(Run { shape: self.shape, until, start, written, ends }));
        let gap = rate.map(|rate| Duration::from_secs_f64(rate.recip()));
        let lanes = (0..).zip(self.lanes.drain(..)).map(|(turn, lane)| {
            lane.run(run.clone(), gap.map(|gap| (start + gap * turn, gap * lane_count)))
        });
        self.lanes = LocalSet::new().block_on(&self.runtime, async {
            let mut tasks = JoinSet::new();
            for lane in lanes {
                tasks.spawn_local(lane);
            }
            tasks.join_all().await
        });
        let Run { mut written, ends, .. } = Rc::into_inner(run).unwrap().into_inner();
        written.seconds = start.elapsed().as_secs_f64();
        assert_eq!(self.route.ends(), ends, "the logs end where the acknowledgements say");
        self.ends = ends;
        written
    }

    /// The same while a consumer follows. The time runs until that has read everything.
    pub fn run_followed(&mut self, until: Until, rate: Option<f64>) -> Written {
        let (reader, start) = (Reader::start(&self.route, &self.ends), Instant::now());
        let mut written = self.run(until, rate);
        let read = reader.finish(&self.ends);
        written.seconds = written.seconds.max((read.last_at - start).as_secs_f64());
        written
    }
}

/// A broker refuses until it has a block of ids.
async fn producer_id(link: &mut Link) -> i64 {
    let start = Instant::now();
    loop {
        let reply = link.call(&InitProducerIdRequest::default()).await;
        if !reply.error.is_error() {
            return reply.producer_id;
        }
        assert!(start.elapsed() < PATIENCE, "no producer id: {}", reply.error);
        sleep(PRODUCER_ID_BACKOFF).await;
    }
}

impl Lane {
    /// `pace` is when the next request is due, and the time between two.
    async fn run(mut self, run: Rc<RefCell<Run>>, mut pace: Option<(Instant, Duration)>) -> Self {
        // A reply must not lie unread while the lane waits for its next turn.
        let in_flight = if pace.is_some() { 1 } else { run.borrow().shape.in_flight };
        let mut unanswered = VecDeque::new();
        loop {
            while unanswered.len() < in_flight {
                let due = pace.map_or_else(Instant::now, |(due, _)| due);
                if !run.borrow_mut().admit(due, self.template.batch_count()) {
                    break;
                }
                if let Some((next, period)) = &mut pace {
                    sleep_until(due.into()).await;
                    *next += *period;
                }
                self.link.send(self.template.stamp()).await;
                unanswered.push_back(due);
            }
            let Some(due) = unanswered.pop_front() else { return self };
            let reply = self.link.receive::<ProduceRequest>().await;
            let (produced, mut run) = (&reply.topics[0].partitions, run.borrow_mut());
            run.written.delays.add(due.elapsed());
            assert_eq!(produced.len(), self.template.batch_count());
            for partition in produced {
                assert_eq!(partition.error, ErrorCode::NONE, "{:?}", partition.error_message);
                run.ends[partition.index as usize] += run.shape.batch_records as i64;
            }
        }
    }
}

impl Run {
    /// Counts a request, unless the run is over by the time that it is due.
    fn admit(&mut self, due: Instant, batch_count: usize) -> bool {
        let is_over = match &self.until {
            Until::Time(time) => due >= self.start + *time,
            Until::ValueBytes(bytes) => self.written.value_bytes >= *bytes,
            Until::Raised(flag) => flag.load(Ordering::Relaxed),
        };
        if !is_over {
            let records = batch_count * self.shape.batch_records;
            self.written.requests += 1.0;
            self.written.records += records as f64;
            self.written.value_bytes += (records * self.shape.value_bytes) as f64;
        }
        !is_over
    }
}
