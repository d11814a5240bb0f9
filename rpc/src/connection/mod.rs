//! One served connection: read, handle, and reply in order.

mod dispatch;
mod entering;
mod login;
mod read_ahead;
mod reading;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use host::net::Stream;
use protocol::Sender;
use tokio::task::yield_now;
use tokio::time::{Instant, Sleep, sleep};

use login::Visit;

use crate::backlog::Share;
use crate::frames::{Inbox, Outbox};
use crate::intake::Loan;
use crate::seats::Pass;
use crate::traffic::Begun;
use crate::{Answer, Gate, Limits, Outcome, Server, Session};

/// Beyond any of these, the connection's requests wait in its socket.
const MAX_UNANSWERED: usize = 256;
const MAX_UNANSWERED_BYTES: usize = 8 << 20;
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// How long a connection with one request after another keeps its thread from the others.
const MAX_TURN: Duration = Duration::from_millis(2);
/// Likewise for a client's large reply. Sending this much takes about a tenth of a millisecond.
const MAX_TURN_BYTES: usize = 256 << 10;

pub(crate) struct Served<S> {
    /// Before the stream, so that a peer which sees the end finds the seat free.
    pass: Pass,
    stream: Box<dyn Stream>,
    /// Away only while a large request is handled.
    session: Option<S>,
    server: Arc<Server>,
    limits: Limits,
    /// On a listener with SASL.
    visit: Option<Box<Visit>>,
    inbox: Inbox,
    loan: Loan,
    outbox: Outbox,
    unanswered: VecDeque<Unanswered>,
    unanswered_bytes: usize,
    share: Share,
    /// The peer has said Hello, and is not known to belong to another cluster.
    is_node: bool,
    has_kept_pace: bool,
    hung_up: bool,
    closing: Option<String>,
    turn: Turn,
    /// What has been sent since it last waited.
    turn_bytes: usize,
    /// Bytes moved since the last nap ended. A flag costs less than a timer for each request.
    was_active: bool,
    last_active: Instant,
    /// Since the last nap began.
    received_bytes: usize,
    /// The frame under way has come so slowly that its size is no longer believed.
    is_slow: bool,
}

struct Unanswered {
    outcome: Outcome,
    /// The memory that it is taken to hold.
    held_bytes: usize,
    begun: Option<Begun>,
}

impl From<Outcome> for Unanswered {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, held_bytes: 0, begun: None }
    }
}

/// What a connection has done since it last waited. A lone request does not read the clock.
#[derive(Clone, Copy)]
enum Turn {
    Fresh,
    OneRequest,
    Since(Instant),
}

