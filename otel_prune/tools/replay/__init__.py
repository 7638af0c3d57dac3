"""What `otel-prune replay` is made of. Nothing here is public API.

sources -> records -> transcripts -> run -> report -> outputs
"""
