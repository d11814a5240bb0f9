//! The users that log in by SCRAM.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use protocol::ErrorCode;
use protocol::messages::{
    DescribeUsersReply, DescribeUsersRequest, DescribedCredential, DescribedUser,
};
use protocol::scram::{Credential, Scram};

use crate::Record;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Users(OrdMap<String, BTreeMap<Scram, Arc<Credential>>>);

impl Users {
    pub fn credential(&self, name: &str, scram: Scram) -> Option<&Arc<Credential>> {
        self.0.get(name)?.get(&scram)
    }

    pub(crate) fn set(&mut self, name: String, scram: Scram, credential: Option<Arc<Credential>>) {
        let mut own = self.0.remove(&name).unwrap_or_default();
        match credential {
            Some(credential) => own.insert(scram, credential),
            None => own.remove(&scram),
        };
        if !own.is_empty() {
            self.0.insert(name, own);
        }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().flat_map(|(name, own)| {
            own.iter().map(|(&scram, credential)| Record::User {
                name: name.clone(),
                scram,
                credential: Some(credential.clone()),
            })
        })
    }

    pub fn describe(&self, request: &DescribeUsersRequest) -> DescribeUsersReply {
        let mut is_repeated = BTreeMap::new();
        for user in request.users.iter().flatten() {
            is_repeated.entry(&user.name).and_modify(|it| *it = true).or_insert(false);
        }
        if is_repeated.is_empty() {
            is_repeated.extend(self.0.keys().map(|name| (name, false)));
        }
        let users = is_repeated.into_iter().map(|(name, is_repeated)| {
            let blank = DescribedUser { name: name.clone(), ..Default::default() };
            let (error, why) = match self.0.get(name) {
                _ if is_repeated => (ErrorCode::DUPLICATE_RESOURCE, "The user is named twice."),
                None => (ErrorCode::RESOURCE_NOT_FOUND, "There is no such user."),
                Some(own) => {
                    let each = own.iter().map(|(&scram, it)| DescribedCredential {
                        mechanism: scram as i8,
                        iterations: it.iterations,
                    });
                    return DescribedUser { credentials: each.collect(), ..blank };
                }
            };
            DescribedUser { error, error_message: Some(why.to_owned()), ..blank }
        });
        DescribeUsersReply { users: users.collect(), ..Default::default() }
    }
}
