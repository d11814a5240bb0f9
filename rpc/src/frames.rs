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
pub(crate) const USUAL_LIMIT_KEY: &str = "socket.request.max.bytes";
/// What an idle connection holds.
const SMALL_BUFFER_BYTES: usize = 4 << 10;
/// How far a read may run into frames of unknown size. What it takes of a large one is copied again.
const READ_AHEAD_BYTES: usize = 32 << 10;
/// A read that does not fill its room tells tokio that the socket is empty, which saves a system
/// call. So there is always room for a little more than the frame.
const SLACK_BYTES: usize = SMALL_BUFFER_BYTES / 2;
/// How far a frame's size is believed before its bytes have come: always, and while memory is plenty.
const ALWAYS_TRUSTED_BYTES: usize = 64 << 10;
pub(crate) const MAX_TRUSTED_BYTES: usize = 4 << 20;
/// A buffer for a frame that is always believed, which is not counted against the node's limit.
pub(crate) const OWN_BUFFER_BYTES: usize = ALWAYS_TRUSTED_BYTES + SLACK_BYTES;
/// Records in a reply are views of the page cache. They take no memory of their own, but they keep
/// their segments mapped, and on the disk.
const SHARED_BYTES_PER_HELD_BYTE: usize = 16;
const MAX_PIECES_PER_WRITE: usize = 64;

pub(crate) struct Inbox {
    buffer: BytesMut,
    max_frame_bytes: usize,
    limit_key: &'static str,
    /// The size of the allocation that `buffer` is the rest of.
    allocated_bytes: usize,
}

impl Inbox {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self {
            buffer: BytesMut::new(),
            max_frame_bytes,
            limit_key: USUAL_LIMIT_KEY,
            allocated_bytes: 0,
        }
    }

    pub fn set_limit(&mut self, key: &'static str, max_frame_bytes: usize) {
        (self.limit_key, self.max_frame_bytes) = (key, max_frame_bytes);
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
                "a frame claims {claimed} bytes, and {} is {}",
                self.limit_key, self.max_frame_bytes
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

    /// The first frame without its size, if it is whole.
    pub fn peek_frame(&self) -> Option<&[u8]> {
        self.buffer.get(SIZE_BYTES..self.first_size().ok()??)
    }

    /// Reads once, with no limit on memory but that on a frame. False at the end of the stream.
    pub fn poll_fill(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut dyn Stream,
    ) -> Poll<io::Result<bool>> {
        if let Some(bytes) = self.needed_bytes(|| true)? {
            self.reallocate(bytes);
        }
        self.poll_read(context, stream).map_ok(|read| read > 0)
    }

    fn missing_bytes(&self) -> io::Result<usize> {
        Ok(self.first_size()?.unwrap_or(0).saturating_sub(self.buffer.len()))
    }

    /// The size of the buffer that the next read needs, unless the present one will do. Without
    /// trust, a large one is at most twice the bytes that have come.
    pub fn needed_bytes(&mut self, trusts: impl FnOnce() -> bool) -> io::Result<Option<usize>> {
        let (filled, missing) = (self.buffer.len(), self.missing_bytes()?);
        if filled == 0 {
            // With nothing to move, going back to the buffer's start is free, and keeps it cached.
            let _ = self.buffer.try_reclaim(self.buffer.capacity() + 1);
        }
        if self.buffer.try_reclaim(missing + SLACK_BYTES) {
            return Ok(None);
        }
        let whole = filled + missing;
        let trusts = whole > ALWAYS_TRUSTED_BYTES && trusts();
        let believed =
            (2 * filled).max(if trusts { MAX_TRUSTED_BYTES } else { ALWAYS_TRUSTED_BYTES });
        if whole > believed {
            let is_full = self.buffer.capacity() - filled < SLACK_BYTES;
            return Ok(is_full.then_some(believed + SLACK_BYTES));
        }
        // The next frame may be a little larger.
        let roomy = (whole + whole / 4).min(if trusts { usize::MAX } else { believed });
        Ok(Some((roomy + SLACK_BYTES).max(SMALL_BUFFER_BYTES)))
    }

    pub fn reallocate(&mut self, bytes: usize) {
        let mut buffer = BytesMut::with_capacity(bytes);
        buffer.extend_from_slice(&self.buffer);
        (self.allocated_bytes, self.buffer) = (buffer.capacity(), buffer);
    }

    /// Reads once, into the room that [`Self::needed_bytes`] asked for. 0 at the end of the stream.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        mut stream: &mut dyn Stream,
    ) -> Poll<io::Result<usize>> {
        let room = (self.missing_bytes()? + SLACK_BYTES).max(READ_AHEAD_BYTES);
        pin!((&mut stream).read_buf(&mut (&mut self.buffer).limit(room))).poll(context)
    }

    /// Whether it begins like a TLS alert.
    pub fn has_alert(&self) -> bool {
        self.buffer.starts_with(&[0x15, 0x03])
    }

    pub fn is_within_frame(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn allocated_bytes(&self) -> usize {
        self.allocated_bytes
    }

    pub fn has_grown(&self) -> bool {
        self.allocated_bytes > SMALL_BUFFER_BYTES
    }

    /// Gives back the memory that large frames took, if most of it is unused.
    pub fn shrink(&mut self) {
        if self.has_grown() && self.buffer.len() < self.allocated_bytes / 4 {
            self.reallocate(self.buffer.len());
        }
    }

    /// Like [`Self::shrink`], unless a frame is under way.
    pub fn shrink_if_empty(&mut self) {
        if !self.is_within_frame() {
            self.shrink();
        }
    }
}

