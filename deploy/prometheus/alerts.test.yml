# For each alert, a case that fires and the nearest one that must not. A sample is a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a store loses its last consumer; another only replaces one
    interval: 1m
    input_series:
      - {series: 'sparkify_store_up{sink="postgres", instance="a"}', values: 1x4 stale}
      - {series: 'sparkify_store_up{sink="lake", instance="b"}', values: 1x4 stale}
      - {series: 'sparkify_store_up{sink="lake", instance="c"}', values: _x6 1x60}
    alert_rule_test:
      - {alertname: SparkifyConsumerAbsent, eval_time: 6m, exp_alerts: []}
      - alertname: SparkifyConsumerAbsent
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, sink: postgres}
            exp_annotations: {summary: No consumer is running for postgres}

  - name: no consumer ever starts
    interval: 1m
    alert_rule_test:
      - alertname: SparkifyConsumerAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No consumer is running for any store}

  - name: lag without writes beside a member that works, and a group without partitions; the lake waits a minute to flush, beside a standby
    interval: 1m
    input_series:
      - {series: 'sparkify_lag_records{sink="postgres", instance="stuck"}', values: 7x20}
      - {series: 'sparkify_batch_records_count{sink="postgres", instance="stuck"}', values: 3x20}
      - {series: 'sparkify_batch_records_count{sink="postgres", instance="working"}', values: 0+9x20}
      - {series: 'sparkify_assigned_partitions{sink="cassandra"}', values: 0x20}
      - {series: 'sparkify_lag_records{sink="lake", instance="writer"}', values: 0x8 7 7 0x10}
      - {series: 'sparkify_batch_records_count{sink="lake", instance="writer"}', values: 3x10 4x10}
      - {series: 'sparkify_assigned_partitions{sink="lake", instance="writer"}', values: 12x20}
      - {series: 'sparkify_assigned_partitions{sink="lake", instance="standby"}', values: 0x20}
    alert_rule_test:
      - {alertname: SparkifyConsumerStalled, eval_time: 4m, exp_alerts: []}
      - alertname: SparkifyConsumerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, sink: postgres}
            exp_annotations: {summary: A consumer of postgres is running but stores nothing}
          - exp_labels: {severity: critical, sink: cassandra}
            exp_annotations: {summary: A consumer of cassandra is running but stores nothing}

  - name: one store falls behind, one works off a backlog, and the lake's unflushed minute grows with the traffic
    interval: 1m
    input_series:
      - {series: 'sparkify_lag_records{sink="postgres"}', values: 0+5000x30}
      - {series: 'sparkify_records_total{sink="postgres"}', values: 0+6000x30}
      - {series: 'sparkify_lag_records{sink="cassandra"}', values: 900000-5000x30}
      - {series: 'sparkify_records_total{sink="cassandra"}', values: 0+6000x30}
      - {series: 'sparkify_lag_records{sink="lake"}', values: 10000+1000x30}
      - {series: 'sparkify_records_total{sink="lake"}', values: 0+60000x30}
    alert_rule_test:
      - {alertname: SparkifyLagGrowing, eval_time: 10m, exp_alerts: []}
      - alertname: SparkifyLagGrowing
        eval_time: 24m
        exp_alerts:
          - exp_labels: {severity: warning, sink: postgres}
            exp_annotations: {summary: postgres is falling further behind}

  - name: one store's batches are all late; the lake's take their usual minute
    interval: 1m
    input_series:
      - {series: 'sparkify_freshness_seconds_bucket{sink="postgres", le="300"}', values: 0x20}
      - {series: 'sparkify_freshness_seconds_bucket{sink="postgres", le="900"}', values: 0+9x20}
      - {series: 'sparkify_freshness_seconds_bucket{sink="postgres", le="+Inf"}', values: 0+9x20}
      - {series: 'sparkify_freshness_seconds_bucket{sink="lake", le="60"}', values: 0x20}
      - {series: 'sparkify_freshness_seconds_bucket{sink="lake", le="75"}', values: 0+1x20}
      - {series: 'sparkify_freshness_seconds_bucket{sink="lake", le="+Inf"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: SparkifyDataStale, eval_time: 5m, exp_alerts: []}
      - alertname: SparkifyDataStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, sink: postgres}
            exp_annotations: {summary: Records take more than five minutes to reach postgres}

  - name: a store stays down, which is not also a stall; another restarts quickly
    interval: 1m
    input_series:
      - {series: 'sparkify_store_up{sink="postgres"}', values: 1 0x20}
      - {series: 'sparkify_kafka_up{sink="postgres"}', values: 1x20}
      - {series: 'sparkify_retention_gap{sink="postgres"}', values: 0x20}
      - {series: 'sparkify_lag_records{sink="postgres"}', values: 0+1x20}
      - {series: 'sparkify_batch_records_count{sink="postgres"}', values: 3x20}
      - {series: 'sparkify_store_up{sink="cassandra"}', values: 1 1 0 1x20}
    alert_rule_test:
      - {alertname: SparkifyConsumerStalled, eval_time: 15m, exp_alerts: []}
      - {alertname: SparkifyStoreDown, eval_time: 1m, exp_alerts: []}
      - alertname: SparkifyStoreDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, sink: postgres}
            exp_annotations: {summary: A consumer cannot write to postgres}

  - name: Kafka is down from the start, and the store is not blamed
    interval: 1m
    input_series:
      - {series: 'sparkify_kafka_up{sink="postgres"}', values: 0x3 1x3}
      - {series: 'sparkify_store_up{sink="postgres"}', values: 0x3 1x3}
    alert_rule_test:
      - {alertname: SparkifyStoreDown, eval_time: 2m, exp_alerts: []}
      - alertname: SparkifyKafkaDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A consumer cannot reach Kafka}
      - {alertname: SparkifyKafkaDown, eval_time: 5m, exp_alerts: []}

  - name: a new dead letter, a producer's rejections before its first scrape, and old ones
    interval: 1m
    input_series:
      - {series: 'sparkify_dead_letters_total{sink="postgres", reason="malformed"}', values: 0x19 1x30}
      - {series: 'sparkify_dead_letters_total{sink="cassandra", reason="malformed"}', values: 0x19 1x30}
      - {series: 'sparkify_producer_rejected_lines_total{reason="missing_field"}', values: _x20 4x30}
      - {series: 'sparkify_dead_letters_total{sink="postgres", reason="too_large"}', values: 0 9x50}
    alert_rule_test:
      - alertname: SparkifyDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, reason: malformed}
            exp_annotations: {summary: Records were rejected as malformed in the last 15 minutes}
          - exp_labels: {severity: warning, reason: missing_field}
            exp_annotations: {summary: Records were rejected as missing_field in the last 15 minutes}
      - {alertname: SparkifyDeadLetters, eval_time: 40m, exp_alerts: []}

  - name: a replay too brief to be scraped, and later a failed scrape of an old count
    interval: 1m
    input_series:
      - {series: 'sparkify_dead_letter_topic_records_total{sink="postgres"}', values: 0x19 3x60}
      - {series: 'sparkify_dead_letters_total{sink="postgres", reason="malformed"}', values: 1x39 stale 1x40}
    alert_rule_test:
      - alertname: SparkifyDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Records were rejected in the last 15 minutes}
      - {alertname: SparkifyDeadLetters, eval_time: 55m, exp_alerts: []}

  - name: a gap, until it is accepted; the store is not blamed
    interval: 1m
    input_series:
      - {series: 'sparkify_retention_gap{sink="lake"}', values: 1x3 0x3}
      - {series: 'sparkify_store_up{sink="lake"}', values: 0x3 1x3}
    alert_rule_test:
      - {alertname: SparkifyStoreDown, eval_time: 2m, exp_alerts: []}
      - alertname: SparkifyRetentionGap
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, sink: lake}
            exp_annotations: {summary: "Kafka deleted records that lake had not stored, so it has stopped"}
      - {alertname: SparkifyRetentionGap, eval_time: 5m, exp_alerts: []}

  - name: records that stay unarchived, but not those between two flushes
    interval: 1m
    input_series:
      - {series: 'sparkify_records_near_expiry{sink="lake"}', values: 3 0x10 500x20}
    alert_rule_test:
      - {alertname: SparkifyRecordsNearExpiry, eval_time: 11m, exp_alerts: []}
      - alertname: SparkifyRecordsNearExpiry
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, sink: lake}
            exp_annotations: {summary: "Records that lake has not stored have used half of Kafka's retention"}

  - name: one store is stuck in a removal, one gets on with a long one, and one has finished
    interval: 1m
    input_series:
      - {series: 'sparkify_unfinished_removals{sink="postgres"}', values: 1x40}
      - {series: 'sparkify_removed_plays{sink="postgres"}', values: 7x40}
      - {series: 'sparkify_unfinished_removals{sink="cassandra"}', values: 1x40}
      - {series: 'sparkify_removed_plays{sink="cassandra"}', values: 0+100x40}
      - {series: 'sparkify_unfinished_removals{sink="lake"}', values: 1x5 0x35}
      - {series: 'sparkify_removed_plays{sink="lake"}', values: 0x40}
    alert_rule_test:
      - {alertname: SparkifyRemovalStuck, eval_time: 19m, exp_alerts: []}
      - alertname: SparkifyRemovalStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, sink: postgres}
            exp_annotations: {summary: A removal makes no progress in postgres}

  - name: an idle topic raises no alert at all
    interval: 1m
    input_series:
      - {series: 'sparkify_store_up{sink="postgres"}', values: 1x120}
      - {series: 'sparkify_kafka_up{sink="postgres"}', values: 1x120}
      - {series: 'sparkify_retention_gap{sink="postgres"}', values: 0x120}
      - {series: 'sparkify_assigned_partitions{sink="postgres"}', values: 12x120}
      - {series: 'sparkify_lag_records{sink="postgres"}', values: 0x120}
      - {series: 'sparkify_records_total{sink="postgres"}', values: 500x120}
      - {series: 'sparkify_batch_records_count{sink="postgres"}', values: 3x120}
      - {series: 'sparkify_dead_letters_total{sink="postgres", reason="malformed"}', values: 0x120}
      - {series: 'sparkify_freshness_seconds_bucket{sink="postgres", le="900"}', values: 3x120}
      - {series: 'sparkify_freshness_seconds_bucket{sink="postgres", le="+Inf"}', values: 3x120}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[2h])", eval_time: 2h, exp_samples: []}
