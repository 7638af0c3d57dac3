"""Evaluations and metric points in one shape: values under the names of Evaluation's fields."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from otel_prune.base.reports import Evaluation
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.labels import shortened

from .recorder import Point

Row = Mapping[str, Any]

FIELD_OF_ATTRIBUTE = {
    attribute.name: attribute.field for attribute in catalogue.FIRE_SPAN.attributes if attribute.field
} | {catalogue.TOOL: "tool"}
IDENTITY = tuple(attribute.field or attribute.name for attribute in catalogue.IDENTITY)


@dataclass(frozen=True)
class Decade:
    """A bucketed label, with the exact number of some evaluations that were counted under it."""

    label: str
    exact: int | None


def fields_of(attributes: Iterable[str]) -> list[str]:
    return [FIELD_OF_ATTRIBUTE.get(name, name) for name in attributes]


def labels_of(point: Point) -> dict[str, Any]:
    return {FIELD_OF_ATTRIBUTE.get(name, name): label for name, label in point.labels.items()}


def point_rows(points: Iterable[Point], evaluations: Sequence[Evaluation], metric: str) -> list[Row]:
    """A row for each point. One with bucketed labels is split by the exact numbers that it counts."""
    by_decades: defaultdict[tuple[str | None, ...], list[Evaluation]] = defaultdict(list)
    for evaluation in evaluations:
        if metric == f"prune.{evaluation.decision}":
            numbers = (getattr(evaluation, name) for name in catalogue.BUCKETED)
            by_decades[tuple(None if n is None else catalogue.decade(n) for n in numbers)].append(evaluation)

    rows: list[Row] = []
    # A point labelled `other` could count any evaluation, so it gets those that the rest leave over.
    for point in sorted(points, key=lambda point: list(point.labels.values()).count(catalogue.OTHER)):
        labels = labels_of(point)
        bucketed = [name for name in catalogue.BUCKETED if isinstance(labels.get(name), str)]
        counts: Counter[tuple[int, ...]] = Counter()
        if bucketed:
            decades, left_over, room = tuple(map(labels.get, catalogue.BUCKETED)), [], point.value
            for evaluation in by_decades[decades]:
                if room and _is_counted_in(labels, evaluation):
                    counts[tuple(getattr(evaluation, name) for name in bucketed)] += 1
                    room -= 1
                else:
                    left_over.append(evaluation)
            by_decades[decades] = left_over
        for exact, count in counts.items():
            split = {name: Decade(labels[name], number) for name, number in zip(bucketed, exact, strict=True)}
            rows.append(labels | split | {"value": count})
        if (rest := point.value - counts.total()) or not counts:
            rows.append(labels | {name: Decade(labels[name], None) for name in bucketed} | {"value": rest})
    return rows


def _is_counted_in(labels: Row, evaluation: Evaluation) -> bool:
    return all(
        label in (_as_label(getattr(evaluation, name)), catalogue.OTHER)
        for name, label in labels.items()
        if name not in catalogue.BUCKETED and hasattr(evaluation, name)
    )


def _as_label(value: str | int | None) -> str | int:
    return value if isinstance(value, int) else shortened(value or catalogue.UNKNOWN)
