//! Access control lists.

use crate::{Admin, ErrorCode, Refusal, api, code_and_message, messages};

api!(DescribeAcls = 29: AclFilter => DescribeAclsReply, in 1..=3, flexible from 2);
api!(CreateAcls = 30: CreateAclsRequest => CreateAclsReply, in 1..=3, flexible from 2);
api!(DeleteAcls = 31: DeleteAclsRequest => DeleteAclsReply, in 1..=3, flexible from 2);

/// In a filter, for each of its four codes.
pub const ANY_ACL: i8 = 1;

messages! {
    /// A null matches anything.
    AclFilter {
        kind: i8, or ANY_ACL;
        name: Option<String>;
        pattern: i8, or ANY_ACL;
        principal: Option<String>;
        host: Option<String>;
        operation: i8, or ANY_ACL;
        permission: i8, or ANY_ACL;
    }
    DescribeAclsReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        resources: Vec<GuardedResource>;
    }
    GuardedResource {
        kind: i8;
        name: String;
        pattern: i8;
        entries: Vec<AclEntry>;
    }
    AclEntry {
        principal: String;
        host: String;
        operation: i8;
        permission: i8;
    }

    CreateAclsRequest {
        acls: Vec<Acl>;
    }
    Acl {
        kind: i8;
        name: String;
        pattern: i8;
        principal: String;
        host: String;
        operation: i8;
        permission: i8;
    }
    CreateAclsReply {
        throttle_time_ms: i32;
        outcomes: Vec<AclOutcome>;
    }
    AclOutcome {
        error: ErrorCode;
        error_message: Option<String>;
    }

    DeleteAclsRequest {
        filters: Vec<AclFilter>;
    }
    DeleteAclsReply {
        throttle_time_ms: i32;
        outcomes: Vec<FilterOutcome>;
    }
    FilterOutcome {
        error: ErrorCode;
        error_message: Option<String>;
        deleted: Vec<DeletedAcl>;
    }
    DeletedAcl {
        error: ErrorCode;
        error_message: Option<String>;
        kind: i8;
        name: String;
        pattern: i8;
        principal: String;
        host: String;
        operation: i8;
        permission: i8;
    }
}

impl From<Result<(), Refusal>> for AclOutcome {
    fn from(outcome: Result<(), Refusal>) -> Self {
        let (error, error_message) = code_and_message(outcome);
        Self { error, error_message }
    }
}

impl From<Refusal> for FilterOutcome {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self { error: code, error_message: Some(message), deleted: Vec::new() }
    }
}

impl From<Refusal> for DescribeAclsReply {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self { error: code, error_message: Some(message), ..Self::default() }
    }
}

impl From<Acl> for DeletedAcl {
    fn from(Acl { kind, name, pattern, principal, host, operation, permission }: Acl) -> Self {
        Self { kind, name, pattern, principal, host, operation, permission, ..Self::default() }
    }
}

impl Admin for CreateAclsRequest {
    fn refused(&self, refusal: &Refusal) -> CreateAclsReply {
        let outcomes = vec![Err(refusal.clone()).into(); self.acls.len()];
        CreateAclsReply { outcomes, ..Default::default() }
    }
}

impl Admin for DeleteAclsRequest {
    fn refused(&self, refusal: &Refusal) -> DeleteAclsReply {
        let outcomes = vec![refusal.clone().into(); self.filters.len()];
        DeleteAclsReply { outcomes, ..Default::default() }
    }
}
