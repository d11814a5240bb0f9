//! Changing ACLs, SCRAM users and quotas.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use metadata::Record;
use metadata::security::{Entity, check_acl, check_filter};
use protocol::messages::*;
use protocol::scram::{Credential, ITERATIONS, Scram};
use protocol::{Admin, ErrorCode, Refusal, quoted};
use rpc::sasl::scram;

use super::Draft;
use super::topics::distinct;

/// Kafka's limit. It bounds one entry of the Raft log.
const MAX_RECORDS_PER_REQUEST: usize = 10_000;
const MAX_SALT_BYTES: usize = 1024;

fn too_many() -> Refusal {
    ErrorCode::POLICY_VIOLATION.because(format!(
        "One request may change at most {MAX_RECORDS_PER_REQUEST} entries: split it."
    ))
}

fn described(acl: &Acl) -> String {
    format!("an ACL for {} on {}", quoted(&acl.principal), quoted(&acl.name))
}

impl Draft {
    pub fn create_acls(&mut self, request: &CreateAclsRequest) -> CreateAclsReply {
        if request.acls.len() > MAX_RECORDS_PER_REQUEST {
            return request.refused(&too_many());
        }
        let outcomes = request.acls.iter().map(|acl| {
            let checked = check_acl(acl).map(|warning| {
                if let Some(why) = warning {
                    self.warn(format!("{}: {why}", described(acl)));
                }
                self.set_acl(acl, true);
            });
            checked.into()
        });
        CreateAclsReply { outcomes: outcomes.collect(), ..Default::default() }
    }

    pub fn delete_acls(&mut self, request: &DeleteAclsRequest) -> DeleteAclsReply {
        let (mut outcomes, mut doomed) = (Vec::new(), Vec::new());
        for filter in &request.filters {
            let matching = check_filter(filter).map(|()| self.image.acls.matching(filter));
            doomed.extend(matching.iter().flatten().cloned());
            if doomed.len().max(outcomes.len() + 1) > MAX_RECORDS_PER_REQUEST {
                return request.refused(&too_many());
            }
            outcomes.push(matching.map_or_else(FilterOutcome::from, |all| FilterOutcome {
                deleted: all.into_iter().map(Into::into).collect(),
                ..Default::default()
            }));
        }
        doomed.iter().for_each(|acl| self.set_acl(acl, false));
        DeleteAclsReply { outcomes, ..Default::default() }
    }

    fn set_acl(&mut self, acl: &Acl, is_present: bool) {
        if self.image.acls.contains(acl) != is_present {
            self.note(format!(
                "{} {}",
                if is_present { "added" } else { "removed" },
                described(acl)
            ));
            self.push(Record::Acl { acl: acl.clone().into(), is_present });
        }
    }

    pub fn alter_users(&mut self, request: &AlterUsersRequest) -> AlterUsersReply {
        if request.names().count() > MAX_RECORDS_PER_REQUEST {
            return request.refused(&too_many());
        }
        let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
        let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
        let changes = Vec::from_iter(deletions.chain(upsertions));
        let users =
            distinct(&changes, |it| it.0).into_iter().map(|(&(name, mechanism, new), repeats)| {
                let outcome = match repeats {
                    true => Err(ErrorCode::DUPLICATE_RESOURCE
                        .because("One request may change a user only once.")),
                    false => self.alter_user(name, mechanism, new),
                };
                NamedOutcome::new(name, outcome)
            });
        AlterUsersReply { users: users.collect(), ..Default::default() }
    }

    fn alter_user(
        &mut self,
        name: &str,
        mechanism: i8,
        new: Option<&NewCredential>,
    ) -> Result<(), Refusal> {
        let unacceptable = |why| Err(ErrorCode::UNACCEPTABLE_CREDENTIAL.because(why));
        if name.is_empty() {
            return unacceptable("The user has no name.");
        }
        let unknown =
            || ErrorCode::UNSUPPORTED_SASL_MECHANISM.because("There is no such SCRAM mechanism.");
        let scram = Scram::from_code(mechanism).ok_or_else(unknown)?;
        let credential = match new {
            None if self.image.users.credential(name, scram).is_none() => {
                return Err(
                    ErrorCode::RESOURCE_NOT_FOUND.because("The user has no such credential.")
                );
            }
            None => None,
            Some(new) if !ITERATIONS.contains(&new.iterations) => {
                return unacceptable("The iterations must be from 4096 to 16384.");
            }
            Some(new)
                if new.salted_password.len() != scram::key_bytes(scram)
                    || !(1..=MAX_SALT_BYTES).contains(&new.salt.len()) =>
            {
                return unacceptable("The salt or the salted password has the wrong length.");
            }
            Some(new) => Some(Arc::new(scram::credential(
                scram,
                &new.salted_password,
                &new.salt,
                new.iterations,
            ))),
        };
        self.set_credential(name, scram, credential);
        Ok(())
    }

    pub(super) fn set_credential(
        &mut self,
        name: &str,
        scram: Scram,
        credential: Option<Arc<Credential>>,
    ) {
        let change = if credential.is_some() { "set" } else { "removed" };
        self.note(format!("{change} the {} credential of {}", scram.name(), quoted(name)));
        self.push(Record::User { name: name.to_owned(), scram, credential });
    }

    pub fn alter_quotas(&mut self, request: &AlterQuotasRequest) -> AlterQuotasReply {
        if request.entries.iter().map(|it| it.edits.len()).sum::<usize>() > MAX_RECORDS_PER_REQUEST
        {
            return request.refused(&too_many());
        }
        let entries = distinct(&request.entries, |it| BTreeSet::from_iter(it.entity.clone()));
        let entries = entries.into_iter().map(|(entry, repeats)| {
            entry.answered(match repeats {
                true => {
                    Err(ErrorCode::INVALID_REQUEST.because("The entity is named more than once."))
                }
                false => self.alter_entity(entry, request.validate_only),
            })
        });
        AlterQuotasReply { entries: entries.collect(), ..Default::default() }
    }

    fn alter_entity(&mut self, entry: &AlteredQuotas, validate_only: bool) -> Result<(), Refusal> {
        let (entity, mut changes) = (Entity::new(entry.entity.clone())?, BTreeMap::new());
        for QuotaEdit { key, value, removes } in &entry.edits {
            let (quota, value) = (entity.quota_named(key)?, (!removes).then_some(*value));
            value.map_or(Ok(()), |value| quota.check(value))?;
            if changes.insert(quota, value).is_some() {
                return Err(ErrorCode::INVALID_REQUEST.because(format!("{key} is named twice.")));
            }
        }
        for (quota, value) in changes {
            if !validate_only && self.image.quotas.get(&entity, quota) != value {
                let change = value.map_or("removed".to_owned(), |value| format!("set to {value}"));
                self.note(format!("{entity}: {} {change}", quota.key()));
                self.push(Record::Quota { entity: entity.clone(), quota, value });
            }
        }
        Ok(())
    }
}
