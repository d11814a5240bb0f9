"""Producing and consuming, outside any group."""

import time
from dataclasses import replace

import pytest

from harness.clients import Record, entries
from harness.driver import CLIENTS, Code, Refused
from harness.wire import CODECS

EVERY_BYTE = "".join(map(chr, range(256)))
NOT_IDEMPOTENT = {"enable.idempotence": False}


def now_ms():
    return time.time_ns() // 1_000_000


def test_every_client_reads_what_one_wrote_with_each_codec(stage, client):
    topic, start, written = stage.topic(len(CODECS)), now_ms(), []
    for partition, codec in enumerate(CODECS):
        # Clients send plain what would not shrink.
        records = [
            Record(topic, partition, f"key {n}", f"{codec} {n} " * 200, [["n", str(n)]], start + n)
            for n in range(20)
        ]
        written += stage.producer(client, {"compression.type": codec}).write(records)
        assert {batch.codec for batch in stage.cluster.batches(topic, partition)} == {codec}

    for reader in [stage.reader(each, written) for each in CLIENTS]:
        assert sorted(reader.read_through(written), key=lambda it: it.partition) == written


@pytest.mark.parametrize("codec", ["uncompressed", "gzip", "snappy", "lz4", "zstd"])
def test_every_client_reads_what_the_broker_compressed_anew(stage, codec):
    topic = stage.topic(settings={"compression.type": codec})
    written = []
    for client, sent_as in zip(CLIENTS, CODECS[1:], strict=True):
        records = [Record(topic, value=f"{client} {n} " * 200) for n in range(10)]
        written += stage.producer(client, {"compression.type": sent_as}).write(records)
    stored_as = "none" if codec == "uncompressed" else codec
    assert {batch.codec for batch in stage.cluster.batches(topic)} == {stored_as}
    for reader in [stage.reader(client, written) for client in CLIENTS]:
        assert entries(reader.read_through(written)) == entries(written)


def test_keys_values_headers_and_timestamps_come_back_as_they_were(stage, client):
    topic = stage.topic()
    shapes = [
        Record(topic, key=None, value="no key"),
        Record(topic, key="no value", value=None),
        Record(topic, key="", value=""),
        Record(topic, key=EVERY_BYTE, value=EVERY_BYTE),
        Record(topic, value="headers", headers=[["b", "1"], ["a", EVERY_BYTE], ["b", ""]]),
        Record(topic, value="large" * 100_000),
    ]
    # They run backwards, so that a batch holds negative differences.
    start = now_ms()
    records = [replace(shape, timestamp=start - n) for n, shape in enumerate(shapes)]
    written = stage.producer(client).write(records)
    assert [record.offset for record in written] == list(range(len(shapes)))
    assert stage.reader(client, written).read_through(written) == written


def test_a_topic_can_stamp_records_with_the_time_of_their_append(stage, client):
    topic = stage.topic(settings={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    written = stage.producer(client).write([Record(topic, value="old", timestamp=1000)])
    after = now_ms()
    (read,) = stage.reader(client, written).read_through(written)
    assert read.log_append_time
    assert before <= read.timestamp <= after


@pytest.mark.parametrize("acks", ["0", "1"])
def test_weaker_acknowledgements_deliver_too(stage, client, acks):
    topic = stage.topic()
    producer = stage.producer(client, NOT_IDEMPOTENT | {"acks": acks})
    # With acks=0 nothing would be retried if the leader were not ready.
    first = stage.producer(client).write(stage.numbered(topic, each=1))
    sent = first + producer.write(stage.numbered(topic))
    expected = [replace(record, offset=offset) for offset, record in enumerate(sent)]
    assert entries(stage.reader(client, sent).read_through(expected)) == entries(expected)


@pytest.mark.parametrize(("is_idempotent", "copies"), [(True, 1), (False, 2)])
def test_a_write_whose_ack_is_lost_is_doubled_only_without_idempotence(
    stage, client, is_idempotent, copies
):
    topic = stage.topic()
    settings = {"bootstrap.servers": stage.cluster.relayed, "enable.idempotence": is_idempotent}
    producer = stage.producer(client, settings)
    producer.write([Record(topic, value="before")])

    stage.cluster.relays[stage.cluster.leader(topic)].drop_next_ack.set()
    (retried,) = producer.write([Record(topic, value="retried")])
    last = producer.write([Record(topic, value="after")])

    assert not any(relay.drop_next_ack.is_set() for relay in stage.cluster.relays.values())
    values = [record.value for record in stage.reader(client, last).read_through(last)]
    assert values == ["before", *["retried"] * copies, "after"]
    assert retried.offset == copies


def test_offsets_are_found_by_time(stage, client):
    topic, start = stage.topic(), now_ms()
    producer = stage.producer(client, {"compression.type": "lz4", "linger.ms": 50})
    for times in ([0, 10, 20], [50, 30, 90], [60, 70]):
        producer.write([Record(topic, value="x" * 500, timestamp=start + t) for t in times])

    admin = stage.admin(client)

    def find(timestamp):
        return admin.list_offset(topic=topic, partition=0, timestamp=timestamp)

    found = {t: find(start + t) for t in (-5, 0, 1, 20, 25, 55, 90)}
    assert found == {-5: 0, 0: 0, 1: 1, 20: 2, 25: 3, 55: 5, 90: 5}
    assert (find(-2), find(-1), find(-3)) == (0, 8, 5)
    # Where there is none, franz-go asks for the end instead.
    assert find(start + 91) == (8 if client.name == "franz-go" else -1)


def test_a_consumer_starts_within_a_batch(stage, client):
    producer = stage.producer(client, {"compression.type": "zstd", "linger.ms": 50})
    written = producer.write(stage.numbered(stage.topic(), each=50))
    read = stage.reader(client, written, start=37).read_through(written)
    assert entries(read) == entries(written[37:])


def test_a_consumer_below_the_start_of_the_log_is_reset(stage, client):
    topic = stage.topic()
    written = stage.producer(client).write(stage.numbered(topic))
    assert stage.admin(client).delete_records(topic=topic, partition=0, offset=6) == 6
    read = stage.reader(client, written, start=2).read_through(written)
    assert entries(read) == entries(written[6:])


def test_a_record_that_is_too_large_is_refused_and_the_next_is_taken(stage, client):
    topic = stage.topic(settings={"max.message.bytes": 1000})
    # With idempotence, any refusal is the end of a kafka-python producer.
    settings = {"compression.type": "none", "enable.idempotence": client.name != "kafka-python"}
    producer = stage.producer(client, settings)
    with pytest.raises(Refused) as refusal:
        producer.write([Record(topic, value="x" * 2000)])
    assert refusal.value.code == Code.MESSAGE_TOO_LARGE
    assert producer.write([Record(topic, value="small")])[0].offset == 0


def test_a_topic_is_made_on_first_use(stage, client):
    written = stage.producer(client).write(stage.numbered(stage.name("unheard-of")))
    stage.cluster.await_topic(written[0].topic, 1)
    assert entries(stage.reader(client, written).read_through(written)) == entries(written)
