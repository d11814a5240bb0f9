//! Taking in a connection's bytes, and what happens when they do not come.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use protocol::messages::ApiVersionsRequest;
use protocol::node::Hello;
use protocol::{Request, RequestHeader};
use tokio::time::{Instant, Sleep, timeout};

use super::{Served, refusal};
use crate::frames::OWN_BUFFER_BYTES;
use crate::{Identity, Session};

/// How soon a quiet connection gives back a large buffer.
const SHORT_NAP: Duration = Duration::from_secs(1);
/// Also how long a client that has hung up can keep a long poll waiting.
const LONG_NAP: Duration = Duration::from_secs(30);
/// A connection is slow if it would take more naps than this to fill its buffer.
const MAX_NAPS_PER_BUFFER: usize = 32;

impl<S: Session> Served<S> {
    /// A connection without a seat stays only if it soon finds one, or is from another node.
    pub(super) async fn await_admission(&mut self) -> io::Result<()> {
        let Some(patience) = self.pass.patience() else { return Ok(()) };
        let Self { inbox, stream, server, pass, .. } = self;
        let says_hello = poll_fn(|context| {
            loop {
                if let Some(frame) = inbox.peek_frame() {
                    return Poll::Ready(is_hello(frame, &server.identity));
                }
                match inbox.needed_bytes(|| false) {
                    Ok(Some(bytes)) if bytes <= OWN_BUFFER_BYTES => inbox.reallocate(bytes),
                    Ok(None) => {}
                    _ => return Poll::Ready(false),
                }
                if !ready!(inbox.poll_read(context, &mut **stream)).is_ok_and(|read| read > 0) {
                    return Poll::Ready(false);
                }
            }
        });
        let admitted = async {
            tokio::select! {
                biased;
                true = says_hello => {}
                () = pass.await_seat() => {}
            }
        };
        match timeout(patience, admitted).await {
            Ok(()) => Ok(()),
            Err(_) => self.pass.take_seat().map_err(refusal),
        }
    }

    /// Holds back a client's first request, of API `key`. One that has asked only for the versions
    /// and hung up leaves the line. Clients that time out and dial again would else lengthen it
    /// faster than it moves, until none got through.
    pub(super) async fn await_turn(&mut self, key: i16) -> io::Result<()> {
        let Self { inbox, stream, pass, hung_up, .. } = self;
        let has_only_greeted = key == ApiVersionsRequest::API.key && !inbox.is_within_frame();
        let has_more = poll_fn(|context| inbox.poll_fill(context, &mut **stream));
        tokio::select! {
            biased;
            paced = pass.keep_pace() => paced.map_err(refusal)?,
            Ok(false) | Err(_) = has_more, if has_only_greeted => *hung_up = true,
        }
        Ok(())
    }

    /// Reads once, if there is memory for it.
    pub(super) fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        nap: Pin<&mut Sleep>,
    ) -> Poll<io::Result<()>> {
        let (is_exempt, intake) = (self.pass.is_node(), &self.server.intake);
        let trusts = || is_exempt || (!self.is_slow && intake.is_plenty());
        if let Some(bytes) = self.inbox.needed_bytes(trusts)? {
            if !is_exempt {
                if bytes > OWN_BUFFER_BYTES && !self.takes_requests() {
                    self.loan.stop_waiting();
                    return Poll::Pending;
                }
                ready!(self.loan.poll_cover(context, intake, bytes));
            }
            let had_grown = self.inbox.has_grown();
            self.inbox.reallocate(bytes);
            if self.loan.is_held() || (self.inbox.has_grown() && !had_grown) {
                self.start_nap(nap);
            }
        } else if self.loan.is_waiting() {
            self.loan.stop_waiting();
        }
        let read = ready!(self.inbox.poll_read(context, &mut *self.stream))?;
        self.hung_up = read == 0;
        self.received_bytes = self.received_bytes.saturating_add(read);
        // A trickle of bytes must not keep unread replies alive.
        self.was_active |= self.outbox.unsent_bytes() == 0;
        Poll::Ready(Ok(()))
    }

    /// Called when a frame has been handled.
    pub(super) fn end_frame(&mut self) {
        self.is_slow = false;
        if self.loan.is_held() && (self.loan.is_overdrawn() || !self.server.intake.is_plenty()) {
            self.shrink();
        }
    }

    fn shrink(&mut self) {
        self.inbox.shrink();
        self.loan.trim(self.inbox.allocated_bytes());
    }

    /// Called at the end of each nap. A slow connection may keep only memory that it has filled,
    /// and that only while nobody waits for it.
    pub(super) fn review_buffer(&mut self) -> io::Result<()> {
        let allocated = self.inbox.allocated_bytes();
        if self.received_bytes >= allocated / MAX_NAPS_PER_BUFFER || self.loan.is_waiting() {
            return Ok(());
        }
        self.is_slow = self.inbox.is_within_frame();
        self.shrink();
        if self.loan.is_held() && self.server.intake.is_waited_for() {
            return Err(refusal(format!(
                "its request holds {allocated} bytes and has stalled, while others wait for \
                 queued.max.request.bytes"
            )));
        }
        Ok(())
    }

    pub(super) fn start_nap(&mut self, nap: Pin<&mut Sleep>) {
        self.received_bytes = 0;
        nap.reset(Instant::now() + self.nap_length());
    }

    pub(super) fn nap_length(&self) -> Duration {
        let usual = if self.inbox.has_grown() { SHORT_NAP } else { LONG_NAP };
        self.limits
            .max_idle
            .map_or(usual, |max_idle| usual.min(max_idle / 4 + Duration::from_millis(1)))
    }

    /// Called at the end of each nap.
    pub(super) fn has_idled_out(&mut self) -> bool {
        let now = Instant::now();
        if std::mem::take(&mut self.was_active) || self.loan.is_waiting() {
            self.last_active = now;
            return false;
        }
        let idle = now - self.last_active;
        (self.hung_up && idle >= LONG_NAP) || self.limits.max_idle.is_some_and(|max| idle >= max)
    }
}

pub(super) fn is_hello(frame: &[u8], identity: &Identity) -> bool {
    let Ok((header, rest)) = RequestHeader::parse(Bytes::copy_from_slice(frame)) else {
        return false;
    };
    let is_ours = |theirs: Hello| !identity.is_foreign(theirs.cluster_id.as_deref());
    header.key == Hello::API.key && header.body(rest).is_ok_and(is_ours)
}
