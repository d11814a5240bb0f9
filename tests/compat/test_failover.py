"""A node is killed under all the clients at once."""

import pytest

from harness.clients import entries
from harness.driver import CLIENTS, JAVA
from harness.group import COOPERATIVE, RANGE, UNIFORM, Group


def test_a_leader_dies_and_each_record_is_read_once_and_in_order(stage):
    topic = stage.topic()
    producers = [stage.producer(client) for client in CLIENTS]
    written = [record for each in producers for record in each.write(stage.numbered(topic))]
    readers = [stage.reader(client, written) for client in CLIENTS]
    for reader in readers:
        reader.read_through(written)

    def send():
        for _ in range(5):
            for producer in producers:
                producer.send(stage.numbered(topic, each=20))

    # Twice, so that the node which came back is needed for min ISR.
    for _ in range(2):
        leader = stage.cluster.leader(topic)
        send()
        with stage.cluster.killed(leader):
            send()
            for producer in producers:
                flushed = producer.flush()
                assert flushed == sorted(flushed, key=lambda record: record.offset)
                written += flushed
            written.sort(key=lambda record: record.offset)
            for reader in readers:
                assert entries(reader.read_through(written)) == entries(written)


@pytest.mark.parametrize("style", [RANGE, COOPERATIVE, UNIFORM])
def test_the_coordinator_dies_and_its_group_carries_on_without_a_rebalance(stage, style):
    group = Group(stage, JAVA, partitions=12)
    for client in style.clients:
        group.join(client, style)
    group.settle()
    group.flow()
    group.await_commits()
    coordinator, committed = group.describe()["coordinator"], group.ends()
    changes = [member.changes() for member in group.members]

    with stage.cluster.killed(coordinator):
        assert stage.operator.offsets(group.name) == committed
        assert group.describe()["coordinator"] != coordinator
        group.flow()
        # Each member has then been heard by the new coordinator.
        group.await_commits()
        assert [member.changes() for member in group.members] == changes

        group.members[0].close()
        group.join(JAVA, style)
        group.send()
        group.settle()
        group.drain()
        group.await_commits()
    group.check_owners()
