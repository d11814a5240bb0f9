//! `tidemark dev`

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use protocol::messages::{ConfigResource, DescribeConfigsRequest, TOPIC_RESOURCE};
use rustix::process::{Pid, kill_process};

use crate::checks::{assert_refused, numbered};
use crate::support::{Client, Process, Sandbox, Signal, tidemark, wait_until};

struct Dev {
    parent: Process,
    /// As the welcome lists them.
    addresses: Vec<SocketAddr>,
    children: Vec<i32>,
}

fn dev_at(first: SocketAddr) -> Command {
    let mut command = tidemark();
    command.args(["dev", "--port", &first.port().to_string()]);
    command
}

fn start(sandbox: &Sandbox, command: &mut Command) -> Dev {
    let mut parent = sandbox.spawn("dev", command);
    parent.await_output("Ctrl-C stops the cluster");
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, process] => {
            Some((address.parse::<SocketAddr>().ok()?, process.parse::<i32>().ok()?))
        }
        _ => None,
    };
    let (addresses, children) = parent.output().lines().filter_map(row).unzip();
    Dev { parent, addresses, children }
}

/// An orphan that has died stays a zombie where nothing reaps it, as in some containers.
fn is_running(process: i32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"));
    stat.is_ok_and(|stat| stat.contains("(tidemark) ") && !stat.contains(") Z "))
}

fn temporary_dirs(sandbox: &Sandbox) -> usize {
    let names = fs::read_dir(sandbox.path(".")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("tidemark-dev-")).count()
}

#[test]
fn it_serves_clients_restarts_a_killed_node_and_stops_on_ctrl_c() {
    let mut sandbox = Sandbox::new();
    let expected = [(); 3].map(|()| sandbox.address());
    let mut dev = start(&sandbox, &mut dev_at(expected[0]));
    assert_eq!(dev.addresses, expected);
    assert!(dev.parent.has_said(&format!("kcat -b {}", expected[0])));
    assert_eq!(temporary_dirs(&sandbox), 1);

    let client = Client::new(expected);
    let partition = client.create_topic("events", &[], &[]).remove(0);
    let leader = client.await_isr(&partition, &[1, 2, 3]);
    let resource = ConfigResource {
        kind: TOPIC_RESOURCE,
        name: partition.topic.clone(),
        ..Default::default()
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let configs = client.call(&request).resources.remove(0).configs;
    let min_isr = configs.iter().find(|it| it.name == "min.insync.replicas").unwrap();
    assert_eq!(min_isr.value.as_deref(), Some("2"));
    client.write(&partition, &numbered(0..5));

    let victim = dev.children[leader as usize - 1];
    kill_process(Pid::from_raw(victim).unwrap(), Signal::KILL).unwrap();
    client.write(&partition, &numbered(5..10));
    dev.parent.await_output(&format!("Node {leader} is back"));
    client.await_isr(&partition, &[1, 2, 3]);
    assert_eq!(client.read(&partition), numbered(0..10));

    let output = dev.parent.output();
    let successor = output.split_once(", as process ").unwrap().1.split_once('.').unwrap().0;
    dev.children[leader as usize - 1] = successor.parse().unwrap();
    assert!(dev.children.iter().all(|&child| is_running(child)));
    dev.parent.signal(Signal::INT);
    assert!(dev.parent.await_exit().success());
    assert!(!dev.children.iter().any(|&child| is_running(child)));
    assert_eq!(temporary_dirs(&sandbox), 0);
}

#[test]
fn no_child_outlives_a_killed_parent() {
    let mut sandbox = Sandbox::new();
    let first = sandbox.address();
    let mut dev = start(&sandbox, &mut dev_at(first));
    assert_eq!(dev.children.iter().filter(|&&child| is_running(child)).count(), 3);

    // A stopped child cannot notice that its input has closed, so the kernel must end it.
    kill_process(Pid::from_raw(dev.children[0]).unwrap(), Signal::STOP).unwrap();
    dev.parent.signal(Signal::KILL);
    wait_until("the children to end", || !dev.children.iter().any(|&child| is_running(child)));
}

#[test]
fn dir_keeps_the_data() {
    for nodes in ["1", "3"] {
        let mut sandbox = Sandbox::new();
        let mut command = dev_at(sandbox.address());
        command.args(["--nodes", nodes, "--dir", "kept"]);
        let mut dev = start(&sandbox, &mut command);
        assert_eq!(dev.addresses.len().to_string(), nodes);
        let client = Client::new(dev.addresses.clone());
        let partition = client.create_topic("events", &[], &[]).remove(0);
        client.write(&partition, &numbered(0..5));
        dev.parent.signal(Signal::INT);
        assert!(dev.parent.await_exit().success());

        let dev = start(&sandbox, &mut command);
        client.write(&partition, &numbered(5..10));
        assert_eq!(client.read(&partition), numbered(0..10));
        assert!(!dev.parent.has_said("unclean"), "{}", dev.parent.output());
    }
}

#[test]
fn a_busy_port_is_refused_before_any_node_starts() {
    let mut sandbox = Sandbox::new();
    let (first, second) = (sandbox.address(), sandbox.address());
    let _holder = TcpListener::bind(second).unwrap();
    assert_refused(&sandbox, &mut dev_at(first), &[&format!("port {}", second.port())], "--port");
}
