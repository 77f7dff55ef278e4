# What all the consumers share. docs/deployment.md explains how to apply this folder.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sparkify
data:
  SPARKIFY_KAFKA: kafka:9092
  SPARKIFY_CASSANDRA: cassandra:9042
  SPARKIFY_LAKE: s3://sparkify/lake
  SPARKIFY_NAMESPACE: sparkify
  # Topics and keyspaces keep the replicas that they are made with, so make none until the clusters can give three.
  SPARKIFY_REPLICATION_FACTOR: "3"
  SPARKIFY_CASSANDRA_REPLICATION: "3"
  SPARKIFY_LOG_FORMAT: json
