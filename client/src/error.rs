//! What can go wrong, in words that name the cause and the cure.

use protocol::{Address, ErrorCode};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot reach a broker at {0}; start one (`tidemark dev`), or name another with --bootstrap-server"
    )]
    NoBroker(String),
    #[error(
        "the cluster answers, but broker {id} advertises {address}, which cannot be reached from here ({cause}); \
         set its advertised.listeners to an address that this machine can reach"
    )]
    Advertised { id: i32, address: Address, cause: String },
    #[error(
        "broker {id} cannot be reached at its advertised address {address} ({cause}); start it, or \
         correct its advertised.listeners"
    )]
    Unreachable { id: i32, address: Address, cause: String },
    #[error("the connection to {address} failed ({cause}); the broker's log may say why")]
    Lost { address: Address, cause: String },
    #[error(
        "{address} ended the connection before it had answered ({cause}); if that is a running broker with \
         TLS or SASL, give its security.protocol and credentials with --command-config"
    )]
    Shunned { address: Address, cause: String },
    #[error("{address} does not let this client in: {cause}; correct the file in --command-config")]
    Security { address: Address, cause: String },
    #[error(
        "{address} refuses the login: {cause}; correct sasl.mechanism or sasl.jaas.config in --command-config"
    )]
    Login { address: Address, cause: String },
    #[error(
        "the broker at {address} lacks a version of {api} that this command needs; use a broker's listener of Tidemark or Kafka 4"
    )]
    Unsupported { address: Address, api: &'static str },
    #[error("there is no topic {0:?}; `tidemark topic list` shows those that exist")]
    NoTopic(String),
    #[error("{subject}: {}", explain(*code, message.as_deref()))]
    Refused { subject: String, code: ErrorCode, message: Option<String> },
    #[error("{0}")]
    Other(String),
}

/// `subject` is what was refused, such as "topic events".
pub fn check(
    subject: impl FnOnce() -> String,
    code: ErrorCode,
    message: Option<&str>,
) -> Result<(), Error> {
    match code.is_error() {
        true => {
            Err(Error::Refused { subject: subject(), code, message: message.map(str::to_owned) })
        }
        false => Ok(()),
    }
}

impl Error {
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether a fail-over or a moment's wait may mend it.
    pub fn is_passing(&self) -> bool {
        const PASSING: [ErrorCode; 17] = [
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ErrorCode::LEADER_NOT_AVAILABLE,
            ErrorCode::NOT_LEADER_OR_FOLLOWER,
            ErrorCode::REQUEST_TIMED_OUT,
            ErrorCode::REPLICA_NOT_AVAILABLE,
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            ErrorCode::COORDINATOR_NOT_AVAILABLE,
            ErrorCode::NOT_COORDINATOR,
            ErrorCode::NOT_ENOUGH_REPLICAS,
            ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            ErrorCode::NOT_CONTROLLER,
            ErrorCode::KAFKA_STORAGE_ERROR,
            ErrorCode::FENCED_LEADER_EPOCH,
            ErrorCode::UNKNOWN_LEADER_EPOCH,
            ErrorCode::OFFSET_NOT_AVAILABLE,
            ErrorCode::UNSTABLE_OFFSET_COMMIT,
            ErrorCode::THROTTLING_QUOTA_EXCEEDED,
        ];
        match self {
            Self::Unreachable { .. } | Self::Lost { .. } => true,
            other => other.code().is_some_and(|code| PASSING.contains(&code)),
        }
    }
}

fn explain(code: ErrorCode, message: Option<&str>) -> String {
    let cure = match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::CLUSTER_AUTHORIZATION_FAILED => {
            "; this user needs an ACL for it, which `tidemark acl create` gives"
        }
        ErrorCode::TOPIC_ALREADY_EXISTS => "; choose another name, or pass --if-not-exists",
        ErrorCode::NON_EMPTY_GROUP | ErrorCode::UNKNOWN_MEMBER_ID => {
            "; stop the group's consumers first"
        }
        ErrorCode::GROUP_ID_NOT_FOUND => "; `tidemark group list` shows the groups that exist",
        ErrorCode::RESOURCE_NOT_FOUND => "; `tidemark user list` shows the users that exist",
        ErrorCode::MESSAGE_TOO_LARGE => "; raise the topic's max.message.bytes",
        ErrorCode::OFFSET_OUT_OF_RANGE => {
            "; `tidemark topic describe` shows which offsets there are"
        }
        ErrorCode::LEADER_NOT_AVAILABLE
        | ErrorCode::NOT_ENOUGH_REPLICAS
        | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
        | ErrorCode::COORDINATOR_NOT_AVAILABLE
        | ErrorCode::KAFKA_STORAGE_ERROR
        | ErrorCode::NOT_CONTROLLER
        | ErrorCode::REQUEST_TIMED_OUT => "; `tidemark cluster status` shows what is down",
        _ => "",
    };
    match message.map(|it| it.trim_end_matches('.')).filter(|it| !it.is_empty()) {
        Some(message) => format!("{message} ({code}){cure}"),
        None => format!("{code}{cure}"),
    }
}
