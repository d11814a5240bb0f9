//! Disks that fill up or fail, under real nodes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[allow(dead_code, reason = "these scenarios use a part of it")]
#[path = "../cluster/checks.rs"]
mod checks;
mod failed;
mod faulty_files;
mod full;
mod slow;
mod small_disk;
#[path = "../support/mod.rs"]
mod support;
mod syncs;
