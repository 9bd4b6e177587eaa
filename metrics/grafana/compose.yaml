# Prometheus on 127.0.0.1:9090 and Grafana on 127.0.0.1:3000, for a job on this Linux host.
# They share the host's network, because a job that serves on loopback cannot be reached from any other.
name: steptare

services:
  prometheus:
    image: prom/prometheus:v2.53.4
    network_mode: host
    command:
      - --config.file=/etc/steptare/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/steptare/prometheus.yml:ro
      - ./rules:/etc/steptare/rules:ro
      - prometheus:/prometheus

  # With --profile service: the page at 127.0.0.1:19470, and the metrics of the jobs that log into STEPTARE_LOG_DIR.
  # STEPTARE_HOME is the unpacked archive.
  service:
    image: debian:12-slim
    profiles: [service]
    network_mode: host
    command: [/opt/steptare/bin/steptare, serve, /runs, --listen, "127.0.0.1:19470"]
    volumes:
      - ${STEPTARE_HOME:-/opt/steptare}:/opt/steptare:ro
      - ${STEPTARE_LOG_DIR:-/var/lib/steptare}:/runs:ro

  grafana:
    image: grafana/grafana:13.2.2
    network_mode: host
    depends_on: [prometheus]
    env_file: grafana.env
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SERVER_HTTP_PORT: "3000"
      GF_PATHS_PROVISIONING: /etc/steptare/provisioning
      DASHBOARDS_PATH: /etc/steptare/dashboards
      PROMETHEUS_URL: http://127.0.0.1:9090
    volumes:
      - ./provisioning:/etc/steptare/provisioning:ro
      - ./dashboards:/etc/steptare/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
