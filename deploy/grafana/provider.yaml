apiVersion: 1
providers:
  - {name: fedcxr, type: file, options: {path: /etc/grafana/dashboards}}
