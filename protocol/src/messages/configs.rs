//! Reading and changing settings.

use super::NewConfig;
use crate::{Admin, ErrorCode, Refusal, api, code_and_message, messages};

api!(DescribeConfigs = 32: DescribeConfigsRequest => DescribeConfigsReply, in 1..=4, flexible from 4);
api!(AlterConfigs = 33: AlterConfigsRequest => AlterConfigsReply, in 0..=2, flexible from 2);
api!(IncrementalAlterConfigs = 44: EditConfigsRequest => AlterConfigsReply, in 0..=1, flexible from 1);
api!(ListConfigResources = 74: ListConfigResourcesRequest => ListConfigResourcesReply, in 0..=1, flexible from 0);

pub const SET_CONFIG: i8 = 0;
pub const DELETE_CONFIG: i8 = 1;
pub const APPEND_CONFIG: i8 = 2;
pub const SUBTRACT_CONFIG: i8 = 3;

pub const TOPIC_RESOURCE: i8 = 2;
pub const BROKER_RESOURCE: i8 = 4;

messages! {
    DescribeConfigsRequest {
        resources: Vec<ConfigResource>;
        include_synonyms: bool;
        include_documentation: bool, in 3..;
    }
    ConfigResource {
        kind: i8;
        name: String;
        keys: Option<Vec<String>>;
    }
    DescribeConfigsReply {
        throttle_time_ms: i32;
        resources: Vec<DescribedResource>;
    }
    DescribedResource {
        error: ErrorCode;
        error_message: Option<String>;
        kind: i8;
        name: String;
        configs: Vec<DescribedConfig>;
    }
    DescribedConfig {
        name: String;
        value: Option<String>;
        read_only: bool;
        source: i8, or -1;
        is_sensitive: bool;
        synonyms: Vec<ConfigSynonym>;
        value_type: i8, in 3..;
        documentation: Option<String>, in 3..;
    }
    ConfigSynonym {
        name: String;
        value: Option<String>;
        source: i8;
    }

    /// Replaces all of each resource's settings.
    AlterConfigsRequest {
        resources: Vec<ReplacedResource>;
        validate_only: bool;
    }
    ReplacedResource {
        kind: i8;
        name: String;
        configs: Vec<NewConfig>;
    }
    EditConfigsRequest {
        resources: Vec<EditedResource>;
        validate_only: bool;
    }
    EditedResource {
        kind: i8;
        name: String;
        edits: Vec<ConfigEdit>;
    }
    ConfigEdit {
        name: String;
        operation: i8;
        value: Option<String>;
    }
    AlterConfigsReply {
        throttle_time_ms: i32;
        resources: Vec<AlteredResource>;
    }
    AlteredResource {
        error: ErrorCode;
        error_message: Option<String>;
        kind: i8;
        name: String;
    }

    ListConfigResourcesRequest {
        kinds: Vec<i8>, in 1..;
    }
    ListConfigResourcesReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        resources: Vec<ListedResource>;
    }
    ListedResource {
        name: String;
        kind: i8, in 1..;
    }
}

impl AlteredResource {
    pub fn new(kind: i8, name: &str, outcome: Result<(), Refusal>) -> Self {
        let (error, error_message) = code_and_message(outcome);
        Self { error, error_message, kind, name: name.to_owned() }
    }
}

impl AlterConfigsReply {
    /// Each resource is its kind and its name.
    fn refusing<'a>(resources: impl Iterator<Item = (i8, &'a String)>, refusal: &Refusal) -> Self {
        let each =
            resources.map(|(kind, name)| AlteredResource::new(kind, name, Err(refusal.clone())));
        Self { resources: each.collect(), ..Default::default() }
    }
}

impl Admin for AlterConfigsRequest {
    fn refused(&self, refusal: &Refusal) -> AlterConfigsReply {
        AlterConfigsReply::refusing(self.resources.iter().map(|it| (it.kind, &it.name)), refusal)
    }
}

impl Admin for EditConfigsRequest {
    fn refused(&self, refusal: &Refusal) -> AlterConfigsReply {
        AlterConfigsReply::refusing(self.resources.iter().map(|it| (it.kind, &it.name)), refusal)
    }
}
