import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.stream.IntStream;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Runs each argument as a query in Spark with delta-spark, and prints its rows as a line of JSON.
 */
public final class SparkReader {
  public static void main(String[] queries) throws Exception {
    var spark =
        SparkSession.builder()
            .master("local[1]")
            .config("spark.ui.enabled", false)
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
            .config(
                "spark.sql.catalog.spark_catalog",
                "org.apache.spark.sql.delta.catalog.DeltaCatalog")
            // The tables are tiny, so compiling and parallel work would cost more than they save.
            .config("spark.databricks.delta.snapshotPartitions", 1)
            .config("spark.sql.shuffle.partitions", 1)
            .config("spark.sql.codegen.wholeStage", false)
            .config("spark.sql.codegen.factoryMode", "NO_CODEGEN")
            .getOrCreate();
    var json = new ObjectMapper();
    for (String query : queries) {
      var rows = spark.sql(query).collectAsList().stream().map(SparkReader::values);
      System.out.println(json.writeValueAsString(rows.toArray()));
    }
    Runtime.getRuntime().halt(0);
  }

  /** Jackson writes a time as epoch milliseconds. */
  static Object[] values(Row row) {
    return IntStream.range(0, row.size())
        .mapToObj(row::get)
        .map(value -> value instanceof byte[] bytes ? new String(bytes, UTF_8) : value)
        .toArray();
  }
}
