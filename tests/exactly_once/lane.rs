//! Two read-process-write loops, one of each protocol. Each reads one partition of a topic, writes to
//! both and to a compacted table, and commits its position with that.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use protocol::ErrorCode;

use super::{
    Attempt, Client, Failure, Final, Net, Outcome, Page, Place, Seen, Target, Transactor, Version,
};
use crate::random::Random;

pub const FLOW: &str = "flow";
pub const TABLE: &str = "table";
const VERSIONS: [Version; 2] = [Version::One, Version::Two];
/// What a time-out, a late InitProducerId or a deposed coordinator can cause.
const EXPLAINED: [ErrorCode; 5] = [
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::TRANSACTION_ABORTABLE,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
];

#[derive(Default)]
pub struct Works {
    /// Of the names of its topics, groups and transactional ids.
    pub prefix: String,
    pub timeout_ms: i32,
    pub most_pause_ms: usize,
    /// The timestamp of every record.
    pub now_ms: i64,
    pub attempts: Mutex<Vec<Attempt>>,
    pub troubles: Mutex<Vec<String>>,
    pub is_over: AtomicBool,
    pub running: AtomicU64,
    /// Orders reads and commits.
    pub clock: AtomicU64,
}

fn seen(page: &Page) -> impl Iterator<Item = Seen> {
    page.records.iter().map(|(offset, value)| {
        let (attempt, write) = str::from_utf8(value).unwrap().split_once('/').unwrap();
        Seen { offset: *offset, attempt: attempt.parse().unwrap(), write: write.parse().unwrap() }
    })
}

impl Works {
    /// The lanes' inputs, and the table.
    fn place(&self, number: usize) -> Place {
        let (topic, index) = [(FLOW, 0), (FLOW, 1), (TABLE, 0)][number];
        (format!("{}{topic}", self.prefix), index)
    }

    fn name(&self, lane: usize) -> String {
        format!("{}lane-{lane}", self.prefix)
    }

    /// Whether each lane has committed one of the attempts from this one on.
    pub fn has_committed_since(&self, first: usize) -> bool {
        let attempts = self.attempts.lock();
        (0..2).all(|lane| {
            attempts[first..].iter().any(|it| it.lane == lane && it.outcome == Outcome::Done)
        })
    }

    fn judge(&self, lane: usize, failure: Failure) {
        if matches!(failure, Failure::Refused(code) if !EXPLAINED.contains(&code)) {
            self.troubles.lock().push(format!("lane {lane} got {failure:?}"));
        }
    }

    async fn init(
        &self,
        client: &mut Client<impl Net>,
        lane: usize,
    ) -> Result<Transactor, Failure> {
        let name = self.name(lane);
        loop {
            let transactor =
                Transactor::init(client, &name, VERSIONS[lane], self.timeout_ms).await?;
            // Epoch 0 is left to idempotent writers, so that a log tells whose a batch is.
            if transactor.epoch > 0 {
                return Ok(transactor);
            }
        }
    }

    /// Until `is_over`. Its last transaction may be left open.
    pub async fn run(&self, lane: usize, net: impl Net, mut random: Random) {
        let mut client = Client::new(net, 6);
        self.running.fetch_add(1, SeqCst);
        while !self.is_over.load(SeqCst) {
            if let Err(failure) = self.live(&mut client, lane, &mut random).await {
                self.judge(lane, failure);
                client.net.pause(1 + random.below(self.most_pause_ms) as u64).await;
            }
        }
        self.running.fetch_sub(1, SeqCst);
    }

    /// The life of one instance.
    async fn live(
        &self,
        client: &mut Client<impl Net>,
        lane: usize,
        random: &mut Random,
    ) -> Result<(), Failure> {
        let (mut transactor, mut position) = (self.init(client, lane).await?, None);
        let (input, group) = (self.place(lane), self.name(lane));
        while !self.is_over.load(SeqCst) {
            let from = match position.take().filter(|_| random.below(4) > 0) {
                Some(known) => known,
                None => client.stable_offset(&group, &input).await?,
            };
            let leader = Target::Leader(input.clone());
            let page = client.read(&leader, &input, from, random.pick(&[1, 300, 100_000])).await?;
            let writes = Vec::from_iter((0..=random.below(3)).map(|_| random.below(3)));
            let number = self.begin(lane, from, &page, &writes);
            let mut work = Ok(());
            for (write, &place) in writes.iter().enumerate() {
                let value = format!("{number}/{write}");
                if work.is_ok() {
                    work = transactor
                        .write(client, &self.place(place), value.as_bytes(), self.now_ms)
                        .await;
                }
            }
            if work.is_ok() {
                work = transactor.commit_offset(client, &group, &input, page.next).await;
            }
            client.net.pause(random.below(self.most_pause_ms) as u64).await;
            match (work, random.below(40)) {
                (Err(failure), _) if transactor.version == Version::One => return Err(failure),
                (Err(failure), _) => {
                    self.judge(lane, failure);
                    transactor.end(client, false).await?;
                }
                (Ok(()), 0..=7) => transactor.end(client, false).await?,
                // It dies, and the next instance or the time-out finds the transaction open.
                (Ok(()), 8) => return Ok(()),
                (Ok(()), 9..=29) if self.is_over.load(SeqCst) => {}
                (Ok(()), 10) => {
                    let mut zombie =
                        std::mem::replace(&mut transactor, self.init(client, lane).await?);
                    // It counts as failed, whatever it is told.
                    if zombie.end(client, true).await.is_ok() {
                        self.troubles
                            .lock()
                            .push(format!("a fenced instance committed attempt {number}"));
                    }
                }
                (Ok(()), _) => {
                    self.commit(client, &mut transactor, number).await?;
                    position = Some(page.next);
                }
            }
        }
        Ok(())
    }

    fn begin(&self, lane: usize, from: i64, page: &Page, writes: &[usize]) -> usize {
        let mut attempts = self.attempts.lock();
        attempts.push(Attempt {
            lane,
            input: from..page.next,
            read: seen(page).collect(),
            read_at: self.clock.fetch_add(1, SeqCst),
            writes: writes.to_vec(),
            commit_at: None,
            outcome: Outcome::Failed,
        });
        attempts.len() - 1
    }

    async fn commit(
        &self,
        client: &mut Client<impl Net>,
        transactor: &mut Transactor,
        number: usize,
    ) -> Result<(), Failure> {
        let commit_at = Some(self.clock.fetch_add(1, SeqCst));
        let note = |outcome| {
            let attempt = &mut self.attempts.lock()[number];
            (attempt.commit_at, attempt.outcome) = (commit_at, outcome);
        };
        note(Outcome::Unknown);
        transactor.end(client, true).await.map(|()| note(Outcome::Done))
    }

    /// Once the lanes have stopped: one look at what is left. An error says what has yet to settle.
    pub async fn audit(&self, client: &mut Client<impl Net>) -> Result<Final, String> {
        let mut found = Final::default();
        for number in 0..3 {
            let place = self.place(number);
            let silent = |failure| format!("{place:?} does not answer: {failure:?}");
            let end = client.end_of(&place, false).await.map_err(silent)?;
            let stable = client.end_of(&place, true).await.map_err(silent)?;
            if stable < end {
                return Err(format!(
                    "the last stable offset of {place:?} stays at {stable}, below {end}"
                ));
            }
            let state = client.describe(&place).await.ok_or(Failure::Unanswered).map_err(silent)?;
            for replica in state.replicas {
                let (mut log, mut next) = (Vec::new(), 0);
                while next < end {
                    let page = client
                        .read(&Target::Broker(replica.0), &place, next, 20_000)
                        .await
                        .map_err(silent)?;
                    if page.next == next {
                        return Err(format!(
                            "broker {replica} shows {place:?} only up to {next}, of {end}"
                        ));
                    }
                    log.extend(seen(&page));
                    next = page.next;
                }
                found.logs[number].push(log);
            }
        }
        for (lane, position) in found.positions.iter_mut().enumerate() {
            let stable = client.stable_offset(&self.name(lane), &self.place(lane)).await;
            *position = stable.map_err(|_| format!("the offset of lane {lane} is not stable"))?;
        }
        Ok(found)
    }
}
