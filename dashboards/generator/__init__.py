"""Generates the Grafana JSON, the recording rules and the alerts: `python -m dashboards.generator`."""

import warnings

# The SDK warns on import that it prefers schema v2. Classic JSON is what every Grafana can import.
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
    from dashboards.generator.output import generate

__all__ = ["generate"]
