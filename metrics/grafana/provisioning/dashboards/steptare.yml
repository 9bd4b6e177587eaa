# Grafana takes DASHBOARDS_PATH from its environment.
apiVersion: 1
providers:
  - name: steptare
    type: file
    folder: Steptare
    options:
      path: $DASHBOARDS_PATH
