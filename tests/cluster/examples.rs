//! The files in `examples/`.

use std::collections::BTreeMap;
use std::fs;

use crate::checks::numbered;
use crate::support::{Client, Process, Sandbox, relocate, server};

#[test]
fn the_three_node_example_starts_and_bears_a_kill() {
    let (mut sandbox, mut moved) = (Sandbox::new(), BTreeMap::new());
    let mut nodes = Vec::new();
    for name in ["node-1", "node-2", "node-3"] {
        let example = format!("{}/examples/{name}.properties", env!("CARGO_MANIFEST_DIR"));
        let text = relocate(&fs::read_to_string(example).unwrap(), &mut moved, &mut sandbox);
        fs::write(sandbox.path(name), text).unwrap();
        nodes.push(sandbox.spawn(name, server().arg(name)));
    }
    nodes.iter_mut().for_each(Process::await_ready);
    assert!(sandbox.path("data/node-1").is_dir());

    let client = Client::new([9092, 9093, 9094].map(|port| moved[&port]));
    let partition = client.create_topic("events", &[], &[]).remove(0);
    let leader = client.await_isr(&partition, &[1, 2, 3]);
    client.write(&partition, &numbered(0..5));
    drop(nodes.remove(leader as usize - 1));
    client.write(&partition, &numbered(5..10));
    assert_eq!(client.read(&partition), numbered(0..10));
}
