# A learner, its actors, Prometheus and Grafana on one machine. See docs/deploy.md.
name: rollcast

x-rollcast: &rollcast
  environment:
    ROLLCAST_TOKEN: ${ROLLCAST_TOKEN:?set it to a secret, such as the output of openssl rand -hex 16}
  # Reaps the processes that a crashed simulator leaves behind.
  init: true
  # Both exit 0 when the run is finished. The limit is for a config that can never work.
  restart: on-failure:5

services:
  learner:
    <<: *rollcast
    build:
      context: ../..
      dockerfile: deploy/docker/learner.Dockerfile
      args:
        EXTRAS: ${LEARNER_EXTRAS:-}
    command:
      - /etc/rollcast/run.yaml
      - --host=0.0.0.0
      - --port=50051
      - --metrics-port=9464
      - --run-dir=/runs/${RUN:-first}
      - --resume
    volumes:
      - ${CONFIG:-./run.yaml}:/etc/rollcast/run.yaml:ro
      - runs:/runs
    ports:
      - ${LEARNER_BIND:-127.0.0.1}:50051:50051
    # Time to finish an update and save a checkpoint.
    stop_grace_period: 2m

  actor:
    <<: *rollcast
    build:
      context: ../..
      dockerfile: deploy/docker/actor.Dockerfile
      args:
        EXTRAS: ${EXTRAS:-}
    # Each container sees all of the machine's cores, and would start a thread for each.
    command: [--learner=learner:50051, --processes=1, --threads=1]
    deploy:
      replicas: ${ACTORS:-2}

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anybody on this machine may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/learning.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  runs:
  prometheus:
