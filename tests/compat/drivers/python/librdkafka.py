"""The driver of librdkafka, through confluent-kafka."""

from functools import partial
from typing import Any

import confluent_kafka as kafka
from confluent_kafka import admin

from serve import POLL_SECONDS, Json, Polling, Settings, serve, to_bytes, to_text

RENAMED = {
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "metadata.max.age.ms": "topic.metadata.refresh.interval.ms",
}


def describe(error: Exception) -> Json:
    code = error.args[0].code() if isinstance(error, kafka.KafkaException) else -1
    if code == kafka.KafkaError._FATAL:
        # Only its text names the broker's error.
        causes = (it for it in range(1, 200) if f": {kafka.KafkaError(it).str()}:" in str(error))
        code = next(causes, code)
    return {"code": code, "message": repr(error)}


def only(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result()


def checked(partitions: list[Any]) -> list[Any]:
    for partition in partitions:
        if partition.error:
            raise kafka.KafkaException(partition.error)
    return partitions


class Producer:
    def __init__(self, _name: str, settings: Settings) -> None:
        self.producer = kafka.Producer(settings)
        self.outcomes: list[Json] = []

    def send(self, records: list[Json]) -> None:
        for record in records:
            self.outcomes.append({})
            self.producer.produce(
                record["topic"],
                partition=record["partition"],
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=[(key, to_bytes(value)) for key, value in record["headers"]],
                timestamp=record["timestamp"] or 0,
                on_delivery=partial(self.note, self.outcomes[-1]),
            )

    @staticmethod
    def note(outcome: Json, error: Any, message: Any) -> None:
        if error:
            outcome["error"] = describe(kafka.KafkaException(error))
        else:
            outcome["offset"] = message.offset()

    def flush(self) -> list[Json]:
        self.producer.flush()
        outcomes, self.outcomes = self.outcomes, []
        return outcomes

    def close(self) -> None:
        self.producer.close()


class Consumer(Polling):
    def __init__(
        self,
        name: str,
        settings: Settings,
        topics: list[str] | None,
        pattern: str | None,
        offsets: list[tuple[str, int, int]] | None,
    ) -> None:
        settings = {RENAMED.get(key, key): value for key, value in settings.items()}
        # It demands a group even of a consumer that joins none.
        own = {"group.id": name, "check.crcs": "true", "enable.partition.eof": "true"}
        self.consumer = kafka.Consumer(own | settings)
        self.ends: dict[tuple[str, int], int] = {}
        if offsets:
            self.consumer.assign([kafka.TopicPartition(*offset) for offset in offsets])
        else:
            self.consumer.subscribe(
                topics or [f"^{pattern}"],
                on_assign=lambda _, partitions: self.report_partitions("assigned", partitions),
                on_revoke=lambda _, partitions: self.report_partitions("revoked", partitions),
                on_lost=lambda _, partitions: self.report_partitions("lost", partitions),
            )
        super().__init__(name, describe)

    def poll(self) -> list[Json]:
        # One at a time, or a callback could come between the fetch of a record and its report.
        message: Any = self.consumer.poll(POLL_SECONDS)
        if message is None:
            return []
        if message.error():
            if message.error().code() == kafka.KafkaError._PARTITION_EOF:
                self.ends[message.topic(), message.partition()] = message.offset()
                return []
            # A join gets this when its group changes protocol, from Kafka too, and is tried again.
            if message.error().code() == kafka.KafkaError.REBALANCE_IN_PROGRESS:
                return []
            raise kafka.KafkaException(message.error())
        kind, timestamp = message.timestamp()
        record = {
            "topic": message.topic(),
            "partition": message.partition(),
            "offset": message.offset(),
            "key": to_text(message.key()),
            "value": to_text(message.value()),
            "headers": [[key, to_text(value)] for key, value in message.headers() or []],
            "timestamp": timestamp,
            "log_append_time": kind == kafka.TIMESTAMP_LOG_APPEND_TIME,
        }
        return [record]

    def position(self, topic: str, partition: int) -> int:
        return self.ends.get((topic, partition), -1)

    def commit(self) -> None:
        self.between_polls(lambda: checked(self.consumer.commit(asynchronous=False)))

    def close(self) -> None:
        self.close_with(self.consumer.close)


class Admin:
    def __init__(self, _name: str, settings: Settings) -> None:
        self.admin = admin.AdminClient(dict(settings))

    def describe_cluster(self) -> Json:
        cluster = self.admin.describe_cluster().result()
        return {"id": cluster.cluster_id, "brokers": [node.id for node in cluster.nodes]}

    def create_topic(self, topic: str, partitions: int, settings: Settings) -> None:
        only(self.admin.create_topics([admin.NewTopic(topic, partitions, config=settings)]))

    def grow_topic(self, topic: str, partitions: int) -> None:
        only(self.admin.create_partitions([admin.NewPartitions(topic, partitions)]))

    def delete_topic(self, topic: str) -> None:
        only(self.admin.delete_topics([topic]))

    def list_topics(self) -> list[str]:
        return list(self.admin.list_topics().topics)

    def describe_topic(self, topic: str) -> list[Json]:
        described = only(self.admin.describe_topics(kafka.TopicCollection([topic])))
        return [
            {
                "leader": partition.leader.id,
                "replicas": [node.id for node in partition.replicas],
                "isr": [node.id for node in partition.isr],
            }
            for partition in sorted(described.partitions, key=lambda partition: partition.id)
        ]

    def topic_settings(self, topic: str) -> Settings:
        resource = admin.ConfigResource(admin.ResourceType.TOPIC, topic)
        entries = only(self.admin.describe_configs([resource]))
        return {key: entry.value for key, entry in entries.items()}

    def alter_topic(self, topic: str, key: str, value: str) -> None:
        edit = admin.ConfigEntry(key, value, incremental_operation=admin.AlterConfigOpType.SET)
        resource = admin.ConfigResource(admin.ResourceType.TOPIC, topic, incremental_configs=[edit])
        only(self.admin.incremental_alter_configs([resource]))

    def list_offset(self, topic: str, partition: int, timestamp: int) -> int:
        specs = admin.OffsetSpec
        named = {-1: specs.latest(), -2: specs.earliest(), -3: specs.max_timestamp()}
        spec = named[timestamp] if timestamp < 0 else specs.for_timestamp(timestamp)
        listed = only(self.admin.list_offsets({kafka.TopicPartition(topic, partition): spec}))
        return int(listed.offset)

    def delete_records(self, topic: str, partition: int, offset: int) -> int:
        deleted = only(self.admin.delete_records([kafka.TopicPartition(topic, partition, offset)]))
        return int(deleted.low_watermark)

    def list_groups(self) -> Json:
        listing = self.admin.list_consumer_groups().result()
        if listing.errors:
            raise kafka.KafkaException(listing.errors[0])
        return {
            group.group_id: {"type": group.type.name.lower(), "state": group.state.name.lower()}
            for group in listing.valid
        }

    def describe_group(self, group: str) -> Json:
        described = only(self.admin.describe_consumer_groups([group]))
        members = {
            member.client_id: {
                "instance": member.group_instance_id,
                "partitions": [[p.topic, p.partition] for p in member.assignment.topic_partitions],
            }
            for member in described.members
        }
        return {
            "state": described.state.name.lower(),
            "assignor": described.partition_assignor,
            "coordinator": described.coordinator.id,
            "members": members,
        }

    def group_offsets(self, group: str) -> list[tuple[str, int, int]]:
        asked = kafka.ConsumerGroupTopicPartitions(group)
        listed = only(self.admin.list_consumer_group_offsets([asked])).topic_partitions
        return [(each.topic, each.partition, each.offset) for each in checked(listed)]

    def set_group_offset(self, group: str, topic: str, partition: int, offset: int) -> None:
        offsets = [kafka.TopicPartition(topic, partition, offset)]
        asked = kafka.ConsumerGroupTopicPartitions(group, offsets)
        checked(only(self.admin.alter_consumer_group_offsets([asked])).topic_partitions)

    def delete_group(self, group: str) -> None:
        only(self.admin.delete_consumer_groups([group]))

    def close(self) -> None:
        del self.admin


serve(describe, open_producer=Producer, open_consumer=Consumer, open_admin=Admin)
