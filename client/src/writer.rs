//! Writing records to one topic: idempotently, in order, and under acks=all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use protocol::ErrorCode;
use protocol::messages::*;
use protocol::records::{Batch, Codec, Record};

use crate::routing::Retry;
use crate::{Client, Error, Topic, check};

pub struct Entry {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<(usize, Entry)>,
    sequence: i32,
    /// A batch of so many first entries. It is sent again as it is, so that it is known for a repeat.
    sealed: Option<(usize, Bytes)>,
}

pub struct Writer {
    client: Arc<Client>,
    topic: Topic,
    producer: InitProducerIdReply,
    queues: BTreeMap<i32, Queue>,
    /// It falls when a batch is too large for the topic.
    max_batch_records: usize,
    turn: usize,
    pub codec: Codec,
    pub headers: Vec<(String, String)>,
    /// If `None`, a key decides as in Java's producer, and other records go to each in turn.
    pub partition: Option<i32>,
    pub acknowledged: u64,
}

impl Writer {
    pub async fn new(client: Arc<Client>, topic: Topic) -> Result<Self, Error> {
        let ask = || async {
            let reply = client.ask(&InitProducerIdRequest::default()).await?;
            let is_denied = reply.error == ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
            let why = is_denied.then_some("this user may write to no topic");
            check(|| format!("a producer for topic {:?}", topic.name), reply.error, why)
                .map(|()| reply)
        };
        Ok(Self {
            producer: client.persist(ask).await?,
            turn: client.host.random.next_u64() as u32 as usize,
            client,
            topic,
            queues: BTreeMap::new(),
            max_batch_records: usize::MAX,
            codec: Codec::None,
            headers: Vec::new(),
            partition: None,
            acknowledged: 0,
        })
    }

    /// Returns each entry's partition and offset, once all are acknowledged. After an error the writer
    /// is of no more use.
    pub async fn write(&mut self, entries: Vec<Entry>) -> Result<Vec<(i32, i64)>, Error> {
        let (mut places, unkeyed) = (vec![(0, 0); entries.len()], self.next_partition());
        for (number, entry) in entries.into_iter().enumerate() {
            let by_key = entry
                .key
                .as_ref()
                .map(|key| (murmur2(key) & i32::MAX) % self.topic.partitions.len().max(1) as i32);
            let index = self.partition.or(by_key).unwrap_or(unkeyed);
            self.queues.entry(index).or_default().entries.push_back((number, entry));
        }
        let mut retry = Retry::default();
        while self.queues.values().any(|it| !it.entries.is_empty()) {
            match self.send_round(&mut places).await {
                Ok(()) => retry = Retry::default(),
                Err(error) => {
                    retry.pause(&self.client, error).await?;
                    self.topic = self.client.topic(&self.topic.name).await?;
                }
            }
        }
        Ok(places)
    }

    fn next_partition(&mut self) -> i32 {
        self.turn += 1;
        let led = Vec::from_iter(self.topic.partitions.iter().filter(|it| it.leader.is_some()));
        led.get(self.turn % led.len().max(1)).map_or(0, |it| it.index)
    }

