//! TLS, SASL, ACLs and quotas on real nodes.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod acls;
mod logins;
mod nodes;
mod quotas;
#[allow(dead_code)]
#[path = "../parsers/targets/samples.rs"]
mod samples;
mod scene;
mod start_up;
#[path = "../support/mod.rs"]
mod support;
mod table;
mod tls;
mod tokens;

/// What the samples need.
mod machine {
    pub const START_MS: i64 = 1_700_000_000_000;
}

mod node {
    pub const HOST: &str = "127.0.0.1";
}
