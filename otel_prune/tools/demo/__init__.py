"""`otel-prune demo`: real clients, tools and telemetry around a scripted model.

run -> task, traffic, tickets -> workspace     make the calls
    -> figures -> report, and holdout          read the telemetry back and print it
    -> otlp, prometheus                        send it elsewhere
"""