    /// One batch to each partition that has entries.
    async fn send_round(&mut self, places: &mut [(i32, i64)]) -> Result<(), Error> {
        let (mut by_leader, mut outcomes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for index in Vec::from_iter(self.queues.keys().copied()) {
            let Some(records) = self.seal(index)? else { continue };
            match self.topic.partitions.get(index as usize).and_then(|it| it.leader) {
                Some(leader) => by_leader
                    .entry(leader)
                    .or_default()
                    .push(ProducePartition { index, records: Some(records) }),
                None => outcomes.push(self.check(index, ErrorCode::LEADER_NOT_AVAILABLE, None)),
            }
        }
        let send = |(leader, partitions)| {
            let topics = vec![ProduceTopic {
                name: self.topic.name.clone(),
                partitions,
                ..Default::default()
            }];
            let request = ProduceRequest {
                transactional_id: None,
                acks: -1,
                timeout_ms: self.client.timeout_ms(),
                topics,
            };
            let client = self.client.clone();
            async move { client.ask_broker(leader, &request).await }
        };
        for reply in join_all(by_leader.into_iter().map(send)).await {
            match reply.map(|it| Vec::from_iter(it.topics.into_iter().flat_map(|it| it.partitions)))
            {
                Ok(each) if each.is_empty() => {
                    outcomes.push(Err(Error::Other("a broker's reply names no partition".into())))
                }
                Ok(each) => outcomes.extend(each.iter().map(|it| self.take(it, places))),
                Err(error) => outcomes.push(Err(error)),
            }
        }
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .min_by_key(Error::is_passing)
            .map_or(Ok(()), Err)
    }

    fn seal(&mut self, index: i32) -> Result<Option<Bytes>, Error> {
        let Some(queue) = self.queues.get_mut(&index).filter(|it| !it.entries.is_empty()) else {
            return Ok(None);
        };
        if queue.sealed.is_none() {
            let headers = &Record::encode_headers(&self.headers);
            let entries = (0..).zip(&queue.entries).take(self.max_batch_records);
            let records = Vec::from_iter(entries.map(|(offset_delta, (_, it))| Record {
                timestamp_delta: 0,
                offset_delta,
                key: it.key.as_deref(),
                value: it.value.as_deref(),
                headers,
            }));
            let batch = Batch::build(self.client.host.clock.wall_ms(), &records, self.codec.into());
            let mut batch =
                batch.map_err(|error| Error::Other(format!("cannot compress: {error}")))?;
            let header = &mut batch.header;
            (header.producer_id, header.producer_epoch) =
                (self.producer.producer_id, self.producer.producer_epoch);
            header.base_sequence = queue.sequence;
            batch.seal();
            queue.sealed = Some((records.len(), batch.to_vec().into()));
        }
        Ok(queue.sealed.as_ref().map(|(_, bytes)| bytes.clone()))
    }

    fn take(&mut self, reply: &ProducedPartition, places: &mut [(i32, i64)]) -> Result<(), Error> {
        let checked = self.check(reply.index, reply.error, reply.error_message.as_deref());
        let sealed =
            self.queues.get_mut(&reply.index).and_then(|it| Some((it.sealed.as_ref()?.0, it)));
        let Some((count, queue)) = sealed else {
            return Err(Error::Other(
                "a broker's reply names a partition that was not written".into(),
            ));
        };
        if count > 1
            && [ErrorCode::MESSAGE_TOO_LARGE, ErrorCode::RECORD_LIST_TOO_LARGE]
                .contains(&reply.error)
        {
            (self.max_batch_records, queue.sealed) = (count / 2, None);
            return Ok(());
        }
        checked?;
        for (delta, (number, _)) in (0..).zip(queue.entries.drain(..count)) {
            places[number] = (reply.index, (reply.base_offset + delta).0);
        }
        (queue.sequence, queue.sealed) =
            (queue.sequence.wrapping_add(count as i32) & i32::MAX, None);
        self.acknowledged += count as u64;
        Ok(())
    }

    fn check(&self, index: i32, code: ErrorCode, message: Option<&str>) -> Result<(), Error> {
        check(|| format!("partition {}-{index}", self.topic.name), code, message)
    }
}

/// MurmurHash2 with the seed of Kafka's partitioners.
fn murmur2(key: &[u8]) -> i32 {
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        let rest = tail.iter().rev().fold(0, |rest, &byte| rest << 8 | u32::from(byte));
        hash = (hash ^ rest).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    (hash ^ hash >> 15) as i32
}

#[test]
fn keys_hash_as_in_javas_producer() {
    let hashes =
        ["21", "foobar", "abc", "a-little-bit-long-string"].map(|it| murmur2(it.as_bytes()));
    assert_eq!(hashes, [-973_932_308, -790_332_482, 479_470_107, -985_981_536]);
}
