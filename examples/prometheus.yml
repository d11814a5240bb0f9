# For the three nodes of this folder: prometheus --config.file examples/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts take each job whose name begins so for one cluster.
  - job_name: tidemark
    static_configs:
      - targets: ["127.0.0.1:9641", "127.0.0.1:9642", "127.0.0.1:9643"]
