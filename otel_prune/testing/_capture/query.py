"""What an assertion asks for: checking its spelling, and comparing it with a row.

A misspelling is not an AssertionError, so that `pytest.raises(AssertionError)` cannot pass on one.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any, get_args

from otel_prune.base.config import Policy
from otel_prune.base.reports import Evaluation, PromptParts, ReportedMode
from otel_prune.telemetry import catalogue

from .rows import FIELD_OF_ATTRIBUTE, Decade, Row, fields_of

__tracebackhide__ = True

Query = dict[str, Any]

_EVALUATION_FIELDS = tuple(field.name for field in fields(Evaluation))
INSTRUMENTS = {instrument.name: instrument for instrument in catalogue.INSTRUMENTS}
_CHOICES: dict[str, Collection[str]] = {
    "decision": ("fire", "skip"),
    "reason": catalogue.REASONS,
    "estimate_source": catalogue.ESTIMATE_SOURCES,
    "mode": get_args(ReportedMode),
    "policy": get_args(Policy),
    "kind": catalogue.TOKEN_KINDS,
    "scenario": catalogue.SCENARIOS,
    "part": PromptParts._fields,
}
_ATTRIBUTES = (*catalogue.FIRE_SPAN.attributes, *catalogue.SKIP_SPAN.attributes)
_NUMBERS = {each.field or each.name for each in _ATTRIBUTES if each.type is int} | {"task_group"}
_TEXTS = {each.field or each.name for each in _ATTRIBUTES if each.type is str} | {"tool", "stage", *_CHOICES}
# In a holdout's own points these hold savings that were only modelled.
_OF_SAVINGS = (catalogue.SAVINGS, catalogue.TOKENS, catalogue.TOOL_TOKENS, catalogue.COST, catalogue.UNITS)


def evaluation_query(decision: str, dimensions: Mapping[str, object]) -> Query:
    query = _query(dimensions, _EVALUATION_FIELDS, "an evaluation", _CHOICES)
    if query.pop("decision", decision) != decision:
        raise ValueError(f"this assertion looks for a {decision}, so leave out decision=")
    return {"decision": decision} | query


def metric_query(name: str, dimensions: Mapping[str, object]) -> Query:
    if name not in INSTRUMENTS:
        raise ValueError(f"{name!r} is not a metric; {_suggestion(str(name), INSTRUMENTS)}")
    choices = _CHOICES | dict.fromkeys(catalogue.BUCKETED, catalogue.DECADES)
    instrument = INSTRUMENTS[name]
    if instrument is catalogue.TOOL_TOKENS:
        choices["kind"] = catalogue.TOOL_TOKEN_KINDS
    return _query(dimensions, fields_of((*instrument.dimensions, *instrument.identity)), name, choices)


def whose(query: Query) -> Query:
    """The part that says whose calls are meant: the mode, and each name that no list can check."""
    return {
        name: wanted for name, wanted in query.items() if name == "mode" or name in _TEXTS - _CHOICES.keys()
    }


def asks_exact_points_for_a_decade(query: Query, rows: Iterable[Row]) -> bool:
    decades = [name for name in catalogue.BUCKETED if isinstance(query.get(name), str)]
    return any(isinstance(row.get(name), int) for row in rows for name in decades)


def refuse_mixed_arms(metric: str, query: Query, rows: Iterable[Row]) -> None:
    modes = sorted({row["mode"] for row in rows})
    if INSTRUMENTS[metric] in _OF_SAVINGS and "mode" not in query and "holdout" in modes and len(modes) > 1:
        raise ValueError(
            f"{metric} has points in the modes {' and '.join(modes)}, and a holdout's savings were never "
            "made, so they are not added to others. Choose one with mode="
        )


def differences(query: Query, row: Row) -> list[str]:
    return [name for name, wanted in query.items() if not matches(wanted, row.get(name))]


def matches(wanted: Any, found: Any) -> bool:
    if isinstance(found, Decade):
        if isinstance(wanted, str):
            return wanted == found.label
        found = found.exact
    is_absent = found in (None, catalogue.UNKNOWN)  # the second is how a metric's label spells it
    if callable(wanted):
        return not is_absent and bool(wanted(found))
    if wanted is None:
        return is_absent
    return bool(wanted == found)


def _query(
    dimensions: Mapping[str, object],
    known: Collection[str],
    owner: str,
    choices: Mapping[str, Collection[str]],
) -> Query:
    query: Query = {}
    for spelling, wanted in dimensions.items():
        name = FIELD_OF_ATTRIBUTE.get(spelling, spelling)
        if name not in known:
            attributes = [attribute for attribute, field in FIELD_OF_ATTRIBUTE.items() if field in known]
            raise TypeError(
                f"{spelling!r} is not a dimension of {owner}; {_suggestion(spelling, known, attributes)}"
            )
        if name in query:
            raise TypeError(f"{name} is given twice, as a field and as an attribute")
        if isinstance(wanted, str) and name in choices and wanted not in choices[name]:
            raise ValueError(f"{wanted!r} is not a value of {name}; {_suggestion(wanted, choices[name])}")
        if name in _TEXTS and not (wanted is None or isinstance(wanted, str) or callable(wanted)):
            raise TypeError(f"{name} takes a string, None or a predicate, not {wanted!r}")
        is_decade = isinstance(wanted, str) and name in choices
        if name in _NUMBERS and isinstance(wanted, Collection) and not is_decade:
            raise TypeError(f"{name} takes a number, None or a predicate, not {wanted!r}")
        query[name] = wanted
    return query


def _suggestion(given: str, known: Collection[str], other_spellings: Collection[str] = ()) -> str:
    (nearest,) = difflib.get_close_matches(given.lower(), [*known, *other_spellings], n=1, cutoff=0)
    return f"did you mean {nearest!r}?\nThe choices are: {', '.join(known)}"
