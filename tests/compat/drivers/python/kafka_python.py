"""The driver of kafka-python."""

import logging
import re
from typing import Any

import kafka
from kafka import TopicPartition, errors
from kafka.admin import ConfigResource
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from serve import POLL_SECONDS, Json, Polling, Settings, serve, to_bytes, to_text

ASSIGNORS = (
    RangePartitionAssignor,
    RoundRobinPartitionAssignor,
    StickyPartitionAssignor,
    CooperativeStickyAssignor,
)


def describe(error: Exception) -> Json:
    return {"code": getattr(error, "errno", None) or -1, "message": repr(error)}


def check(outcome: Any) -> None:
    """Some calls return their error: as a class, or as a text that names one."""
    if isinstance(outcome, str):
        named = re.search(r"\w+Error\b", outcome)
        outcome = errors.NoError if outcome == "OK" else getattr(errors, named[0] if named else "")
    if outcome is not errors.NoError:
        raise outcome()


def keywords(settings: Settings) -> Json:
    words = {"true": True, "false": False, "all": -1, "none": None}
    words_and_assignors: Json = words | {assignor.name: [assignor] for assignor in ASSIGNORS}
    return {
        key.replace(".", "_"): int(text) if text.isdigit() else words_and_assignors.get(text, text)
        for key, text in settings.items()
    }


class Producer:
    def __init__(self, _name: str, settings: Settings) -> None:
        self.producer = kafka.KafkaProducer(**keywords(settings))
        self.sent: list[Any] = []

    def send(self, records: list[Json]) -> None:
        self.sent += [
            self.producer.send(
                record["topic"],
                partition=record["partition"],
                key=to_bytes(record["key"]),
                value=to_bytes(record["value"]),
                headers=[(key, to_bytes(value)) for key, value in record["headers"]],
                timestamp_ms=record["timestamp"],
            )
            for record in records
        ]

    def flush(self) -> list[Json]:
        self.producer.flush()
        sent, self.sent = self.sent, []
        return [self.outcome(future) for future in sent]

    @staticmethod
    def outcome(future: Any) -> Json:
        try:
            return {"offset": future.get().offset}
        except errors.KafkaError as error:
            return {"error": describe(error)}

    def close(self) -> None:
        self.producer.close()


class Consumer(Polling, kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        name: str,
        settings: Settings,
        topics: list[str] | None,
        pattern: str | None,
        offsets: list[tuple[str, int, int]] | None,
    ) -> None:
        self.consumer = kafka.KafkaConsumer(**keywords(settings))
        # Version 3.0.12 drops the result of a join that ends between two polls, and may then stall
        # for good. So that step gets no time-out, as if the application's polls were long.
        join = self.consumer._coordinator.poll
        self.consumer._coordinator.poll = lambda timeout_ms: join()
        if offsets:
            self.consumer.assign([TopicPartition(topic, index) for topic, index, _ in offsets])
            for topic, index, offset in offsets:
                self.consumer.seek(TopicPartition(topic, index), offset)
        else:
            self.consumer.subscribe(topics or (), pattern, listener=self)
        super().__init__(name, describe)

    def on_partitions_assigned(self, partitions: list[Any]) -> None:
        self.report_partitions("assigned", partitions)

    def on_partitions_revoked(self, partitions: list[Any]) -> None:
        self.report_partitions("revoked", partitions)

    def on_partitions_lost(self, partitions: list[Any]) -> None:
        self.report_partitions("lost", partitions)

    def poll(self) -> list[Json]:
        return [
            {
                "topic": record.topic,
                "partition": record.partition,
                "offset": record.offset,
                "key": to_text(record.key),
                "value": to_text(record.value),
                "headers": [[key, to_text(value)] for key, value in record.headers],
                "timestamp": record.timestamp,
                "log_append_time": record.timestamp_type == 1,
            }
            for records in self.consumer.poll(POLL_SECONDS * 1000).values()
            for record in records
        ]

    def position(self, topic: str, partition: int) -> object:
        return self.between_polls(lambda: self.consumer.position(TopicPartition(topic, partition)))

    def commit(self) -> None:
        self.between_polls(self.consumer.commit)

    def close(self) -> None:
        self.close_with(self.consumer.close)


