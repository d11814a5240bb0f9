import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

final class Administering implements Driver.Client {
    private static final Map<Long, OffsetSpec> NAMED_OFFSETS =
            Map.of(
                    -1L, OffsetSpec.latest(),
                    -2L, OffsetSpec.earliest(),
                    -3L, OffsetSpec.maxTimestamp());

    private final Admin admin;

    Administering(Driver.Request request) {
        admin = Admin.create(new HashMap<>(request.settings()));
    }

    @Override
    public Object serve(Driver.Request request) throws Exception {
        var topic = request.topic();
        var group = request.group();
        var partition = new TopicPartition(topic, request.partition());
        return switch (request.op()) {
            case "describe_cluster" -> {
                var cluster = admin.describeCluster();
                var brokers = ids(List.copyOf(cluster.nodes().get()));
                yield Map.of("id", cluster.clusterId().get(), "brokers", brokers);
            }
            case "create_topic" -> {
                var made = new NewTopic(topic, Optional.of(request.partitions()), Optional.empty());
                yield admin.createTopics(List.of(made.configs(request.settings()))).all().get();
            }
            case "grow_topic" -> {
                var count = NewPartitions.increaseTo(request.partitions());
                yield admin.createPartitions(Map.of(topic, count)).all().get();
            }
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "list_topics" -> admin.listTopics().names().get();
            case "describe_topic" -> describeTopic(topic);
            case "topic_settings" -> topicSettings(topic);
            case "alter_topic" -> alter(ConfigResource.Type.TOPIC, topic, request);
            case "alter_group" -> alter(ConfigResource.Type.GROUP, group, request);
            case "list_offset" -> {
                var time = request.timestamp();
                var spec = NAMED_OFFSETS.getOrDefault(time, OffsetSpec.forTimestamp(time));
                var listed = admin.listOffsets(Map.of(partition, spec));
                yield listed.partitionResult(partition).get().offset();
            }
            case "delete_records" -> {
                var before = Map.of(partition, RecordsToDelete.beforeOffset(request.offset()));
                var deleted = admin.deleteRecords(before).lowWatermarks().get(partition);
                yield deleted.get().lowWatermark();
            }
            case "list_groups" -> listGroups();
            case "describe_group" -> describeGroup(group);
            case "group_offsets" -> groupOffsets(group);
            case "set_group_offset" -> {
                var offsets = Map.of(partition, new OffsetAndMetadata(request.offset()));
                yield admin.alterConsumerGroupOffsets(group, offsets).all().get();
            }
            case "delete_group_offset" ->
                    admin.deleteConsumerGroupOffsets(group, Set.of(partition)).all().get();
            case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
            case "close" -> {
                admin.close();
                yield null;
            }
            default -> throw new UnsupportedOperationException(request.op());
        };
    }

    private Object describeTopic(String topic) throws Exception {
        var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        return described.partitions().stream()
                .map(each -> Map.of(
                        "leader", each.leader().id(),
                        "replicas", ids(each.replicas()),
                        "isr", ids(each.isr())))
                .toList();
    }

    private Object topicSettings(String topic) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var settings = new HashMap<String, String>();
        var described = admin.describeConfigs(List.of(resource)).all().get();
        for (var entry : described.get(resource).entries()) {
            settings.put(entry.name(), entry.value());
        }
        return settings;
    }

    private Object alter(ConfigResource.Type type, String name, Driver.Request request)
            throws Exception {
        var resource = new ConfigResource(type, name);
        var entry = new ConfigEntry(request.key(), request.value());
        var edits = List.of(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
        return admin.incrementalAlterConfigs(Map.of(resource, edits)).all().get();
    }

    private Object listGroups() throws Exception {
        var groups = new HashMap<String, Object>();
        for (var group : admin.listGroups().all().get()) {
            var type = lower(group.type().orElseThrow());
            var state = lower(group.groupState().orElseThrow());
            groups.put(group.groupId(), Map.of("type", type, "state", state));
        }
        return groups;
    }

    private Object describeGroup(String group) throws Exception {
        var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
        var members = new HashMap<String, Object>();
        for (var member : described.members()) {
            var shown = new HashMap<String, Object>();
            shown.put("instance", member.groupInstanceId().orElse(null));
            shown.put("partitions", Driver.pairs(member.assignment().topicPartitions()));
            members.put(member.clientId(), shown);
        }
        return Map.of(
                "state", lower(described.groupState()),
                "assignor", described.partitionAssignor(),
                "coordinator", described.coordinator().id(),
                "members", members);
    }

    private Object groupOffsets(String group) throws Exception {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return offsets.keySet().stream()
                .map(each -> List.of(each.topic(), each.partition(), offsets.get(each).offset()))
                .toList();
    }

    private static List<Integer> ids(List<Node> nodes) {
        return nodes.stream().map(Node::id).toList();
    }

    private static String lower(Object named) {
        return named.toString().toLowerCase(Locale.ROOT);
    }
}
