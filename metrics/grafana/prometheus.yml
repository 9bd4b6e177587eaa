global:
  scrape_interval: 5s # the same as timeInterval in provisioning/datasources/steptare.yml
  scrape_timeout: 4s

rule_files:
  - rules/recording.yml
  - rules/alerts.yml

scrape_configs:
  - job_name: steptare
    static_configs:
      - targets: ["127.0.0.1:19464"]
  - job_name: steptare-serve
    static_configs:
      - targets: ["127.0.0.1:19470"]
