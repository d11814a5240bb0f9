//! The meaning of ACLs and quotas.

use protocol::Sender;
use protocol::messages::{Acl, AclFilter, EntityPart};
use tidemark_metadata::security::Operation::{self, *};
use tidemark_metadata::security::Resource::Topic;
use tidemark_metadata::security::{Access, Entity, Meters, Quota};
use tidemark_metadata::settings::{NodeConfig, QuotaWindows, Settings};
use tidemark_metadata::{Image, Record};

fn config(allows_unguarded: bool) -> NodeConfig {
    let text = format!(
        "node.id=1 process.roles=broker controller.listener.names=C controller.quorum.voters=2@a:1 \
         authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
         super.users=User:root allow.everyone.if.no.acl.found={allows_unguarded}"
    );
    let pairs =
        text.split(' ').filter_map(|it| it.split_once('=')).map(|(a, b)| (a.into(), b.into()));
    NodeConfig::new(Settings::parse(pairs).unwrap().0).unwrap()
}

/// Each is `+` or `-`, a user, a host, an operation's number, and a topic. `t*` is a prefix.
fn image(acls: &str) -> Image {
    let mut image = Image::default();
    for text in acls.split(", ").filter(|it| !it.is_empty()) {
        let [sign, user, host, operation, name] = Vec::from_iter(text.split(' '))[..] else {
            panic!("{text}")
        };
        let prefix = name.strip_suffix('*').filter(|it| !it.is_empty());
        let acl = Acl {
            kind: Topic as i8,
            name: prefix.unwrap_or(name).into(),
            pattern: 3 + i8::from(prefix.is_some()),
            principal: format!("User:{user}"),
            host: host.into(),
            operation: operation.parse().unwrap(),
            permission: 2 + i8::from(sign == "+"),
        };
        image.apply(Record::Acl { acl: acl.into(), is_present: true }).unwrap();
    }
    assert_eq!(Image::from_snapshot(&image.to_snapshot()).unwrap(), image);
    image
}

fn sender(user: &str) -> Sender {
    Sender::user(user, [10, 1, 2, 3].into())
}

#[test]
fn acls_mean_what_they_do_in_kafka() {
    // The verdicts on topic `team` for user `a`: without and with allow.everyone.if.no.acl.found.
    let cases: &[(&str, &str, Operation, [bool; 2])] = &[
        ("no ACL", "", Read, [false, true]),
        ("another topic's", "+ b * 3 teams, + b * 3 tb*, + b * 3 team1*", Read, [false, true]),
        ("another user's", "+ b * 3 team", Read, [false; 2]),
        ("literal", "+ a * 3 team", Read, [true; 2]),
        ("every user and topic", "+ * * 3 *", Read, [true; 2]),
        (
            "a prefix among near misses",
            "+ a * 3 t*, - a * 3 tb*, - a * 3 teal*, - a * 3 teams*",
            Read,
            [true; 2],
        ),
        ("deny comes first", "+ a * 2 team, - * * 3 te*", Read, [false; 2]),
        ("write implies describe", "+ a * 4 team", Describe, [true; 2]),
        ("but not read", "+ a * 4 team", Read, [false; 2]),
        ("a denial implies nothing", "+ a * 8 team, - a * 4 team", Describe, [true; 2]),
        ("altering implies describing", "+ a * 11 team", DescribeConfigs, [true; 2]),
        ("its host", "+ a 10.1.2.3 3 team", Read, [true; 2]),
        (
            "another host",
            "+ a 10.1.2.4 3 team, + a localhost 3 team, + a ::/0 3 team",
            Read,
            [false; 2],
        ),
        ("a range", "+ a 10.0.0.0/8 3 team, - a 10.1.3.0/24 3 team", Read, [true; 2]),
    ];
    for &(rule, acls, operation, expected) in cases {
        let may = |user, allows, is_current| {
            Access::new(&config(allows), &image(acls), is_current, &sender(user))
                .may(operation, Topic, "team")
        };
        assert_eq!([false, true].map(|allows| may("a", allows, true)), expected, "{rule}");
        assert!(may("root", false, false) && !may("a", true, false), "{rule}");
    }
}