/// What a frame counts for against the limit on unsent replies.
pub(crate) fn held_bytes(frame: &Frame) -> usize {
    let (own, shared) = frame.own_and_shared_bytes();
    own + shared / SHARED_BYTES_PER_HELD_BYTE
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// A frame's last piece has what the frame counts for.
    pieces: VecDeque<(Bytes, usize)>,
    unsent_bytes: usize,
    held_bytes: usize,
    /// Under TLS, the stream may hold some of what it has taken.
    needs_flush: bool,
}

impl Outbox {
    pub fn push(&mut self, frame: Frame) {
        let held = held_bytes(&frame);
        frame.into_pieces(|piece| {
            self.unsent_bytes += piece.len();
            self.pieces.push_back((piece, 0));
        });
        if let Some((_, last)) = self.pieces.back_mut() {
            *last += held;
            self.held_bytes += held;
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.unsent_bytes == 0 && !self.needs_flush
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    /// Ready when all is sent, or `max_bytes` of it.
    pub fn poll_flush(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut dyn Stream,
        mut max_bytes: usize,
    ) -> Poll<io::Result<()>> {
        while let Some((first, _)) = self.pieces.front().filter(|_| max_bytes > 0) {
            let stream = Pin::new(&mut *stream);
            let written = ready!(if self.pieces.len() == 1 || first.len() >= max_bytes {
                stream.poll_write(context, &first[..first.len().min(max_bytes)])
            } else {
                let mut slices = [IoSlice::new(&[]); MAX_PIECES_PER_WRITE];
                let (mut count, mut room) = (0, max_bytes);
                for (slice, (piece, _)) in slices.iter_mut().zip(&self.pieces) {
                    (*slice, count) = (IoSlice::new(&piece[..piece.len().min(room)]), count + 1);
                    room -= slice.len();
                    if room == 0 {
                        break;
                    }
                }
                stream.poll_write_vectored(context, &slices[..count])
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            max_bytes -= written;
            self.discard(written);
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(Pin::new(stream).poll_flush(context))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    fn discard(&mut self, mut written: usize) {
        self.unsent_bytes -= written;
        while let Some((first, held)) = self.pieces.front_mut() {
            if written < first.len() {
                return first.advance(written);
            }
            written -= first.len();
            self.held_bytes -= *held;
            self.pieces.pop_front();
        }
    }
}
