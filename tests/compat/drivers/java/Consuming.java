import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.regex.Pattern;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

final class Consuming implements Driver.Client, ConsumerRebalanceListener {
    private static final Duration POLL = Duration.ofMillis(50);
    private static final Map<String, Class<?>> ASSIGNORS =
            Map.of(
                    "range", RangeAssignor.class,
                    "roundrobin", RoundRobinAssignor.class,
                    "sticky", StickyAssignor.class,
                    "cooperative-sticky", CooperativeStickyAssignor.class);

    private final String name;
    private final KafkaConsumer<byte[], byte[]> consumer;
    /** Each poll queues the next, so that requests get their turn in between. */
    private final ExecutorService thread = Executors.newSingleThreadExecutor();
    private boolean isOpen = true;

    Consuming(Driver.Request request) {
        name = request.name();
        var settings = new HashMap<String, Object>(request.settings());
        settings.computeIfPresent(
                "partition.assignment.strategy", (key, value) -> ASSIGNORS.get(value).getName());
        var bytes = new ByteArrayDeserializer();
        consumer = new KafkaConsumer<>(settings, bytes, bytes);
        if (request.offsets() != null) {
            assign(request.offsets());
        } else if (request.topics() != null) {
            consumer.subscribe(request.topics(), this);
        } else if ("consumer".equals(settings.get("group.protocol"))) {
            consumer.subscribe(new SubscriptionPattern(request.pattern()), this);
        } else {
            consumer.subscribe(Pattern.compile(request.pattern()), this);
        }
        thread.execute(this::poll);
    }

    private void assign(List<List<String>> offsets) {
        var starts = new HashMap<TopicPartition, Long>();
        for (var each : offsets) {
            var partition = new TopicPartition(each.get(0), Integer.parseInt(each.get(1)));
            starts.put(partition, Long.parseLong(each.get(2)));
        }
        consumer.assign(starts.keySet());
        starts.forEach(consumer::seek);
    }

    @Override
    public Object serve(Driver.Request request) throws ExecutionException, InterruptedException {
        var partition = new TopicPartition(request.topic(), request.partition());
        Callable<Object> errand =
                switch (request.op()) {
                    case "commit" -> Executors.callable(() -> consumer.commitSync());
                    case "position" -> () -> consumer.position(partition);
                    case "close" -> Executors.callable(this::close);
                    default -> throw new UnsupportedOperationException(request.op());
                };
        return thread.submit(errand).get();
    }

    private void close() {
        isOpen = false;
        thread.shutdown();
        consumer.close();
    }

    private void poll() {
        if (!isOpen) {
            return;
        }
        try {
            var records = new ArrayList<>();
            consumer.poll(POLL).forEach(record -> records.add(show(record)));
            if (!records.isEmpty()) {
                report("records", records);
            }
            thread.execute(this::poll);
        } catch (RuntimeException error) {
            report("error", Driver.describe(error));
        }
    }

    private static Map<String, Object> show(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<>();
        for (var header : record.headers()) {
            headers.add(Arrays.asList(header.key(), Driver.toText(header.value())));
        }
        var shown = new HashMap<String, Object>();
        shown.put("topic", record.topic());
        shown.put("partition", record.partition());
        shown.put("offset", record.offset());
        shown.put("key", Driver.toText(record.key()));
        shown.put("value", Driver.toText(record.value()));
        shown.put("headers", headers);
        shown.put("timestamp", record.timestamp());
        shown.put("log_append_time", record.timestampType() == TimestampType.LOG_APPEND_TIME);
        return shown;
    }

    private void report(String event, Object data) {
        Driver.write(Map.of("name", name, "event", event, "data", data));
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", Driver.pairs(partitions));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", Driver.pairs(partitions));
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        report("lost", Driver.pairs(partitions));
    }
}
