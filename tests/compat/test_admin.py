"""Admin calls on the cluster, topics and groups."""

import pytest

from harness.cluster import CLUSTER_ID, NODES
from harness.driver import JAVA, Code, Refused, clients_with
from harness.group import RANGE, UNIFORM, Group, assignments, pairings
from harness.wait import until, until_equal


def refusal(call, **arguments):
    with pytest.raises(Refused) as caught:
        call(**arguments)
    return caught.value.code


def test_the_cluster_is_described(stage, client):
    described = stage.admin(client).describe_cluster()
    assert (described["id"], set(described["brokers"])) == (CLUSTER_ID, NODES)


def test_a_topic_is_made_grown_and_deleted(stage, client):
    admin, topic = stage.admin(client), stage.name("topic")
    admin.create_topic(topic=topic, partitions=2, settings={})
    stage.cluster.await_topic(topic, 2)
    assert topic in admin.list_topics()
    again = refusal(admin.create_topic, topic=topic, partitions=2, settings={})
    assert again == Code.TOPIC_ALREADY_EXISTS

    admin.grow_topic(topic=topic, partitions=5)
    placed = [(each.leader, NODES, NODES) for each in stage.cluster.await_topic(topic, 5)]

    def described():
        partitions = admin.describe_topic(topic=topic)
        return [(each["leader"], set(each["replicas"]), set(each["isr"])) for each in partitions]

    # A client may answer from its cache for a while.
    until_equal(described, placed)
    assert refusal(admin.grow_topic, topic=topic, partitions=3) == Code.INVALID_PARTITIONS

    admin.delete_topic(topic=topic)
    stage.cluster.await_no_topic(topic)
    until(f"{topic} to leave the list", lambda: topic not in admin.list_topics())
    assert refusal(admin.delete_topic, topic=topic) == Code.UNKNOWN_TOPIC_OR_PARTITION


def test_the_settings_of_a_topic_are_read_and_changed(stage, client):
    admin, topic = stage.admin(client), stage.name("topic")
    admin.create_topic(topic=topic, partitions=1, settings={"retention.ms": "7200000"})
    stage.cluster.await_topic(topic)

    def some_settings():
        settings = admin.topic_settings(topic=topic)
        return [settings[key] for key in ("retention.ms", "retention.bytes", "min.insync.replicas")]

    until_equal(some_settings, ["7200000", "-1", "2"])
    admin.alter_topic(topic=topic, key="retention.bytes", value="5000000")
    until_equal(some_settings, ["7200000", "5000000", "2"])
    nonsense = refusal(admin.alter_topic, topic=topic, key="retention.ms", value="soon")
    assert nonsense == Code.INVALID_CONFIG


@pytest.mark.parametrize(("client", "style"), pairings(RANGE, UNIFORM))
def test_a_group_is_listed_described_and_deleted(stage, client, style):
    admin, group = stage.admin(client), Group(stage, client)
    members = [group.join(client, style) for _ in range(2)]
    group.settle()
    group.flow()
    group.await_commits()

    assert admin.list_groups()[group.name] == {"type": style.protocol, "state": "stable"}
    described = admin.describe_group(group=group.name)
    assert (described["state"], described["assignor"]) == ("stable", style.assignor)
    assert assignments(described) == {member.name: member.held() for member in members}
    assert admin.offsets(group.name) == group.ends()
    assert refusal(admin.delete_group, group=group.name) == Code.NON_EMPTY_GROUP
    place = {"group": group.name, "topic": group.topic, "partition": 0}
    assert refusal(admin.set_group_offset, **place, offset=0) == Code.UNKNOWN_MEMBER_ID

    for member in members:
        member.close()
    until_equal(lambda: admin.list_groups()[group.name]["state"], "empty")
    admin.delete_group(group=group.name)
    assert group.name not in admin.list_groups()
    assert stage.operator.offsets(group.name) == {}
    assert refusal(admin.delete_group, group=group.name) == Code.GROUP_ID_NOT_FOUND


def test_a_group_starts_where_an_operator_set_it(stage, client):
    group = Group(stage, client, partitions=1)
    written = group.producer.write(stage.numbered(group.topic))
    stage.admin(client).set_group_offset(group=group.name, topic=group.topic, partition=0, offset=7)
    read = group.join(client, RANGE).read_through(written)
    assert [record.offset for record in read] == [7, 8, 9]


@pytest.mark.parametrize("client", clients_with("delete_group_offset"))
@pytest.mark.parametrize("style", [RANGE, UNIFORM])
def test_an_offset_is_deleted_unless_its_topic_is_being_read(stage, client, style):
    admin, group, other = stage.admin(client), Group(stage, client, partitions=1), stage.topic(2)
    for topic, partition in [(group.topic, 0), (other, 0), (other, 1)]:
        admin.set_group_offset(group=group.name, topic=topic, partition=partition, offset=0)
    group.join(JAVA, style)
    group.settle()

    in_use = refusal(admin.delete_group_offset, group=group.name, topic=group.topic, partition=0)
    assert in_use == Code.GROUP_SUBSCRIBED_TO_TOPIC
    admin.delete_group_offset(group=group.name, topic=other, partition=1)
    assert admin.offsets(group.name) == {(group.topic, 0): 0, (other, 0): 0}


def test_offsets_go_with_their_topic(stage, client):
    admin, group, kept, doomed = (
        stage.admin(client),
        stage.name("group"),
        stage.topic(),
        stage.topic(),
    )
    for topic in (kept, doomed):
        admin.set_group_offset(group=group, topic=topic, partition=0, offset=3)
    assert admin.offsets(group) == {(kept, 0): 3, (doomed, 0): 3}
    admin.delete_topic(topic=doomed)
    until_equal(lambda: stage.operator.offsets(group), {(kept, 0): 3})
