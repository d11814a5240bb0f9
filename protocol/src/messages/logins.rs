//! Logging in by SASL, and the users that SCRAM knows.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::NamedOutcome;
use crate::{Admin, ErrorCode, Refusal, api, messages};

api!(SaslHandshake = 17: SaslHandshakeRequest => SaslHandshakeReply, in 0..=1, flexible from 2);
api!(SaslAuthenticate = 36: SaslAuthenticateRequest => SaslAuthenticateReply, in 0..=2, flexible from 2);
api!(DescribeUserScramCredentials = 50: DescribeUsersRequest => DescribeUsersReply, in 0..=0, flexible from 0);
api!(AlterUserScramCredentials = 51: AlterUsersRequest => AlterUsersReply, in 0..=0, flexible from 0);

messages! {
    SaslHandshakeRequest {
        mechanism: String;
    }
    SaslHandshakeReply {
        error: ErrorCode;
        mechanisms: Vec<String>;
    }

    SaslAuthenticateRequest {
        token: Bytes;
    }
    SaslAuthenticateReply {
        error: ErrorCode;
        error_message: Option<String>;
        token: Bytes;
        /// 0 if the client need never log in again.
        session_lifetime_ms: i64, in 1..;
    }

    /// Null or empty asks for all.
    DescribeUsersRequest {
        users: Option<Vec<UserName>>;
    }
    UserName {
        name: String;
    }
    DescribeUsersReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        users: Vec<DescribedUser>;
    }
    DescribedUser {
        name: String;
        error: ErrorCode;
        error_message: Option<String>;
        credentials: Vec<DescribedCredential>;
    }
    DescribedCredential {
        mechanism: i8;
        iterations: i32;
    }

    AlterUsersRequest {
        deletions: Vec<DoomedCredential>;
        upsertions: Vec<NewCredential>;
    }
    DoomedCredential {
        name: String;
        mechanism: i8;
    }
    NewCredential {
        name: String;
        mechanism: i8;
        iterations: i32;
        salt: Bytes;
        salted_password: Bytes;
    }
    AlterUsersReply {
        throttle_time_ms: i32;
        users: Vec<NamedOutcome>;
    }
}

impl AlterUsersRequest {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let deleted = self.deletions.iter().map(|it| &*it.name);
        deleted.chain(self.upsertions.iter().map(|it| &*it.name))
    }
}

impl Admin for AlterUsersRequest {
    fn refused(&self, refusal: &Refusal) -> AlterUsersReply {
        let names = BTreeSet::from_iter(self.names()).into_iter();
        let users = names.map(|name| NamedOutcome::new(name, Err(refusal.clone())));
        AlterUsersReply { users: users.collect(), ..Default::default() }
    }
}
