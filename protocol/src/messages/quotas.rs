//! Clients' quotas.

use crate::{Admin, ErrorCode, Refusal, api, code_and_message, messages};

api!(DescribeClientQuotas = 48: DescribeQuotasRequest => DescribeQuotasReply, in 0..=1, flexible from 1);
api!(AlterClientQuotas = 49: AlterQuotasRequest => AlterQuotasReply, in 0..=1, flexible from 1);

pub const MATCH_NAME: i8 = 0;
pub const MATCH_DEFAULT: i8 = 1;
pub const MATCH_ANY: i8 = 2;

messages! {
    DescribeQuotasRequest {
        components: Vec<QuotaComponent>;
        /// Leaves out the entities that have further parts.
        is_strict: bool;
    }
    QuotaComponent {
        kind: String;
        match_type: i8;
        name: Option<String>;
    }
    DescribeQuotasReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        entries: Option<Vec<DescribedQuotas>>;
    }
    DescribedQuotas {
        entity: Vec<EntityPart>;
        values: Vec<QuotaValue>;
    }
    #[derive(Eq, PartialOrd, Ord)]
    EntityPart {
        /// `user`, `client-id` or `ip`.
        kind: String;
        /// Null stands for each one that has no quota of its own.
        name: Option<String>;
    }
    QuotaValue {
        key: String;
        value: f64;
    }

    AlterQuotasRequest {
        entries: Vec<AlteredQuotas>;
        validate_only: bool;
    }
    AlteredQuotas {
        entity: Vec<EntityPart>;
        edits: Vec<QuotaEdit>;
    }
    QuotaEdit {
        key: String;
        value: f64;
        removes: bool;
    }
    AlterQuotasReply {
        throttle_time_ms: i32;
        entries: Vec<QuotaOutcome>;
    }
    QuotaOutcome {
        error: ErrorCode;
        error_message: Option<String>;
        entity: Vec<EntityPart>;
    }
}

impl AlteredQuotas {
    pub fn answered(&self, outcome: Result<(), Refusal>) -> QuotaOutcome {
        let (error, error_message) = code_and_message(outcome);
        QuotaOutcome { error, error_message, entity: self.entity.clone() }
    }
}

impl From<Refusal> for DescribeQuotasReply {
    fn from(Refusal { code, message }: Refusal) -> Self {
        Self { error: code, error_message: Some(message), ..Self::default() }
    }
}

impl Admin for AlterQuotasRequest {
    fn refused(&self, refusal: &Refusal) -> AlterQuotasReply {
        let entries = self.entries.iter().map(|entry| entry.answered(Err(refusal.clone())));
        AlterQuotasReply { entries: entries.collect(), ..Default::default() }
    }
}
