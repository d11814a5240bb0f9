//! The features whose levels a cluster agrees on, and the levels that this release supports.

use crate::messages::FeatureRange;

/// Gates records of the metadata log. Levels are those of the matching Kafka release.
pub const METADATA_VERSION: &str = "metadata.version";
pub const ELR_VERSION: &str = "eligible.leader.replicas.version";
/// Level 1 lets groups have settings of their own. Groups themselves work at any level.
pub const GROUP_VERSION: &str = "group.version";
/// Level 2 has clients raise their epoch with each transaction. Transactions work at any level, once
/// every broker supports this feature.
pub const TRANSACTION_VERSION: &str = "transaction.version";
/// Level 1 lets the metadata hold ACLs, users and quotas. The first of them raises it.
pub const SECURITY_VERSION: &str = "tidemark.security.version";
/// Level 1 says that voters can be added and removed.
const KRAFT_VERSION: &str = "kraft.version";

/// Kafka's 4.4-IV2.
pub const FIRST_METADATA_VERSION: i16 = 33;

/// A new cluster starts at each one's highest level.
pub fn supported() -> Vec<FeatureRange> {
    let ranges = [
        (ELR_VERSION, 0, 1),
        (GROUP_VERSION, 0, 1),
        (KRAFT_VERSION, 1, 1),
        (METADATA_VERSION, FIRST_METADATA_VERSION, FIRST_METADATA_VERSION),
        (SECURITY_VERSION, 0, 1),
        (TRANSACTION_VERSION, 0, 2),
    ];
    ranges.map(|(name, min, max)| FeatureRange { name: name.to_owned(), min, max }).into()
}

/// A feature that a node does not name is one that it supports only when off.
pub fn supports(ranges: &[FeatureRange], name: &str, level: i16) -> bool {
    ranges
        .iter()
        .find(|range| range.name == name)
        .map_or(level == 0, |range| (range.min..=range.max).contains(&level))
}
