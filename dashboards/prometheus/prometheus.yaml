# Workers push through the collector, so there is nothing to scrape.
global:
  evaluation_interval: 30s

rule_files:
  - rules.yaml
  - alerts.yaml

storage:
  tsdb:
    out_of_order_time_window: 30m # a retried push can arrive after a later one
