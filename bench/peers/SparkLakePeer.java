import static org.apache.spark.sql.functions.*;

import java.util.Map;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.*;
import org.apache.spark.sql.streaming.Trigger;

/**
 * Spark Structured Streaming with delta-spark, writing the lake's star and staging tables under
 * SPARKIFY_LAKE/NS_peer/delta.
 *
 * <p>It does less than the product, which is in its favour: each topic is one micro-batch, and
 * there are no archive, sorted files, repeats, corrections, late songs or dead letters.
 */
public final class SparkLakePeer {
  static final String KAFKA = System.getenv("SPARKIFY_KAFKA"),
      NS = System.getenv("SPARKIFY_NAMESPACE");
  static final String OUT =
      System.getenv("SPARKIFY_LAKE").replace("s3://", "s3a://")
          + "/"
          + System.getenv().getOrDefault("PEER_OUTPUT", NS + "_peer")
          + "/delta";

  static final String SONG =
      "num_songs long, artist_id string, artist_latitude double, artist_longitude double,"
          + " artist_location string, artist_name string, song_id string, title string, duration"
          + " double, year long";
  static final String EVENT =
      "ts long, artist string, auth string, firstName string, gender string, itemInSession long,"
          + " lastName string, length double, level string, location string, method string, page"
          + " string, registration double, sessionId long, song string, status long, userAgent"
          + " string, userId string";

  public static void main(String[] args) throws Exception {
    var builder =
        SparkPeer.builder()
            .config("spark.sql.extensions", "io.delta.sql.DeltaSparkSessionExtension")
            .config(
                "spark.sql.catalog.spark_catalog",
                "org.apache.spark.sql.delta.catalog.DeltaCatalog")
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
            // By default a table's log is read in 50 tasks.
            .config("spark.databricks.delta.snapshotPartitions", 1)
            // Statistics of 32 columns are the default. The first is the one that queries prune by.
            .config("spark.databricks.delta.properties.defaults.dataSkippingNumIndexedCols", 1)
            .config("spark.databricks.delta.writeChecksumFile.enabled", false)
            // Writes no checksum beside each file.
            .config("spark.hadoop.fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    if (OUT.startsWith("s3a:")) configureS3(builder);
    var spark = builder.getOrCreate();
    drain(spark, "songs", SONG, (songs, id) -> storeSongs(songs.persist()));
    drain(spark, "events", EVENT, (events, id) -> storeEvents(events));
    Runtime.getRuntime().halt(0);
  }

  static void configureS3(SparkSession.Builder builder) {
    Map.of(
            "endpoint",
            System.getenv("AWS_ENDPOINT_URL"),
            "endpoint.region",
            System.getenv("AWS_REGION"),
            "access.key",
            System.getenv("AWS_ACCESS_KEY_ID"),
            "secret.key",
            System.getenv("AWS_SECRET_ACCESS_KEY"),
            "aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
            "path.style.access",
            "true",
            // These spare a copy of each file on disk, and a delete after each put.
            "fast.upload.buffer",
            "bytebuffer",
            "directory.marker.retention",
            "keep")
        .forEach((name, value) -> builder.config("spark.hadoop.fs.s3a." + name, value));
  }

  static void drain(
      SparkSession spark, String topic, String fields, VoidFunction2<Dataset<Row>, Long> store)
      throws Exception {
    spark
        .readStream()
        .format("kafka")
        .option("kafka.bootstrap.servers", KAFKA)
        .option("subscribe", NS + "." + topic)
        .option("startingOffsets", "earliest")
        .option("kafka.max.poll.records", 5000)
        .load()
        .select(
            col("offset").as("kafka_offset"),
            col("partition").as("kafka_partition"),
            from_json(col("value").cast("string"), lit(fields)).as("e"))
        .select("kafka_offset", "kafka_partition", "e.*")
        .writeStream()
        .trigger(Trigger.AvailableNow())
        .foreachBatch(store)
        .start()
        .awaitTermination();
  }

  static void storeSongs(Dataset<Row> staged) {
    write(staged, "staging_songs");
    var songs =
        staged.selectExpr(
            "song_id",
            "title",
            "artist_id",
            "cast(nullif(year, 0) as int) year",
            "duration",
            "artist_name",
            "nullif(artist_location, '') artist_location",
            "artist_latitude",
            "artist_longitude");
    write(songs, "songs");
    write(
        songs
            .groupBy("artist_id")
            .agg(
                min(struct(
                        col("song_id"),
                        col("artist_name").as("name"),
                        col("artist_location").as("location"),
                        col("artist_latitude").as("latitude"),
                        col("artist_longitude").as("longitude")))
                    .as("a"))
            .select("artist_id", "a.*")
            .drop("song_id"),
        "artists");
  }

  static void storeEvents(Dataset<Row> batch) {
    // Cached before the filter, which would otherwise parse each record twice.
    var events =
        batch
            .withColumn("ts", expr("timestamp_millis(ts)"))
            .withColumn("userId", col("userId").cast("long"))
            .persist();
    write(events, "staging_events");

    var plays =
        events
            .where("page = 'NextSong'")
            .selectExpr(
                "ts start_time",
                "userId user_id",
                "sessionId session_id",
                "itemInSession item_in_session",
                "level",
                "location",
                "userAgent user_agent",
                "song song_title",
                "artist artist_name",
                "length",
                "firstName first_name",
                "lastName last_name",
                "gender");
    var catalogue =
        batch
            .sparkSession()
            .read()
            .format("delta")
            .load(OUT + "/songs")
            .groupBy(
                col("title"),
                col("artist_name").as("name"),
                expr("cast(duration * 1e5 + 0.5 as long)").as("rounded"))
            .agg(min(struct("song_id", "artist_id")).as("link"));
    var matches =
        expr(
            "song_title = title and artist_name = name and cast(length * 1e5 + 0.5 as long) ="
                + " rounded");
    write(
        plays
            .join(broadcast(catalogue), matches, "left")
            .selectExpr(
                "start_time",
                "user_id",
                "session_id",
                "item_in_session",
                "md5(concat_ws('/', unix_millis(start_time), user_id, session_id, item_in_session))"
                    + " songplay_id",
                "level",
                "location",
                "user_agent",
                "song_title",
                "artist_name",
                "length",
                "link.song_id",
                "link.artist_id"),
        "songplays");
    write(
        plays
            .select("start_time")
            .distinct()
            .selectExpr(
                "start_time",
                "hour(start_time) hour",
                "day(start_time) day",
                "weekofyear(start_time) week",
                "month(start_time) month",
                "year(start_time) year",
                "weekday(start_time) weekday",
                "extract(yearofweek from start_time) iso_year"),
        "time");
    write(
        plays
            .groupBy("user_id")
            .agg(
                max(struct(
                        "start_time",
                        "session_id",
                        "item_in_session",
                        "first_name",
                        "last_name",
                        "gender",
                        "level"))
                    .as("newest"))
            .select("user_id", "newest.*"),
        "users");
  }

  static void write(Dataset<Row> rows, String table) {
    rows.write().format("delta").save(OUT + "/" + table);
  }
}
