//! The README's commands, and the compose file's variables, moved to free loopback ports.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::http::Site;
use crate::shell::Shell;
use crate::support::{Client, Process, Sandbox, relocate, server, tidemark};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_readmes_commands_work() {
    let (mut sandbox, mut moved) = (Sandbox::new(), BTreeMap::new());
    fs::create_dir(sandbox.path("examples")).unwrap();
    for name in [1, 2, 3].map(|id| format!("examples/node-{id}.properties")) {
        let text = relocate(
            &fs::read_to_string(Path::new(ROOT).join(&name)).unwrap(),
            &mut moved,
            &mut sandbox,
        );
        fs::write(sandbox.path(&name), text).unwrap();
    }
    let (readme, dev) = (include_str!("../../README.md"), sandbox.address());
    let programs = Path::new(env!("CARGO_BIN_EXE_tidemark")).parent().unwrap();
    let (mut running, mut bootstrap, mut said) = (Vec::<Process>::new(), dev, String::new());
    for line in
        readme.split("```sh\n").skip(1).flat_map(|it| it.split("```").next().unwrap().lines())
    {
        match line.split('#').next().unwrap().trim().split(' ').collect::<Vec<_>>()[..] {
            // These two are what has built and started this test.
            ["cargo", "install", "--locked", "--path", "."] | ["cargo", "test"] => {}
            ["cargo", "run", "--release", "--", "dev"] | ["tidemark", "dev"] => {
                running.push(
                    sandbox
                        .spawn("dev", tidemark().args(["dev", "--port", &dev.port().to_string()])),
                );
                running[0].await_output("Ctrl-C stops");
                let output = running[0].output();
                let console = output
                    .split_once("The console is at http://")
                    .unwrap()
                    .1
                    .lines()
                    .next()
                    .unwrap();
                assert!(Site::at(console.parse().unwrap()).get("/").1.contains("<title>Tidemark"));
            }
            ["tidemark", "server", file, "&"] => {
                running.push(sandbox.spawn(&file.replace('/', "-"), server().arg(file)));
                bootstrap = moved[&9092];
            }
            _ => {
                let mut shell = Command::new("/bin/sh");
                shell
                    .args(["-ec", line])
                    .env_clear()
                    .env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
                let mut process = sandbox
                    .spawn("shell", shell.env("TIDEMARK_BOOTSTRAP_SERVER", bootstrap.to_string()));
                assert!(process.await_exit().success(), "{line}: {}", process.output());
                said += &process.output();
            }
        }
    }
    assert!(
        running.len() == 4 && said.starts_with("hello\n") && said.contains("Created events"),
        "{said}"
    );
}

/// The variables of each service.
fn environments() -> Vec<BTreeMap<&'static str, &'static str>> {
    let variables = |part: &'static str| {
        let pairs = part.lines().filter_map(|it| it.trim().split_once(": "));
        pairs.filter(|(name, _)| name.starts_with("KAFKA_") || *name == "CLUSTER_ID")
    };
    let mut parts = include_str!("../../examples/compose.yaml").split("<<: *settings");
    let shared = parts.next().unwrap();
    parts.map(|own| variables(shared).chain(variables(own)).collect()).collect()
}

/// `start` is given each node's variables.
fn compose(
    sandbox: &mut Sandbox,
    start: impl Fn(&Sandbox, usize, Vec<(&str, String)>) -> Process,
) -> (Vec<Process>, Shell) {
    let ports = [(); 3].map(|()| [9092, 9093, 9094].map(|port| (port, sandbox.address())));
    let nodes = (1..).zip(environments()).map(|(id, variables)| {
        let translated = variables.into_iter().map(|(name, value)| {
            let mut value = value.replace(
                "/var/lib/kafka/data",
                sandbox.path(&format!("data-{id}")).to_str().unwrap(),
            );
            for (other, (port, address)) in
                (1..).zip(ports).flat_map(|(other, own)| own.map(|it| (other, it)))
            {
                let own = (other == id).then(|| format!("//:{port}"));
                let names = [format!("kafka-{other}:{port}"), format!("localhost:{other}{port}")];
                value = names
                    .iter()
                    .fold(value, |value, name| value.replace(name, &address.to_string()));
                value = own
                    .iter()
                    .fold(value, |value, own| value.replace(own, &format!("//{address}")));
            }
            assert!(
                !["kafka-", "localhost", "//:"].iter().any(|it| value.contains(it)),
                "{name}={value}"
            );
            (name, value)
        });
        start(sandbox, id, translated.collect())
    });
    (nodes.collect(), Shell::at(ports[0][0].1))
}

#[test]
fn the_compose_files_variables_make_a_cluster_that_bears_a_kill() {
    let mut sandbox = Sandbox::new();
    // As the image's command does.
    let dockerfile = include_str!("../../Dockerfile");
    let settings = dockerfile.split_once("echo ").unwrap().1.split_once(" > ").unwrap().0;
    fs::write(sandbox.path("server.properties"), settings).unwrap();
    let (mut nodes, shell) = compose(&mut sandbox, |sandbox, id, variables| {
        sandbox.spawn(&format!("node-{id}"), server().arg("server.properties").envs(variables))
    });
    nodes.iter_mut().for_each(Process::await_ready);
    Client::new([shell.0[1].parse().unwrap()]).await_brokers(3);
    assert_eq!(sandbox.lines_with("is unknown"), [""; 0]);
    shell.feed("produce events", "before");
    assert_eq!(shell.json("topic list")[0]["replicas"], 3);
    drop(nodes.pop());
    shell.feed("produce events", "after");
    assert_eq!(shell.ok("consume events -e"), "before\nafter\n");
}
