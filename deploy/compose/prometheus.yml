# Written by `gtpd deploy`. Change the run file and run that again, rather than edit this.
global:
  scrape_interval: "5s"
  evaluation_interval: "5s"
rule_files: [alerts.yml]
scrape_configs:
- job_name: gtpd
  static_configs:
  - targets:
    - metrics-0:9100
    - metrics-2:9100
    - metrics-3:9100
    - metrics-5:9100
    - metrics-6:9100
    - metrics-7:9100
