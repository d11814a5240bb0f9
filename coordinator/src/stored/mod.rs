//! The records of the offsets topic: their formats, writing them, and loading them.

mod formats;
mod journal;
mod load;

pub use formats::*;
pub use journal::Journal;
pub use load::{LoadError, Loader, decode, malformed};
