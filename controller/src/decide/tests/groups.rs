//! Groups' own settings, and the offsets topic.

use metadata::{Image, Record};
use protocol::ErrorCode;
use protocol::features::{GROUP_VERSION, TRANSACTION_VERSION};
use protocol::messages::*;

use super::Fixture;

fn set(fixture: &mut Fixture, key: &str, value: Option<&str>) -> ErrorCode {
    let operation = if value.is_some() { SET_CONFIG } else { DELETE_CONFIG };
    let edits = vec![ConfigEdit { name: key.into(), operation, value: value.map(Into::into) }];
    let resources = vec![EditedResource { kind: GROUP_RESOURCE, name: "g".into(), edits }];
    let request = EditConfigsRequest { resources, validate_only: false };
    fixture.0.edit_settings(&request).resources[0].error
}

#[test]
fn a_groups_settings_are_checked_stored_and_forgotten() {
    let fixture = &mut Fixture::brokers(&[""]);
    for (key, value) in [
        ("consumer.session.timeout.ms", "44999"),
        ("consumer.heartbeat.interval.ms", "15001"),
        ("consumer.heartbeat.interval.ms", "soon"),
        ("consumer.sesion.timeout.ms", "50000"),
    ] {
        assert_eq!(set(fixture, key, Some(value)), ErrorCode::INVALID_CONFIG, "{key}={value}");
    }
    assert_eq!(set(fixture, "consumer.session.timeout.ms", Some("50000")), ErrorCode::NONE);
    let restored = Image::from_snapshot(&fixture.0.image.to_snapshot()).unwrap();
    assert_eq!(restored.group_settings["g"]["consumer.session.timeout.ms"], "50000");
    assert_eq!(set(fixture, "consumer.session.timeout.ms", None), ErrorCode::NONE);
    assert!(fixture.0.image.group_settings.is_empty());
}

#[test]
fn no_group_has_settings_while_a_node_could_not_read_them() {
    let fixture = &mut Fixture::brokers(&[""]);
    let update = |fixture: &mut Fixture, level, upgrade_type| {
        let update =
            FeatureUpdate { name: GROUP_VERSION.into(), level, upgrade_type, ..Default::default() };
        let request = UpdateFeaturesRequest { updates: vec![update], ..Default::default() };
        fixture.0.update_features(&request, &Vec::new()).is_ok()
    };
    fixture.0.push(Record::Feature { name: GROUP_VERSION.into(), level: 0, epoch: 0 });
    let mut older = fixture.registration(2);
    older.features.retain(|feature| feature.name != GROUP_VERSION);
    fixture.0.register(older, false).unwrap();
    assert_eq!(
        set(fixture, "consumer.session.timeout.ms", Some("50000")),
        ErrorCode::INVALID_CONFIG
    );
    assert!(!update(fixture, 1, UPGRADE));

    fixture.0.register(fixture.registration(2), false).unwrap();
    assert!(update(fixture, 1, UPGRADE));
    assert_eq!(set(fixture, "consumer.session.timeout.ms", Some("50000")), ErrorCode::NONE);
    assert!(!update(fixture, 0, UNSAFE_DOWNGRADE));
}

#[test]
fn the_offsets_topic_gets_no_more_partitions() {
    let mut fixture = Fixture::brokers(&[""]);
    let topics = vec![NewTopic { name: OFFSETS_TOPIC.into(), ..Default::default() }];
    fixture.0.create_topics(&CreateTopicsRequest { topics, ..Default::default() });
    let topics = vec![GrownTopic { name: OFFSETS_TOPIC.into(), count: 9, ..Default::default() }];
    let reply =
        fixture.0.create_partitions(&CreatePartitionsRequest { topics, ..Default::default() });
    assert_eq!(reply.topics[0].error, ErrorCode::INVALID_PARTITIONS);
}

#[test]
fn no_broker_from_before_transactions_joins_once_they_are_used() {
    let fixture = &mut Fixture::brokers(&[""]);
    fixture.0.push(Record::Feature { name: TRANSACTION_VERSION.into(), level: 0, epoch: 0 });
    let topics = vec![NewTopic { name: TRANSACTIONS_TOPIC.into(), ..Default::default() }];
    fixture.0.create_topics(&CreateTopicsRequest { topics, ..Default::default() });
    let mut older = fixture.registration(2);
    older.features.retain(|feature| feature.name != TRANSACTION_VERSION);
    assert_eq!(fixture.0.register(older, false).unwrap_err().code, ErrorCode::UNSUPPORTED_VERSION);
    fixture.0.register(fixture.registration(2), false).unwrap();
}
