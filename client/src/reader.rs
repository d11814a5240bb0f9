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
use protocol::records::{Batch, BatchError, Marker, Record, Records, batches};

use crate::offsets::check_partition;
use crate::routing::Retry;
use crate::{Client, Error, Offsets, check};

const MAX_WAIT: Duration = Duration::from_millis(250);
const PARTITION_BYTES: i32 = 1 << 20;
const FETCH_BYTES: i32 = 8 << 20;
/// A poll takes no further batch once its records have grown to this.
const MAX_UNPACKED_BYTES: usize = 32 << 20;

/// How much of a batch is copied out. A small one can unpack to millions of records or headers.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each partition in a poll. The rest comes with the next.
    pub records: usize,
    /// What is beyond these two is dropped.
    pub headers: usize,
    pub field_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { records: 200_000, headers: usize::MAX, field_bytes: usize::MAX }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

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

impl Limits {
    pub fn copy(&self, partition: i32, batch: &Batch<'_>, record: &Record<'_>) -> Message {
        let field = |bytes: &[u8]| bytes[..bytes.len().min(self.field_bytes)].to_vec();
        let headers = record.each_header().take(self.headers);
        Message {
            partition,
            offset: offset_of(batch, record),
            timestamp_ms: batch.header.timestamp_of(record),
            key: record.key.map(field),
            value: record.value.map(field),
            headers: headers.map(|(key, it)| (field(key), it.map(field))).collect(),
        }
    }
}

fn offset_of(batch: &Batch<'_>, record: &Record<'_>) -> i64 {
    (batch.header.base_offset + record.offset_delta.into()).0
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

/// The next offset, and the records from `from` on. A bad batch is an error only if it comes first.
fn unpack(
    data: &FetchedPartition,
    from: i64,
    limits: Limits,
    room_bytes: &mut usize,
) -> Result<(i64, Vec<Message>), String> {
    let mut pending = Vec::from_iter(data.aborted_transactions.iter().flatten());
    let (mut next, mut messages, mut aborting) = (from, Vec::new(), BTreeSet::new());
    for batch in batches(&data.records) {
        let is_full = *room_bytes == 0 || messages.len() >= limits.records;
        if is_full || batch.as_ref().is_err_and(|&it| it == BatchError::Truncated) {
            break;
        }
        let opened = batch.and_then(|it| it.verify().map(|()| it)).map_err(|why| why.to_string());
        let opened = opened.and_then(|batch| {
            let begun = pending.extract_if(.., |it| it.first_offset <= batch.header.last_offset());
            aborting.extend(begun.map(|it| it.producer_id));
            let (header, mut records) = (&batch.header, Vec::new());
            if Marker::of(&batch).is_some_and(|it| !it.is_commit) {
                aborting.remove(&header.producer_id);
            }
            if header.is_control()
                || (header.is_transactional() && aborting.contains(&header.producer_id))
            {
                return Ok((header.next_offset().0, records));
            }
            let plain = batch.decompress().map_err(|why| why.to_string())?;
            *room_bytes = room_bytes.saturating_sub(plain.len());
            for record in Records(&plain) {
                let record = record.map_err(|why| why.to_string())?;
                match offset_of(&batch, &record) {
                    offset if offset < from => {}
                    offset if messages.len() + records.len() >= limits.records => {
                        return Ok((offset, records));
                    }
                    _ => records.push(limits.copy(data.index, &batch, &record)),
                }
            }
            Ok((header.next_offset().0, records))
        });
        match opened {
            Ok((end, records)) => {
                messages.extend(records);
                next = next.max(end);
            }
            Err(why) if next == from => return Err(why),
            Err(_) => break,
        }
    }
    Ok((next, messages))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(offset: i64, producer: Option<i64>, value: &str) -> Vec<u8> {
        let mut batch =
            Batch::build(0, &[Record::new(0, value.as_bytes())], Default::default()).unwrap();
        batch = producer.into_iter().fold(batch, |batch, id| batch.into_transaction(id, 0));
        batch.header.base_offset = Offset(offset);
        batch.to_vec()
    }

    fn marker(offset: i64, producer_id: i64, is_commit: bool) -> Vec<u8> {
        let mut batch = Marker { producer_id, is_commit, ..Default::default() }.to_batch(0);
        batch.header.base_offset = Offset(offset);
        batch.to_vec()
    }

    fn read(records: Vec<u8>, from: i64) -> Result<(i64, String), String> {
        let aborted = vec![AbortedTransaction { producer_id: 7, first_offset: Offset(1) }];
        let data = FetchedPartition {
            records: records.into(),
            aborted_transactions: Some(aborted),
            ..Default::default()
        };
        let (next, messages) = unpack(&data, from, Limits::default(), &mut 1000)?;
        Ok((
            next,
            String::from_utf8(messages.into_iter().flat_map(|it| it.value.unwrap()).collect())
                .unwrap(),
        ))
    }

    #[test]
    fn aborted_records_and_markers_are_stepped_over() {
        let log = [
            batch(0, None, "a"),
            batch(1, Some(7), "x"),
            batch(2, Some(8), "b"),
            marker(3, 7, false),
            batch(4, Some(7), "c"),
            marker(5, 7, true),
        ];
        assert_eq!(read(log.concat(), 0), Ok((6, "abc".into())));
        assert_eq!(read(log.concat(), 1), Ok((6, "bc".into())));
    }

    #[test]
    fn no_more_is_copied_than_the_limits_allow() {
        let headers = &Record::encode_headers(&vec![("key".into(), "value".into()); 9]);
        let records =
            Vec::from_iter((0..9).map(|delta| Record { headers, ..Record::new(delta, b"value") }));
        let records = Batch::build(0, &records, Default::default()).unwrap().to_vec().into();
        let limits = Limits { records: 2, headers: 1, field_bytes: 2 };
        let (next, messages) =
            unpack(&FetchedPartition { records, ..Default::default() }, 3, limits, &mut 1000)
                .unwrap();
        assert_eq!((next, messages.len(), messages[0].offset), (5, 2, 3));
        assert_eq!(
            (&messages[1].value, &messages[1].headers[..]),
            (&Some(b"va".into()), &[(b"ke".into(), Some(b"va".into()))][..])
        );
    }

    #[test]
    fn the_records_before_a_bad_or_partial_batch_are_given_first() {
        let (good, mut bad) = (batch(0, None, "a"), batch(1, None, "b"));
        assert_eq!(read([&good, &bad[..30]].concat(), 0), Ok((1, "a".into())));
        *bad.last_mut().unwrap() ^= 1;
        assert_eq!(read([&good[..], &bad].concat(), 0), Ok((1, "a".into())));
        assert_eq!(read(bad, 1), Err("the batch's checksum is wrong".into()));
    }
}
