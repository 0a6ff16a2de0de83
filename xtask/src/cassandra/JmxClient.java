import com.sun.tools.attach.VirtualMachine;
import java.util.stream.IntStream;
import javax.management.MBeanServerConnection;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;
import org.apache.cassandra.utils.EstimatedHistogram;

/**
 * Calls the JMX beans of the Cassandra process PID, which needs no JMX port. It runs on Cassandra's JDK.
 *
 * <pre>
 * JmxClient PID flush KEYSPACE
 * JmxClient PID disable-compaction KEYSPACE
 * JmxClient PID count-rows-read KEYSPACE TABLE
 * </pre>
 */
final class JmxClient {
  public static void main(String[] args) throws Exception {
    var process = VirtualMachine.attach(args[0]);
    var url = new JMXServiceURL(process.startLocalManagementAgent());
    process.detach();
    try (var connector = JMXConnectorFactory.connect(url)) {
      var beans = connector.getMBeanServerConnection();
      switch (args[1]) {
        case "flush" -> invokeOnAllTables(beans, "forceKeyspaceFlush", args[2]);
        case "disable-compaction" -> invokeOnAllTables(beans, "disableAutoCompaction", args[2]);
        case "count-rows-read" -> System.out.println(countRowsRead(beans, args[2], args[3]));
        default -> throw new IllegalArgumentException("unknown command: " + args[1]);
      }
    }
  }

  private static void invokeOnAllTables(MBeanServerConnection beans, String operation, String keyspace)
      throws Exception {
    var storageService = new ObjectName("org.apache.cassandra.db:type=StorageService");
    String[] signature = {String.class.getName(), String[].class.getName()};
    beans.invoke(storageService, operation, new Object[] {keyspace, new String[0]}, signature);
  }

  /** Sums the cumulative histogram of live rows per read, counting each read as its bucket's upper bound. */
  private static long countRowsRead(MBeanServerConnection beans, String keyspace, String table) throws Exception {
    var name = "org.apache.cassandra.metrics:type=Table,keyspace=%s,scope=%s,name=LiveScannedHistogram";
    var readCounts = (long[]) beans.invoke(new ObjectName(name.formatted(keyspace, table)), "values", null, null);
    var upperBounds = new EstimatedHistogram(readCounts).getBucketOffsets();
    return IntStream.range(0, upperBounds.length).mapToLong(bucket -> readCounts[bucket] * upperBounds[bucket]).sum();
  }
}
