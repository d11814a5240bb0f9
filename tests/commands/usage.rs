//! Help, completions, and what is said when no cluster can be reached.

use crate::shell::Shell;
use crate::support::{Cluster, Role, Sandbox};

/// The words of a command and of all that are below it.
fn commands(words: &str) -> Vec<String> {
    let help = Shell::default().ok(format!("{words} --help").trim_start());
    assert!(
        help.contains("Example") && help.contains(format!("tidemark{words}").as_str()),
        "{help}"
    );
    let listed =
        help.lines().skip_while(|&it| it != "Commands:").skip(1).take_while(|it| !it.is_empty());
    let names = listed.filter_map(|it| it.split_whitespace().next()).filter(|&it| it != "help");
    [words.to_owned()]
        .into_iter()
        .chain(names.flat_map(|name| commands(&format!("{words} {name}"))))
        .collect()
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let all = commands("");
    assert!(all.contains(&" cluster can-stop".to_owned()), "{all:?}");
    for shell in ["bash", "zsh", "fish"] {
        let script = Shell::default().ok(&format!("completions {shell}"));
        assert!(all.iter().flat_map(|it| it.split(' ')).all(|word| script.contains(word)));
    }
}

#[test]
fn a_missing_broker_and_a_wrong_address_name_the_cure() {
    let address = Sandbox::new().address();
    Shell::at(address)
        .fails("topic list", &[&address.to_string(), "refused", "--bootstrap-server"]);
    Shell::at(format!("SSL://{address}")).fails("topic list", &["security.protocol"]);
    Shell::at("127.0.0.1:port").fails("topic list", &["host:port"]);
    Shell::at(address)
        .with("-F", "missing.properties")
        .fails("topic list", &["missing.properties"]);
}

#[test]
fn an_unreachable_advertised_address_is_diagnosed_as_that() {
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    let elsewhere = cluster.sandbox.address();
    cluster.configure(&[format!("advertised.listeners=PLAINTEXT://{elsewhere}")]);
    cluster.start_all();
    let shell = Shell::of(&cluster);
    shell.ok("topic create events");
    for line in [
        "produce events",
        "consume events",
        "topic describe events",
        "group list",
        "cluster status",
    ] {
        shell.fails_on(
            line,
            "x",
            &[&format!("broker 1 advertises {elsewhere}"), "advertised.listeners"],
        );
    }
}
