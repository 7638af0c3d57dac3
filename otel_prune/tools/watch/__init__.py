"""`otel-prune watch`: a small OTLP/HTTP receiver that shows what it is sent.

run -> receiver -> body, otlp     HTTP requests, into decisions and metric points
    -> tally                      their sums by mode and agent, with growth and task_names
    -> screen                     the live screen and the summary, from figures, verdict, prompt and columns
"""
