# At the centre:  KIT=/path/kits/server WORK=/path/runs docker compose --profile centre up
# At a hospital:  KIT=/path/kit WORK=/path/cache DATA=/path/films docker compose --profile site up
# OWNER is the uid:gid that owns KIT and WORK.
x-fedcxr: &fedcxr
  image: fedcxr
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
  user: ${OWNER:-1000:1000}
  restart: on-failure:5
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  server:
    <<: *fedcxr
    profiles: [centre]
    command: >-
      server start /kit --out /work/${RUN:-run} --listen 0.0.0.0:8443
      --metrics-port 9464 --metrics-host 0.0.0.0
    environment: {HF_HOME: /work/.models}
    volumes: ["${KIT:?}:/kit:ro", "${WORK:?}:/work"]
    ports: ["${PORT:-8443}:8443", "127.0.0.1:9464:9464"]

  # These two share the host's network, where the server's metrics are on loopback.
  prometheus:
    image: prom/prometheus:v2.53.0
    profiles: [centre]
    network_mode: host
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:11.1.0
    profiles: [centre]
    network_mode: host
    environment: {GF_SERVER_HTTP_ADDR: 127.0.0.1, GF_ANALYTICS_REPORTING_ENABLED: "false"}
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/fedcxr.yaml:ro
      - ../grafana/provider.yaml:/etc/grafana/provisioning/dashboards/fedcxr.yaml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/fedcxr.json:ro

  site:
    <<: *fedcxr
    profiles: [site]
    command: site start /kit --stay --metrics-port 9465 --metrics-host 0.0.0.0
    environment: [FEDCXR_CACHE=/work, HTTPS_PROXY, NO_PROXY]
    # In site.yaml, `data` is then a path under /data.
    volumes: ["${KIT:?}:/kit", "${WORK:?}:/work", "${DATA:-./data}:/data:ro"]
    ports: ["127.0.0.1:9465:9465"]
    # gpus: all

volumes:
  prometheus:
