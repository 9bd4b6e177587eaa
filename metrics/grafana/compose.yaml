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
