//! Listening in on a connection, so that the checks hear each message as it is written.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use protocol::{Request, RequestHeader, decode_reply};

use super::Life;

/// A request, or the reply to one.
pub struct Sighted {
    pub writer: Arc<Life>,
    header: RequestHeader,
    request: Bytes,
    reply: Option<Bytes>,
}

impl Sighted {
    pub fn is_request<R: Request>(&self) -> bool {
        self.header.key == R::API.key && self.reply.is_none()
    }

    pub fn is_reply<R: Request>(&self) -> bool {
        self.header.key == R::API.key && self.reply.is_some()
    }

    pub fn request<R: Request>(&self) -> R {
        self.header.body(self.request.clone()).unwrap()
    }

    pub fn reply<R: Request>(&self) -> R::Reply {
        decode_reply::<R>(self.reply.clone().unwrap(), self.header.version).unwrap().1
    }
}

#[derive(Default)]
pub struct Tap {
    /// Of the last request.
    pub api: Option<i16>,
    /// Towards the server, and from it.
    partial: [BytesMut; 2],
    unanswered: VecDeque<(RequestHeader, Bytes)>,
}

impl Tap {
    pub fn see(
        &mut self,
        writer: &Arc<Life>,
        is_server: bool,
        bytes: &[u8],
        out: &mut Vec<Sighted>,
    ) {
        let partial = &mut self.partial[usize::from(is_server)];
        partial.extend_from_slice(bytes);
        while let Some(size) = partial.first_chunk().map(|it| 4 + u32::from_be_bytes(*it) as usize)
            && size <= partial.len()
        {
            let (frame, writer) = (partial.split_to(size).freeze().slice(4..), writer.clone());
            if is_server {
                let id = i32::from_be_bytes(*frame.first_chunk().unwrap());
                // acks=0 gets no reply.
                let mut asked = std::iter::from_fn(|| self.unanswered.pop_front());
                let (header, request) = (asked.find(|(header, _)| header.correlation_id == id))
                    .expect("a reply answers a request, in order");
                out.push(Sighted { writer, header, request, reply: Some(frame) });
            } else {
                let (header, request) = RequestHeader::parse(frame).unwrap();
                self.api = Some(header.key);
                self.unanswered.push_back((header, request.clone()));
                out.push(Sighted { writer, header, request, reply: None });
            }
        }
    }
}
