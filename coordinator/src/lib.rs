//! The decisions of the group and transaction coordinators, each for one partition of its topic.
//!
//! Nothing here does I/O or reads a clock. A request or the time goes in, with a [`Step`]; records and
//! replies come out. The state changes at once, ahead of the log, so whoever drives it must keep
//! five rules:
//!
//! - No reply leaves before all records so far are committed.
//! - If records cannot be appended, the state is thrown away and loaded again.
//! - The records of one step go into batches only as [`Journal::batches`] divides them.
//! - Every [`Assignment`] is run, sooner or later, and its result is handed back.
//! - Every [`Ending`] is carried out, for as long as the state is kept.
//!
//! The records are Kafka's. Each holds the whole value of its key, so the last of each is enough.

mod admin;
mod assign;
mod classic;
mod consumer;
mod deadlines;
mod embedded;
mod groups;
mod membership;
mod migrate;
mod offsets;
mod step;
mod stored;
mod tally;
mod transactions;

pub use consumer::{Assigned, Assignment};
pub use groups::Groups;
pub use step::{Caller, Deferred, Effects, Step, Ticket};
pub use stored::{Journal, LoadError, Loader};
pub use transactions::{
    Ending, Producer, Setback, TransactionFilter, TransactionLoader, Transactions,
};

/// The id of a group or a member, or the name of a topic.
pub type Name = std::sync::Arc<str>;

/// The partition that holds a group or a transactional id. It is Kafka's choice, which tools rely on.
pub fn partition_of(group_id: &str, partition_count: usize) -> i32 {
    let hash = group_id
        .encode_utf16()
        .fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partition_count.max(1)) as i32
}
