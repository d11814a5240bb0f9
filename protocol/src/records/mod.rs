//! Kafka's record batches (format v2): reading, building, thinning, and checking those that
//! clients send.

mod batch;
mod compression;
mod marker;
mod record;
mod thin;
mod validate;

pub use batch::{Batch, BatchError, BatchHeader, HEADER_BYTES, batches};
pub use compression::{Codec, Compression};
pub use marker::Marker;
pub use record::{MalformedRecord, Record, Records};
pub use thin::Unpacked;
pub use validate::{Rejection, Rules, Validator, validate, validate_within};

/// A record or batch without a timestamp.
pub const NO_TIMESTAMP: i64 = -1;
