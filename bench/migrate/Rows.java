import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchStatementBuilder;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.SimpleStatement;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;

/**
 * Fills and counts the benchmark's table, independently of every tool that is measured.
 *
 * <pre>
 * Rows PORT fill ROWS ROWS_PER_PARTITION   creates or empties the table, and adds that many rows
 * Rows PORT count-and-truncate             prints how many rows it has, and empties it
 * </pre>
 */
final class Rows {
    private static final Duration TIMEOUT = Duration.ofMinutes(1);
    private static final int BATCHES_IN_FLIGHT = 16;
    private static final String[] WORDS =
            "the a to and is it you that of in for on lol what this was have just like with ok".split(" ");

    private Rows() {}

    public static void main(String[] args) {
        try (CqlSession session = CqlSession.builder()
                .addContactPoint(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])))
                .withLocalDatacenter("datacenter1")
                .build()) {
            if (args[1].equals("fill")) {
                createTable(session);
                fillTable(session, Long.parseLong(args[2]), Long.parseLong(args[3]));
            } else {
                System.out.println(countRows(session));
                execute(session, "TRUNCATE bench.messages");
            }
            // Closing the driver gracefully takes two seconds.
            System.exit(0);
        }
    }

    private static void createTable(CqlSession session) {
        execute(session, "CREATE KEYSPACE IF NOT EXISTS bench"
                + " WITH replication = {'class': 'NetworkTopologyStrategy', 'datacenter1': 1}");
        execute(session, "CREATE TABLE IF NOT EXISTS bench.messages"
                + " (channel_id bigint, bucket int, message_id bigint, author_id bigint, content text,"
                + " PRIMARY KEY ((channel_id, bucket), message_id)) WITH CLUSTERING ORDER BY (message_id DESC)");
        execute(session, "TRUNCATE bench.messages");
    }

    /** Every row has a write time of its own, as messages do. */
    private static void fillTable(CqlSession session, long rows, long perPartition) {
        PreparedStatement insert = session.prepare("INSERT INTO bench.messages"
                + " (channel_id, bucket, message_id, author_id, content) VALUES (?, 0, ?, ?, ?) USING TIMESTAMP ?");
        SplittableRandom random = new SplittableRandom(1);
        long start = System.currentTimeMillis() * 1000;
        long perBatch = perPartition >= 100 ? 100 : 10;
        Queue<CompletableFuture<?>> inFlight = new ArrayDeque<>();
        for (long first = 0; first < rows; first += perBatch) {
            BatchStatementBuilder batch = BatchStatement.builder(BatchType.UNLOGGED).setTimeout(TIMEOUT);
            for (long n = first; n < Math.min(rows, first + perBatch); n++) {
                batch.addStatement(insert.bind(n / perPartition, n, random.nextLong(), generateContent(random), start + n));
            }
            inFlight.add(session.executeAsync(batch.build()).toCompletableFuture());
            if (inFlight.size() == BATCHES_IN_FLIGHT) {
                inFlight.remove().join();
            }
        }
        inFlight.forEach(CompletableFuture::join);
    }

    private static String generateContent(SplittableRandom random) {
        StringBuilder text = new StringBuilder("hi");
        for (int words = random.nextInt(30); words > 0; words--) {
            text.append(' ').append(WORDS[random.nextInt(WORDS.length)]);
        }
        return text.toString();
    }

    private static long countRows(CqlSession session) {
        long rows = 0;
        SimpleStatement scan = SimpleStatement.newInstance("SELECT author_id FROM bench.messages").setTimeout(TIMEOUT);
        for (var row : session.execute(scan)) {
            rows += row.isNull(0) ? 0 : 1;
        }
        return rows;
    }

    private static void execute(CqlSession session, String statement) {
        session.execute(SimpleStatement.newInstance(statement).setTimeout(TIMEOUT));
    }
}
