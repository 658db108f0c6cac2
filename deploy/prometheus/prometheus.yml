# Start the server with --metrics-port 9464. It also exports each site's health and progress,
# so the centre needs no way into a hospital.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fedcxr-server
    static_configs:
      - targets: ["127.0.0.1:9464"]

  # For a hospital's own Prometheus: start the site with --metrics-port 9465, list it here, and
  # take out the job above.
  - job_name: fedcxr-site
    static_configs:
      - targets: []
