//! One blocking connection: any request at any version, and shorthands for the usual ones.

use std::fmt;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use protocol::messages::{
    FetchPartition, FetchRequest, FetchTopic, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic, MetadataReply, MetadataRequest, MetadataRequestTopic, ProducePartition,
    ProduceReply, ProduceRequest, ProduceTopic,
};
use protocol::records::{Records, batches};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset, Request, decode_reply, encode_request};

use super::{Credentials, PATIENCE};

/// For questions that another node can answer as well: one that is starting holds them.
const SHORT_PATIENCE: Duration = Duration::from_millis(500);
/// The newest version of Produce and of Fetch that takes a topic's name.
const BY_NAME: i16 = 12;
const PRODUCE_TIMEOUT_MS: i32 = 10_000;
const FETCH_BYTES: i32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPartition {
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.index)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub offset: i64,
    pub leader_epoch: i32,
    pub value: Vec<u8>,
}

#[derive(Debug)]
pub struct Fetched {
    pub log_start: i64,
    pub high_watermark: i64,
    pub records: Vec<Stored>,
}

/// The outer error is the connection's, and the inner one the broker's.
type Answer<T> = io::Result<Result<T, ErrorCode>>;

trait Stream: Read + Write + Send + Sync {}

impl<T: Read + Write + Send + Sync> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// Under TLS.
    pub certificate: Option<Vec<u8>>,
    sent: i32,
    received: i32,
}

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        Self::open_with(address, PATIENCE)
    }

    pub fn open_impatient(address: SocketAddr) -> io::Result<Self> {
        Self::open_with(address, SHORT_PATIENCE)
    }

    pub fn open_with(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        Self::open_as(address, &Credentials::usual_for(address), patience)
    }

    pub fn open_as(
        address: SocketAddr,
        credentials: &Credentials,
        patience: Duration,
    ) -> io::Result<Self> {
        let mut stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        let (stream, certificate): (Box<dyn Stream>, _) = match credentials.tls.clone() {
            Some(config) => {
                let mut tls = rustls::ClientConnection::new(config, address.ip().into()).unwrap();
                while tls.is_handshaking() {
                    tls.complete_io(&mut stream)?;
                }
                let certificate = tls.peer_certificates().map(|chain| chain[0].to_vec());
                (Box::new(rustls::StreamOwned::new(tls, stream)), certificate)
            }
            None => (Box::new(stream), None),
        };
        let mut connection =
            Self { stream: BufReader::new(stream), certificate, sent: 0, received: 0 };
        credentials.login.iter().try_for_each(|login| connection.log_in(login).map(drop))?;
        Ok(connection)
    }

    /// Puts the size in front, and gives the reply without its own.
    pub fn exchange(&mut self, frame: &[u8]) -> io::Result<Bytes> {
        self.write(&[&(frame.len() as u32).to_be_bytes(), frame].concat())?;
        self.read_frame()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)?;
        self.stream.get_mut().flush()
    }

    fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    pub fn send<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        self.sent += 1;
        self.write(&encode_request(request, version, self.sent).into_bytes())
    }

    /// The reply to the oldest unanswered request. A malformed or misplaced one is a panic, so that
    /// no retry hides it.
    pub fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Reply> {
        let (correlation_id, reply) = decode_reply::<R>(self.read_frame()?, version).unwrap();
        self.received += 1;
        assert_eq!(correlation_id, self.received, "replies come in order");
        Ok(reply)
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> io::Result<R::Reply> {
        self.send(request, version)?;
        self.receive::<R>(version)
    }

    /// Of one topic, or of all. It creates none.
    pub fn metadata(&mut self, topic: Option<&str>) -> io::Result<MetadataReply> {
        let named =
            |name: &str| MetadataRequestTopic { name: Some(name.into()), ..Default::default() };
        let request = MetadataRequest {
            topics: topic.map(|name| vec![named(name)]),
            allow_auto_topic_creation: false,
            ..Default::default()
        };
        self.call(&request, MetadataRequest::API.newest)
    }

    pub fn send_batch(&mut self, to: &TopicPartition, acks: i16, batch: &Bytes) -> io::Result<()> {
        let partitions = vec![ProducePartition { index: to.index, records: Some(batch.clone()) }];
        let topics =
            vec![ProduceTopic { name: to.topic.clone(), partitions, ..Default::default() }];
        let request =
            ProduceRequest { transactional_id: None, acks, timeout_ms: PRODUCE_TIMEOUT_MS, topics };
        self.send(&request, BY_NAME)
    }

    pub fn receive_produced(&mut self) -> io::Result<ProduceReply> {
        self.receive::<ProduceRequest>(BY_NAME)
    }

    /// One attempt, which gives the batch's base offset.
    pub fn produce(&mut self, to: &TopicPartition, acks: i16, batch: &Bytes) -> Answer<i64> {
        self.send_batch(to, acks, batch)?;
        let produced = self.receive_produced()?.topics.remove(0).partitions.remove(0);
        Ok(unless(produced.error, produced.base_offset.0))
    }

    /// From any replica. Every checksum is verified.
    pub fn fetch(&mut self, from: &TopicPartition, offset: i64, wait_ms: i32) -> Answer<Fetched> {
        let partitions = vec![FetchPartition {
            index: from.index,
            fetch_offset: Offset(offset),
            max_bytes: FETCH_BYTES,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { name: from.topic.clone(), partitions, ..Default::default() }];
        let request =
            FetchRequest { max_wait_ms: wait_ms, min_bytes: 1, topics, ..Default::default() };
        let data = self.call(&request, BY_NAME)?.topics.remove(0).partitions.remove(0);
        let mut records = decode(&data.records);
        records.retain(|record| record.offset >= offset);
        let (log_start, high_watermark) = (data.log_start_offset.0, data.high_watermark.0);
        assert!(records.iter().all(|record| record.offset < high_watermark));
        Ok(unless(data.error, Fetched { log_start, high_watermark, records }))
    }

    /// The end that the leader of `epoch` shows to consumers.
    pub fn visible_end(&mut self, of: &TopicPartition, epoch: i32) -> Answer<i64> {
        self.list_offset(of, BrokerId::NONE, LeaderEpoch(epoch), -1)
    }

    /// The end of any replica's log, committed or not.
    pub fn log_end(&mut self, of: &TopicPartition) -> Answer<i64> {
        self.list_offset(of, protocol::messages::DEBUGGING_REPLICA, LeaderEpoch::NONE, -1)
    }

    pub fn log_start(&mut self, of: &TopicPartition) -> Answer<i64> {
        self.list_offset(of, protocol::messages::DEBUGGING_REPLICA, LeaderEpoch::NONE, -2)
    }

    fn list_offset(
        &mut self,
        of: &TopicPartition,
        replica_id: BrokerId,
        current_leader_epoch: LeaderEpoch,
        timestamp: i64,
    ) -> Answer<i64> {
        let partitions =
            vec![ListOffsetsPartition { index: of.index, current_leader_epoch, timestamp }];
        let topics = vec![ListOffsetsTopic { name: of.topic.clone(), partitions }];
        let request = ListOffsetsRequest { replica_id, topics, ..Default::default() };
        let mut reply = self.call(&request, ListOffsetsRequest::API.newest)?;
        let listed = reply.topics.remove(0).partitions.remove(0);
        Ok(unless(listed.error, listed.offset.0))
    }
}

fn unless<T>(error: ErrorCode, value: T) -> Result<T, ErrorCode> {
    if error.is_error() { Err(error) } else { Ok(value) }
}

fn decode(bytes: &[u8]) -> Vec<Stored> {
    let mut stored = Vec::new();
    for batch in batches(bytes).map(Result::unwrap) {
        batch.verify().unwrap();
        let payload = batch.decompress().unwrap();
        stored.extend(Records(&payload).map(Result::unwrap).map(|record| Stored {
            offset: batch.header.base_offset.0 + i64::from(record.offset_delta),
            leader_epoch: batch.header.leader_epoch.0,
            value: record.value.unwrap_or_default().to_vec(),
        }));
    }
    stored
}
