"""Consumer groups of both protocols."""

import pytest

from harness.clients import entries
from harness.driver import CLIENTS, JAVA, Code
from harness.group import (
    AUTO_COMMIT,
    COOPERATIVE,
    RANGE,
    ROUND_ROBIN,
    SERVER_RANGE,
    STICKY,
    UNIFORM,
    Group,
    pairings,
)
from harness.wait import until_equal

EVERY_STYLE = pairings(RANGE, ROUND_ROBIN, STICKY, COOPERATIVE, UNIFORM, SERVER_RANGE)
both_protocols = pytest.mark.parametrize(("client", "style"), pairings(RANGE, UNIFORM))


def static(instance):
    return AUTO_COMMIT | {"group.instance.id": instance}


def kind_of(group):
    return group.stage.operator.list_groups()[group.name]["type"]


@pytest.mark.parametrize(("client", "style"), EVERY_STYLE)
def test_members_join_and_leave_while_records_flow(stage, client, style):
    group = Group(stage, client)
    first = group.join(client, style)
    group.settle()
    for _ in range(2):
        group.send()
        group.join(client, style)
        group.send()
        group.settle()
    assert [len(member.held()) for member in group.members] == [2, 2, 2]
    assert (kind_of(group), group.describe()["assignor"]) == (style.protocol, style.assignor)
    if style in (COOPERATIVE, UNIFORM):
        assert not first.given_up() & first.held(), "it paused partitions that it kept"

    before = {member: member.held() for member in group.members}
    group.send()
    first.close()
    group.send()
    group.settle()
    # In an eager rebalance, franz-go forgets what it held before it tells the leader.
    if style in (COOPERATIVE, UNIFORM) or (style == STICKY and client.name != "franz-go"):
        assert all(before[member] < member.held() for member in group.members)

    group.flow()
    group.await_commits()
    group.check_owners()


@both_protocols
def test_a_new_member_resumes_exactly_at_the_commit(stage, client, style):
    group = Group(stage, client)
    first = group.join(client, style, settings={})
    group.settle()
    group.flow()
    first.commit()
    assert stage.operator.offsets(group.name) == group.ends()

    committed = len(group.written)
    group.flow()
    first.close()
    uncommitted = group.written[committed:]
    read = group.join(client, style, settings={}).read_through(uncommitted)
    assert entries(read) == entries(uncommitted)


@both_protocols
def test_a_static_member_restarts_without_a_rebalance(stage, client, style):
    group = Group(stage, client)
    steady = group.join(client, style, static("steady"))
    group.settle()
    restarting = group.join(client, style, static("restarting"))
    group.settle()
    group.flow()
    group.await_commits()
    held, changes = restarting.held(), steady.changes()

    restarting.close()
    group.send()
    successor = group.join(client, style, static("restarting"))
    group.drain()
    group.await_commits()

    assert successor.held() == held
    assert steady.changes() == changes
    instances = [member["instance"] for member in group.describe()["members"].values()]
    assert sorted(instances) == ["restarting", "steady"]
    group.check_owners()


@pytest.mark.parametrize(("client", "style"), pairings(RANGE, UNIFORM, needing="fencing"))
def test_two_processes_cannot_share_an_instance_id(stage, client, style):
    group = Group(stage, client)
    old = group.join(client, style, {"group.instance.id": "one"})
    group.settle()
    new = group.join(client, style, {"group.instance.id": "one"})
    if style.protocol == "classic":
        assert old.await_error() == Code.FENCED_INSTANCE_ID
        winner = new
    else:
        assert new.await_error() == Code.UNRELEASED_INSTANCE_ID
        winner = old
    written = group.producer.write(stage.numbered(group.topic, 6))
    assert entries(winner.read_through(written)) == entries(written)


@pytest.mark.parametrize("style", [RANGE, UNIFORM])
def test_members_that_die_lose_their_partitions_when_their_sessions_end(stage, style):
    group, settings = Group(stage, JAVA), AUTO_COMMIT
    if style.protocol == "classic":
        settings = settings | {"session.timeout.ms": 6000}
    else:
        stage.operator.alter_group(
            group=group.name, key="consumer.session.timeout.ms", value="6000"
        )
    group.join(JAVA, style)
    doomed = [group.join(stage.own_process(client), style, settings) for client in style.clients]
    group.settle()
    group.flow()

    for member in doomed:
        member.crash()
    group.send()
    group.settle()
    group.drain()
    group.await_commits()
    group.check_owners()


@both_protocols
def test_a_pattern_takes_in_new_topics_and_partitions(stage, client, style):
    group = Group(stage, client, partitions=2)
    stage.topic(stem=f"not-{group.name}")
    # A classic member matches by itself, whenever it asks for metadata.
    settings = AUTO_COMMIT | {"metadata.max.age.ms": 500}
    group.join(client, style, settings, pattern=f"{group.name}-[0-9]+")
    group.settle()
    group.flow()

    group.sizes[stage.topic(3, stem=group.name)] = 3
    stage.operator.grow_topic(topic=group.topic, partitions=4)
    stage.cluster.await_topic(group.topic, 4)
    group.sizes[group.topic] = 4
    # The old one may not know of the new partitions yet.
    group.producer = stage.producer(client)
    group.settle()
    group.flow()
    group.check_owners()


def test_a_pattern_that_is_no_regular_expression_is_refused(stage):
    member = Group(stage, JAVA, partitions=1).join(JAVA, UNIFORM, pattern="(unclosed")
    assert member.await_error() == Code.INVALID_REGULAR_EXPRESSION


@pytest.mark.parametrize("leader", CLIENTS)
@pytest.mark.parametrize("style", [RANGE, COOPERATIVE])
def test_each_client_can_lead_a_classic_group_of_all(stage, style, leader):
    group = Group(stage, leader, partitions=8)
    group.join(leader, style)
    group.settle()
    group.send()
    for client in CLIENTS:
        if client != leader:
            group.join(client, style)
    group.send()
    group.settle()
    group.flow()
    group.await_commits()
    group.check_owners()


@pytest.mark.parametrize("classic", [RANGE, COOPERATIVE])
def test_a_live_group_of_all_clients_changes_protocol_and_back(stage, classic):
    group = Group(stage, JAVA, partitions=8)
    members = {client.name: group.join(client, classic) for client in CLIENTS}
    group.settle()

    def restart(client, style):
        group.send()
        members[client.name].close()
        members[client.name] = group.join(client, style)
        group.send()
        group.settle()
        group.drain()

    for client in UNIFORM.clients:
        restart(client, UNIFORM)
        assert kind_of(group) == "consumer"
    for client in UNIFORM.clients:
        assert kind_of(group) == "consumer"
        restart(client, classic)
    until_equal(lambda: kind_of(group), "classic")

    group.flow()
    group.await_commits()
    group.check_owners()
