//! The command line, the HTTP port and the examples, against real processes.
//!
//! The ignored tests need Kafka, Prometheus or Chromium: see docs/testing.md.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod browser;
mod cluster;
mod console;
mod everyday;
mod examples;
mod http;
mod metrics;
mod offline;
#[allow(dead_code)]
#[path = "../../benches/beside_kafka/product.rs"]
mod product;
mod prometheus;
mod secured;
mod shell;
#[path = "../support/mod.rs"]
mod support;
mod usage;
