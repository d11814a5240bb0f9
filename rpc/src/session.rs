//! What a server plugs into its connections: a table of APIs and their handlers.

use bytes::Bytes;
use host::BoxFuture;
use protocol::messages::FinalizedFeature;
use protocol::scram::Scram;
use protocol::wire::{DecodeError, Frame};
use protocol::{Api, Request, RequestHeader, Sender, encode_reply};

use crate::sasl::Lookup;

/// The state of one served connection. It is dropped when the connection closes.
pub trait Session: Send + Sized + 'static {
    /// The dispatch table. ApiVersions lists exactly these; it, Hello and SASL need no row.
    const ROUTES: &'static [Route<Self>];

    /// The cluster's feature levels, and the epoch in which they last changed.
    fn features(&self) -> (i64, Vec<FinalizedFeature>) {
        (-1, Vec::new())
    }

    /// Shows each request, without its size, before it is parsed: for what is not in its body.
    fn glimpse(&mut self, _frame: &[u8]) {}

    /// While the server is not ready for clients: a wait that says whether it became so.
    /// Other nodes are never held.
    fn hold_clients(&mut self) -> Option<BoxFuture<'static, bool>> {
        None
    }

    /// Says who is at the other end, before any request is routed.
    fn meet(&mut self, _sender: Sender) {}

    /// Whether the other end may count as a node, which no limit holds, if it claims to be one.
    fn admits_node(&self) -> bool {
        true
    }

    fn credential(&self, _user: &str, _scram: Scram) -> Lookup {
        Lookup::Unknown
    }

    /// Asked after each request: a wait that must end before the next one is read.
    fn pause(&mut self) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

pub trait Serve<R: Request> {
    fn serve(&mut self, request: R, responder: Responder<R>) -> Outcome;
}

/// Stands before [`Serve`], and passes on what the sender is allowed.
pub trait Screen<R: Request> {
    fn screen(&mut self, request: R, responder: Responder<R>) -> Outcome;
}

pub struct Route<S> {
    pub(crate) api: Api,
    pub(crate) handle: fn(&mut S, Call, Bytes) -> Handled,
}

/// What a row needs to know of a request besides its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub header: RequestHeader,
    pub max_elements: usize,
    pub is_crowded: bool,
}

/// With the number of elements that the request had.
pub(crate) type Handled = Result<(Outcome, usize), DecodeError>;

impl Call {
    fn pass<R: Request>(self, rest: Bytes, to: impl FnOnce(R, Responder<R>) -> Outcome) -> Handled {
        let (request, elements) = self.header.body_within(rest, self.max_elements)?;
        let responder = Responder { is_crowded: self.is_crowded, ..Responder::to(self.header) };
        Ok((to(request, responder), elements))
    }
}

/// A row of a dispatch table that is open to all.
pub const fn route<S: Serve<R>, R: Request>() -> Route<S> {
    Route { api: R::API, handle: |session, call, rest| call.pass(rest, |a, b| session.serve(a, b)) }
}

pub const fn screened_route<S: Screen<R>, R: Request>() -> Route<S> {
    Route {
        api: R::API,
        handle: |session, call, rest| call.pass(rest, |a, b| session.screen(a, b)),
    }
}

impl<S> Route<S> {
    pub fn api(&self) -> Api {
        self.api
    }
}

pub enum Answer {
    Reply(Frame),
    Silence,
    /// Closes the connection, after the replies before it, and logs the reason.
    Close(String),
}

/// A future here is first polled when every earlier request has its answer, and is dropped if the
/// connection fails.
pub enum Outcome {
    Now(Answer),
    /// The connection's next request waits for this one, as every request does in Kafka.
    Later(BoxFuture<'static, Answer>),
    /// The request has had its effect, so the next may be handled while this answer is awaited.
    Overlapped(BoxFuture<'static, Answer>),
}

type Revision<T> = Box<dyn FnOnce(&T) -> T + Send>;

/// Encodes the reply to one request.
pub struct Responder<R: Request> {
    header: RequestHeader,
    is_crowded: bool,
    revision: Option<Revision<R::Reply>>,
}

impl<R: Request> Responder<R> {
    pub(crate) fn to(header: RequestHeader) -> Self {
        Self { header, is_crowded: false, revision: None }
    }

    /// Has the reply changed before it is sent, after the changes that are given later.
    pub fn amended(mut self, amend: impl FnOnce(&mut R::Reply) + Send + 'static) -> Self
    where
        R::Reply: Clone,
    {
        let earlier = self.revision.take();
        self.revision = Some(Box::new(move |reply| {
            let mut reply = reply.clone();
            amend(&mut reply);
            if let Some(revise) = earlier { revise(&reply) } else { reply }
        }));
        self
    }

    /// Whether clients have left so much unread that a reply which can be smaller should be.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn answer(self, reply: &R::Reply) -> Answer {
        let revised = self.revision.map(|revise| revise(reply));
        Answer::Reply(encode_reply::<R>(self.header, revised.as_ref().unwrap_or(reply)))
    }

    pub fn now(self, reply: &R::Reply) -> Outcome {
        Outcome::Now(self.answer(reply))
    }

    pub fn later(self, reply: impl Future<Output = R::Reply> + Send + 'static) -> Outcome {
        Outcome::Later(Box::pin(async move { self.answer(&reply.await) }))
    }

    pub fn overlapped(self, reply: impl Future<Output = R::Reply> + Send + 'static) -> Outcome {
        Outcome::Overlapped(Box::pin(async move { self.answer(&reply.await) }))
    }
}
