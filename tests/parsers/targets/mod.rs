//! Entry points that take any bytes, and panic only if the product is at fault. The property tests
//! and `fuzz/` both run them.

mod batches;
mod files;
pub mod logs;
mod machine;
mod messages;
mod node;
mod records;
pub mod requests;
mod samples;
pub mod settings;

pub struct Target {
    pub name: &'static str,
    /// Says whether the input got past the first checks, so that a test can see that some do.
    pub run: fn(&[u8]) -> bool,
    /// Valid inputs, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 7] = [
    Target { name: "messages", run: messages::run, seeds: messages::seeds },
    Target { name: "requests", run: requests::run, seeds: requests::seeds },
    Target { name: "batches", run: batches::run, seeds: batches::seeds },
    Target { name: "settings", run: settings::run, seeds: settings::seeds },
    Target { name: "records", run: records::run, seeds: records::seeds },
    Target { name: "logs", run: logs::run, seeds: logs::seeds },
    Target { name: "files", run: files::run, seeds: files::seeds },
];

pub fn named(name: &str) -> Option<&'static Target> {
    TARGETS.iter().find(|target| target.name == name)
}

pub use files::{Edit, edits_of_each_file};
