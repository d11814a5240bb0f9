//! What rows are written with, and the reasons that many of them share.

pub(super) use crate::settings::key::Kind::{
    Boolean, Class, Double, Int, List, Long, Password, Short, Text,
};
use crate::settings::key::Support::{self, Refused};
pub(super) use crate::settings::key::Support::{Honoured, NoEffect, TopicDefault};
pub(super) use crate::settings::key::Valid::{
    Fraction, GzipLevel, HostCounts, OneOf, OneOfAnyCase, Replicas,
};
pub(super) use crate::settings::key::{Key, key};

pub(super) const MAX_INT: &str = "2147483647";
pub(super) const MAX_LONG: &str = "9223372036854775807";

pub(super) const ASSERTIONS: Support =
    NoEffect("a node asks for its token with an id and a secret");
pub(super) const ASSIGNORS: Support = NoEffect("an assignor runs where it is needed");
pub(super) const CLEANER_BUFFERS: Support =
    NoEffect("compaction sorts keys without a hash table, and sizes its reads itself");
pub(super) const DELETION: Support =
    NoEffect("a dropped segment stays readable for as long as a reply holds it");
pub(super) const DIRECTORIES: Support =
    NoEffect("a log directory takes new partitions unless it is full or has failed");
pub(super) const ENDINGS: Support =
    NoEffect("a request waits for the end of the transaction before it, and needs no retry");
pub(super) const FOLLOWERS: Support = NoEffect(
    "a follower keeps a fetch stream to each leader for each of its threads, and paces them itself",
);
pub(super) const GROUP_BUFFERS: Support =
    NoEffect("a group's records are appended at once, and replicated together");
pub(super) const GROWTH: Support = NoEffect("segments and indexes grow as they fill");
pub(super) const JAVA_SECURITY: Support =
    NoEffect("Java classes cannot be loaded, and a listener that needs one stops start-up");
pub(super) const KERBEROS: Support =
    NoEffect("there is no GSSAPI, and a listener that offers it stops start-up");
pub(super) const LZ4: Support = NoEffect("lz4 is written at one level");
pub(super) const METRICS: Support =
    NoEffect("there is no JMX and no reporter: http.listen serves the metrics");
pub(super) const OWN_TOKENS: Support =
    NoEffect("a node gets a new token when it next dials after half of the last one's time");
pub(super) const PATTERNS: Support = NoEffect("a pattern is matched as soon as topics change");
pub(super) const PURGATORY: Support =
    NoEffect("a waiting request is forgotten as soon as it is answered");
pub(super) const QUORUM: Support =
    NoEffect("the quorum paces its messages and trims its log by itself");
pub(super) const REASSIGNMENT: Support =
    NoEffect("replicas are not moved between directories, and throttles need no windows");
pub(super) const REMOTE_STORAGE: Support = NoEffect("there is no remote storage");
pub(super) const REMOVED: Support = NoEffect("Kafka 4 has no such setting any more");
pub(super) const RENEWALS: Support = NoEffect("a new certificate may have any names");
pub(super) const SHARE_GROUPS: Support = NoEffect("there are no share groups");
pub(super) const STREAMS_GROUPS: Support = NoEffect("there are no streams groups");
pub(super) const THREADS: Support =
    NoEffect("there is no request queue, and no pool of threads to size");
pub(super) const TIMERS: Support = NoEffect("this timer is not adjustable");
pub(super) const TOKENS: Support = NoEffect("there are no delegation tokens");
pub(super) const UNSTABLE: Support = NoEffect("there are no unstable versions to turn on");

pub(super) const NO_JOINING: Support = Refused {
    cause: "a controller does not make itself a voter",
    cure: "remove it, and use kafka-metadata-quorum.sh add-controller",
};
pub(super) const NO_PLUGINS: Support = Refused {
    cause: "Java classes cannot be loaded, so its rules would not be enforced",
    cure: "remove it if you can do without them",
};
pub(super) const NO_PROVIDERS: Support = Refused {
    cause: "placeholders in values would not be filled in",
    cure: "remove it, and give the values directly or in KAFKA_* variables",
};
pub(super) const NO_REMOTE_STORAGE: Support = Refused {
    cause: "there is no remote storage, so nothing would be copied to it",
    cure: "remove it, and size the disks for the whole retention",
};
pub(super) const NO_ZOOKEEPER: Support = Refused {
    cause: "ZooKeeper is not used",
    cure: "remove it, and set process.roles and controller.quorum.voters",
};
