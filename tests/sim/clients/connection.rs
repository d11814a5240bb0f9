//! A client's connection. `None` stands for any failure of it, a time-out too.

use std::time::Duration;

use bytes::BytesMut;
use host::Host;
use host::net::Stream;
use protocol::{Request, decode_reply, encode_request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::setup::BROKER_PORT;

pub struct Connection {
    pub broker: i32,
    stream: Box<dyn Stream>,
    patience: Duration,
    buffer: BytesMut,
    sent: i32,
}

impl Connection {
    pub async fn open(host: &Host, broker: i32, patience: Duration) -> Option<Self> {
        let name = format!("n{broker}");
        let stream =
            timeout(patience, host.network.connect(&name, BROKER_PORT)).await.ok()?.ok()?;
        Some(Self { broker, stream, patience, buffer: BytesMut::new(), sent: 0 })
    }

    pub async fn send<R: Request>(&mut self, request: &R) -> Option<()> {
        self.send_at(request, R::API.newest).await
    }

    async fn send_at<R: Request>(&mut self, request: &R, version: i16) -> Option<()> {
        self.sent += 1;
        let frame = encode_request(request, version, self.sent).into_bytes();
        timeout(self.patience, self.stream.write_all(&frame)).await.ok()?.ok()
    }

    /// It has no time limit, and loses nothing if it is dropped.
    pub async fn receive<R: Request>(&mut self) -> Option<R::Reply> {
        self.receive_at::<R>(R::API.newest).await
    }

    async fn receive_at<R: Request>(&mut self, version: i16) -> Option<R::Reply> {
        loop {
            let size = self.buffer.first_chunk().map(|it| 4 + u32::from_be_bytes(*it) as usize);
            if let Some(size) = size.filter(|&size| size <= self.buffer.len()) {
                let frame = self.buffer.split_to(size).freeze().slice(4..);
                return Some(decode_reply::<R>(frame, version).unwrap().1);
            }
            self.buffer.reserve(1024);
            self.stream.read_buf(&mut self.buffer).await.ok().filter(|&count| count > 0)?;
        }
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Option<R::Reply> {
        self.call_at(request, R::API.newest).await
    }

    pub async fn call_at<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Reply> {
        self.send_at(request, version).await?;
        timeout(self.patience, self.receive_at::<R>(version)).await.ok()?
    }
}
