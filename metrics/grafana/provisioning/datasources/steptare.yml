# Grafana takes PROMETHEUS_URL from its environment.
apiVersion: 1
datasources:
  - name: Steptare Prometheus
    uid: steptare-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 5s # the scrape interval, from which Grafana works out $__rate_interval
