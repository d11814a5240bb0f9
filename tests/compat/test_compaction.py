"""Compacted topics."""

import os
import time

import pytest

from harness.clients import Record, entries
from harness.driver import CLIENTS, JAVA, Code, Refused, clients_with
from harness.group import RANGE, Group
from harness.wait import until_equal
from harness.wire import CODECS

AT_ONCE = {"min.cleanable.dirty.ratio": "0", "segment.ms": "100", "max.compaction.lag.ms": "100"}
# A broker returns one batch even if it is over the limit, and so each fetch holds just one.
ONE_BATCH = {"max.partition.fetch.bytes": 1}
NOT_IDEMPOTENT = {"enable.idempotence": False}
FILLER = "filler"


def compacted(stage, settings=None):
    return stage.topic(settings={"cleanup.policy": "compact"} | (settings or {}))


def start_cleaning(stage, topic):
    """Only once all is written, so that a scenario knows the log that is cleaned."""
    for key, value in AT_ONCE.items():
        stage.operator.alter_topic(topic=topic, key=key, value=value)


def records_below(stage, topic, end):
    return sum(batch.records for batch in stage.cluster.batches(topic) if batch.offsets[0] < end)


def clean(stage, topic, survivors):
    """Until so many records are left. Kafka needs writes meanwhile, and it returns the last."""
    end = stage.cluster.batches(topic)[-1].offsets.stop
    producer, fillers = stage.producer(JAVA), []
    start_cleaning(stage, topic)

    def left():
        now = time.time_ns() // 1_000_000
        if not fillers or now - fillers[-1].timestamp > 200:
            fillers.extend(producer.write([Record(topic, 0, FILLER, "", timestamp=now)]))
        return records_below(stage, topic, end)

    until_equal(left, survivors)
    return fillers[-1:]


def read(consumer, last):
    return [record for record in consumer.read_through(last) if record.key != FILLER]


def test_only_the_last_value_of_each_key_stays_whatever_the_codec(stage, client):
    topic, written = compacted(stage), []
    for codec in CODECS:
        # So a batch keeps some records, and loses its first and its last.
        keys = ["often", f"{codec} 1", "often", f"{codec} 2", f"{codec} 1", "often"]
        records = [Record(topic, 0, key, f"{codec} " * 100, [["n", key]]) for key in keys]
        producer = stage.producer(client, {"compression.type": codec, "linger.ms": 50})
        written += producer.write(records)
    whole = stage.reader(client, written).read_through(written)
    latest = {record.key: record for record in whole}
    survivors = [record for record in whole if latest[record.key] is record]

    last = clean(stage, topic, len(survivors))
    assert read(stage.reader(client, last), last) == survivors


@pytest.mark.parametrize("settings", [{}, ONE_BATCH], ids=["whole", "batch-by-batch"])
def test_a_consumer_passes_batches_that_were_removed_whole(stage, client, settings):
    topic, survivors = compacted(stage), []
    # The last batch of an idempotent producer stays as a header, also in Kafka.
    for stretch, is_idempotent in enumerate([False, True, False]):
        producer = stage.producer(client, {"enable.idempotence": is_idempotent})
        for value in range(8):
            producer.write([Record(topic, key="often", value=str(value))])
        survivors += stage.producer(client).write([Record(topic, 0, f"kept {stretch}", "yes")])
    survivors += producer.write([Record(topic, key="often", value="last")])

    last = clean(stage, topic, len(survivors))
    assert any(batch.records == 0 for batch in stage.cluster.batches(topic))
    # From the start, from a record, and from within each gap.
    starts = [0, 8, 3, 12, 25]
    readers = [stage.reader(client, last, start, settings) for start in starts]
    for start, reader in zip(starts, readers, strict=True):
        expected = [record for record in survivors if record.offset >= start]
        assert entries(read(reader, last)) == entries(expected)


@pytest.mark.parametrize("retention_ms", [3_600_000, 0])
def test_a_tombstone_deletes_its_key_and_is_read_until_it_expires(stage, client, retention_ms):
    topic = compacted(stage, {"delete.retention.ms": retention_ms})
    pairs = [("gone", "1"), ("kept", "2"), ("gone", None)]
    _, kept, tombstone = stage.producer(client).write([Record(topic, 0, *pair) for pair in pairs])
    survivors = [kept, tombstone] if retention_ms else [kept]

    last = clean(stage, topic, len(survivors))
    assert entries(read(stage.reader(client, last), last)) == entries(survivors)


@pytest.mark.skipif("COMPAT_KAFKA" in os.environ, reason="Kafka never cleans a log's last batch")
@pytest.mark.parametrize("settings", [{}, ONE_BATCH], ids=["whole", "batch-by-batch"])
def test_a_log_of_only_empty_batches_is_read_to_its_end(stage, settings):
    topic = compacted(stage, {"delete.retention.ms": 0})
    producer = stage.producer(JAVA, NOT_IDEMPOTENT)
    for value in ["1", "2", "3", None]:
        gone = producer.write([Record(topic, key=key, value=value) for key in "abc"])
    start_cleaning(stage, topic)
    until_equal(lambda: records_below(stage, topic, 12), 0)

    readers = [
        stage.reader(each, gone, start, settings) for each in CLIENTS for start in (0, 4, 11)
    ]
    for reader in readers:
        if reader.driver.client in clients_with("position"):
            until_equal(lambda it=reader: it.call("position", topic=topic, partition=0), 12)
    written = producer.write([Record(topic, key="new", value="1")])
    assert written[0].offset == 12
    for reader in readers:
        assert entries(reader.read_through(written)) == entries(written)


def test_a_group_resumes_from_an_offset_that_was_removed(stage, client):
    group = Group(stage, client, partitions=1)
    stage.operator.alter_topic(topic=group.topic, key="cleanup.policy", value="compact")
    written = [group.producer.write([Record(group.topic, 0, key, "v")])[0] for key in "abbbbc"]
    stage.operator.set_group_offset(group=group.name, topic=group.topic, partition=0, offset=2)

    last = clean(stage, group.topic, 3)
    assert entries(read(group.join(client, RANGE), last)) == entries(written[4:])
    end = {(group.topic, 0): last[0].offset + 1}
    until_equal(lambda: stage.operator.offsets(group.name), end)


def test_an_idempotent_producer_goes_on_after_its_batches_were_removed(stage, client):
    topic, producer = compacted(stage), stage.producer(client)
    for value in "123":
        producer.write([Record(topic, key="key", value=value)])
    survivors = stage.producer(client).write([Record(topic, key="key", value="of another")])
    identity = stage.cluster.batches(topic)[0].producer

    clean(stage, topic, 1)
    survivors += producer.write([Record(topic, key="new", value="4")])
    # A client that is refused starts again under another id or epoch.
    assert stage.cluster.batches(topic)[-1].producer == identity
    assert entries(read(stage.reader(client, survivors), survivors)) == entries(survivors)


def test_a_record_without_a_key_is_refused(stage, client):
    topic = compacted(stage)
    # With idempotence, any refusal is the end of a kafka-python producer.
    producer = stage.producer(client, {"enable.idempotence": client.name != "kafka-python"})
    with pytest.raises(Refused) as refusal:
        producer.write([Record(topic, value="no key")])
    assert refusal.value.code == Code.INVALID_RECORD
    assert producer.write([Record(topic, key="key", value="keyed")])[0].offset == 0
