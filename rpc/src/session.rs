//! What a server plugs into its connections: a table of APIs and their handlers.

use std::marker::PhantomData;

use bytes::Bytes;
use host::BoxFuture;
use protocol::messages::FinalizedFeature;
use protocol::wire::{DecodeError, Frame};
use protocol::{Api, Request, RequestHeader, encode_reply};

/// The state of one served connection. It is dropped when the connection closes.
pub trait Session: Send + Sized + 'static {
    /// The dispatch table. ApiVersions lists exactly these; it and Hello need no row.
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
}

pub trait Serve<R: Request> {
    fn serve(&mut self, request: R, responder: Responder<R>) -> Outcome;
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

/// A row of the dispatch table.
pub const fn route<S: Serve<R>, R: Request>() -> Route<S> {
    Route {
        api: R::API,
        handle: |session, Call { header, max_elements, is_crowded }, rest| {
            let (request, elements) = header.body_within(rest, max_elements)?;
            let responder = Responder { is_crowded, ..Responder::to(header) };
            Ok((session.serve(request, responder), elements))
        },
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

/// Encodes the reply to one request.
pub struct Responder<R> {
    header: RequestHeader,
    is_crowded: bool,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Responder<R> {
    pub(crate) fn to(header: RequestHeader) -> Self {
        Self { header, is_crowded: false, request: PhantomData }
    }

    /// Whether clients have left so much unread that a reply which can be smaller should be.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn answer(self, reply: &R::Reply) -> Answer {
        Answer::Reply(encode_reply::<R>(self.header, reply))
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
