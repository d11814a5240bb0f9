//! `topic`, `produce`, `consume` and `group`, which must do the same against Tidemark and Kafka.

use std::io::{BufRead, BufReader, Write};

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::product::{Product, Program};
use crate::shell::{Shell, column, lines, sorted, text};
use crate::support::{COMBINED, Cluster, Role, Sandbox, Signal, wait_for, wait_until};

const SETTINGS: &[&str] = &["offsets.topic.num.partitions=2", "offsets.topic.replication.factor=1"];

fn on_tidemark(scenario: fn(&Shell, &Sandbox)) {
    let cluster = Cluster::start(COMBINED, SETTINGS);
    cluster.client().await_brokers(3);
    scenario(&Shell::of(&cluster), &cluster.sandbox);
}

#[test]
fn topics_on_tidemark() {
    on_tidemark(topics);
}

#[test]
fn records_on_tidemark() {
    on_tidemark(records);
}

#[test]
fn groups_on_tidemark() {
    on_tidemark(groups);
}

#[test]
#[ignore = "it needs Java and Maven"]
fn all_on_kafka() {
    let (kafka, mut cluster) =
        (Program::find(Product::Kafka).unwrap(), Cluster::new(&[Role::Combined], SETTINGS));
    assert!(
        kafka.format("Y29tbWFuZHMtb24ta2Fma2", &cluster.file(1)).output().unwrap().status.success()
    );
    cluster.spawn_with(1, &mut kafka.server(&cluster.file(1)));
    let shell = Shell::of(&cluster);
    // A cold JVM on a busy machine outlasts the usual patience.
    let is_up = || shell.run("cluster status", "").status.success();
    assert!(
        (0..6).any(|_| crate::support::try_wait_for("Kafka", || is_up().then_some(())).is_ok())
    );
    [topics, records, groups].iter().for_each(|scenario| scenario(&shell, &cluster.sandbox));
    Shell::default().ok(&format!("log verify {}", cluster.data_dir(1).join("keyed-0").display()));
}

fn topics(shell: &Shell, _: &Sandbox) {
    let created = shell.ok("topic create events -p 3 -r 1 --set retention.ms=600000");
    assert_eq!(created, "Created events, with 3 partitions of 1 replica.\n");
    shell.fails("topic create events", &["TOPIC_ALREADY_EXISTS", "--if-not-exists"]);
    assert_eq!(shell.json("topic create events --if-not-exists")["created"], false);
    shell.fails("topic create wide -r 9", &["wide", "INVALID_REPLICATION_FACTOR"]);
    assert_eq!(shell.ok("topic list"), "NAME    PARTITIONS  REPLICAS\nevents  3           1\n");

    shell.feed("produce events -p 1", lines(0..5));
    let described = shell.json("topic describe events");
    assert_eq!(described["settings"], json!({ "retention.ms": "600000" }));
    let partitions = &described["partitions"];
    assert_eq!(column(partitions, "high_watermark"), json!([0, 5, 0]));
    assert_eq!(
        (column(partitions, "log_start"), column(partitions, "elr")),
        (json!([0, 0, 0]), json!([[], [], []]))
    );
    assert_eq!(partitions[1]["isr"], json!([partitions[1]["leader"]]));

    shell.fails("topic alter events -p 2 --set segment.ms=700000", &["INVALID_PARTITIONS"]);
    shell.ok("topic alter events -p 4 --unset retention.ms --set max.message.bytes=2000");
    let described = shell.json("topic describe events");
    assert_eq!(described["settings"], json!({ "max.message.bytes": "2000" }));
    assert_eq!(column(&described["partitions"], "partition"), json!([0, 1, 2, 3]));

    // Batches shrink until they fit, and a record that cannot fit ends the command.
    shell.feed("produce events -p 3", lines(0..2000));
    assert_eq!(shell.ok("consume events -p 3 -e"), lines(0..2000));
    let too_large = format!("small\n{}\n", "x".repeat(3000));
    shell.fails_on(
        "produce events -p 2",
        too_large,
        &["max.message.bytes", "1 records were acknowledged"],
    );

    shell.fails("topic delete events", &["nothing was changed", "--yes"]);
    let declined = shell.run_by_hand("topic delete events", "n\n");
    assert!(
        !declined.status.success() && text(&declined.stderr).starts_with("Really delete events")
    );
    assert!(!shell.run_by_hand("topic alter events --set retention.ms=1", "\n").status.success());
    assert!(shell.run_by_hand("topic delete events", "y\n").status.success());
    for line in [
        "topic describe events",
        "topic delete events -y",
        "consume events",
        "topic alter events -p 9",
    ] {
        shell.fails(line, &["there is no topic", "topic list"]);
    }
    assert_eq!(shell.json("topic list"), json!([]));
}

