//! Tests that the table is sound, and that the reference shows it.

use std::collections::BTreeMap;

use super::describe::documentation;
use super::key::{Key, Support};
use super::table::{self, BROKER, GROUP, TOPIC};

const REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARK: &str =
    "<!-- The rest is written by `UPDATE_DOCS=1 cargo test -p tidemark-metadata reference`. -->\n";

fn code(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

fn default(key: &Key) -> String {
    code(key.default.filter(|default| !default.is_empty()).as_slice())
}

fn section(title: &str, columns: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rule = "|---".repeat(columns.len());
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("\n## {title}\n\n| {} |\n{rule}|\n{rows}", columns.join(" | "))
}

fn tables() -> String {
    let is_honoured = |key: &&Key| matches!(key.support, Support::Honoured(_));
    let cells =
        |key: &Key| vec![code(&[key.name]), default(key), key.expectation(), documentation(key)];
    let node = BROKER.keys().filter(is_honoured).map(cells);
    let topic = TOPIC.keys().filter(is_honoured);
    let topic = topic.map(|key| [cells(key), vec![code(key.inherits)]].concat());
    let group = GROUP.keys().filter(is_honoured).map(|key| {
        vec![code(&[key.name]), key.expectation(), documentation(key), code(key.inherits)]
    });
    let all = || BROKER.keys().chain(TOPIC.keys());
    let refused = all().filter_map(|key| match table::support_of(key) {
        Support::Refused { cause, cure } => {
            Some(vec![code(&[key.name]), default(key), cause.into(), cure.into()])
        }
        _ => None,
    });
    let idle = |keys: &table::Table| {
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        for key in keys.keys() {
            if let Support::NoEffect(reason) = table::support_of(key) {
                by_reason.entry(reason).or_default().push(key.name);
            }
        }
        by_reason.into_iter().map(|(reason, names)| vec![reason.into(), code(&names)])
    };
    [
        section("Node settings", &["Key", "Default", "Values", "Effect"], node),
        section("Topic settings", &["Key", "Default", "Values", "Effect", "Node's key"], topic),
        section("Group settings", &["Key", "Values", "Effect", "Node's key"], group),
        section("Refused settings", &["Key", "Accepted value", "Why", "What to do"], refused),
        section("Node settings with no effect", &["Why", "Keys"], idle(&BROKER)),
        section("Topic settings with no effect", &["Why", "Keys"], idle(&TOPIC)),
        section("Group settings with no effect", &["Why", "Keys"], idle(&GROUP)),
    ]
    .concat()
}

#[test]
#[allow(clippy::disallowed_methods, reason = "the reference is a real file")]
fn the_reference_shows_the_table() {
    let written = std::fs::read_to_string(REFERENCE).unwrap();
    let (prose, _) = written.split_once(MARK).unwrap();
    let expected = format!("{prose}{MARK}{}", tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(REFERENCE, &expected).unwrap();
    }
    let current = std::fs::read_to_string(REFERENCE).unwrap() == expected;
    assert!(current, "docs/settings.md is stale: run this test with UPDATE_DOCS=1");
}

#[test]
fn every_default_is_valid_and_in_normal_form() {
    for key in BROKER.keys().chain(TOPIC.keys()) {
        let normal = key.default.and_then(|default| key.normalise(default));
        assert_eq!(normal.as_deref(), key.default, "{}", key.name);
    }
}

#[test]
fn topics_inherit_from_exactly_the_keys_marked_for_it() {
    let marked = BROKER.keys().filter(|key| key.support == Support::TopicDefault);
    let mut inherited: Vec<_> = TOPIC.keys().flat_map(|key| key.inherits).copied().collect();
    inherited.sort_unstable();
    assert_eq!(marked.map(|key| key.name).collect::<Vec<_>>(), inherited);
}
