//! Size-prefixed frames, from and to a byte stream.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use host::net::Stream;
use protocol::wire::Frame;
use tokio::io::AsyncReadExt;

const SIZE_BYTES: usize = 4;
/// What an idle connection holds.
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// How far a read may run into frames of unknown size. What it takes of a large one is copied again.
const READ_AHEAD_BYTES: usize = 32 << 10;
/// How far a frame's size is believed before its bytes have come.
const MAX_TRUSTED_BYTES: usize = 4 << 20;
const MAX_PIECES_PER_WRITE: usize = 64;

pub(crate) struct Inbox {
    buffer: BytesMut,
    max_frame_bytes: usize,
    has_grown: bool,
}

impl Inbox {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self { buffer: BytesMut::new(), max_frame_bytes, has_grown: false }
    }

    /// The first frame's size with its prefix, once the prefix is here.
    fn first_size(&self) -> io::Result<Option<usize>> {
        let Some(&prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let claimed = i32::from_be_bytes(prefix);
        match usize::try_from(claimed) {
            Ok(size) if size <= self.max_frame_bytes => Ok(Some(SIZE_BYTES + size)),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, self.explain(prefix, claimed))),
        }
    }

    fn explain(&self, prefix: [u8; SIZE_BYTES], claimed: i32) -> String {
        match &prefix {
            [0x16, 0x03, ..] => "it speaks TLS, and this listener is plain text".to_owned(),
            b"GET " | b"POST" | b"HEAD" | b"HTTP" => "it speaks HTTP, not Kafka".to_owned(),
            _ => format!(
                "a frame claims {claimed} bytes, and socket.request.max.bytes is {}",
                self.max_frame_bytes
            ),
        }
    }

    pub fn has_frame(&self) -> io::Result<bool> {
        Ok(self.first_size()?.is_some_and(|size| size <= self.buffer.len()))
    }

    /// The next whole frame, without its size. Once it is dropped, its memory is used again.
    pub fn take_frame(&mut self) -> io::Result<Option<Bytes>> {
        let Some(size) = self.first_size()?.filter(|&size| size <= self.buffer.len()) else {
            return Ok(None);
        };
        self.buffer.advance(SIZE_BYTES);
        Ok(Some(self.buffer.split_to(size - SIZE_BYTES).freeze()))
    }

    /// Reads once. False at the end of the stream.
    pub fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        mut stream: &mut dyn Stream,
    ) -> Poll<io::Result<bool>> {
        let missing = self.first_size()?.unwrap_or(0).saturating_sub(self.buffer.len());
        // A read that does not fill its room tells tokio that the socket is empty, which saves a
        // system call. So there is always room for a little more than the frame.
        let room = missing.min(MAX_TRUSTED_BYTES.max(self.buffer.len())) + SMALL_BUFFER_BYTES / 2;
        if self.buffer.is_empty() {
            // With nothing to move, going back to the buffer's start is free, and keeps it cached.
            let _ = self.buffer.try_reclaim(self.buffer.capacity() + 1);
        }
        if self.buffer.capacity() - self.buffer.len() < room {
            self.has_grown |= room > SMALL_BUFFER_BYTES;
            self.buffer.reserve(room.max(SMALL_BUFFER_BYTES));
        }
        let mut target = (&mut self.buffer).limit(room.max(READ_AHEAD_BYTES));
        let read = ready!(pin!((&mut stream).read_buf(&mut target)).poll(context))?;
        Poll::Ready(Ok(read > 0))
    }

    pub fn has_grown(&self) -> bool {
        self.has_grown
    }

    /// Gives back the memory that large frames took, unless one is under way.
    pub fn shrink(&mut self) {
        if self.has_grown && self.buffer.is_empty() {
            *self = Self::new(self.max_frame_bytes);
        }
    }
}

#[derive(Default)]
pub(crate) struct Outbox {
    pieces: VecDeque<Bytes>,
    unsent_bytes: usize,
}

impl Outbox {
    pub fn push(&mut self, frame: Frame) {
        frame.into_pieces(|piece| {
            self.unsent_bytes += piece.len();
            self.pieces.push_back(piece);
        });
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    pub fn poll_flush(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut dyn Stream,
    ) -> Poll<io::Result<()>> {
        while let Some(first) = self.pieces.front() {
            let stream = Pin::new(&mut *stream);
            let written = ready!(if self.pieces.len() == 1 {
                stream.poll_write(context, first)
            } else {
                let mut slices = [IoSlice::new(&[]); MAX_PIECES_PER_WRITE];
                slices
                    .iter_mut()
                    .zip(&self.pieces)
                    .for_each(|(to, piece)| *to = IoSlice::new(piece));
                stream.poll_write_vectored(context, &slices[..self.pieces.len().min(slices.len())])
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.discard(written);
        }
        Poll::Ready(Ok(()))
    }

    fn discard(&mut self, mut written: usize) {
        self.unsent_bytes -= written;
        while let Some(first) = self.pieces.front_mut() {
            if written < first.len() {
                return first.advance(written);
            }
            written -= first.len();
            self.pieces.pop_front();
        }
    }
}
