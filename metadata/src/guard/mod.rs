//! What each API asks of its sender, as in Kafka. No row of a dispatch table compiles without it.
//!
//! A check takes out of a request all that is denied, so that its handler never sees it.

mod cluster;
mod configs;
mod groups;
mod mutations;
mod nodes;
mod records;
mod topics;
mod transactions;

use protocol::{ErrorCode, Refusal, Request};

use crate::security::{Access, Meter, Operation, Resource};

/// Adds the refusals to a reply, or takes out what the sender may not see.
pub type Amendment<R> = Box<dyn FnOnce(&mut <R as Request>::Reply, &Access<'_>) + Send>;

/// Takes a request, its version, its sender's rights and meter, and the time in milliseconds.
pub type Ration<R> = fn(&mut R, i16, &Access<'_>, &Meter, u64) -> Verdict<R>;

pub enum Verdict<R: Request> {
    Pass,
    /// What is left of the request is served.
    Amend(Amendment<R>),
    /// Nothing is served.
    Refuse(R::Reply),
    /// The same, where no reply can say so.
    Close,
}

pub trait Guarded: Request<Reply: Clone + Default> {
    /// A broker forwards it unchecked, and the active controller judges it as its sender's.
    const IS_FORWARDED: bool = false;

    /// Counts the partitions that it would make or delete against `controller_mutation_rate`.
    const RATION: Option<Ration<Self>> = None;

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self>;

    /// If not, a denial closes the connection.
    fn expects_reply(&self) -> bool {
        true
    }
}

impl<R: Guarded> Verdict<R> {
    fn amend(amendment: impl FnOnce(&mut R::Reply, &Access<'_>) + Send + 'static) -> Self {
        Self::Amend(Box::new(amendment))
    }

    /// For a request that is served whole or not at all.
    fn unless(checked: Result<(), ErrorCode>, refused: impl FnOnce(ErrorCode) -> R::Reply) -> Self {
        checked.map_or_else(|code| Self::Refuse(refused(code)), |()| Self::Pass)
    }

    /// Takes out the `items` for which `refuse` has an answer, which then joins the reply's `list`.
    fn sieve<I, O: Send + 'static>(
        items: &mut Vec<I>,
        list: fn(&mut R::Reply) -> &mut Vec<O>,
        refuse: impl FnMut(&I) -> Option<O>,
    ) -> Self {
        let refused = take_refused(items, refuse);
        match (refused.is_empty(), items.is_empty()) {
            (true, _) => Self::Pass,
            (false, true) => {
                let mut reply = R::Reply::default();
                *list(&mut reply) = refused;
                Self::Refuse(reply)
            }
            (false, false) => Self::amend(move |reply, _| list(reply).extend(refused)),
        }
    }

    /// `amendment` comes first, so it sees only what was served.
    fn and(self, amendment: impl FnOnce(&mut R::Reply, &Access<'_>) + Send + 'static) -> Self {
        match self {
            Self::Pass => Self::amend(amendment),
            Self::Amend(earlier) => Self::amend(move |reply, access| {
                amendment(reply, access);
                earlier(reply, access);
            }),
            refusal => refusal,
        }
    }
}

fn take_refused<I, O>(items: &mut Vec<I>, mut refuse: impl FnMut(&I) -> Option<O>) -> Vec<O> {
    let mut refused = Vec::new();
    items.retain(|item| refuse(item).map(|answer| refused.push(answer)).is_none());
    refused
}

/// It is the same whether or not the resource exists.
fn explained(code: ErrorCode) -> Refusal {
    code.because("Authorization failed.")
}

fn message(code: ErrorCode) -> Option<String> {
    Some(explained(code).message)
}

fn may_see_topic(access: &Access<'_>, name: &str) -> bool {
    access.may(Operation::Describe, Resource::Topic, name)
}
