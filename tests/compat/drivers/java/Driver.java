import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.Errors;

/** The line protocol of ../README.md, for Kafka's own client. */
final class Driver {
    private static final Gson JSON = new Gson().newBuilder().serializeNulls().create();
    private static final FileOutputStream OUT = new FileOutputStream(FileDescriptor.out);

    /** A producer, a consumer or an admin client. */
    interface Client {
        Object serve(Request request) throws Exception;
    }

    record Request(
            long id,
            String op,
            String name,
            Map<String, String> settings,
            List<Outgoing> records,
            List<String> topics,
            String pattern,
            List<List<String>> offsets,
            String group,
            String topic,
            int partition,
            int partitions,
            long offset,
            long timestamp,
            String key,
            String value) {}

    record Outgoing(
            String topic,
            int partition,
            String key,
            String value,
            List<List<String>> headers,
            Long timestamp) {}

    public static void main(String[] arguments) throws IOException {
        var opened = new HashMap<String, Client>();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var request = JSON.fromJson(line, Request.class);
            var reply = new HashMap<String, Object>(Map.of("id", request.id()));
            try {
                switch (request.op()) {
                    case "open_producer" -> opened.put(request.name(), new Producing(request));
                    case "open_consumer" -> opened.put(request.name(), new Consuming(request));
                    case "open_admin" -> opened.put(request.name(), new Administering(request));
                    case "close" -> opened.remove(request.name()).serve(request);
                    default -> reply.put("result", opened.get(request.name()).serve(request));
                }
            } catch (Exception error) {
                reply.put("error", describe(error));
            }
            write(reply);
        }
        System.exit(0);
    }

    static void write(Map<String, Object> line) {
        try {
            OUT.write((JSON.toJson(line) + "\n").getBytes(UTF_8));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static Map<String, Object> describe(Throwable error) {
        var cause = error;
        while (Errors.forException(cause).code() < 0 && cause.getCause() != null) {
            cause = cause.getCause();
        }
        return Map.of("code", Errors.forException(cause).code(), "message", error.toString());
    }

    static List<?> pairs(Collection<TopicPartition> partitions) {
        return partitions.stream().map(each -> List.of(each.topic(), each.partition())).toList();
    }

    static byte[] toBytes(String text) {
        return text == null ? null : text.getBytes(ISO_8859_1);
    }

    static String toText(byte[] bytes) {
        return bytes == null ? null : new String(bytes, ISO_8859_1);
    }
}
