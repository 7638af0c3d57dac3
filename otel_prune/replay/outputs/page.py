"""The report as one HTML page that needs no network."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from otel_prune._extras import require
from otel_prune._terminal import plain
from otel_prune.replay.conversation import Json
from otel_prune.replay.outputs import wording
from otel_prune.replay.report import Replayed, Report
from otel_prune.replay.timeline import Timeline

_MAX_TOOLS = 12
_MAX_TOOL_NAME = 40


class Page:
    """Made before the replay, so that a missing extra is reported before the wait."""

    def __init__(self) -> None:
        self._jinja: Any = require("jinja2", "html")
        self._plotly: Any = require("plotly.offline", "html")

    def render(self, report: Report) -> str:
        jinja = self._jinja.Environment(
            autoescape=True, undefined=self._jinja.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        scripts = [self._plotly.get_plotlyjs(), _asset("page.js")]
        page: str = jinja.from_string(_asset("page.html.jinja")).render(
            report=report,
            wording=wording,
            plain=plain,
            data=_chart_data(report),
            style=_asset("page.css"),
            scripts=scripts,
            script_hashes=" ".join(map(_policy_hash, scripts)),
        )
        return page


def _asset(name: str) -> str:
    return files("otel_prune.replay.outputs").joinpath(name).read_text(encoding="utf-8")


def _policy_hash(script: str) -> str:
    """The page's content security policy lets these scripts run and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _chart_data(report: Report) -> Json:
    return {
        "timelines": {
            index: _timeline(each, each.timeline)
            for index, each in enumerate(report.conversations)
            if each.timeline
        },
        "tools": [
            {
                "name": wording.name(name, _MAX_TOOL_NAME),
                "tokens": tokens,
                "share": tokens / report.tool_tokens.total(),
            }
            for name, tokens in report.tool_tokens.most_common(_MAX_TOOLS)
            if tokens > 0
        ],
        "sweep": [
            {
                "budget": trial.config.protected_tokens,
                "threshold": trial.config.min_savings,
                "policy": trial.config.policy,
                "change": trial.figures.cost_ratio - 1,
                "marks": wording.marks(trial, report),
            }
            for trial in report.trials
        ],
    }


def _timeline(conversation: Replayed, timeline: Timeline) -> Json:
    points = timeline.points
    is_priced = conversation.figures.usd is not None
    return {
        "calls": [point.call for point in points],
        "context": [point.context for point in points],
        "cost": [[round(cost, 6) for cost in (point.usd if is_priced else point.units)] for point in points],
        "cleared": [point.cleared for point in points],
        "priced": is_priced,
        "estimated": conversation.figures.estimated_calls > 0,
        "weight": conversation.figures.tokens.unpruned,
    }
