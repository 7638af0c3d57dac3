"""Evaluations and outcomes as OpenTelemetry spans and metrics."""

import time
from collections.abc import Iterable, Iterator

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Link, TracerProvider

from otel_prune.base.config import MetricDimensions
from otel_prune.base.reports import Evaluation, Outcome, ReportedMode, Score
from otel_prune.telemetry import catalogue
from otel_prune.telemetry.exits import secure_report
from otel_prune.telemetry.labels import CappedNames, LabelCaps, Labels, Point
from otel_prune.telemetry.sink import Sink, mirrors
from otel_prune.telemetry.spans import evaluation_attributes, outcome_attributes
from otel_prune.telemetry.task_groups import TaskGroups


class OpenTelemetryObserver:
    """Reports to OpenTelemetry. Every Pruner has one, and a worker with its own engine can use one alone."""

    def __init__(
        self,
        *,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        metric_dimensions: MetricDimensions = "bucketed",
    ) -> None:
        if metric_dimensions not in ("bucketed", "exact"):
            raise ValueError(f'metric_dimensions must be "bucketed" or "exact", not {metric_dimensions!r}')
        self._sink = Sink(tracer_provider, meter_provider)
        # What its counters are written to, as far as that can be told now.
        self._meters: object = meter_provider or (mirrors[-1] if mirrors else OpenTelemetryObserver)
        self._is_exact = metric_dimensions == "exact"
        self._caps = LabelCaps()
        self._stages = CappedNames()
        self._task_agents = CappedNames()
        self._task_groups = TaskGroups(self._task_agents)

    def on_evaluation(self, evaluation: Evaluation, duration: float = 0.0, /) -> None:
        if not self._is_heard():
            return
        points = self._evaluation_points(evaluation, duration)
        is_fire = evaluation.decision == "fire"
        kind = catalogue.FIRE_SPAN if is_fire else catalogue.SKIP_SPAN
        # Given at the start, so that samplers see them.
        attributes = evaluation_attributes(evaluation, kind)
        start_time = time.time_ns() - int(duration * 1e9)
        for sink in (*mirrors, self._sink):
            try:
                _measure(sink, points)
            finally:
                span = sink.tracer.start_span(kind.name, attributes=attributes, start_time=start_time)
                if is_fire:
                    sink.fire_spans[evaluation] = span.get_span_context()
                span.end()
        secure_report()

    def on_outcome(self, outcome: Outcome, /) -> None:
        if not self._is_heard():
            return
        points, evaluation = self._outcome_points(outcome), outcome.evaluation
        attributes = outcome_attributes(outcome)
        for sink in (*mirrors, self._sink):
            _measure(sink, points)
            fire = sink.fire_spans.pop(evaluation, None) if evaluation.decision == "fire" else None
            links = [Link(fire)] if fire and fire.is_valid else None
            sink.tracer.start_span(catalogue.POST_REQUEST_SPAN.name, attributes=attributes, links=links).end()
        secure_report()

    def _is_heard(self) -> bool:
        return self._sink.is_heard() or bool(mirrors)

    def _was_heard(self) -> bool:
        """The same as at the last evaluation, without looking for a provider again."""
        return self._sink.has_providers or bool(mirrors)

    def _on_error(self, stage: str, mode: ReportedMode) -> None:
        labels: Labels = {"mode": mode, "stage": self._stages.label(stage)}
        self._report([(catalogue.ERRORS, 1, labels)])

    def _on_score(self, score: Score) -> None:
        labels: Labels = {catalogue.AGENT.name: self._task_agents.label(score.agent), "mode": score.mode}
        self._report([(catalogue.SCORE, score.value, labels), *self._task_groups.of_score(score)])

    def _report(self, points: list[Point]) -> None:
        for sink in (*mirrors, self._sink):
            _measure(sink, points)
        secure_report()

    def _evaluation_points(self, evaluation: Evaluation, duration: float) -> list[Point]:
        identity = self._caps.identity(evaluation)
        dimensions: Labels = {"protected_tokens": evaluation.protected_tokens}
        for name in catalogue.BUCKETED:
            if (value := getattr(evaluation, name)) is not None:
                dimensions[name] = value if self._is_exact else catalogue.decade(value)
        decided = identity | {"decision": evaluation.decision}
        why: Labels = {"estimate_source": evaluation.estimate_source}
        counter = catalogue.FIRE
        if evaluation.decision == "skip":
            why["reason"] = evaluation.reason or catalogue.UNKNOWN
            counter, dimensions = catalogue.SKIP, dimensions | why

        labels = identity | dimensions if self._is_exact else self._caps.dimensioned(identity, dimensions)
        points: list[Point] = [
            (counter, 1, labels),
            (catalogue.EVALUATIONS, 1, decided | why),
            (catalogue.DURATION, duration, identity),
        ]
        if evaluation.protected_start_index is not None:
            points += (
                (catalogue.PROTECTED_START_INDEX, evaluation.protected_start_index, identity),
                (catalogue.TAIL_TOKENS, evaluation.tail_tokens, identity),
                (catalogue.CANDIDATE_COUNT, evaluation.candidate_count, identity),
            )
        if evaluation.candidate_count:
            threshold = self._caps.threshold(evaluation.min_savings)
            points.append((catalogue.SAVINGS, evaluation.estimated_savings, decided | threshold))
        if evaluation.refetch_count:
            points.append((catalogue.REFETCH, evaluation.refetch_count, identity))
        if evaluation.missed_calls:
            points.append((catalogue.MISSED_CALLS, evaluation.missed_calls, identity))
        for tokens in evaluation.tool_tokens:
            points += self._tool_points(identity, tokens.tool, added=tokens.added, refetched=tokens.refetched)
        points += self._task_groups.of_evaluation(evaluation)
        return points

    def _outcome_points(self, outcome: Outcome) -> list[Point]:
        identity = self._caps.identity(outcome.evaluation)
        points: list[Point] = []
        if outcome.prompt_tokens:  # unknown after a hosted tool whose passes are only summed
            points.append((catalogue.CONTEXT, outcome.prompt_tokens, identity))
        counts = (
            outcome.uncached_tokens,
            outcome.cache_read_tokens,
            outcome.cache_write_tokens,
            outcome.omitted_tokens,
        )
        for kind, count in zip(catalogue.TOKEN_KINDS, counts, strict=True):
            if count:
                points.append((catalogue.TOKENS, count, identity | {"kind": kind}))
        payer = self._caps.with_tenant(identity, outcome.evaluation.tenant)
        costs = outcome.pruned_cost, outcome.unpruned_cost, outcome.compacted_cost
        units = outcome.pruned_units, outcome.unpruned_units, outcome.compacted_units
        for scenario, cost, amount in zip(catalogue.SCENARIOS, costs, units, strict=True):
            if cost is not None and None not in costs:
                points.append((catalogue.COST, cost, payer | {"scenario": scenario}))
            if any(units):
                points.append((catalogue.UNITS, amount, identity | {"scenario": scenario}))
        if miss := outcome.cache_miss:
            by_cause = identity | {"cause": miss.cause}
            points += (
                (catalogue.MISS_TOKENS, miss.tokens, by_cause),
                (catalogue.MISS_UNITS, miss.units, by_cause),
            )
            if miss.cost is not None:
                points.append((catalogue.MISS_COST, miss.cost, by_cause))
        for kind, amount in outcome.long_cache._asdict().items() if outcome.long_cache else ():
            if amount:
                points.append((catalogue.LONG_CACHE, amount, identity | {"kind": kind}))
        if outcome.past_limit:
            points.append((catalogue.PAST_LIMIT, 1, identity))
        if outcome.prompt_parts:
            by_part = outcome.prompt_parts._asdict().items()
            points += [
                (catalogue.PROMPT_TOKENS, count, identity | {"part": part})
                for part, count in by_part
                if count
            ]
        for unused in outcome.unused_tools:
            points += self._tool_points(identity, unused.tool, unused=unused.tokens)
        # The tools share what was recorded, so that they never claim more than was really left out.
        by_tool = outcome.evaluation.tool_tokens
        if planned := sum(tokens.omitted for tokens in by_tool):
            for tokens in by_tool:
                omitted = tokens.omitted * outcome.omitted_tokens // planned
                points += self._tool_points(identity, tokens.tool, omitted=omitted)
        points += self._task_groups.of_outcome(outcome)
        return points

    def _tool_points(self, identity: Labels, tool: str, **counts: int) -> Iterator[Point]:
        for kind, count in counts.items():
            if count:
                yield catalogue.TOOL_TOKENS, count, self._caps.with_tool(identity, tool) | {"kind": kind}


def _measure(sink: Sink, points: Iterable[Point]) -> None:
    measure = sink.measure
    for instrument, value, labels in points:
        measure[instrument.name](value, labels)
