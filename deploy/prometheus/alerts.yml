# docs/runbook.md says what to do about each alert. Check a change with `promtool test rules alerts.test.yml`.
groups:
  - name: sparkify
    rules:
      - record: sink:sparkify_lag_records:sum
        expr: sum by (job, sink) (sparkify_lag_records)

      - record: reason:sparkify_rejected:total
        expr: sparkify_dead_letters_total or sparkify_producer_rejected_lines_total

      # A store that had a consumer in the last day has none now, or no store has one.
      - alert: SparkifyConsumerAbsent
        expr: |
          count by (job, sink) (last_over_time(sparkify_store_up[1d])) unless count by (job, sink) (sparkify_store_up)
          or absent_over_time(sparkify_store_up[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No consumer is running for {{ or $labels.sink "any store" }}'

      # The lake waits between flushes, so `for` must stay well above --lake-flush-every.
      - alert: SparkifyConsumerStalled
        expr: |
          (
            count by (job, sink) (
              sparkify_lag_records > 0 and on (job, sink, instance) increase(sparkify_batch_records_count[5m]) == 0
            )
            or sum by (job, sink) (sparkify_assigned_partitions) == 0
          )
          unless min by (job, sink) (sparkify_store_up * sparkify_kafka_up * (1 - sparkify_retention_gap)) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A consumer of {{ $labels.sink }} is running but stores nothing"

      # The lake's lag is a sawtooth, so it is the low points that count, once they exceed two minutes of work.
      - alert: SparkifyLagGrowing
        expr: |
          min_over_time(sink:sparkify_lag_records:sum[5m])
            > min_over_time(sink:sparkify_lag_records:sum[5m] offset 5m)
            > 1000 + 120 * sum by (job, sink) (rate(sparkify_records_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} is falling further behind"

      # With no batches there is no quantile, so an idle topic is not stale.
      - alert: SparkifyDataStale
        expr: histogram_quantile(0.95, sum by (job, sink, le) (rate(sparkify_freshness_seconds_bucket[5m]))) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records take more than five minutes to reach {{ $labels.sink }}"

      # A consumer that starts without Kafka, or on a gap, has not tried a write yet.
      - alert: SparkifyStoreDown
        expr: min by (job, sink) (sparkify_store_up unless sparkify_kafka_up == 0 unless sparkify_retention_gap == 1) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A consumer cannot write to {{ $labels.sink }}"

      - alert: SparkifyKafkaDown
        expr: min by (job) (sparkify_kafka_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A consumer cannot reach Kafka

      # `increase` misses what a new process counted before its first scrape. A brief replay shows only on the topic.
      - alert: SparkifyDeadLetters
        expr: |
          count by (job, reason) (
            increase(reason:sparkify_rejected:total[15m]) > 0
            or reason:sparkify_rejected:total > 0 unless last_over_time(reason:sparkify_rejected:total[1h] offset 15m)
          )
          or on (job) count by (job) (increase(sparkify_dead_letter_topic_records_total[14m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "Records were rejected{{ with $labels.reason }} as {{ . }}{{ end }} in the last 15 minutes"

      - alert: SparkifyRetentionGap
        expr: max by (job, sink) (sparkify_retention_gap) == 1
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records that {{ $labels.sink }} had not stored, so it has stopped"

      # What the lake has not stored is not archived, and so is lost for good when retention reaches it.
      - alert: SparkifyRecordsNearExpiry
        expr: sum by (job, sink) (sparkify_records_near_expiry) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Records that {{ $labels.sink }} has not stored have used half of Kafka's retention"

      # A steady stream of removals keeps some unfinished, but then plays are being taken out.
      - alert: SparkifyRemovalStuck
        expr: max by (job, sink) (sparkify_unfinished_removals > 0 unless delta(sparkify_removed_plays[10m]) > 0)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "A removal makes no progress in {{ $labels.sink }}"
