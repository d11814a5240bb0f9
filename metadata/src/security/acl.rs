//! One ACL: its vocabulary, what makes it valid, and which filters match it.

use std::net::IpAddr;

use protocol::messages::{ANY_ACL, Acl, AclFilter};
use protocol::{ErrorCode, Refusal};

pub(super) const WILDCARD: &str = "*";
pub(super) const CLUSTER_NAME: &str = "kafka-cluster";
/// A filter for all patterns that cover a name.
const MATCH: i8 = 2;
pub(super) const LITERAL: i8 = 3;
pub(super) const PREFIXED: i8 = 4;
pub(super) const DENY: i8 = 2;
const ALLOW: i8 = 3;
const ALL_OPERATIONS: i8 = 2;
/// Kafka also has tokens and users as resources, and three operations on them. They are stored and
/// listed, and nothing asks for them.
pub(super) const LAST_RESOURCE: i8 = 7;
const LAST_OPERATION: i8 = 15;

/// The numbers are Kafka's, here and in [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

impl Resource {
    pub(super) fn denial(self) -> ErrorCode {
        match self {
            Self::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Self::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Self::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Self::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        }
    }
}

impl Operation {
    pub(super) const EACH: [Self; 10] = {
        use Operation::*;
        [
            Read,
            Write,
            Create,
            Delete,
            Alter,
            Describe,
            ClusterAction,
            DescribeConfigs,
            AlterConfigs,
            IdempotentWrite,
        ]
    };

    /// Whether an ACL for `named` speaks of this one. Allowing implies more than denying does.
    pub(super) fn follows_from(self, named: i8, permission: i8) -> bool {
        let implying: &[Self] = match self {
            _ if permission == DENY => &[],
            Self::Describe => &[Self::Read, Self::Write, Self::Delete, Self::Alter],
            Self::DescribeConfigs => &[Self::AlterConfigs],
            _ => &[],
        };
        [ALL_OPERATIONS, self as i8].contains(&named)
            || implying.iter().any(|&it| it as i8 == named)
    }
}

/// The addresses that an ACL's host stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hosts {
    All,
    /// Those that share their first so many bits with this one.
    Range(IpAddr, u32),
    /// Names are not resolved, as in Kafka.
    None,
}

impl Hosts {
    pub fn parse(host: &str) -> Self {
        let range = || {
            let (address, bits) =
                host.split_once('/').map_or((host, None), |it| (it.0, Some(it.1)));
            let address: IpAddr = address.parse().ok()?;
            let all_bits = if address.is_ipv4() { 32 } else { 128 };
            match bits {
                Some(bits) => {
                    Some(Self::Range(address, bits.parse().ok().filter(|&it| it <= all_bits)?))
                }
                None if address.to_canonical().is_ipv4() => {
                    Some(Self::Range(address.to_canonical(), 32))
                }
                None => Some(Self::Range(address, all_bits)),
            }
        };
        if host == WILDCARD { Self::All } else { range().unwrap_or(Self::None) }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        match (self, address) {
            (Self::All, _) => true,
            (Self::Range(IpAddr::V4(first), bits), IpAddr::V4(address)) => {
                (first.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            (Self::Range(IpAddr::V6(first), bits), IpAddr::V6(address)) => {
                (first.to_bits() ^ address.to_bits()).leading_zeros() >= bits
            }
            _ => false,
        }
    }
}

/// Returns a warning if it is valid and can never apply.
pub fn check_acl(acl: &Acl) -> Result<Option<&'static str>, Refusal> {
    let hosts = Hosts::parse(&acl.host);
    let faults = [
        (
            !(Resource::Topic as i8..=LAST_RESOURCE).contains(&acl.kind),
            "The resource type is not one that an ACL can have.",
        ),
        (![LITERAL, PREFIXED].contains(&acl.pattern), "The pattern must be literal or prefixed."),
        (
            !(ALL_OPERATIONS..=LAST_OPERATION).contains(&acl.operation),
            "The operation is not one that an ACL can have.",
        ),
        (![DENY, ALLOW].contains(&acl.permission), "The permission must be allow or deny."),
        (acl.name.is_empty(), "The resource has no name."),
        (
            acl.kind == Resource::Cluster as i8 && acl.name != CLUSTER_NAME,
            "The cluster's name must be kafka-cluster.",
        ),
        (!acl.principal.contains(':'), "The principal must have the form User:name."),
        (hosts == Hosts::None && acl.host.contains('/'), "The host is not a range of addresses."),
    ];
    refuse_first(&faults)?;
    Ok((hosts == Hosts::None).then_some("its host is not an address, so it applies to nobody"))
}

pub fn check_filter(filter: &AclFilter) -> Result<(), Refusal> {
    let codes = [
        (filter.kind, LAST_RESOURCE, "The filter has an unknown resource type."),
        (filter.pattern, PREFIXED, "The filter has an unknown pattern type."),
        (filter.operation, LAST_OPERATION, "The filter has an unknown operation."),
        (filter.permission, ALLOW, "The filter has an unknown permission."),
    ];
    refuse_first(&codes.map(|(code, last, why)| (!(ANY_ACL..=last).contains(&code), why)))
}

fn refuse_first(faults: &[(bool, &str)]) -> Result<(), Refusal> {
    let fault = faults.iter().find(|(is_so, _)| *is_so);
    fault.map_or(Ok(()), |&(_, why)| Err(ErrorCode::INVALID_REQUEST.because(why)))
}

pub(super) fn fits_code(wanted: i8, code: i8) -> bool {
    wanted == ANY_ACL || wanted == code
}

pub(super) fn fits_text(wanted: &Option<String>, text: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == text)
}

pub(super) fn fits_resource(filter: &AclFilter, pattern: i8, name: &str) -> bool {
    match (&filter.name, filter.pattern) {
        (None, MATCH) => true,
        (Some(wanted), MATCH) if pattern == PREFIXED => wanted.starts_with(name),
        (Some(wanted), MATCH) => name == wanted || name == WILDCARD,
        (wanted, _) => fits_code(filter.pattern, pattern) && fits_text(wanted, name),
    }
}
