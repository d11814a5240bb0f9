//! A served connection, seen from its peer, over an in-memory stream and paused time.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use host::BoxFuture;
use host::net::{Listener, Stream};
use protocol::messages::{InitProducerIdReply, InitProducerIdRequest, MetadataRequest};
use protocol::node::{Heartbeat, HeartbeatReply, Hello};
use protocol::{BrokerId, Request, Uuid, decode_reply, encode_request};
use tidemark_rpc::{
    Answer, Identity, Limits, Outcome, Responder, Route, Serve, Session, route, serve,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep};

const MAX_IDLE: Duration = Duration::from_secs(600);
const NOW: i16 = 0;
const LATER: i16 = 1;
const OVERLAPPED: i16 = 2;
const SILENT: i16 = 3;

/// Answers each request with its id, in the way and after the time that it names.
struct Echo;

impl Session for Echo {
    const ROUTES: &'static [Route<Self>] =
        &[route::<_, InitProducerIdRequest>(), route::<_, Heartbeat>()];
}

impl Serve<InitProducerIdRequest> for Echo {
    fn serve(
        &mut self,
        request: InitProducerIdRequest,
        responder: Responder<InitProducerIdRequest>,
    ) -> Outcome {
        let reply = InitProducerIdReply { producer_id: request.producer_id, ..Default::default() };
        let delay = sleep(Duration::from_secs(request.transaction_timeout_ms as u64));
        match request.producer_epoch {
            NOW => responder.now(&reply),
            LATER => responder.later(async {
                delay.await;
                reply
            }),
            OVERLAPPED => responder.overlapped(async {
                delay.await;
                reply
            }),
            _ => Outcome::Now(Answer::Silence),
        }
    }
}

impl Serve<Heartbeat> for Echo {
    fn serve(&mut self, _: Heartbeat, responder: Responder<Heartbeat>) -> Outcome {
        responder.now(&HeartbeatReply::default())
    }
}

struct Once(Option<DuplexStream>);

impl Listener for Once {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            let Some(stream) = self.0.take() else { return std::future::pending().await };
            Ok((Box::new(stream) as Box<dyn Stream>, ([127, 0, 0, 1], 0).into()))
        })
    }

    fn port(&self) -> u16 {
        0
    }
}

struct Peer(DuplexStream);

impl Peer {
    fn connect() -> Self {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let identity = Arc::new(Identity::new(BrokerId(1), Uuid(1), Some("ours".into())));
        let limits =
            Limits { max_request_bytes: 1 << 20, max_idle: Some(MAX_IDLE), max_connections: 1 };
        tokio::spawn(serve(Box::new(Once(Some(theirs))), identity, limits, |_| Echo));
        Self(ours)
    }

    async fn send<R: Request>(&mut self, request: &R) {
        self.0.write_all(&encode_request(request, R::API.newest, 0).into_bytes()).await.unwrap();
    }

    async fn ask(&mut self, producer_id: i64, producer_epoch: i16, delay_s: i32) {
        let transactional_id = Some("x".repeat(producer_id as usize * 7 % 30_000));
        self.send(&InitProducerIdRequest {
            producer_id,
            producer_epoch,
            transaction_timeout_ms: delay_s,
            transactional_id,
        })
        .await;
    }

    /// `None` if the connection has closed.
    async fn receive<R: Request>(&mut self) -> Option<R::Reply> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        Some(decode_reply::<R>(frame.into(), R::API.newest).unwrap().1)
    }

    /// Each answer's id and second, until the connection closes.
    async fn answers(mut self, since: Instant) -> Vec<(i64, u64)> {
        let mut answers = Vec::new();
        while let Some(reply) = self.receive::<InitProducerIdRequest>().await {
            answers.push((reply.producer_id, since.elapsed().as_secs()));
        }
        answers
    }
}

#[tokio::test(start_paused = true)]
async fn replies_keep_their_order_and_only_overlapped_requests_overlap() {
    let (mut peer, start) = (Peer::connect(), Instant::now());
    for (id, (way, delay_s)) in
        (0..).zip([(OVERLAPPED, 5), (NOW, 0), (OVERLAPPED, 5), (SILENT, 0), (LATER, 7), (LATER, 7)])
    {
        peer.ask(id, way, delay_s).await;
    }
    peer.0.shutdown().await.unwrap();
    assert_eq!(peer.answers(start).await, [(0, 5), (1, 5), (2, 5), (4, 7), (5, 14)]);
}

#[tokio::test(start_paused = true)]
async fn a_long_pipeline_of_frames_of_many_sizes_is_answered_whole() {
    let mut peer = Peer::connect();
    for id in 0..2000 {
        peer.ask(id, OVERLAPPED, 1).await;
    }
    let answers = peer.answers(Instant::now()).await;
    assert!(answers.iter().map(|&(id, _)| id).eq(0..2000));
}

#[tokio::test(start_paused = true)]
async fn a_bad_frame_closes_the_connection_after_the_replies_before_it() {
    let unserved = encode_request(&MetadataRequest::default(), 1, 0).into_bytes();
    for bad in [&[0xff; 4][..], &[0, 0x10, 0, 1], &[0; 4], b"GET / HTTP/1.1", &unserved] {
        let (mut peer, start) = (Peer::connect(), Instant::now());
        peer.ask(1, OVERLAPPED, 2).await;
        peer.0.write_all(bad).await.unwrap();
        peer.ask(2, NOW, 0).await;
        assert_eq!((peer.answers(start).await, start.elapsed().as_secs()), (vec![(1, 2)], 2));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_connection_is_closed_and_so_is_a_long_poll_whose_client_has_gone() {
    let start = Instant::now();
    Peer::connect().answers(start).await;
    assert!((MAX_IDLE..MAX_IDLE + Duration::from_secs(61)).contains(&start.elapsed()));

    let (mut peer, start) = (Peer::connect(), Instant::now());
    peer.ask(1, LATER, 500).await;
    peer.0.shutdown().await.unwrap();
    assert_eq!(peer.answers(start).await, []);
}

#[tokio::test(start_paused = true)]
async fn messages_between_nodes_need_a_hello_from_this_cluster() {
    for (hello, is_served) in [(None, false), (Some("theirs"), false), (Some("ours"), true)] {
        let mut peer = Peer::connect();
        if let Some(cluster_id) = hello {
            peer.send(&Hello { cluster_id: Some(cluster_id.into()), ..Default::default() }).await;
            assert_eq!(peer.receive::<Hello>().await.unwrap().cluster_id.as_deref(), Some("ours"));
        }
        peer.send(&Heartbeat::default()).await;
        assert_eq!(peer.receive::<Heartbeat>().await.is_some(), is_served);
    }
}
