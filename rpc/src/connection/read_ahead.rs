//! A stream that can be watched before its bytes are wanted.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use host::net::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::wrapping::writes_through;

/// More than any client sends before it has a reply.
const MAX_AHEAD_BYTES: usize = 8 << 10;

pub(super) struct ReadAhead {
    ahead: Vec<u8>,
    stream: Box<dyn Stream>,
}

impl ReadAhead {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { ahead: Vec::new(), stream }
    }

    /// False if the stream ends first.
    pub async fn await_first_byte(&mut self) -> bool {
        !self.ahead.is_empty() || self.read_more().await
    }

    pub async fn await_end(&mut self) {
        while self.ahead.len() < MAX_AHEAD_BYTES {
            if !self.read_more().await {
                return;
            }
        }
        pending().await
    }

    async fn read_more(&mut self) -> bool {
        self.stream.read_buf(&mut self.ahead).await.is_ok_and(|bytes| bytes > 0)
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, into);
        }
        let bytes = into.remaining().min(self.ahead.len());
        into.put_slice(&self.ahead[..bytes]);
        self.ahead = self.ahead.split_off(bytes);
        Poll::Ready(Ok(()))
    }
}

writes_through!(impl for ReadAhead, stream);

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn watching_sees_an_end_holds_little_and_loses_no_byte() {
        for (length, sees_end) in [(0, true), (700, true), (100_000, false)] {
            let (sent, (mut theirs, ours)) =
                (Vec::from_iter((0..length).map(|it| (it % 251) as u8)), duplex(1 << 20));
            theirs.write_all(&sent).await.unwrap();
            drop(theirs);
            let (mut stream, mut read) = (ReadAhead::new(Box::new(ours)), Vec::new());
            assert_eq!(stream.await_first_byte().await, length > 0);
            assert_eq!(timeout(Duration::from_secs(1), stream.await_end()).await.is_ok(), sees_end);
            assert!(stream.ahead.len() <= 2 * MAX_AHEAD_BYTES);
            stream.read_to_end(&mut read).await.unwrap();
            assert_eq!(read, sent);
        }
    }
}
