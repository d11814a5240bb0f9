//! Reading and changing settings.

use protocol::ErrorCode;
use protocol::messages::*;

use super::{Guarded, Verdict, explained, message};
use crate::security::{Access, Operation, Resource};

fn denial(access: &Access<'_>, operation: Operation, kind: i8, name: &str) -> Option<ErrorCode> {
    let checked = match kind {
        TOPIC_RESOURCE => access.require(operation, Resource::Topic, name),
        GROUP_RESOURCE => access.require(operation, Resource::Group, name),
        _ => access.require_on_cluster(operation),
    };
    checked.err()
}

fn refuse_change(access: &Access<'_>, kind: i8, name: &str) -> Option<AlteredResource> {
    let code = denial(access, Operation::AlterConfigs, kind, name)?;
    Some(AlteredResource::new(kind, name, Err(explained(code))))
}

impl Guarded for DescribeConfigsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |&ConfigResource { kind, ref name, .. }: &ConfigResource| {
            let error = denial(access, Operation::DescribeConfigs, kind, name)?;
            let (name, error_message) = (name.clone(), message(error));
            Some(DescribedResource { error, error_message, kind, name, configs: Vec::new() })
        };
        Verdict::<Self>::sieve(&mut self.resources, |reply| &mut reply.resources, refuse)
    }
}

impl Guarded for AlterConfigsRequest {
    const IS_FORWARDED: bool = true;

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |it: &ReplacedResource| refuse_change(access, it.kind, &it.name);
        Verdict::<Self>::sieve(&mut self.resources, |reply| &mut reply.resources, refuse)
    }
}

impl Guarded for EditConfigsRequest {
    const IS_FORWARDED: bool = true;

    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |it: &EditedResource| refuse_change(access, it.kind, &it.name);
        Verdict::<Self>::sieve(&mut self.resources, |reply| &mut reply.resources, refuse)
    }
}
