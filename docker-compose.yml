# The servers of `cargo xtask up` on the same loopback ports, both programs, Prometheus and Grafana.
#   docker compose up --build                          replay data/, keep consuming, and serve http://127.0.0.1:3000
#   docker compose up --wait kafka cassandra postgres  the servers alone

x-program: &program
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    SPARKIFY_KAFKA: kafka:19092
    SPARKIFY_CASSANDRA: cassandra:9042
    SPARKIFY_POSTGRES: postgres://sparkify@postgres:5432/sparkify
    SPARKIFY_LAKE: /var/lib/sparkify/lake
  # The programs wait for the stores by themselves, and a slow store must not hold up the other.
  depends_on:
    kafka:
      condition: service_healthy
    cassandra:
      condition: service_started
    postgres:
      condition: service_started
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-patience: &patience
  interval: 10s
  timeout: 20s
  retries: 6
  start_period: 120s

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      # A broker tells clients where to reconnect, so the host and the containers each need a listener.
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]

  cassandra:
    image: cassandra:5.0.9
    environment:
      MAX_HEAP_SIZE: 2G
    ports: ["127.0.0.1:9042:9042"]
    volumes: ["cassandra:/var/lib/cassandra"]
    stop_grace_period: 60s
    healthcheck:
      <<: *patience
      test: [CMD, cqlsh, --execute, SELECT release_version FROM system.local]

  postgres:
    image: postgres:17.6
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust
    ports: ["127.0.0.1:15432:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/postgres-init.sql:/docker-entrypoint-initdb.d/init.sql:ro
      - ./deploy/grafana/reader.sql:/docker-entrypoint-initdb.d/grafana/reader.sql:ro
    healthcheck:
      <<: *patience
      # Over TCP, because the server that runs the first set-up listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sparkify]

  producer:
    <<: *program
    # The sample has a namespace of its own, so that it never mixes with your logs.
    command: [producer, --replay, /data, --namespace, sample]
    volumes: ["./data:/data:ro"]

  consumer:
    <<: *program
    command: [consumer, --listen, "0.0.0.0:9464", --namespace, "${SPARKIFY_NAMESPACE:-sample}"]
    ports: ["127.0.0.1:9464:9464"]
    volumes: ["lake:/var/lib/sparkify"]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      <<: *patience
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/9464 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && head -1 <&3 | grep -q ' 200 '

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./deploy/prometheus:/etc/prometheus:ro

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      # Whoever reaches the port may look. There is no account, so no default password either.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/pipeline.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus, postgres]

volumes:
  kafka:
  cassandra:
  postgres:
  lake:
  prometheus:
