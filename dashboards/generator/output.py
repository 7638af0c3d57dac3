"""The text of every generated file, and where it goes."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.generator.alerts import alerts
from dashboards.generator.impact import impact
from dashboards.generator.overview import overview
from dashboards.generator.recording import recording_rules
from dashboards.generator.tuning import tuning

_ROOT = Path(__file__).parents[1]


def generate() -> dict[Path, str]:
    files = {"prometheus/rules.yaml": recording_rules(), "prometheus/alerts.yaml": alerts()}
    for build in (overview, tuning, impact):
        text = json.dumps(build(), cls=JSONEncoder, indent=2, sort_keys=True)
        files[f"grafana/dashboards/{build.__name__}.json"] = f"{text}\n"
    return {_ROOT / name: text for name, text in files.items()}
