"""The probe's findings, as text and as JSON."""

import json
import math
import shlex
from textwrap import fill

import typer

from otel_prune.tools.probe.findings import Findings
from otel_prune.tools.probe.run import Observations, Probe
from otel_prune.tools.probe.task import Json
from otel_prune.tools.terminal import plain

_WIDTH = 100
_API_NAMES = {"chat": "Chat Completions", "responses": "Responses", "messages": "Messages"}
_COLOURS = {"ok": "green", "problem": "red", "could_not_tell": "yellow"}
_NOTHING_TO_SET = {  # by exit code
    0: "Nothing to set.",
    1: "Nothing to set: no setting of ours mends the problems above.",
    3: "Nothing to set, as far as we could tell.",
}
_RESULT_WIDTH, _CHECK_WIDTH = 16, 18


def announcement(probe: Probe) -> str:
    requests, tokens, output, usd = probe.budget
    price = "No price is known for this model."
    if usd:
        price = f"That is ${math.ceil(usd * 100) / 100:.2f} at most at list prices, less if the cache works."
    return fill(
        f"This sends {requests} made-up {_API_NAMES[probe.endpoint.api]} requests for {plain(probe.model)} "
        f"to {plain(probe.endpoint.address)}, with at most {tokens:,} input and {output:,} output tokens "
        f"in all. {price} A request that is refused may be sent again.",
        _WIDTH,
        break_on_hyphens=False,
        break_long_words=False,
    )


def as_text(findings: Findings) -> str:
    lines, margin = [], " " * (_RESULT_WIDTH + _CHECK_WIDTH)
    for check, (result, text, _) in findings.by_check.items():
        label = typer.style(result.replace("_", " ").ljust(_RESULT_WIDTH), fg=_COLOURS.get(result))
        wrapped = fill(text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)
        lines.append(f"{label}{check.replace('_', ' '):<{_CHECK_WIDTH}}{wrapped.lstrip()}")
    lines.append("")
    if findings.settings:
        return "\n".join([*lines, "Set this for the endpoint, then probe again:", *_variables(findings)])
    return "\n".join([*lines, _NOTHING_TO_SET[exit_code(findings)]])


def as_json(probe: Probe, seen: Observations, findings: Findings) -> Json:
    outcomes = [call.outcome for call in seen.calls if call.outcome]
    return {
        "model": probe.model,
        "api": probe.endpoint.api,
        "base_url": probe.endpoint.address,
        "findings": {
            check: {"result": each.result, "text": each.text} for check, each in findings.by_check.items()
        },
        "cost": findings.costs and findings.costs._asdict(),
        "settings": findings.settings,
        "lines": _variables(findings),
        "budget": probe.budget._asdict(),
        "spent": {
            "requests": len(seen.calls),
            "input_tokens": sum(each.prompt_tokens for each in outcomes),
            "output_tokens": sum(each.output_tokens for each in outcomes),
            "usd": sum(each.total_cost or 0 for each in outcomes) or None,
        },
        "exit_code": exit_code(findings),
    }


def exit_code(findings: Findings) -> int:
    results = {each.result for each in findings.by_check.values()}
    return 1 if "problem" in results else 3 if "could_not_tell" in results else 0


def _variables(findings: Findings) -> list[str]:
    return [
        f"OTEL_PRUNE_{name.upper()}={shlex.quote(value if isinstance(value, str) else json.dumps(value))}"
        for name, value in findings.settings.items()
    ]
