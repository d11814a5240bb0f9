//! One instance of a transactional producer.

use std::collections::{BTreeMap, BTreeSet};

use protocol::Offset;
use protocol::messages::*;
use protocol::records::{Batch, Codec, Record};

use super::{Client, Failure, Net, Place, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

#[derive(Clone)]
pub struct Transactor {
    pub id: String,
    pub version: Version,
    pub producer_id: i64,
    pub epoch: i16,
    sequences: BTreeMap<Place, i32>,
    added: BTreeSet<Place>,
}

impl Transactor {
    /// Fences the instance before it.
    pub async fn init(
        client: &mut Client<impl Net>,
        id: &str,
        version: Version,
        timeout_ms: i32,
    ) -> Result<Self, Failure> {
        let request = InitProducerIdRequest {
            transactional_id: Some(id.into()),
            transaction_timeout_ms: timeout_ms,
            ..Default::default()
        };
        let reply =
            client.ask(&Target::Transaction(id.into()), (&request, 4), true, |it| it.error).await?;
        let (producer_id, epoch) = (reply.producer_id, reply.producer_epoch);
        let (sequences, added) = Default::default();
        Ok(Self { id: id.into(), version, producer_id, epoch, sequences, added })
    }

    pub fn coordinator(&self) -> Target {
        Target::Transaction(self.id.clone())
    }

    fn either<T>(&self, one: T, two: T) -> T {
        if self.version == Version::One { one } else { two }
    }

    /// They are of one topic.
    pub async fn add_all(
        &mut self,
        client: &mut Client<impl Net>,
        places: &[Place],
    ) -> Result<(), Failure> {
        let new = places.iter().filter(|&place| self.added.insert(place.clone()));
        let partitions = Vec::from_iter(new.map(|place| place.1));
        if self.version == Version::Two || partitions.is_empty() {
            return Ok(());
        }
        let request = AddPartitionsRequest {
            transactional_id: self.id.clone(),
            producer_id: self.producer_id,
            producer_epoch: self.epoch,
            topics: vec![TopicPartitions { name: places[0].0.clone(), partitions }],
        };
        let error_in = |it: &AddPartitionsReply| it.topics[0].partitions[0].error;
        client.ask(&self.coordinator(), (&request, 3), true, error_in).await.map(drop)
    }

    /// One record, with the partition's next sequence number.
    pub fn next_write(&mut self, place: &Place, value: &[u8], now_ms: i64) -> ProduceRequest {
        let record = Record { key: Some(self.id.as_bytes()), ..Record::new(0, value) };
        let mut batch = Batch::build(now_ms, &[record], Codec::None.into()).unwrap();
        let sequence = self.sequences.entry(place.clone()).or_default();
        batch.header.base_sequence = std::mem::replace(sequence, *sequence + 1);
        let records = Some(batch.into_transaction(self.producer_id, self.epoch).to_vec().into());
        let partitions = vec![ProducePartition { index: place.1, records }];
        ProduceRequest {
            transactional_id: Some(self.id.clone()),
            acks: -1,
            timeout_ms: 3000,
            topics: vec![ProduceTopic { name: place.0.clone(), partitions, ..Default::default() }],
        }
    }

    pub async fn send(
        &self,
        client: &mut Client<impl Net>,
        request: &ProduceRequest,
    ) -> Result<(), Failure> {
        let leader =
            Target::Leader((request.topics[0].name.clone(), request.topics[0].partitions[0].index));
        let error_in = |it: &ProduceReply| it.topics[0].partitions[0].error;
        client.ask(&leader, (request, self.either(11, 12)), true, error_in).await.map(drop)
    }

    pub async fn write(
        &mut self,
        client: &mut Client<impl Net>,
        place: &Place,
        value: &[u8],
        now_ms: i64,
    ) -> Result<(), Failure> {
        self.add_all(client, std::slice::from_ref(place)).await?;
        let request = self.next_write(place, value, now_ms);
        self.send(client, &request).await
    }

    /// Under version 1 a request that comes late would enter the next transaction. So this and
    /// [`Self::end`] are not repeated then, and the caller starts a new instance.
    pub async fn commit_offset(
        &self,
        client: &mut Client<impl Net>,
        group: &str,
        place: &Place,
        offset: i64,
    ) -> Result<(), Failure> {
        let (transactional_id, group_id) = (self.id.clone(), group.to_owned());
        let (producer_id, producer_epoch) = (self.producer_id, self.epoch);
        if self.version == Version::One {
            let (transactional_id, group_id) = (transactional_id.clone(), group_id.clone());
            let request =
                AddOffsetsRequest { transactional_id, producer_id, producer_epoch, group_id };
            client.ask(&self.coordinator(), (&request, 3), true, |it| it.error).await?;
        }
        let partitions = vec![TxnCommitPartition {
            index: place.1,
            offset: Offset(offset),
            ..Default::default()
        }];
        let topics =
            vec![TxnCommitTopic { name: place.0.clone(), partitions, ..Default::default() }];
        let request = TxnCommitRequest {
            transactional_id,
            group_id,
            producer_id,
            producer_epoch,
            topics,
            ..Default::default()
        };
        let (version, may_repeat) = self.either((3, false), (5, true));
        let error_in = |it: &TxnCommitReply| it.topics[0].partitions[0].error;
        client
            .ask(&Target::Group(group.into()), (&request, version), may_repeat, error_in)
            .await
            .map(drop)
    }

    pub async fn end(
        &mut self,
        client: &mut Client<impl Net>,
        is_commit: bool,
    ) -> Result<(), Failure> {
        let (transactional_id, producer_id, producer_epoch) =
            (self.id.clone(), self.producer_id, self.epoch);
        let request = EndTxnRequest { transactional_id, producer_id, producer_epoch, is_commit };
        let (version, may_repeat) = self.either((3, false), (5, true));
        let reply =
            client.ask(&self.coordinator(), (&request, version), may_repeat, |it| it.error).await?;
        self.added.clear();
        if self.version == Version::Two {
            (self.producer_id, self.epoch) = (reply.producer_id, reply.producer_epoch);
            self.sequences.clear();
        }
        Ok(())
    }
}
