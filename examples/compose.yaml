# Three nodes, which the host reaches at localhost:19092, 29092 and 39092.
#
#   docker build --tag tidemark .
#   docker compose --file examples/compose.yaml up
#
# Only the image differs from a file for apache/kafka. The two cannot share volumes.
x-node: &node
  image: tidemark
  restart: unless-stopped
  stop_grace_period: 1m

x-settings: &settings
  CLUSTER_ID: dGlkZW1hcmstY29tcG9zZQ
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

services:
  kafka-1:
    <<: *node
    ports: ["127.0.0.1:19092:9092"]
    volumes: ["data-1:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-1:9094,OUTSIDE://localhost:19092
  kafka-2:
    <<: *node
    ports: ["127.0.0.1:29092:9092"]
    volumes: ["data-2:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-2:9094,OUTSIDE://localhost:29092
  kafka-3:
    <<: *node
    ports: ["127.0.0.1:39092:9092"]
    volumes: ["data-3:/var/lib/kafka/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-3:9094,OUTSIDE://localhost:39092

volumes:
  data-1:
  data-2:
  data-3:
