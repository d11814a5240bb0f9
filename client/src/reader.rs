//! Reading the records of one topic's partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use host::BoxFuture;
use protocol::ErrorCode;
use protocol::Offset;
use protocol::messages::*;

use crate::offsets::check_partition;
use crate::routing::Retry;
use crate::unpack::unpack;
use crate::{Client, Error, Limits, Message, Offsets, check};

const MAX_WAIT: Duration = Duration::from_millis(250);
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 8 << 20;
/// A poll takes no further batch once its records have grown to this.
const MAX_UNPACKED_BYTES: usize = 32 << 20;

/// The leader, the offsets that were asked for by partition, and the reply.
type Fetched = (i32, BTreeMap<i32, i64>, Result<FetchReply, Error>);

pub struct Reader {
    client: Arc<Client>,
    topic: String,
    /// Whether records of open and aborted transactions are left out.
    committed: bool,
    /// The next offset of each partition that is read. It may be changed between polls.
    pub positions: Offsets,
    pub limits: Limits,
    /// Empty when they must be looked up.
    leaders: BTreeMap<i32, Option<i32>>,
    fetches: FuturesUnordered<BoxFuture<'static, Fetched>>,
    asked: BTreeSet<i32>,
    /// The partitions that have failed since they were last read.
    failing: BTreeSet<i32>,
    retry: Retry,
}

impl Reader {
    pub fn new(client: Arc<Client>, topic: &str, committed: bool, positions: Offsets) -> Self {
        let (limits, leaders, fetches, asked, failing, retry) = Default::default();
        Self {
            client,
            topic: topic.to_owned(),
            committed,
            positions,
            limits,
            leaders,
            fetches,
            asked,
            failing,
            retry,
        }
    }

    /// What one leader has next, which may be nothing. Dropping the future loses no record.
    pub async fn poll(&mut self) -> Result<Vec<Message>, Error> {
        if self.positions.is_empty() {
            tokio::time::sleep(MAX_WAIT / 5).await;
            return Ok(Vec::new());
        }
        let mut failure = self.send_fetches().await.err();
        let mut read = Vec::new();
        if failure.as_ref().is_none_or(Error::is_passing)
            && let Some((leader, asked, reply)) = self.fetches.next().await
        {
            self.asked.remove(&leader);
            read = self.take(&asked, reply, &mut failure);
        }
        self.failing.retain(|&index| self.positions.contains_key(&(self.topic.clone(), index)));
        let messages =
            |read: &Vec<(i32, i64, Vec<Message>)>| read.iter().any(|it| !it.2.is_empty());
        match failure {
            // What was read comes first. The failure will come again.
            Some(_) if messages(&read) => self.leaders.clear(),
            Some(error) => {
                self.leaders.clear();
                self.retry.pause(&self.client, error).await?;
            }
            None if self.failing.is_empty() => self.retry = Retry::default(),
            None => {}
        }
        let mut all = Vec::new();
        for (index, next, messages) in read {
            self.positions.insert((self.topic.clone(), index), next);
            all.extend(messages);
        }
        Ok(all)
    }

    /// To each leader that has none. It fails if a partition has no leader, after sending the others.
    async fn send_fetches(&mut self) -> Result<(), Error> {
        if self.positions.keys().any(|(_, index)| !self.leaders.contains_key(index)) {
            let topic = self.client.topic(&self.topic).await?;
            self.leaders = topic.partitions.iter().map(|it| (it.index, it.leader)).collect();
        }
        let (mut by_leader, mut outcome) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Ok(()));
        for (place, &offset) in &self.positions {
            match self.leaders.get(&place.1).copied().flatten() {
                Some(leader) => _ = by_leader.entry(leader).or_default().insert(place.1, offset),
                None => {
                    self.failing.insert(place.1);
                    outcome = check_partition(place, ErrorCode::LEADER_NOT_AVAILABLE);
                }
            }
        }
        for (leader, asked) in by_leader {
            if self.asked.insert(leader) {
                let (client, request) = (self.client.clone(), self.request(&asked));
                self.fetches.push(Box::pin(async move {
                    (leader, asked, client.ask_broker(leader, &request).await)
                }));
            }
        }
        outcome
    }

    fn request(&self, asked: &BTreeMap<i32, i64>) -> FetchRequest {
        let mut partitions = Vec::from_iter(asked.iter().map(|(&index, &offset)| FetchPartition {
            index,
            fetch_offset: Offset(offset),
            max_bytes: PARTITION_BYTES,
            ..Default::default()
        }));
        // A full reply leaves out the last ones.
        let turn = self.client.host.random.next_u64() as usize;
        partitions.rotate_left(turn % asked.len().max(1));
        FetchRequest {
            max_wait_ms: MAX_WAIT.as_millis() as i32,
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            isolation_level: self.committed.into(),
            topics: vec![FetchTopic { name: self.topic.clone(), partitions, ..Default::default() }],
            ..Default::default()
        }
    }

    /// For each partition: its index, its next offset and its records.
    fn take(
        &mut self,
        asked: &BTreeMap<i32, i64>,
        reply: Result<FetchReply, Error>,
        failure: &mut Option<Error>,
    ) -> Vec<(i32, i64, Vec<Message>)> {
        let reply = reply.and_then(|it| {
            check(|| format!("topic {:?}", self.topic), it.error, None).map(|()| it)
        });
        let reply = reply.unwrap_or_else(|error| {
            self.failing.extend(asked.keys());
            *failure = Some(error);
            FetchReply::default()
        });
        let (mut read, mut room_bytes) = (Vec::new(), MAX_UNPACKED_BYTES);
        for data in reply.topics.iter().flat_map(|it| &it.partitions) {
            let place = (self.topic.clone(), data.index);
            let Some(&from) =
                asked.get(&data.index).filter(|&it| self.positions.get(&place) == Some(it))
            else {
                continue;
            };
            let damaged = |why| {
                Error::Other(format!(
                    "partition {}-{} cannot be read from offset {from}: {why}; `tidemark log verify` checks its files",
                    place.0, place.1
                ))
            };
            match check_partition(&place, data.error)
                .and_then(|()| unpack(data, from, self.limits, &mut room_bytes).map_err(damaged))
            {
                Ok((next, messages)) => {
                    self.failing.remove(&data.index);
                    read.push((data.index, next, messages));
                }
                Err(error) => {
                    self.failing.insert(data.index);
                    *failure = failure.take().filter(|it| !it.is_passing()).or(Some(error));
                }
            }
        }
        read
    }
}
