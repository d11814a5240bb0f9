//! All ACLs, kept so that a decision costs a few look-ups however many there are.

use std::sync::Arc;

use imbl::OrdMap;
use protocol::Sender;
use protocol::messages::{Acl, AclEntry, AclFilter, DescribeAclsReply, GuardedResource};

use super::acl::{
    DENY, Hosts, LAST_RESOURCE, LITERAL, PREFIXED, WILDCARD, fits_code, fits_resource, fits_text,
};
use super::{Operation, Resource, check_acl, check_filter};
use crate::{MetadataError, Record};

const EVERY_USER: &str = "User:*";

/// By the code of a kind of resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls([Patterns; LAST_RESOURCE as usize + 1]);

#[derive(Clone, Debug, Default, PartialEq)]
struct Patterns {
    literal: OrdMap<Arc<str>, Grants>,
    prefixed: OrdMap<Arc<str>, Grants>,
}

/// Those of one pattern, by principal. No list is empty, and each is in order.
type Grants = OrdMap<Arc<str>, Arc<[Grant]>>;

#[derive(Clone, Debug, PartialEq)]
struct Grant {
    host: Arc<str>,
    hosts: Hosts,
    operation: i8,
    permission: i8,
}

/// What ACLs say to a question. The greatest finding holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// No ACL covers the resource.
    Unguarded,
    NotGranted,
    Allowed,
    Denied,
}

impl Grant {
    fn key(&self) -> (&str, i8, i8) {
        (&self.host, self.operation, self.permission)
    }
}

fn key_of(acl: &Acl) -> (&str, i8, i8) {
    (&acl.host, acl.operation, acl.permission)
}

fn judge(grants: &Grants, sender: &Sender, operation: Operation) -> Finding {
    let all = [&sender.principal, EVERY_USER].into_iter().filter_map(|name| grants.get(name));
    let applying = all.flat_map(|own| own.iter()).filter(|grant| {
        operation.follows_from(grant.operation, grant.permission)
            && grant.hosts.contains(sender.address)
    });
    let findings =
        applying.map(|it| if it.permission == DENY { Finding::Denied } else { Finding::Allowed });
    findings.max().unwrap_or(Finding::NotGranted)
}

impl Patterns {
    /// The grants for the prefixes of `name`, and for every name.
    fn around<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Grants> {
        let mut rest = name;
        // Each look-up finds a prefix, or shows how much of the name a prefix can have at most.
        let prefixes = std::iter::from_fn(move || {
            loop {
                let (found, grants) = self.prefixed.get_prev(rest)?;
                let shared = found.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
                let is_prefix = shared == found.len();
                rest = &rest[..rest.floor_char_boundary(shared - usize::from(is_prefix))];
                if is_prefix {
                    return Some(grants);
                }
            }
        });
        prefixes.chain(self.literal.get(WILDCARD))
    }

    /// A whole name is looked up, since one request may have thousands of such filters.
    fn fitting(&self, filter: &AclFilter) -> Vec<(i8, &Arc<str>, &Grants)> {
        let all = match filter.pattern {
            LITERAL => Some(&self.literal),
            PREFIXED => Some(&self.prefixed),
            _ => None,
        };
        match all.zip(filter.name.as_deref()) {
            Some((all, name)) => {
                Vec::from_iter(all.get_key_value(name).map(|it| (filter.pattern, it.0, it.1)))
            }
            None => self.each().filter(|it| fits_resource(filter, it.0, it.1)).collect(),
        }
    }

    fn each(&self) -> impl Iterator<Item = (i8, &Arc<str>, &Grants)> {
        let both = [(LITERAL, &self.literal), (PREFIXED, &self.prefixed)].into_iter();
        both.flat_map(|(pattern, all)| all.iter().map(move |(name, it)| (pattern, name, it)))
    }
}

