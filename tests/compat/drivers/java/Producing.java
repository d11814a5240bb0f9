import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

final class Producing implements Driver.Client {
    private final KafkaProducer<byte[], byte[]> producer;
    private final List<Future<RecordMetadata>> sent = new ArrayList<>();

    Producing(Driver.Request request) {
        var bytes = new ByteArraySerializer();
        producer = new KafkaProducer<>(new HashMap<>(request.settings()), bytes, bytes);
    }

    @Override
    public Object serve(Driver.Request request) throws InterruptedException {
        switch (request.op()) {
            case "send" -> request.records().forEach(this::send);
            case "flush" -> {
                return flush();
            }
            case "close" -> producer.close();
            default -> throw new UnsupportedOperationException(request.op());
        }
        return null;
    }

    private void send(Driver.Outgoing given) {
        var key = Driver.toBytes(given.key());
        var value = Driver.toBytes(given.value());
        var time = given.timestamp();
        var record = new ProducerRecord<>(given.topic(), given.partition(), time, key, value);
        for (var header : given.headers()) {
            record.headers().add(header.get(0), Driver.toBytes(header.get(1)));
        }
        sent.add(producer.send(record));
    }

    private List<Object> flush() throws InterruptedException {
        producer.flush();
        var outcomes = new ArrayList<>();
        for (var future : sent) {
            try {
                outcomes.add(Map.of("offset", future.get().offset()));
            } catch (ExecutionException error) {
                outcomes.add(Map.of("error", Driver.describe(error)));
            }
        }
        sent.clear();
        return outcomes;
    }
}
