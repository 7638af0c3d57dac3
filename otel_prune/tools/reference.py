"""Writes docs/telemetry.md from the catalogue, and docs/advice.md from the table of advice."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from otel_prune.base import advice
from otel_prune.base.reports import TASK_GROUPS
from otel_prune.telemetry import catalogue, labels

_OF_TASKS = (catalogue.SCORE, *catalogue.IMPACT)


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _glossary(meanings: dict[str, str]) -> str:
    return "\n".join(f"- `{value}`: {meaning}" for value, meaning in meanings.items())


def _attributes() -> str:
    """A list for each set of spans that share attributes."""
    spans: defaultdict[catalogue.Attribute, list[str]] = defaultdict(list)
    for span in catalogue.SPANS:
        for attribute in span.attributes + span.derived:
            spans[attribute].append(span.name)
    lists: defaultdict[str, list[str]] = defaultdict(list)
    for attribute, names in spans.items():
        where = "all three" if len(names) == len(catalogue.SPANS) else _codes(names)
        kind = {int: "", tuple: " (str[])"}.get(attribute.type, f" ({attribute.type.__name__})")
        lists[where].append(f"- `{attribute.name}`{kind}: {attribute.meaning}")
    return "\n\n".join("\n".join([f"On {where}:", "", *lines]) for where, lines in lists.items())


def _instruments(instruments: Iterable[catalogue.Instrument], shared: tuple[str, ...] = ()) -> str:
    """`shared` are the labels that the page names once for them all."""
    lines = []
    for each in instruments:
        kind = "histogram, " * (each.kind == "histogram")
        own = [name for name in each.dimensions if name not in shared]
        by = f" By {_codes(own)}." if own else ""
        lines.append(f"- `{each.name}` ({kind}`{each.unit}`): {each.meaning}{by}")
    return "\n".join(lines)


def _telemetry_page() -> str:
    usual = (instrument for instrument in catalogue.INSTRUMENTS if instrument not in _OF_TASKS)
    return f"""\
<!-- Made from otel_prune/telemetry/catalogue.py by `make generate`. -->
# Telemetry

A Pruner reports to the global OpenTelemetry providers, or those that you give it, under the scope
`{catalogue.SCOPE}`. No message text or tool argument enters telemetry. Tool names and call ids do only with
`tool_names`.

## Spans

The decision for one LLM call is an *evaluation*. Each gets a [fire or skip](decisions.md) span, under the
current span. A request that is sent again may get another.

{_glossary({span.name: span.meaning for span in catalogue.SPANS})}

Attributes are integers unless marked, and absent when unknown.

{_attributes()}

### `reason`

{_glossary(catalogue.REASONS)}

### `estimate_source`

{_glossary(catalogue.ESTIMATE_SOURCES)}

## Metrics

Instruments are counters unless marked. Points carry
{_codes(each.name for each in catalogue.IDENTITY)}
(`prune.errors` only `mode`). A missing name is `{catalogue.UNKNOWN}`.
After {labels.MAX_VALUES} values of one,
{labels.MAX_IDENTITIES} combinations, {labels.MAX_TOOLS} tools or {labels.MAX_TENANTS} tenants,
new ones are `{catalogue.OTHER}`.

{_instruments(usual, catalogue.FIRE.dimensions)}

`scenario` is `pruned`, `unpruned` or `compacted`. The [modelled](decisions.md#how-savings-are-counted) saving
runs from `compacted` less `pruned` to `unpruned` less `pruned`, and can be negative. `cause` is
[that of a miss](advice.md#cache-misses).

- `kind` of `prune.tokens`: {_codes(catalogue.TOKEN_KINDS)}.
- `kind` of `prune.tool.tokens`: `added` (a result, once), `omitted` (at each call that leaves it out),
  `refetched` (it repeats a cleared one), `unused` (a definition that its conversation has not called).
- `part`: {_codes(catalogue.PROMPT_PARTS)}.

`prune.fire` and `prune.skip` also carry `protected_tokens`, and {_codes(catalogue.BUCKETED)} as ranges:
{_codes(catalogue.DECADES)}. `metric_dimensions="exact"` makes those integers, with no cap on series,
for tests.

## Metrics of tasks

These are measured, and carry only {_codes(catalogue.SCORE.identity)}. The counters need
[a holdout](rollout.md#holdout), and add `task_group`.

{_instruments(_OF_TASKS, catalogue.IMPACT_TASKS.dimensions)}

`task_group` is a hash of the task, from 0 to {TASK_GROUPS - 1}.

## The log, and your own observer

Each evaluation is a DEBUG line of the logger `otel_prune`. `Pruner(observers=[...])` takes objects with the
two methods below, called on the caller's path (or in a thread, for async hosts with Redis). An `Evaluation`'s
fields are the attributes above, with `provider`, `model`, `agent`, `conversation_id`, `server_address` and
`cleared_calls` for the dotted names and the lists. `OpenTelemetryObserver` also works without a Pruner:

```python
from otel_prune import Evaluation, OpenTelemetryObserver, Outcome

observer = OpenTelemetryObserver()
evaluation = Evaluation(decision="fire", protected_tokens=8000, candidate_count=2, estimated_savings=9000)
observer.on_evaluation(evaluation, 0.0004)  # the seconds that it took
observer.on_outcome(Outcome(evaluation=evaluation, prompt_tokens=12_000, omitted_tokens=9000))
```
"""


def _rows(table: Mapping[Any, advice.Advice]) -> str:
    return "\n".join(f"| `{name}` | {means} | {do} |" for name, (means, do) in table.items())


def _advice_page() -> str:
    skips = "\n".join(f"| `{reason}` | {do} |" for reason, do in advice.SKIPS.items())
    return f"""\
<!-- Made from otel_prune/base/advice.py by `make generate`. -->
# What to do

The log, the dashboards, the alerts, `watch` and replay give this same advice.

## Cache misses

A *miss* is the part of a prompt that had been sent before, and was not read from the provider's cache. New
tokens are no miss. Each has a cause, in every mode but off, and a cost above a hit.

| cause | means | do |
|---|---|---|
{_rows(advice.CACHE_MISSES)}

If `prune.long_cache` shows more `saved` than `added`: {advice.LONG_CACHE.do}

## Losses

| kind | means | do |
|---|---|---|
{_rows(advice.LOSSES)}

## Skips

Any other [reason](telemetry.md#reason) is normal.

| reason | do |
|---|---|
{skips}

## When nothing fires

| kind | means | do |
|---|---|---|
{_rows(advice.STALLS)}
"""


def pages() -> dict[str, str]:
    return {"telemetry.md": _telemetry_page(), "advice.md": _advice_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(sys.argv[1]) / name).write_text(text, encoding="utf-8")
