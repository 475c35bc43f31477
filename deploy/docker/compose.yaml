# Two shards of a generated model, with Prometheus and Grafana. Ports are published on loopback.
#
#   docker compose -f deploy/docker/compose.yaml up --build --detach
#   docker compose -f deploy/docker/compose.yaml run --rm load
name: hotrow

x-hotrow: &hotrow
  image: hotrow:0.1.0-cpu
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-shard: &shard
  <<: *hotrow
  volumes:
    - ./hotrow.yaml:/etc/hotrow/hotrow.yaml:ro
    - models:/models:ro
    - state:/state
  depends_on:
    model: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, hotrow, lookup]
    interval: 5s
    start_period: 10m
  restart: unless-stopped
  stop_grace_period: 25s  # This must be longer than hotrow's drain_timeout.

services:
  model:
    <<: *hotrow
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    command: [synth, /models/generated, --force, --rows=250000, --stored=fp16]
    volumes: ["models:/models"]

  shard-0:
    <<: *shard
    command: [serve, --config=/etc/hotrow/hotrow.yaml, --shard=0]
    ports: ["127.0.0.1:50051:50051"]

  shard-1:
    <<: *shard
    command: [serve, --config=/etc/hotrow/hotrow.yaml, --shard=1]
    ports: ["127.0.0.1:50052:50051"]

  load:
    <<: *hotrow
    profiles: [load]
    command: [loadtest, "--target=shard-0:50051", --rate=200, --duration=5m]
    depends_on:
      shard-0: {condition: service_healthy}
      shard-1: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # Anonymous users can only view.
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/hotrow.json
    volumes:
      - ./grafana:/etc/grafana/provisioning:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/hotrow.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  models:
  state:
