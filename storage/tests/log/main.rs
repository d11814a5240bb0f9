//! The storage crate from outside, on real files.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod compaction;
mod cuts;
mod data_dir;
mod disk;
mod fixture;
mod holes;
mod keyed;
mod model;
mod passes;
mod producers;
mod reads;
mod recovery;
mod replays;
mod transactions;
mod upkeep;
