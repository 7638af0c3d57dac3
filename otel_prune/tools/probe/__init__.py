"""`otel-prune probe`: a made-up task through a real endpoint, and what its answers show.

run -> task, endpoint     send the task whole, streamed and pruned, and keep what was on the wire
findings                  judge that
report                    print it
"""
