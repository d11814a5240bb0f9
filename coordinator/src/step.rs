//! What goes into a decision beside the request, and what comes out beside the reply.

use std::fmt::Display;

use metadata::Image;
use metadata::settings::{GroupTimes, GroupsConfig};
use protocol::messages::{JoinGroupReply, SyncGroupReply};
use protocol::{ErrorCode, Refusal};

use crate::{Assignment, Ending, Journal};

/// Clients choose most of what a line names.
const MAX_NOTE_CHARACTERS: usize = 1000;

pub struct Step<'a> {
    pub image: &'a Image,
    pub config: &'a GroupsConfig,
    /// Monotonic, for deadlines.
    pub now_ms: u64,
    /// For what is stored.
    pub wall_ms: i64,
    /// The topic's `max.message.bytes`.
    pub max_batch_bytes: usize,
    /// If not, whatever would need a record is refused or put off, and the rest carries on.
    pub can_write: bool,
    pub out: &'a mut Effects,
}

/// Who sent a request, and in which version.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub client_host: &'a str,
}

/// Names a request whose reply may have to wait for other members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Deferred {
    Join(JoinGroupReply),
    Sync(SyncGroupReply),
}

#[derive(Default)]
pub struct Effects {
    pub journal: Journal,
    /// Every ticket comes back here exactly once, in this step or a later one.
    pub replies: Vec<(Ticket, Deferred)>,
    /// Too slow for a thread that serves requests.
    pub assignments: Vec<Assignment>,
    pub endings: Vec<Ending>,
    /// Lines for the log.
    pub notes: Vec<String>,
}

impl Step<'_> {
    pub(crate) fn check_writable(&self) -> Result<(), Refusal> {
        match self.can_write {
            true => Ok(()),
            false => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                .because("The group's partition of the offsets topic takes no writes just now.")),
        }
    }

    pub(crate) fn times_of(&self, group_id: &str) -> GroupTimes {
        let own = self.image.group_settings.get(group_id);
        own.map_or(self.config.times, |own| self.config.times_of(own))
    }

    /// The deadline for a time-out from the wire, where it may be negative.
    pub(crate) fn after(&self, timeout_ms: i32) -> u64 {
        self.now_ms + timeout_ms.max(0) as u64
    }

    pub(crate) fn note(&mut self, group_id: &str, what: impl Display) {
        self.log(&format!("group {group_id:.200}: {what}"));
    }

    pub(crate) fn note_transaction(&mut self, id: &str, what: impl Display) {
        self.log(&format!("transaction {id:.200}: {what}"));
    }

    fn log(&mut self, line: &str) {
        let printable = line.chars().map(|it| if it.is_control() { ' ' } else { it });
        self.out.notes.push(printable.take(MAX_NOTE_CHARACTERS).collect());
    }

    pub(crate) fn answer_join(&mut self, ticket: Ticket, reply: JoinGroupReply) {
        self.out.replies.push((ticket, Deferred::Join(reply)));
    }

    pub(crate) fn answer_sync(&mut self, ticket: Ticket, reply: SyncGroupReply) {
        self.out.replies.push((ticket, Deferred::Sync(reply)));
    }
}