/// An end that is worth a line in the log.
fn refusal(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

impl<S: Session> Served<S> {
    pub fn new(
        stream: Box<dyn Stream>,
        session: S,
        server: Arc<Server>,
        pass: Pass,
        limits: Limits,
    ) -> Self {
        Self {
            pass,
            stream,
            session: Some(session),
            share: Share::new(server.backlog.clone()),
            server,
            limits,
            visit: None,
            inbox: Inbox::new(limits.max_request_bytes),
            loan: Loan::default(),
            outbox: Outbox::default(),
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            is_node: false,
            has_kept_pace: false,
            hung_up: false,
            closing: None,
            turn: Turn::Fresh,
            turn_bytes: 0,
            was_active: false,
            last_active: Instant::now(),
            received_bytes: 0,
            is_slow: false,
        }
    }

    pub async fn run(&mut self, gate: Option<Arc<Gate>>) -> io::Result<()> {
        let anonymous = Sender::anonymous(self.pass.address());
        self.session().meet(anonymous);
        match gate {
            Some(gate) if !Box::pin(self.pass_gate(&gate)).await? => return Ok(()),
            Some(_) => {}
            None => self.await_admission().await?,
        }
        self.converse(false).await.map(drop)
    }

    /// False when the connection is finished. One that `is_entering` stops with true once it is in.
    async fn converse(&mut self, is_entering: bool) -> io::Result<bool> {
        let mut nap = pin!(sleep(self.nap_length()));
        loop {
            while self.takes_requests() {
                if is_entering && self.has_entered()? {
                    return Ok(true);
                }
                let Some(frame) = self.inbox.take_frame().transpose() else { break };
                if self.has_had_its_turn() {
                    yield_now().await;
                }
                let request = self.handle(frame).await?;
                self.unanswered_bytes += request.held_bytes;
                self.unanswered.push_back(request);
                self.end_frame();
                if let Some(pause) = self.session().pause() {
                    let silence = async {
                        pause.await;
                        Answer::Silence
                    };
                    self.unanswered.push_back(Outcome::Later(Box::pin(silence)).into());
                }
            }
            if !poll_fn(|context| self.poll_progress(context, nap.as_mut())).await? {
                return self.closing.take().map_or(Ok(false), |why| Err(refusal(why)));
            }
        }
    }

    fn session(&mut self) -> &mut S {
        self.session.as_mut().expect(dispatch::PRESENT)
    }

    fn takes_requests(&self) -> bool {
        self.closing.is_none()
            && !matches!(
                self.unanswered.back().map(|it| &it.outcome),
                Some(Outcome::Later(_) | Outcome::Now(Answer::Close(_)))
            )
            && self.unanswered.len() < MAX_UNANSWERED
            && self.unanswered_bytes < MAX_UNANSWERED_BYTES
            && self.outbox.unsent_bytes() < MAX_UNSENT_BYTES
    }

    /// Called before each request.
    fn has_had_its_turn(&mut self) -> bool {
        let is_over = matches!(self.turn, Turn::Since(start) if start.elapsed() >= MAX_TURN);
        self.turn = match self.turn {
            _ if is_over => Turn::OneRequest,
            Turn::Fresh => Turn::OneRequest,
            Turn::OneRequest => Turn::Since(Instant::now()),
            running => running,
        };
        is_over
    }

    /// Writes wait for followers, so their replies are never held back.
    fn turn_room_bytes(&self) -> usize {
        if self.pass.is_node() {
            usize::MAX
        } else {
            MAX_TURN_BYTES.saturating_sub(self.turn_bytes)
        }
    }

    /// True when there is a request to handle, false when the connection is finished.
    fn poll_progress(
        &mut self,
        context: &mut Context<'_>,
        mut nap: Pin<&mut Sleep>,
    ) -> Poll<io::Result<bool>> {
        loop {
            self.poll_answers(context)?;
            // A bad size counts as a frame, so that it is refused in its turn.
            let has_frame = self.inbox.has_frame().unwrap_or(true);
            if has_frame && self.takes_requests() {
                return Poll::Ready(Ok(true));
            }
            let is_answered = self.unanswered.is_empty() && self.outbox.is_empty();
            if is_answered && (self.hung_up || self.closing.is_some()) {
                return Poll::Ready(Ok(false));
            }
            if !has_frame && !self.hung_up && self.poll_receive(context, nap.as_mut())?.is_ready() {
                continue;
            }
            if nap.as_mut().poll(context).is_pending() {
                if !self.pass.is_node() {
                    let held_bytes = self.unanswered_bytes + self.outbox.held_bytes();
                    self.share.declare(held_bytes, context.waker()).map_err(refusal)?;
                }
                if self.turn_room_bytes() == 0 {
                    // One poll of it has this task run again, after all that are ready.
                    let _ = pin!(yield_now()).poll(context);
                }
                (self.turn, self.turn_bytes) = (Turn::Fresh, 0);
                return Poll::Pending;
            }
            self.review_buffer()?;
            if self.has_idled_out() {
                return Poll::Ready(Ok(false));
            }
            self.start_nap(nap.as_mut());
        }
    }

    /// Sends the answers that are ready, in order, as far as the socket takes them.
    fn poll_answers(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        loop {
            while self.outbox.unsent_bytes() < MAX_UNSENT_BYTES {
                match self.next_answer(context) {
                    Some(Answer::Reply(frame)) => self.outbox.push(frame),
                    Some(Answer::Silence) => {}
                    Some(Answer::Close(why)) => {
                        self.closing = Some(why);
                        self.unanswered.clear();
                        self.unanswered_bytes = 0;
                    }
                    None => break,
                }
            }
            let (unsent, room_bytes) = (self.outbox.unsent_bytes(), self.turn_room_bytes());
            let _ = self.outbox.poll_flush(context, &mut *self.stream, room_bytes)?;
            let sent = unsent - self.outbox.unsent_bytes();
            self.turn_bytes = self.turn_bytes.saturating_add(sent);
            self.was_active |= sent > 0;
            self.share.note_sent(sent);
            if sent < unsent || unsent < MAX_UNSENT_BYTES {
                return Ok(());
            }
        }
    }

    fn next_answer(&mut self, context: &mut Context<'_>) -> Option<Answer> {
        let Unanswered { outcome, held_bytes, begun } = self.unanswered.front_mut()?;
        let answer = match outcome {
            Outcome::Now(answer) => std::mem::replace(answer, Answer::Silence),
            Outcome::Later(answer) | Outcome::Overlapped(answer) => {
                match answer.as_mut().poll(context) {
                    Poll::Ready(answer) => answer,
                    Poll::Pending => return None,
                }
            }
        };
        self.unanswered_bytes -= *held_bytes;
        if let Some((begun, traffic)) = begun.take().zip(self.server.traffic.get()) {
            let (own, shared) = match &answer {
                Answer::Reply(frame) => frame.own_and_shared_bytes(),
                _ => (0, 0),
            };
            traffic.count(begun, own + shared);
        }
        self.unanswered.pop_front();
        Some(answer)
    }
}