#[test]
fn every_prefix_is_found_among_any_others() {
    let words = Vec::from_iter(
        (2..32u32).map(|n| format!("{n:b}")[1..].replace('0', "è").replace('1', "é")),
    );
    for seed in 1..200u32 {
        let picks = seed.wrapping_mul(0x9e37_79b9) & seed.wrapping_mul(0x85eb_ca6b);
        let prefixes =
            Vec::from_iter((0..).zip(&words).filter(|it| picks >> it.0 & 1 == 1).map(|it| it.1));
        let acls = prefixes.iter().map(|it| format!("+ {it} * 3 {it}*"));
        let (image, config) = (image(&Vec::from_iter(acls).join(", ")), config(false));
        for (prefix, name) in
            prefixes.iter().flat_map(|&it| words.iter().map(move |name| (it, name)))
        {
            let may = Access::new(&config, &image, true, &sender(prefix)).may(Read, Topic, name);
            assert_eq!(may, name.starts_with(prefix), "{prefix} for {name} among {prefixes:?}");
        }
    }
}

#[test]
fn a_right_on_some_topic_must_not_be_wholly_denied() {
    for (acls, expected) in [
        ("+ a * 4 team", true),
        ("+ a * 4 team, - a * 4 te*", false),
        ("+ a * 4 te*, - a * 4 team*, - a * 4 te", true),
        ("+ a * 4 te*, - a * 4 *", false),
        ("+ a * 3 *", false),
    ] {
        assert_eq!(
            Access::new(&config(false), &image(acls), true, &sender("a")).may_on_some(Write, Topic),
            expected,
            "{acls}"
        );
    }
}

#[test]
fn a_filter_matches_by_pattern() {
    let image = image("+ a * 3 team, + a * 3 te*, + a * 3 *, + a * 3 team*, + b * 3 other");
    for (pattern, name, count) in [
        (1, None, 5),
        (1, Some("team"), 2),
        (2, Some("team"), 4),
        (3, Some("team"), 1),
        (4, None, 2),
    ] {
        let filter = AclFilter { pattern, name: name.map(Into::into), ..Default::default() };
        assert_eq!(image.acls.matching(&filter).len(), count, "{filter:?}");
    }
}

#[test]
fn the_most_specific_quota_applies() {
    let ways = |kind: &str, name: &str| {
        [Some(Some(name.to_owned())), Some(None), None]
            .map(|name| name.map(|name| EntityPart { kind: kind.into(), name }))
    };
    let entities = ways("user", "a").into_iter().flat_map(|user| {
        ways("client-id", "c").map(|id| Entity::new(user.clone().into_iter().chain(id).collect()))
    });
    let (mut image, meters) =
        (Image::default(), Meters::new(QuotaWindows { count: 11, length_ms: 1000 }));
    for (rate, entity) in (1..).zip(Vec::from_iter(entities.flatten()).into_iter().rev()) {
        image
            .apply(Record::Quota {
                entity,
                quota: Quota::FetchedBytes,
                value: Some(f64::from(rate) * 1000.0),
            })
            .unwrap();
        let meter = meters.of(&image.quotas, Quota::FetchedBytes, ("a", "c"), 0).unwrap();
        assert_eq!(meter.per_window(), f64::from(rate) * 1000.0);
    }
    assert!(meters.of(&image.quotas, Quota::ProducedBytes, ("a", "c"), 0).is_none());
    assert_eq!(Image::from_snapshot(&image.to_snapshot()).unwrap(), image);

    // It begins with one window, and saves up at most all of them.
    let meters = Meters::new(QuotaWindows { count: 11, length_ms: 1000 });
    let meter = meters.of(&image.quotas, Quota::FetchedBytes, ("a", "c"), 0).unwrap();
    assert_eq!(
        [meter.charge(8000.0, 0), meter.charge(4000.0, 0), meter.charge(96_000.0, 99_000)],
        [0, 500, 1000]
    );
}
