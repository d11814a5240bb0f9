//! What lies below and above rustls in a connection.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use host::net::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::wrapping::writes_through;

const READ_AHEAD_BYTES: usize = 96 << 10;

/// rustls asks for 4 KiB at a time, and each would be a system call. A connection that waits, or
/// that gets little, has no buffer.
pub struct ReadAhead {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
    is_busy: bool,
}

impl ReadAhead {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, buffer: BytesMut::new(), is_busy: false }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, buffer, is_busy } = self.get_mut();
        if !*is_busy {
            let polled = Pin::new(stream).poll_read(context, into);
            *is_busy = into.remaining() == 0;
            return polled;
        }
        if buffer.is_empty() {
            buffer.reserve(READ_AHEAD_BYTES);
            if pin!(stream.read_buf(buffer)).poll(context)?.is_pending() {
                (*buffer, *is_busy) = (BytesMut::new(), false);
                return Poll::Pending;
            }
        }
        let count = buffer.len().min(into.remaining());
        into.put_slice(&buffer[..count]);
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// Many clients just close their sockets. Frames have sizes, so nothing can be cut short unseen.
pub struct Secured<S>(pub S);

impl<S: Stream> AsyncRead for Secured<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into).map(|read| match read {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            read => read,
        })
    }
}

writes_through!(impl for ReadAhead, stream);
writes_through!(impl<S> for Secured<S>, 0);
