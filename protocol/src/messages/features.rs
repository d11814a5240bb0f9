//! Feature levels, and the brokers that have a say in them.

use crate::{Admin, BrokerId, ErrorCode, Refusal, api, messages};

api!(UpdateFeatures = 57: UpdateFeaturesRequest => UpdateFeaturesReply, in 0..=2, flexible from 0);
api!(UnregisterBroker = 64: UnregisterBrokerRequest => UnregisterBrokerReply, in 0..=0, flexible from 0);

pub const UPGRADE: i8 = 1;
pub const UNSAFE_DOWNGRADE: i8 = 3;

messages! {
    FeatureRange {
        name: String;
        min: i16;
        max: i16;
    }
    FinalizedFeature {
        name: String;
        max_level: i16;
        min_level: i16;
    }

    UpdateFeaturesRequest {
        timeout_ms: i32, or 60_000;
        updates: Vec<FeatureUpdate>;
        validate_only: bool, in 1..;
    }
    FeatureUpdate {
        name: String;
        level: i16;
        allow_downgrade: bool, in ..=0;
        upgrade_type: i8, in 1.., or UPGRADE;
    }
    UpdateFeaturesReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        results: Vec<NamedOutcome>, in ..=1;
    }
    NamedOutcome {
        name: String;
        error: ErrorCode;
        error_message: Option<String>;
    }

    UnregisterBrokerRequest {
        id: BrokerId;
    }
    UnregisterBrokerReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
    }
}

impl NamedOutcome {
    pub fn new(name: &str, outcome: Result<(), Refusal>) -> Self {
        let (error, error_message) = crate::code_and_message(outcome);
        Self { name: name.to_owned(), error, error_message }
    }
}

impl Admin for UpdateFeaturesRequest {
    fn refused(&self, refusal: &Refusal) -> UpdateFeaturesReply {
        UpdateFeaturesReply {
            error: refusal.code,
            error_message: Some(refusal.message.clone()),
            ..Default::default()
        }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for UnregisterBrokerRequest {
    fn refused(&self, refusal: &Refusal) -> UnregisterBrokerReply {
        UnregisterBrokerReply {
            error: refusal.code,
            error_message: Some(refusal.message.clone()),
            ..Default::default()
        }
    }
}
