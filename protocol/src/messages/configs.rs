//! Reading settings.

use crate::{ErrorCode, api, messages};

api!(DescribeConfigs = 32: DescribeConfigsRequest => DescribeConfigsReply, in 1..=4, flexible from 4);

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
}