fn records(shell: &Shell, _: &Sandbox) {
    for (turn, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        shell.feed(&format!("produce numbers -z {codec}"), lines(turn * 10..turn * 10 + 10));
    }
    let read = |flags: &str| shell.ok(&format!("consume numbers {flags}"));
    assert_eq!(
        (read("-e"), read("-n 3"), read("-e --from end")),
        (lines(0..50), lines(0..3), String::new())
    );
    assert_eq!(
        (read("-e --from 15"), read("-e --from -4"), read("-e --from 1h")),
        (lines(15..50), lines(46..50), lines(0..50))
    );
    let time = &serde_json::from_str::<Value>(&read("--from 30 -n 1 --json")).unwrap()["timestamp"];
    assert_eq!(read(&format!("-e --from @{time}")), lines(30..50));
    assert_eq!(read("-e --from 2999-01-01T00:00:00Z"), "");
    shell.fails("consume numbers --from 51", &["ends at offset 50"]);
    shell.fails("consume numbers -p 1", &["no partition 1"]);

    // Java's producer puts these keys there.
    shell.ok("topic create keyed -p 4 -r 1");
    let places =
        shell.feed("produce keyed -K : -H from=test --tombstones --json", "21:a:b\nfoobar:\nabc:c");
    let places = Value::from_iter(places.lines().map(|it| it.parse::<Value>().unwrap()));
    assert_eq!(column(&places, "partition"), json!([0, 2, 3]));
    assert_eq!(shell.ok("consume keyed -p 0 -e -K ="), "21=a:b\n");
    let tombstone = shell.json("consume keyed -p 2 -e");
    assert_eq!([&tombstone["key"], &tombstone["value"]], [&json!("foobar"), &Value::Null]);
    assert_eq!(tombstone["headers"], json!([{ "key": "from", "value": "test" }]));
    shell.fails_on("produce keyed -K :", "a:b\nc\n", &["line 2", "1 records were acknowledged"]);

    let hostile = b"\x1b]0;title\x07\xc2\x9b\xff\r\n";
    shell.feed("produce hostile -k \x1b[2J -H \x1b=\x1b", hostile);
    assert_eq!(shell.ok("consume hostile -e"), "\\x1b]0;title\\x07\\u{9b}\\xff\\r\n");
    assert_eq!(shell.run("consume hostile -e --raw", "").stdout, hostile);
    assert_eq!(
        shell.json("consume hostile -e")["value"],
        json!({ "base64": "G10wO3RpdGxlB8Kb/w0=" })
    );
    for flags in ["-v", "-K :", "--json"] {
        assert!(
            !shell.ok(&format!("consume hostile -e {flags}")).trim_end().contains(char::is_control)
        );
    }

    shell.feed("produce many", lines(0..100_000));
    let mut consumer = shell.command("consume many").spawn().unwrap();
    assert_eq!(
        BufReader::new(consumer.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
        "0"
    );
    let closed = consumer.wait_with_output().unwrap();
    assert_eq!((closed.status.code(), text(&closed.stderr)), (Some(0), String::new()));
}

fn groups(shell: &Shell, sandbox: &Sandbox) {
    shell.ok("topic create orders -p 2 -r 1");
    shell.feed("produce orders -p 0", lines(0..6));
    shell.feed("produce orders -p 1", lines(6..10));
    let first = shell.ok("consume orders -g billing -n 3");
    let described = shell.json("group describe billing");
    assert_eq!(
        [&described["lag"], &described["state"], &described["members"]],
        [&json!(7), &json!("Empty"), &json!([])]
    );
    assert_eq!(
        shell.json("group list"),
        json!([{ "group": "billing", "state": "Empty", "protocol": "consumer", "lag": 7 }])
    );
    assert_eq!(sorted(&(first + &shell.ok("consume orders -g billing -e"))), Vec::from_iter(0..10));

    let committed = || column(&shell.json("group describe billing")["offsets"], "committed");
    assert_eq!(
        column(&shell.json("group reset billing --to start --dry-run")["offsets"], "new"),
        json!([0, 0])
    );
    shell.fails("group reset billing --to start", &["--yes"]);
    assert_eq!(committed(), json!([6, 4]));
    for (flags, expected) in
        [("-1", [5, 3]), ("5", [5, 4]), ("1h -t orders -p 0", [0, 4]), ("end", [6, 4])]
    {
        shell.ok(&format!("group reset billing -y --to {flags}"));
        assert_eq!(committed(), json!(expected), "{flags}");
    }

    let mut members = ["one", "other"]
        .map(|name| sandbox.spawn(name, &mut shell.command("consume orders -g billing")));
    wait_until("a partition for each member", || {
        column(&shell.json("group describe billing")["members"], "partitions") == json!([1, 1])
    });
    shell.fails("group reset billing --to start -y", &["2 members", "stop its consumers"]);
    shell.feed("produce orders -p 0", "10");
    shell.feed("produce orders -p 1", "11");
    wait_until("both to commit", || committed() == json!([7, 5]));
    for member in &mut members {
        member.signal(Signal::INT);
        assert!(
            member.await_exit().success() && member.output().lines().count() == 1,
            "{}",
            member.output()
        );
    }
    shell.fails("group delete billing", &["--yes"]);
    shell.ok("group delete billing -y");
    shell.fails("group describe billing", &["GROUP_ID_NOT_FOUND", "group list"]);

    shell.ok("group reset \x1b[2Jnew -t orders --to 3 -y");
    assert!(shell.ok("group list").contains("\n\\x1b[2Jnew  Empty  classic   6\n"));
}

#[test]
fn a_producer_and_a_consumer_go_on_through_the_death_of_their_leader() {
    let mut cluster = Cluster::start(COMBINED, &["min.insync.replicas=2"]);
    cluster.client().await_brokers(3);
    let (shell, partition) = (
        Shell::of(&cluster),
        cluster.client().create_topic("events", &[&[1, 2, 3]], &[]).remove(0),
    );
    let mut consumer =
        cluster.sandbox.spawn("consumer", &mut shell.command("consume events -n 2000"));
    let mut producer = shell.command("produce events").spawn().unwrap();
    let mut input = producer.stdin.take().unwrap();
    input.write_all(lines(0..500).as_bytes()).unwrap();
    consumer.await_output("499");
    input.write_all(lines(500..1000).as_bytes()).unwrap();
    cluster.kill(1);
    input.write_all(lines(1000..2000).as_bytes()).unwrap();
    drop(input);
    let produced = producer.wait_with_output().unwrap();
    assert!(produced.status.success(), "{produced:?}");
    assert!(consumer.await_exit().success());
    assert_eq!(consumer.output(), lines(0..2000));
    assert_eq!(cluster.client().read(&partition).len(), 2000);
}

#[test]
fn a_member_whose_reader_stalls_stays_in_its_group_and_commits_only_what_it_has_printed() {
    let cluster = Cluster::start(&[Role::Combined], SETTINGS);
    let shell = Shell::of(&cluster);
    shell.feed("produce events", lines(0..100_000));
    let mut member = shell.command("consume events -g billing").spawn().unwrap();
    // The first commit is made before anything is read, so this one is made beside a full pipe.
    wait_until("a commit", || {
        let described =
            serde_json::from_slice(&shell.run("group describe billing --json", "").stdout);
        described.is_ok_and(|it: Value| it["offsets"][0]["committed"].as_i64() > Some(0))
    });
    kill_process(Pid::from_child(&member), Signal::TERM).unwrap();
    assert!(wait_for("it to end", || member.try_wait().unwrap()).success());
    let printed = text(&member.wait_with_output().unwrap().stdout).lines().count();
    let rest = shell.ok("consume events -g billing -e");
    let first: usize = rest.lines().next().unwrap().parse().unwrap();
    assert!(
        (1..=printed).contains(&first) && rest == lines(first..100_000),
        "{first} after {printed}"
    );
}