impl Acls {
    pub(super) fn find(
        &self,
        sender: &Sender,
        operation: Operation,
        resource: Resource,
        name: &str,
    ) -> Finding {
        let patterns = &self.0[resource as usize];
        let covering = patterns.literal.get(name).into_iter().chain(patterns.around(name));
        covering.map(|it| judge(it, sender, operation)).max().unwrap_or(Finding::Unguarded)
    }

    /// Whether the ACLs allow the operation on some name.
    pub(super) fn allow_any(
        &self,
        sender: &Sender,
        operation: Operation,
        resource: Resource,
    ) -> bool {
        let patterns = &self.0[resource as usize];
        let judge = |grants| judge(grants, sender, operation);
        patterns.each().any(|(_, name, grants)| {
            judge(grants) == Finding::Allowed
                && patterns.around(name).all(|wider| judge(wider) != Finding::Denied)
        })
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let own = self.0.get(acl.kind as usize).and_then(|patterns| {
            let all = if acl.pattern == LITERAL { &patterns.literal } else { &patterns.prefixed };
            all.get(&*acl.name)?.get(&*acl.principal)
        });
        own.is_some_and(|own| own.binary_search_by_key(&key_of(acl), Grant::key).is_ok())
    }

    pub(crate) fn set(&mut self, acl: &Acl, is_present: bool) -> Result<(), MetadataError> {
        check_acl(acl).map_err(|_| MetadataError::FromNewerRelease)?;
        let Patterns { literal, prefixed } = &mut self.0[acl.kind as usize];
        let all = if acl.pattern == LITERAL { literal } else { prefixed };
        let mut grants = all.remove(&*acl.name).unwrap_or_default();
        let mut own = grants.remove(&*acl.principal).unwrap_or_default().to_vec();
        match own.binary_search_by_key(&key_of(acl), Grant::key) {
            Ok(at) if !is_present => drop(own.remove(at)),
            Err(at) if is_present => {
                let (host, operation, permission) = key_of(acl);
                let hosts = Hosts::parse(host);
                own.insert(at, Grant { host: host.into(), hosts, operation, permission });
            }
            _ => {}
        }
        if !own.is_empty() {
            grants.insert(acl.principal.as_str().into(), own.into());
        }
        if !grants.is_empty() {
            all.insert(acl.name.as_str().into(), grants);
        }
        Ok(())
    }

    /// Those of one resource come together.
    pub fn matching(&self, filter: &AclFilter) -> Vec<Acl> {
        let mut found = Vec::new();
        for (kind, patterns) in (0..).zip(&self.0).filter(|it| fits_code(filter.kind, it.0)) {
            for (pattern, name, grants) in patterns.fitting(filter) {
                for (principal, own) in
                    grants.iter().filter(|it| fits_text(&filter.principal, it.0))
                {
                    let fitting = own.iter().filter(|it| {
                        fits_text(&filter.host, &it.host)
                            && fits_code(filter.operation, it.operation)
                            && fits_code(filter.permission, it.permission)
                    });
                    found.extend(fitting.map(|grant| Acl {
                        kind,
                        name: name.to_string(),
                        pattern,
                        principal: principal.to_string(),
                        host: grant.host.to_string(),
                        operation: grant.operation,
                        permission: grant.permission,
                    }));
                }
            }
        }
        found
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        let all = self.matching(&AclFilter::default()).into_iter();
        all.map(|acl| Record::Acl { acl: acl.into(), is_present: true })
    }

    pub fn describe(&self, filter: &AclFilter) -> DescribeAclsReply {
        if let Err(refusal) = check_filter(filter) {
            return refusal.into();
        }
        let mut resources: Vec<GuardedResource> = Vec::new();
        for Acl { kind, name, pattern, principal, host, operation, permission } in
            self.matching(filter)
        {
            let entry = AclEntry { principal, host, operation, permission };
            match resources.last_mut() {
                Some(last) if (last.kind, last.pattern, &last.name) == (kind, pattern, &name) => {
                    last.entries.push(entry);
                }
                _ => resources.push(GuardedResource { kind, name, pattern, entries: vec![entry] }),
            }
        }
        DescribeAclsReply { resources, ..Default::default() }
    }
}
