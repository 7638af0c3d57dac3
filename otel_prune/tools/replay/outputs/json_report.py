"""The report as JSON. Scripts read its keys, so a change to one needs an upgrade step."""

import json

from otel_prune import PruneConfig
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.figures import Figures, Pair
from otel_prune.tools.replay.misses import Misses
from otel_prune.tools.replay.outputs.findings import BASELINE, miss_advice
from otel_prune.tools.replay.outputs.settings import in_force
from otel_prune.tools.replay.report import ReplayReport
from otel_prune.tools.replay.sweep import SWEPT


def as_json(report: ReplayReport) -> str:
    document: Json = {
        "conversations": [
            {"file": each.file, "thread": each.thread, "part": each.part, "models": each.models}
            | _figures(each.figures)
            | {"prompt_parts": each.prompt_parts, "cache_misses": _misses(each.misses, each.figures)}
            for each in report.conversations
        ],
        "total": _figures(report.total),
        "prompt_parts": report.prompts.parts,
        "unused_tools": report.prompts.unused_tools(),
        "cache_misses": {
            cause: missed._asdict() | {"advice": miss_advice(cause, report).do}
            for cause, missed in report.misses.by_cause(report.total).items()
        },
        "long_cache": {name: round(units) for name, units in report.misses.long_cache._asdict().items()},
        "baseline": {"compared_with": BASELINE, "is_modelled": True},
        "all_settings": {f"prune_{name}": value for name, value in in_force(report.config).items()},
        "assumed_cache_rates": [rates._asdict() for rates in sorted(report.assumptions.rates)],
        "calls_without_cache_figures": report.assumptions.calls_without_cache_figures,
        "repeated_calls": report.repeated_calls,
        "passed_over": {"unknown_form": report.unread_files, "no_agent_run": report.other_files},
        "problems": [{"file": each.file, "line": each.line, "cause": each.cause} for each in report.problems],
    }
    if report.trials and report.conversations:
        document["sweep"] = [
            {"settings": _settings(trial.config), "total": _figures(trial.figures)} for trial in report.trials
        ]
        document["recommended"] = report.recommended() or None
        document["recommended_total"] = _figures(report.best.figures) if report.recommended() else None
    return json.dumps(document, indent=2)


def _settings(config: PruneConfig) -> Json:
    return {f"prune_{name}": getattr(config, name) for name in (*SWEPT, "signed_reasoning")}


def _figures(figures: Figures) -> Json:
    return {
        "calls": figures.calls,
        "input_tokens": figures.input_tokens,
        "estimated_calls": figures.estimated_calls,
        "past_limit_calls": figures.past_limit_calls,
        "fires": figures.fires,
        "skips": dict(sorted(figures.skips.items())),
        "peak_context": _pair(figures.peak_context),
        "tokens": _pair(figures.tokens),
        "cost_usd": _pair(figures.priced_usd) if figures.usd else None,
        "cost_ratio": round((figures.priced_usd if figures.usd else figures.units).ratio, 6),
        "unpriced_calls": figures.unpriced_calls,
        "priced_share": round(figures.priced_share, 6),
        "cost_is_estimate": figures.is_estimate,
        "cost_ratio_of_all_calls": round(figures.cost_ratio, 6),
        "losing_conversations": figures.losing_conversations,
    }


def _misses(misses: Misses, figures: Figures) -> Json:
    return {cause: missed._asdict() for cause, missed in misses.by_cause(figures).items()}


def _pair(pair: Pair) -> Json:
    return {"unpruned": round(pair.unpruned, 6), "pruned": round(pair.pruned, 6)}
