"""The report as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from otel_prune.base.extras import require
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.outputs import advice, findings, settings, wording
from otel_prune.tools.replay.report import Replayed, ReplayReport
from otel_prune.tools.replay.sources import short_names
from otel_prune.tools.replay.timeline import Timeline, TimelinePoint
from otel_prune.tools.terminal import plain

_MAX_TOOLS = 20
_MAX_TOOL_NAME = 256  # beyond what any provider accepts


class Page:
    """Made before the replay, so that a missing extra is reported before the wait."""

    def __init__(self) -> None:
        self._jinja: Any = require("jinja2", "html")
        self._plotly: Any = require("plotly.offline", "html")

    def render(self, report: ReplayReport) -> str:
        jinja = self._jinja.Environment(
            autoescape=True, undefined=self._jinja.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        scripts = [self._plotly.get_plotlyjs(), _asset("page.js")]
        rows = report.worst_first()
        names = short_names(each.file for each in rows)
        page: str = jinja.from_string(_asset("page.html.jinja")).render(
            report=report,
            rows=rows,
            opening_row=_opening_row(rows),
            tools=_tools(report),
            tool_count=len(+report.tool_tokens),
            advice=advice,
            findings=findings,
            settings=settings,
            wording=wording,
            plain=plain,
            file_name=lambda file: plain(names[file]),
            folder=lambda file: _folder(file, names[file]),
            charts={row: _chart(each, each.timeline) for row, each in enumerate(rows) if each.timeline},
            style=_asset("page.css"),
            scripts=scripts,
            script_hashes=" ".join(map(_policy_hash, scripts)),
        )
        return page


def _asset(name: str) -> str:
    return files("otel_prune.tools.replay.outputs").joinpath(name).read_text(encoding="utf-8")


def _policy_hash(script: str) -> str:
    """The page's content security policy lets these scripts run and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _chart(conversation: Replayed, timeline: Timeline) -> Json:
    points, figures = timeline.points, conversation.figures
    is_priced = figures.usd is not None
    context_sentence = findings.context_sentence(figures)
    if len(points) < timeline.calls:
        marked = sum(point.cleared is not None for point in points)
        context_sentence += (
            f" The charts show {len(points):,} of the {timeline.calls:,} calls, and {marked:,} of the fires."
        )

    def cost_at(point: TimelinePoint) -> Iterable[float]:
        pairs = zip(point.usd, point.unpriced_units, strict=True)
        return (usd + units * figures.average_price for usd, units in pairs) if is_priced else point.units

    return {
        "calls": [point.call for point in points],
        "context": [point.context for point in points],
        "cost": [[round(cost, 6) for cost in cost_at(point)] for point in points],
        "cleared": [point.cleared for point in points],
        "priced": is_priced,
        "estimated": figures.estimated_calls > 0,
        "sentences": {"context": context_sentence, "cost": findings.cost_sentence(figures)},
    }


def _opening_row(rows: list[Replayed]) -> int:
    """The worst loser, or failing that the largest conversation."""
    charted = {row: each.figures for row, each in enumerate(rows) if each.timeline}
    losers = (row for row, figures in charted.items() if figures.outcome == "loss")
    return next(losers, max(charted, key=lambda row: charted[row].tokens.unpruned))


def _tools(report: ReplayReport) -> list[Json]:
    total = report.tool_tokens.total()
    return [
        {"name": wording.name(name, _MAX_TOOL_NAME), "tokens": tokens, "share": tokens / total}
        for name, tokens in (+report.tool_tokens).most_common(_MAX_TOOLS)
    ]


def _folder(file: str, short_name: str) -> str:
    """The part of the path that its short name leaves out."""
    parts = PurePath(file).parts[: -len(PurePath(short_name).parts)]
    return f"in {plain(PurePath(*parts))}" if parts else ""
