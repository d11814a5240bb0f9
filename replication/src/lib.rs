//! One partition's rules, as leader and as follower: watermark, ISR, settling and draining.
//!
//! A [`Replica`] does no I/O. An event and the time go in, and [`Effects`] come out.
//!
//! The promise: a record below the high watermark stays at its offset on every later leader.
//! It rests on three things:
//! - the watermark moves only over what the whole ISR holds, and only while that has min ISR members;
//! - a position counts only if it is from this leader epoch, from the process that the metadata
//!   names, and from a log that has not diverged;
//! - nobody cuts to a watermark of their own, which is always stale.

mod assignment;
mod effects;
mod follower;
mod leader;
mod progress;
mod replica;

pub use assignment::{Assignment, Member};
pub use effects::{Effects, IsrChange, Proposal, Settlement};
pub use leader::{DRAIN_TIMEOUT_MS, Verdict};
pub use replica::{Admission, History, Policy, Replica};
