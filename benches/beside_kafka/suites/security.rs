//! Bulk writes over TLS. For Tidemark alone, also what ACLs cost and what a quota gives.

use std::fs;
use std::time::{Duration, Instant};

use metadata::security::{Operation, Resource};
use protocol::messages::*;

use super::speed::{BULK, SMALL};
use super::{BOUNDED, PARTITIONS, PROMPT_RETENTION, report_compiling};
use crate::Options;
use crate::cluster::Cluster;
use crate::load::{Flood, GIB, MIB, Reader, Shape, Until};
use crate::product::{Product, Program};
use crate::report::{Goal, Report, median};
use crate::support::{self, Authority, Credentials, MODULES};

const ACL_COUNT: usize = 10_000;
/// The difference is small beside the machine's noise, so the turns are short and many.
const ACL_TURN: Duration = Duration::from_millis(250);
const ACL_TURNS_PER_ROUND: u32 = 30;
/// For each broker.
const QUOTA_BYTES_PER_SECOND: f64 = 2.0 * MIB;
const THROTTLED: Shape = Shape { batch_records: 16, ..BULK };

pub fn measure(program: &Program, options: &Options, report: &mut Report) {
    tls(&Cluster::start_with(program, PROMPT_RETENTION, encrypt), options, report);
    if program.product == Product::Tidemark {
        let open = Cluster::start(program, PROMPT_RETENTION);
        acls(&open, &Cluster::start_with(program, PROMPT_RETENTION, guard), options, report);
        quotas(&open, options, report);
    }
}

fn encrypt(nodes: &mut support::Cluster) {
    let (authority, trust) = (Authority::new("authority"), nodes.sandbox.path("trust.pem"));
    fs::write(&trust, authority.pem()).unwrap();
    nodes.renew_certificates(&authority);
    nodes.configure(&[
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL",
        "inter.broker.listener.name=PLAINTEXT",
        "ssl.keystore.type=PEM",
        "ssl.truststore.type=PEM",
        &format!("ssl.keystore.location={}", nodes.sandbox.path("node.pem").display()),
        &format!("ssl.truststore.location={}", trust.display()),
    ]);
    let addresses = nodes.brokers.values().chain(nodes.controllers.values()).copied();
    nodes.keyring.add(addresses, &Credentials { tls: Some(authority.client(None)), login: None });
}

/// Clients and followers are anonymous, and no super users.
fn guard(nodes: &mut support::Cluster) {
    let jaas = r#"required username="node" password="secret" user_node="secret";"#;
    nodes.configure(&[
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=PLAIN",
        "sasl.mechanism.controller.protocol=PLAIN",
        &format!("listener.name.controller.plain.sasl.jaas.config={MODULES}.plain.PlainLoginModule {jaas}"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:node",
        "allow.everyone.if.no.acl.found=true",
    ]);
}

fn tls(cluster: &Cluster, options: &Options, report: &mut Report) {
    let mut flood = Flood::connect(&cluster.create_replicated("tls", PARTITIONS, BOUNDED), BULK);
    let whole = || Until::ValueBytes(options.bulk_bytes());
    if options.warm_up > 0 {
        // Retention begins only once the partitions are full.
        flood.run_followed(whole(), None);
    }
    cluster.warm_up(options.longest_warm_up(), |time| {
        drop(flood.run_followed(Until::Time(time), None))
    });
    for _ in 0..options.rounds {
        let (written, cpu) = cluster.metered(|| flood.run_followed(whole(), None));
        let (bytes, seconds) = (written.value_bytes, written.seconds);
        report.add("Bulk over TLS: MiB a second", Goal::Higher, bytes / MIB / seconds);
        report.add(
            "Bulk over TLS: CPU, s/GiB",
            Goal::LowerBy(2.0),
            cpu.working_seconds * GIB / bytes,
        );
        report_compiling(report, "Bulk over TLS", cpu);
    }
}

fn acls(open: &Cluster, guarded: &Cluster, options: &Options, report: &mut Report) {
    let topic = "team-5000-events";
    let mut floods = [open, guarded].map(|cluster| {
        (cluster, Flood::connect(&cluster.create_replicated(topic, PARTITIONS, BOUNDED), SMALL))
    });
    // Literal and prefixed in turn, for a hundred users. One prefix lets the client in.
    let acls = (0..ACL_COUNT).map(|number| Acl {
        kind: Resource::Topic as i8,
        name: format!("team-{number}-"),
        pattern: if number % 2 == 0 { 4 } else { 3 },
        principal: if number == 5000 {
            "User:ANONYMOUS".into()
        } else {
            format!("User:{}", number % 100)
        },
        host: "*".into(),
        operation: Operation::Write as i8,
        permission: 3,
    });
    let created = guarded.client().call(&CreateAclsRequest { acls: acls.collect() });
    assert!(created.outcomes.iter().all(|it| !it.error.is_error()));
    let mut turn = || {
        floods.reverse();
        let mut micros = floods.each_mut().map(|(cluster, flood)| {
            let (written, cpu) = cluster.metered(|| flood.run(Until::Time(ACL_TURN), None));
            cpu.working_seconds * 1e6 / written.requests
        });
        micros.rotate_left(usize::from(std::ptr::eq(floods[0].0, guarded)));
        micros
    };
    let turns = Vec::from_iter((0..options.rounds * ACL_TURNS_PER_ROUND).map(|_| turn()));
    let of = |figure: fn(&[f64; 2]) -> f64| median(&Vec::from_iter(turns.iter().map(figure)));
    report.add("Small without an authorizer: CPU for each, µs", Goal::None, of(|it| it[0]));
    report.add("Small under 10,000 ACLs: CPU for each, µs", Goal::None, of(|it| it[1]));
    report.add("Small under 10,000 ACLs, over without", Goal::AtMost(1.05), of(|it| it[1] / it[0]));
}

fn quotas(cluster: &Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("throttled", PARTITIONS, &[]);
    let mut flood = Flood::connect(&route, THROTTLED);
    let limit = |key: &str| {
        let entity = vec![EntityPart { kind: "user".into(), name: None }];
        let edits =
            vec![QuotaEdit { key: key.into(), value: QUOTA_BYTES_PER_SECOND, removes: false }];
        let request = AlterQuotasRequest {
            entries: vec![AlteredQuotas { entity, edits }],
            validate_only: false,
        };
        assert!(!cluster.client().call(&request).entries[0].error.is_error());
    };
    let off_percent =
        |rate: f64| (rate / QUOTA_BYTES_PER_SECOND / route.shares.len() as f64 - 1.0).abs() * 100.0;
    limit("producer_byte_rate");
    let written = flood.run(Until::Time(options.round_time() * 2), None);
    report.add(
        "A throttled producer is off its quota by, %",
        Goal::AtMost(15.0),
        off_percent(written.value_bytes / written.seconds),
    );
    limit("consumer_byte_rate");
    let start = Instant::now();
    let read = Reader::start(&route, &[0; PARTITIONS]).finish(flood.ends());
    report.add(
        "A throttled consumer is off its quota by, %",
        Goal::AtMost(15.0),
        off_percent(read.bytes / (read.last_at - start).as_secs_f64()),
    );
}