class Admin:
    def __init__(self, _name: str, settings: Settings) -> None:
        self.admin = kafka.KafkaAdminClient(**keywords(settings))

    def describe_cluster(self) -> Json:
        cluster = self.admin.describe_cluster()
        brokers = [broker["broker_id"] for broker in cluster["brokers"]]
        return {"id": cluster["cluster_id"], "brokers": brokers}

    def create_topic(self, topic: str, partitions: int, settings: Settings) -> None:
        self.admin.create_topics({topic: {"num_partitions": partitions, "configs": settings}})

    def grow_topic(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions({topic: partitions})

    def delete_topic(self, topic: str) -> None:
        self.admin.delete_topics([topic])

    def list_topics(self) -> list[str]:
        return list(self.admin.list_topics())

    def describe_topic(self, topic: str) -> list[Json]:
        (described,) = self.admin.describe_topics([topic])
        check(errors.for_code(described["error_code"]))
        return [
            {"leader": p["leader_id"], "replicas": p["replica_nodes"], "isr": p["isr_nodes"]}
            for p in sorted(described["partitions"], key=lambda p: p["partition_index"])
        ]

    def topic_settings(self, topic: str) -> Settings:
        found = self.admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {key: entry["value"] for key, entry in found["topic"][topic].items()}

    def alter_topic(self, topic: str, key: str, value: str) -> None:
        resource = ConfigResource("topic", topic, {key: value})
        check(self.admin.alter_configs([resource])["topic"][topic])

    def list_offset(self, topic: str, partition: int, timestamp: int) -> int:
        asked = TopicPartition(topic, partition)
        spec = kafka.OffsetSpec(timestamp) if timestamp < 0 else timestamp
        return int(self.admin.list_partition_offsets({asked: spec})[asked].offset)

    def delete_records(self, topic: str, partition: int, offset: int) -> int:
        asked = TopicPartition(topic, partition)
        return int(self.admin.delete_records({asked: offset})[asked]["low_watermark"])

    def list_groups(self) -> Json:
        return {
            g["group_id"]: {"type": g["group_type"].lower(), "state": g["group_state"].lower()}
            for g in self.admin.list_groups()
        }

    def describe_group(self, group: str) -> Json:
        described = self.admin.describe_groups([group])[group]
        check(described["error"] or "OK")
        members = {
            member["client_id"]: {
                "instance": member["group_instance_id"],
                "partitions": [
                    [topic["topic"], index]
                    for topic in member["member_assignment"]["assigned_partitions"]
                    for index in topic["partitions"]
                ],
            }
            for member in described["members"]
        }
        state, assignor = described["group_state"].lower(), described["protocol_data"]
        return {"state": state, "assignor": assignor, "members": members}

    def group_offsets(self, group: str) -> list[tuple[str, int, int]]:
        listed = self.admin.list_group_offsets(group)[group]
        return [(key.topic, key.partition, value.offset) for key, value in listed.items()]

    def set_group_offset(self, group: str, topic: str, partition: int, offset: int) -> None:
        asked = TopicPartition(topic, partition)
        check(
            self.admin.alter_group_offsets(group, {asked: kafka.OffsetAndMetadata(offset)})[asked]
        )

    def delete_group_offset(self, group: str, topic: str, partition: int) -> None:
        asked = TopicPartition(topic, partition)
        check(self.admin.delete_group_offsets(group, [asked])[asked])

    def delete_group(self, group: str) -> None:
        check(self.admin.delete_groups([group])[group])

    def close(self) -> None:
        self.admin.close()


logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
serve(describe, open_producer=Producer, open_consumer=Consumer, open_admin=Admin)
