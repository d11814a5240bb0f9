//! The stored form of the records of this module. Tags are permanent, and codes are Kafka's.

use std::sync::Arc;

use prost::Message;
use protocol::messages::{Acl, EntityPart};
use protocol::scram::{Credential, Scram};

use super::{Entity, Quota};
use crate::{MetadataError, Record};

#[derive(Message)]
pub struct StoredAcl {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int32, tag = "3")]
    pattern: i32,
    #[prost(string, tag = "4")]
    principal: String,
    #[prost(string, tag = "5")]
    host: String,
    #[prost(int32, tag = "6")]
    operation: i32,
    #[prost(int32, tag = "7")]
    permission: i32,
    #[prost(bool, tag = "8")]
    is_present: bool,
}

#[derive(Message)]
pub struct StoredUser {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    mechanism: i32,
    /// None removes the credential.
    #[prost(int32, optional, tag = "3")]
    iterations: Option<i32>,
    #[prost(bytes, tag = "4")]
    salt: Vec<u8>,
    #[prost(bytes, tag = "5")]
    stored_key: Vec<u8>,
    #[prost(bytes, tag = "6")]
    server_key: Vec<u8>,
}

#[derive(Message)]
pub struct StoredQuota {
    #[prost(message, repeated, tag = "1")]
    entity: Vec<StoredPart>,
    #[prost(string, tag = "2")]
    key: String,
    #[prost(double, optional, tag = "3")]
    value: Option<f64>,
}

#[derive(Message)]
struct StoredPart {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}

impl StoredAcl {
    pub fn new(acl: &Acl, is_present: bool) -> Self {
        let Acl { kind, name, pattern, principal, host, operation, permission } = acl.clone();
        let [kind, pattern, operation, permission] =
            [kind, pattern, operation, permission].map(i32::from);
        Self { kind, name, pattern, principal, host, operation, permission, is_present }
    }

    pub fn load(self) -> Record {
        let Self { kind, name, pattern, principal, host, operation, permission, is_present } = self;
        let [kind, pattern, operation, permission] =
            [kind, pattern, operation, permission].map(|code| code as i8);
        let acl = Box::new(Acl { kind, name, pattern, principal, host, operation, permission });
        Record::Acl { acl, is_present }
    }
}

impl StoredUser {
    pub fn new(name: &str, scram: Scram, credential: Option<&Credential>) -> Self {
        let removal = Self { name: name.to_owned(), mechanism: scram as i32, ..Self::default() };
        match credential.cloned() {
            Some(Credential { salt, iterations, stored_key, server_key }) => {
                Self { iterations: Some(iterations), salt, stored_key, server_key, ..removal }
            }
            None => removal,
        }
    }

    pub fn load(self) -> Result<Record, MetadataError> {
        let Self { name, mechanism, iterations, salt, stored_key, server_key } = self;
        let scram = Scram::from_code(mechanism as i8).ok_or(MetadataError::FromNewerRelease)?;
        let credential = iterations
            .map(|iterations| Arc::new(Credential { salt, iterations, stored_key, server_key }));
        Ok(Record::User { name, scram, credential })
    }
}

impl StoredQuota {
    pub fn new(entity: &Entity, quota: Quota, value: Option<f64>) -> Self {
        let parts = entity.parts().iter().cloned();
        let entity = parts.map(|EntityPart { kind, name }| StoredPart { kind, name }).collect();
        Self { entity, key: quota.key().to_owned(), value }
    }

    pub fn load(self) -> Result<Record, MetadataError> {
        let parts =
            self.entity.into_iter().map(|StoredPart { kind, name }| EntityPart { kind, name });
        let known = Entity::new(parts.collect()).ok().zip(Quota::named(&self.key));
        let (entity, quota) = known.ok_or(MetadataError::FromNewerRelease)?;
        Ok(Record::Quota { entity, quota, value: self.value })
    }
}
