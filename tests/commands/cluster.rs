//! `cluster` and `config`.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::shell::{Shell, column, lines, sorted};
use crate::support::{COMBINED, Cluster, Role, SEPARATE, Signal, wait_for, wait_until};

fn status(shell: &Shell) -> (i32, Value) {
    let output = shell.run("cluster status --json", "");
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}

fn await_health(shell: &Shell) -> Value {
    wait_for("a healthy cluster", || Some(status(shell)).filter(|it| it.0 == 0)).1
}

#[test]
fn status_and_can_stop_follow_the_brokers_deaths() {
    let mut cluster = Cluster::start(SEPARATE, &["min.insync.replicas=2"]);
    cluster.client().await_brokers(3);
    let (shell, partition) = (
        Shell::of(&cluster),
        cluster.client().create_topic("events", &[&[1, 2, 3]], &[]).remove(0),
    );
    assert_eq!(column(&await_health(&shell)["brokers"], "leaders"), json!([1, 0, 0]));
    assert!(shell.ok("cluster status").ends_with("Healthy.\n"));
    shell.ok("cluster can-stop 1");
    assert!(shell.ends(3, "cluster can-stop 1 2", "").contains("only 3 would be in sync"));
    assert!(shell.ends(3, "cluster can-stop 4", "").contains("lose its majority"));
    shell.fails("cluster can-stop 9", &["no node 9"]);

    for (victim, isr, condition) in
        [(3, &[1, 2][..], "under-replicated"), (2, &[1], "under-min-isr")]
    {
        cluster.kill(victim);
        cluster.client().await_isr(&partition, isr);
        let (code, found) = status(&shell);
        assert_eq!((code, &found["unhealthy"][0]["condition"]), (3, &json!(condition)));
        assert!(shell.ends(3, "cluster status", "").contains(&format!("broker {victim} is down")));
        shell.ends(3, "cluster can-stop 1", "");
        shell.ok("cluster can-stop 3");
    }
    assert_eq!(shell.json("topic describe events")["partitions"][0]["elr"], json!([2]));
    shell.fails("cluster balance", &["broker 2 is down", "--exclude 2"]);
    cluster.kill(1);
    cluster.start_node(3);
    let (code, found) = status(&shell);
    assert!(
        code == 3 && found["unhealthy"][0]["reason"].as_str().unwrap().contains("start one of 1,2"),
        "{found}"
    );
    cluster.start_all();
    await_health(&shell);
}

#[test]
fn status_sees_through_the_stale_metadata_of_a_cluster_without_a_quorum() {
    let mut cluster = Cluster::start(COMBINED, &["min.insync.replicas=2"]);
    cluster.client().await_brokers(3);
    let shell = Shell::of(&cluster);
    shell.ok("topic create events -p 3 -r 3");
    await_health(&shell);
    [2, 3].into_iter().for_each(|id| cluster.kill(id));
    // It is unhealthy at once, though a leader takes a moment to find itself alone.
    let found = wait_for("the quorum to be missed", || {
        let (code, found) = status(&shell);
        assert_eq!(code, 3, "{found}");
        found["quorum"].is_null().then_some(found)
    });
    assert!(
        found["unhealthy"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["condition"] != "under-replicated")
    );
    assert_eq!(column(&found["unhealthy"], "topic"), json!(["events", "events", "events"]));
}

#[test]
fn settings_are_changed_and_shown_with_their_sources() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    let shell = Shell::of(&cluster);
    shell.ok("topic create events");
    let seen = || shell.json("config get -t events max.message.bytes")[0].clone();
    for (change, source, value) in [
        ("set --cluster message.max.bytes=5000", "cluster", "5000"),
        ("set --broker 1 message.max.bytes=6000", "broker", "6000"),
        ("set -t events max.message.bytes=7000", "topic", "7000"),
        ("unset -t events max.message.bytes", "broker", "6000"),
    ] {
        shell.ok(&format!("config {change}"));
        assert_eq!(seen(), json!({ "key": "max.message.bytes", "source": source, "value": value }));
    }
    shell.ok("config set -g billing consumer.session.timeout.ms=50000");
    assert_eq!(column(&shell.json("config get -g billing"), "value"), json!(["50000"]));
    assert!(shell.ok("config get --broker 1 --all").lines().count() > 100);
    shell.fails("config set -t events retention.mss=1", &["the nearest is retention.ms"]);
    shell.fails("config unset -t events retention.mss", &["no setting retention.mss"]);
    shell.fails("config get -t missing", &["there is no topic"]);
    shell.fails("config get --broker 7", &["broker 7 is not up"]);
}

struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Returns how many numbers were written, which were all acknowledged.
fn under_load(shell: &Shell, work: impl FnOnce()) -> usize {
    let (is_over, mut producer) =
        (AtomicBool::new(false), shell.command("produce load -K :").spawn().unwrap());
    let mut input = producer.stdin.take().unwrap();
    let count = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let numbers = (0..).take_while(|_| !is_over.load(Relaxed));
            let each = numbers.map(|it: usize| writeln!(input, "{it}:{it}").unwrap());
            each.inspect(|()| thread::sleep(Duration::from_millis(2))).count()
        });
        let raise = RaiseOnDrop(&is_over);
        work();
        drop(raise);
        writer.join().unwrap()
    });
    drop(input);
    let output = producer.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    count
}

#[test]
fn under_load_a_fourth_broker_is_balanced_in_and_the_first_is_drained() {
    let roles = [COMBINED, &[Role::Broker]].concat();
    let mut cluster =
        Cluster::new(&roles, &["min.insync.replicas=2", "offsets.topic.num.partitions=3"]);
    (1..=3).for_each(|id| _ = cluster.spawn(id));
    (1..=3).for_each(|id| cluster.process(id).await_ready());
    cluster.client().await_brokers(3);
    let shell = Shell::of(&cluster);
    shell.ok("topic create load -p 13 -r 3");
    shell.ok("topic create old -p 4 -r 2 --set min.insync.replicas=1");
    let padded = String::from_iter((0..6000).map(|it| format!("{it}:{it:01000}\n")));
    shell.feed("produce old -K :", padded);
    shell.feed("produce single", lines(0..10));
    shell.ok("consume single -g billing -n 4");
    shell.fails("cluster drain 1 -y", &["too few brokers", "add a broker"]);

    let counts = |key| -> Vec<i64> {
        serde_json::from_value(column(&await_health(&shell)["brokers"], key)).unwrap()
    };
    let spread = |counts: &[i64]| counts.iter().max().unwrap() - counts.iter().min().unwrap();
    let total: i64 = counts("replicas").iter().sum();
    let written = under_load(&shell, || {
        cluster.start_node(4);
        cluster.client().await_brokers(4);
        assert_eq!(shell.json("cluster balance --dry-run")["copies"], total / 4);
        shell.fails("cluster balance", &["--yes"]);
        assert_eq!(counts("replicas")[3], 0);

        // At this rate it would take hours.
        let mut slow = cluster
            .sandbox
            .spawn("balance", &mut shell.command("cluster balance -y --throttle 100"));
        wait_until("moves under way", || status(&shell).1["moving"].as_i64() > Some(0));
        slow.signal(Signal::INT);
        assert!(
            !slow.await_exit().success() && slow.has_said("running this again"),
            "{}",
            slow.output()
        );
        assert!(shell.ok("config get --broker 4").contains("follower.replication.throttled.rate"));
        assert!(shell.ok("cluster balance -y").ends_with("Done.\n"));
        let replicas = counts("replicas");
        assert!(spread(&replicas) <= 1 && replicas.iter().sum::<i64>() == total, "{replicas:?}");
        wait_until("even leaders", || spread(&counts("leaders")) <= 1);
        assert!(shell.ok("cluster balance").ends_with("Nothing needs to move.\n"));

        shell.ok("cluster drain 1 -y");
        let replicas = counts("replicas");
        assert!(
            replicas[0] == 0
                && spread(&replicas[1..]) <= 1
                && replicas.iter().sum::<i64>() == total,
            "{replicas:?}"
        );
        shell.ok("cluster can-stop 1");
        cluster.kill(1);
    });
    assert_eq!(sorted(&shell.ok("consume load -e")), Vec::from_iter(0..written));
    assert_eq!(sorted(&shell.ok("consume old -e")), Vec::from_iter(0..6000));
    assert_eq!(shell.ok("consume single -g billing -e"), lines(4..10));
    for target in ["--broker 2", "--broker 4", "-t load", "-t old"] {
        assert!(!shell.ok(&format!("config get {target}")).contains("throttled"));
    }
}

#[test]
fn a_drain_fails_if_its_broker_has_been_given_a_partition_meanwhile() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    cluster.client().await_brokers(3);
    let shell = Shell::of(&cluster);
    cluster.client().create_topic("old", &[&[1]], &[]);
    shell.feed("produce old", format!("{}\n", "x".repeat(1000)).repeat(6000));
    let mut drain =
        cluster.sandbox.spawn("drain", &mut shell.command("cluster drain 1 -y --throttle 100"));
    wait_until("the move to be under way", || status(&shell).1["moving"] == 1);
    cluster.client().create_topic("new", &[&[1]], &[]);
    for id in 1..=3 {
        shell.ok(&format!("config unset --broker {id} leader.replication.throttled.rate follower.replication.throttled.rate"));
    }
    assert!(
        !drain.await_exit().success() && drain.has_said("broker 1 has been given new-0"),
        "{}",
        drain.output()
    );
    shell.ok("cluster drain 1 -y");
    cluster.kill(1);
    assert_eq!(shell.ok("consume old -e").lines().count(), 6000);
}
