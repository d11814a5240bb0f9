//! Who has which quota.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use imbl::OrdMap;
use protocol::messages::{
    DescribeQuotasReply, DescribeQuotasRequest, DescribedQuotas, EntityPart, MATCH_ANY,
    MATCH_DEFAULT, MATCH_NAME, QuotaComponent, QuotaValue,
};
use protocol::{ErrorCode, Refusal, quoted};

use crate::Record;

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    ProducedBytes,
    FetchedBytes,
    /// Of one thread's time.
    RequestPercent,
    /// Partitions made or deleted.
    Mutations,
    Connections,
}

impl Quota {
    const KEYS: [(Self, &str); 5] = [
        (Self::ProducedBytes, "producer_byte_rate"),
        (Self::FetchedBytes, "consumer_byte_rate"),
        (Self::RequestPercent, "request_percentage"),
        (Self::Mutations, "controller_mutation_rate"),
        (Self::Connections, "connection_creation_rate"),
    ];

    pub fn key(self) -> &'static str {
        Self::KEYS[self as usize].1
    }

    pub fn named(key: &str) -> Option<Self> {
        Self::KEYS.into_iter().find(|it| it.1 == key).map(|it| it.0)
    }

    pub fn check(self, value: f64) -> Result<(), Refusal> {
        let is_whole = !matches!(self, Self::RequestPercent | Self::Mutations);
        let most = if self == Self::Connections { i32::MAX.into() } else { i64::MAX as f64 };
        if value > 0.0 && value <= most && (!is_whole || value.fract() == 0.0) {
            return Ok(());
        }
        let (key, number) = (self.key(), if is_whole { "whole number" } else { "number" });
        Err(invalid(format!("{key} must be a {number} above 0, and at most {most}.")))
    }
}

/// A user, a client id, both, or an address. Its parts are in order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entity(Vec<EntityPart>);

fn invalid(why: impl Into<String>) -> Refusal {
    ErrorCode::INVALID_REQUEST.because(why)
}

fn check_kinds<'a>(kinds: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_unstable();
    match kinds[..] {
        [USER | CLIENT_ID | IP] | [CLIENT_ID, USER] => Ok(()),
        _ => Err(invalid("An entity is a user, a client-id, one of each, or an ip.")),
    }
}

impl Entity {
    pub fn new(mut parts: Vec<EntityPart>) -> Result<Self, Refusal> {
        check_kinds(parts.iter().map(|part| &*part.kind))?;
        parts.sort();
        for EntityPart { kind, name } in &parts {
            match name {
                Some(name) if kind == IP && name.parse::<IpAddr>().is_err() => {
                    return Err(invalid(format!("{} is not an IP address.", quoted(name))));
                }
                Some(name) if name.is_empty() => {
                    return Err(invalid(format!("The {kind} is empty.")));
                }
                _ => {}
            }
        }
        Ok(Self(parts))
    }

    pub fn parts(&self) -> &[EntityPart] {
        &self.0
    }

    pub fn quota_named(&self, key: &str) -> Result<Quota, Refusal> {
        let is_address = self.0[0].kind == IP;
        let fitting =
            Quota::KEYS.into_iter().filter(|it| (it.0 == Quota::Connections) == is_address);
        fitting.clone().find(|it| it.1 == key).map(|it| it.0).ok_or_else(|| {
            let keys = Vec::from_iter(fitting.map(|it| it.1)).join(", ");
            invalid(format!("There is no quota {} for this entity: use {keys}.", quoted(key)))
        })
    }

    fn fits(&self, wanted: &QuotaComponent) -> bool {
        let is_named =
            |part: &EntityPart| wanted.match_type == MATCH_ANY || part.name == wanted.name;
        self.0.iter().any(|part| part.kind == wanted.kind && is_named(part))
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().rev().map(|EntityPart { kind, name }| match name {
            Some(name) => format!("{kind} {}", quoted(name)),
            None => format!("the default {kind}"),
        });
        out.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

/// How many connections an address may open in a second. `None` stands for all others.
pub type AddressRates = BTreeMap<Option<IpAddr>, u32>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas(OrdMap<Entity, BTreeMap<Quota, f64>>);

/// A quota that applies to a client, and with whom it is shared: all who have these names.
pub(super) struct Share<'a> {
    pub rate: f64,
    pub user: Option<&'a str>,
    pub client_id: Option<&'a str>,
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, entity: &Entity, quota: Quota) -> Option<f64> {
        self.0.get(entity)?.get(&quota).copied()
    }

    pub(crate) fn set(&mut self, entity: Entity, quota: Quota, value: Option<f64>) {
        let mut own = self.0.remove(&entity).unwrap_or_default();
        match value {
            Some(value) => own.insert(quota, value),
            None => own.remove(&quota),
        };
        if !own.is_empty() {
            self.0.insert(entity, own);
        }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().flat_map(|(entity, own)| {
            own.iter().map(|(&quota, &value)| Record::Quota {
                entity: entity.clone(),
                quota,
                value: Some(value),
            })
        })
    }

    /// In Kafka's order: a name comes before the default, and that before no mention. The user
    /// weighs more than the client id.
    pub(super) fn share_of<'a>(
        &self,
        quota: Quota,
        user: &'a str,
        client_id: &'a str,
    ) -> Option<Share<'a>> {
        let ways = |kind: &str, name: &str| {
            let part = |name| Some(EntityPart { kind: kind.to_owned(), name });
            [part(Some(name.to_owned())), part(None), None]
        };
        let client_ways = ways(CLIENT_ID, client_id);
        ways(USER, user).iter().find_map(|of_user| {
            client_ways.iter().find_map(|of_client| {
                let rate =
                    self.get(&Entity(of_client.iter().chain(of_user).cloned().collect()), quota)?;
                let user = of_user.as_ref().map(|_| user);
                Some(Share { rate, user, client_id: of_client.as_ref().map(|_| client_id) })
            })
        })
    }

    pub fn address_rates(&self) -> AddressRates {
        let rates = self.0.iter().filter_map(|(entity, own)| {
            let rate = *own.get(&Quota::Connections)? as u32;
            let address = entity.0[0].name.as_deref().map(str::parse::<IpAddr>).transpose().ok()?;
            Some((address.map(|it| it.to_canonical()), rate))
        });
        rates.collect()
    }

    pub fn describe(&self, request: &DescribeQuotasRequest) -> DescribeQuotasReply {
        let wanted = &request.components;
        if let Err(refusal) = check_components(wanted) {
            return refusal.into();
        }
        let fitting = self.0.iter().filter(|(entity, _)| {
            wanted.iter().all(|it| entity.fits(it))
                && (!request.is_strict || entity.0.len() == wanted.len())
        });
        let entries = fitting.map(|(entity, own)| {
            let values =
                own.iter().map(|(quota, &value)| QuotaValue { key: quota.key().into(), value });
            DescribedQuotas { entity: entity.0.clone(), values: values.collect() }
        });
        DescribeQuotasReply { entries: Some(entries.collect()), ..Default::default() }
    }
}

fn check_components(components: &[QuotaComponent]) -> Result<(), Refusal> {
    for QuotaComponent { kind, match_type, name } in components {
        if ![USER, CLIENT_ID, IP].contains(&&**kind) {
            let why = format!("There is no entity type {}.", quoted(kind));
            return Err(ErrorCode::UNSUPPORTED_VERSION.because(why));
        }
        if !matches!((*match_type, name), (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None))
        {
            return Err(invalid("A component has a name if, and only if, it matches by name."));
        }
    }
    if components.is_empty() { Ok(()) } else { check_kinds(components.iter().map(|it| &*it.kind)) }
}
