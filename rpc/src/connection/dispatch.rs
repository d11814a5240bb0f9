//! From a frame to its row of the dispatch table.

use std::io;

use bytes::Bytes;
use protocol::messages::ApiVersionsRequest;
use protocol::node::{Forward, ForwardFor, Hello, is_node_api};
use protocol::wire::{DecodeError, MAX_ELEMENTS};
use protocol::{Api, Request, RequestHeader};

use super::{Served, Unanswered};
use crate::session::{Call, Handled};
use crate::traffic::Begun;
use crate::{Answer, Outcome, Responder, Route, Session, frames, versions};

/// A client's request with more of either is handled off the connection's thread.
const MAX_INLINE_ELEMENTS: usize = 16 << 10;
const MAX_INLINE_BYTES: usize = 8 << 20;
/// A forwarded request is a client's too, and its elements cannot be counted from outside.
const MAX_INLINE_FORWARDED_BYTES: usize = 64 << 10;
/// For ApiVersions and Hello. It has room for the longest strings that they can hold.
const MAX_GREETING_BYTES: usize = 128 << 10;
/// What a waiting request is taken to hold for each element: its entry, and that of the reply.
const HELD_BYTES_PER_ELEMENT: usize = 256;
pub(super) const PRESENT: &str = "the session is back before the next request";

impl<S: Session> Served<S> {
    pub(super) async fn handle(&mut self, frame: io::Result<Bytes>) -> io::Result<Unanswered> {
        let closed = |why: String| Ok(Outcome::Now(Answer::Close(why)).into());
        if let Ok(frame) = &frame {
            if let Some(outcome) = self.attend_to_login(frame) {
                return Ok(outcome.into());
            }
            self.session().glimpse(frame);
        }
        let (header, rest) = match frame.map(RequestHeader::parse) {
            Ok(Ok(request)) => request,
            Ok(Err(error)) => return closed(error.to_string()),
            Err(error) => return closed(error.to_string()),
        };
        if !is_node_api(header.key) {
            if !std::mem::replace(&mut self.has_kept_pace, true) && !self.pass.is_node() {
                self.await_turn(header.key).await?;
            }
            if let Some(ready) = self.session().hold_clients()
                && !ready.await
            {
                return Err(io::Error::other("this node is not ready for clients"));
            }
        }
        let frame_bytes = rest.len();
        let row = S::ROUTES.iter().position(|route| route.api.key == header.key);
        let begun = self.server.traffic.get().and(row).map(|row| Begun::now(row, frame_bytes));
        let (outcome, elements) = match self.dispatch(row, header, rest).await {
            Ok(handled) => handled,
            Err(why) => return closed(why),
        };
        let held_bytes = match &outcome {
            _ if self.pass.is_node() => 0,
            Outcome::Now(Answer::Reply(frame)) => frames::held_bytes(frame),
            Outcome::Now(_) => 0,
            Outcome::Later(_) => elements * HELD_BYTES_PER_ELEMENT + frame_bytes,
            Outcome::Overlapped(_) => elements * HELD_BYTES_PER_ELEMENT,
        };
        Ok(Unanswered { outcome, held_bytes, begun })
    }

    async fn dispatch(
        &mut self,
        row: Option<usize>,
        header: RequestHeader,
        rest: Bytes,
    ) -> Result<(Outcome, usize), String> {
        let RequestHeader { key, version, .. } = header;
        let explain = |api: Api, error| format!("in {} v{version}, {error}", api.name);
        if let Some(api) =
            [ApiVersionsRequest::API, Hello::API].into_iter().find(|it| it.key == key)
        {
            if rest.len() > MAX_GREETING_BYTES {
                return Err(format!("{} has more than {MAX_GREETING_BYTES} bytes", api.name));
            }
            let outcome = self.greet(header, rest).map_err(|error| explain(api, error))?;
            return Ok((outcome, 0));
        }
        let route = row
            .map(|row| &S::ROUTES[row])
            .filter(|_| self.is_node || !is_node_api(key))
            .ok_or_else(|| format!("this listener does not serve API key {key}"))?;
        if !route.api.serves(version) {
            return Err(format!("{} v{version} is not served", route.api.name));
        }
        self.follow(route, header, rest).await.map_err(|error| explain(route.api, error))
    }

    fn greet(&mut self, header: RequestHeader, rest: Bytes) -> Result<Outcome, DecodeError> {
        let (identity, session) = (&self.server.identity, self.session.as_ref().expect(PRESENT));
        if header.key != Hello::API.key {
            return versions::answer(session, identity, header, rest);
        }
        self.is_node = !identity.is_foreign(header.body::<Hello>(rest)?.cluster_id.as_deref());
        if self.is_node && session.admits_node() {
            self.pass.become_node();
        } else if self.pass.is_guest()
            && let Err(why) = self.pass.take_seat()
        {
            return Ok(
                self.reply_and_close(Responder::<Hello>::to(header).answer(&identity.hello()), why)
            );
        }
        Ok(Responder::<Hello>::to(header).now(&identity.hello()))
    }

    async fn follow(&mut self, route: &Route<S>, header: RequestHeader, rest: Bytes) -> Handled {
        let (handle, session) = (route.handle, self.session.as_mut().expect(PRESENT));
        let is_crowded = self.server.backlog.is_crowded();
        let call = Call { header, max_elements: MAX_ELEMENTS, is_crowded };
        let is_forwarded = [Forward::API.key, ForwardFor::API.key].contains(&header.key);
        let is_clients = is_forwarded || !is_node_api(header.key);
        let Some(aside) = self.server.aside.as_ref().filter(|_| is_clients) else {
            return handle(session, call, rest);
        };
        if rest.len() <= if is_forwarded { MAX_INLINE_FORWARDED_BYTES } else { MAX_INLINE_BYTES } {
            match handle(session, Call { max_elements: MAX_INLINE_ELEMENTS, ..call }, rest.clone())
            {
                Err(DecodeError::TooManyElements) => {}
                handled => return handled,
            }
        }
        let mut session = self.session.take().expect(PRESENT);
        let (handled, session) =
            aside.run(move || (handle(&mut session, call, rest), session)).await;
        self.session = Some(session);
        handled.map(|(outcome, elements)| (aside.keep_aside(outcome), elements))
    }
}
