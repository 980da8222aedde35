# First: quietus token create prometheus --role metrics > quietus-token
global:
  scrape_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: quietus
    metrics_path: /v1/wrap/metrics
    authorization:
      credentials_file: quietus-token
    static_configs:
      - targets: ["127.0.0.1:8000"]
