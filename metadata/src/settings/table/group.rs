//! The keys that one group can have.

use super::vocabulary::*;

#[rustfmt::skip]
pub(super) static KEYS: &[Key] = &[
    key("consumer.assignment.interval.ms", Int, Honoured("The least time between two assignments of the group.")).min(0).inherits(&["group.consumer.assignment.interval.ms"]),
    key("consumer.assignor.offload.enable", Boolean, ASSIGNORS).inherits(&["group.consumer.assignor.offload.enable"]).unlisted(),
    key("consumer.heartbeat.interval.ms", Int, Honoured("How often members send heartbeats once the group has settled.")).min(1).inherits(&["group.consumer.heartbeat.interval.ms"]),
    key("consumer.session.timeout.ms", Int, Honoured("The silence after which a member is removed.")).min(1).inherits(&["group.consumer.session.timeout.ms"]),
    key("errors.deadletterqueue.copy.record.enable", Boolean, SHARE_GROUPS).unlisted(),
    key("errors.deadletterqueue.topic.name", Text, SHARE_GROUPS).unlisted(),
    key("share.assignment.interval.ms", Int, SHARE_GROUPS).unlisted(),
    key("share.assignor.offload.enable", Boolean, SHARE_GROUPS).unlisted(),
    key("share.auto.offset.reset", Text, SHARE_GROUPS).unlisted(),
    key("share.delivery.count.limit", Int, SHARE_GROUPS).unlisted(),
    key("share.heartbeat.interval.ms", Int, SHARE_GROUPS).unlisted(),
    key("share.isolation.level", Text, SHARE_GROUPS).unlisted(),
    key("share.partition.max.record.locks", Int, SHARE_GROUPS).unlisted(),
    key("share.record.lock.duration.ms", Int, SHARE_GROUPS).unlisted(),
    key("share.renew.acknowledge.enable", Boolean, SHARE_GROUPS).unlisted(),
    key("share.session.timeout.ms", Int, SHARE_GROUPS).unlisted(),
    key("streams.acceptable.recovery.lag", Long, STREAMS_GROUPS).unlisted(),
    key("streams.assignment.interval.ms", Int, STREAMS_GROUPS).unlisted(),
    key("streams.assignor.name", Text, STREAMS_GROUPS).unlisted(),
    key("streams.assignor.offload.enable", Boolean, STREAMS_GROUPS).unlisted(),
    key("streams.heartbeat.interval.ms", Int, STREAMS_GROUPS).unlisted(),
    key("streams.initial.rebalance.delay.ms", Int, STREAMS_GROUPS).unlisted(),
    key("streams.num.standby.replicas", Int, STREAMS_GROUPS).unlisted(),
    key("streams.num.warmup.replicas", Int, STREAMS_GROUPS).unlisted(),
    key("streams.rack.aware.assignment.tags", List, STREAMS_GROUPS).unlisted(),
    key("streams.session.timeout.ms", Int, STREAMS_GROUPS).unlisted(),
    key("streams.task.offset.interval.ms", Int, STREAMS_GROUPS).unlisted(),
];
