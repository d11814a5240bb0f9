//! Settings, each way that they come. An input is a byte for the way, and then text.

use std::collections::BTreeSet;
use std::io::Write;

use metadata::settings::{
    Layers, NodeConfig, Overrides, Query, Settings, check_broker_overrides, check_topic_overrides,
    edit_overrides,
};
use protocol::messages::ConfigEdit;
use tidemark::config::{Sources, load};

use super::node::{self, STORED};

pub const WAYS: u8 = 4;
const FILE: u8 = 0;
const VARIABLES: u8 = 1;
const OVERRIDES: u8 = 2;

const CLUSTER: &str = "node.id=1\nprocess.roles=broker,controller\ncontroller.listener.names=C\n\
    listeners=A://:1,B://[::1]:2,C://localhost:3\nadvertised.listeners=A://a:1,B://b:2\n\
    listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT,C:PLAINTEXT\ninter.broker.listener.name=B\n\
    controller.quorum.voters=1@localhost:3,2@[::2]:3\nlog.dirs=a,b\n\
    listener.name.a.max.connections=5\nmax.connections.per.ip.overrides=a:1,[::1]:2\n";
const TOPIC: &str = "cleanup.policy=compact,delete\ncompression.type=zstd\nretention.ms=-1\n\
    leader.replication.throttled.replicas=0:1,1:2\nmin.cleanable.dirty.ratio=0.5\n";

/// It only reads the settings: no directory or address in them is touched.
pub fn run(input: &[u8]) -> bool {
    let Some((way, bytes)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(bytes);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let pairs = pairs.map(|(key, value)| (key.to_owned(), value.to_owned()));
    let (mut sources, mut stored, mut file) = (Sources::default(), Overrides::new(), None);
    match way % WAYS {
        FILE => {
            let file = file.insert(tempfile::NamedTempFile::new().unwrap());
            file.write_all(bytes).unwrap();
            sources.file = Some(file.path().into());
        }
        VARIABLES => sources.environment.extend(pairs),
        OVERRIDES => sources.overrides.extend(text.lines().map(str::to_owned)),
        _ => stored.extend(pairs),
    }
    match load(&sources) {
        Ok(loaded) => use_all(&loaded.config, &stored),
        Err(error) => {
            assert!(!error.to_string().contains('\n'), "a refusal is one line: {error}");
            return false;
        }
    }
    true
}

/// The metadata may hold what this release would have refused.
fn use_all(node: &NodeConfig, stored: &Overrides) {
    // Finding the name nearest to an unknown one is slow, and the other ways reach it too.
    let (of_brokers, of_topics) =
        stored.clone().into_iter().partition(|it| Settings::is_known(&it.0));
    let _ = (check_broker_overrides(&of_brokers), check_topic_overrides(&of_topics));
    for (operation, (name, value)) in (0..5).cycle().skip(2).zip(stored.clone()) {
        let edit = [ConfigEdit { name, operation, value: Some(value) }];
        let _ = [true, false].map(|is_topic| edit_overrides(stored.clone(), &edit, is_topic));
    }
    let layers = Layers { node: &node.settings, cluster: stored, broker: stored };
    let _ = (layers.topic_config(stored), layers.max_record_bytes(stored));
    let _ = (layers.live_config(), layers.connection_caps(node));
    let keys = Vec::from_iter(stored.keys().cloned().chain(["listeners".into()]));
    let query = Query { keys: Some(&keys), synonyms: true, documentation: true };
    let _ = (layers.describe_topic(stored, &query), layers.describe_cluster_defaults(&query));
}

/// Whether a node starts, serves and stops with this setting. Give it no path and no address.
pub fn run_node_with(key: &str, value: &str) -> bool {
    node::run(&STORED[0], &[(key, value)], async |client| client.use_the_logs().await).is_ok()
}

/// Of nodes and of topics. A test holds the reference to the table.
pub fn keys() -> BTreeSet<&'static str> {
    let is_key = |word: &&str| {
        Settings::is_known(word)
            || !check_topic_overrides(&[(word.to_string(), "1".into())].into())
                .is_err_and(|refusal| refusal.message.starts_with("Unknown"))
    };
    let quoted = BTreeSet::from_iter(include_str!("../../../docs/settings.md").split('`'));
    let is_name = |word: &&str| word.starts_with(char::is_lowercase) && !word.contains(' ');
    quoted.into_iter().filter(is_name).filter(is_key).collect()
}

pub fn input(way: u8, text: &str) -> Vec<u8> {
    let as_variable = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        format!("KAFKA_{}={value}\n", key.replace('.', "_").to_uppercase())
    };
    let text =
        if way == VARIABLES { text.lines().map(as_variable).collect() } else { text.to_owned() };
    [&[way], text.as_bytes()].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let escaped = "# a comment\nbroker.rack : r\\u00e9\\\n  st\\t\r\nlog.retention.hours 7";
    let utf_16 = "\u{feff}num.partitions=2".encode_utf16().flat_map(u16::to_le_bytes);
    let mut seeds = Vec::from_iter((0..WAYS).map(|way| input(way, CLUSTER)));
    seeds.extend([input(FILE, escaped), [FILE].into_iter().chain(utf_16).collect()]);
    seeds.push(input(WAYS - 1, TOPIC));
    seeds.push(input(VARIABLES, "cfg.node.id=3\nheap.opts=-Xmx1G\nport=tcp://a:1\ncluster.id=c"));
    seeds
}
