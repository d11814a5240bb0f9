//! A connection for loads that expect no fault. It speaks each request's newest version.

use std::net::SocketAddr;

use bytes::{Buf, BytesMut};
use host::net::Stream;
use protocol::{Request, decode_reply, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::cluster::PATIENCE;
use crate::support::Credentials;

const SIZE_BYTES: usize = 4;
const CORRELATION_ID: std::ops::Range<usize> = 8..12;
/// Enough for the reply to a write to come in one read.
const MIN_READ_BYTES: usize = 1024;
const TLS_READ_BYTES: usize = 128 << 10;

pub struct Link {
    stream: Box<dyn Stream>,
    /// Its memory is used again once the last reply has been dropped.
    buffer: BytesMut,
    sent: i32,
    received: i32,
}

/// What [`Link::send`] takes.
pub fn frame_of<R: Request>(request: &R) -> Vec<u8> {
    encode_request(request, R::API.newest, 0).into_bytes().into()
}

impl Link {
    pub async fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await;
        let stream = stream.unwrap_or_else(|error| panic!("cannot connect to {address}: {error}"));
        stream.set_nodelay(true).unwrap();
        let stream: Box<dyn Stream> = match Credentials::usual_for(address).tls {
            Some(config) => {
                // rustls asks for 4 KiB at a time.
                let stream = BufReader::with_capacity(TLS_READ_BYTES, stream);
                Box::new(
                    TlsConnector::from(config).connect(address.ip().into(), stream).await.unwrap(),
                )
            }
            None => Box::new(stream),
        };
        Self { stream, buffer: BytesMut::new(), sent: 0, received: 0 }
    }

    pub async fn send(&mut self, frame: &mut [u8]) {
        self.sent += 1;
        frame[CORRELATION_ID].copy_from_slice(&self.sent.to_be_bytes());
        let write = async { self.stream.write_all(frame).await.and(self.stream.flush().await) };
        let written = timeout(PATIENCE, write).await;
        written.expect("a broker does not read").expect("a connection broke");
    }

    pub async fn receive<R: Request>(&mut self) -> R::Reply {
        self.fill_to(SIZE_BYTES).await;
        let size = self.buffer.get_u32() as usize;
        self.fill_to(size).await;
        let frame = self.buffer.split_to(size).freeze();
        let (correlation_id, reply) = decode_reply::<R>(frame, R::API.newest).unwrap();
        self.received += 1;
        assert_eq!(correlation_id, self.received, "replies come in order");
        reply
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> R::Reply {
        self.send(&mut frame_of(request)).await;
        self.receive::<R>().await
    }

    async fn fill_to(&mut self, bytes: usize) {
        while self.buffer.len() < bytes {
            let missing = bytes - self.buffer.len();
            self.buffer.reserve(if self.buffer.is_empty() {
                missing.max(MIN_READ_BYTES)
            } else {
                missing
            });
            let read = timeout(PATIENCE, self.stream.read_buf(&mut self.buffer)).await;
            let read = read.expect("a broker does not answer").expect("a connection broke");
            assert!(read > 0, "a broker closed a connection");
        }
    }
}
