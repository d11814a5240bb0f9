//! One partition's log: segments, indexes, epochs, producers, transactions, recovery, retention,
//! compaction and repair.
//!
//! Calls marked *blocking* belong off the workers. No other call syncs, deletes a file or reads cold
//! data; such work is handed back as a [`Chore`], [`Flush`], [`ColdRead`], [`TimeSearch`],
//! [`Scrub`], [`Rewrite`] or [`Compaction`].
//!
//! Invariants:
//! - The segments' batches are the only truth. Indexes and snapshots can be rebuilt from them.
//! - Each segment is named after the offset at which the one before it ends. So a segment that ends
//!   earlier has lost data, and whatever it holds beyond that offset was cut.
//! - A byte that a reader may have seen is never overwritten, nor its file shrunk under a view.
//! - A snapshot vouches only for synced bytes, and is gone before any of them is replaced.
//! - Damage costs only the batches that it touches, and their bytes are first kept aside.
//! - Bytes from a file give a `Result`, never a panic.

mod aside;
mod backlog;
mod chore;
mod compaction;
mod config;
mod data_dir;
mod directory;
mod draft;
mod encoding;
mod epochs;
mod holes;
mod log;
mod names;
mod pool;
mod producers;
mod removal;
mod rewrite;
mod scrub;
mod search;
mod segment;
mod snapshot;
mod sync_mark;
mod transactions;

pub use chore::{Chore, Flush};
pub use compaction::{Compaction, CompactionPolicy, Next, is_thinned};
pub use config::LogConfig;
pub use data_dir::{Checkpoint, DataDir, DirIdentity};
pub use holes::{Hole, StandIn, is_in_hole};
pub use log::{Compacted, Log, Offer, Recovery};
pub use names::{FileName, LogName};
pub use pool::{Limits, Storage};
pub use producers::{Duplicate, Footing};
pub use rewrite::{Patch, Rewrite, Rewritten};
pub use scrub::{Scrub, Scrubbed};
pub use search::{Found, TimeQuery, TimeSearch};
pub use segment::{ColdRead, Read, Slice};
