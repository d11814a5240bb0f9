//! A broker's dealings with the quorum: find it, register, heartbeat, pull metadata, report ISR
//! changes and faulty logs, and forward clients' requests.
//!
//! Every call goes to the controller of the highest term heard of, and is abandoned the moment a
//! higher one appears. Nothing here gives up: callers set the deadlines.

mod feed;
mod forward;
mod isr;
mod lifeline;
mod link;
mod producer_ids;
mod resignations;

pub use feed::MetadataFeed;
pub use forward::Forwarder;
pub use isr::{IsrReporter, Refused};
pub use lifeline::{Lifeline, Status};
pub use link::Link;
pub use producer_ids::ProducerIds;
pub use resignations::{Resignations, Ruling};
