"""Sending the task: whole in shadow mode, once more as a stream, and pruned."""

import json
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider

from otel_prune import Evaluation, Outcome, PruneConfig, Pruner
from otel_prune.providers.prices import Tariff, tariff_at
from otel_prune.tools.probe.endpoint import REPLY_TOKENS, CallError, Exchange, ProbedServer, ProbeError
from otel_prune.tools.probe.task import CALLS, SETTINGS, Json, MadeUpTask

# The task's plain English takes four to five bytes a token, and a provider adds words of its own on tools.
_FEWEST_BYTES_A_TOKEN = 3
_MOST_ADDED_TOKENS = 500


class Budget(NamedTuple):
    """The most that a probe spends: with nothing pruned, and every token written to the cache."""

    requests: int
    input_tokens: int
    output_tokens: int
    usd: float | None


class SentCall(NamedTuple):
    """One call of the task: its HTTP exchanges, and what the Pruner reported."""

    request: Json  # as the worker made it
    exchanges: list[Exchange]
    evaluation: Evaluation
    outcome: Outcome | None

    @property
    def served(self) -> Exchange:
        return self.exchanges[-1]


@dataclass
class Observations:
    whole: list[SentCall] = field(default_factory=list)
    streamed: SentCall | CallError | None = None  # the last whole call again
    pruned: list[SentCall] = field(default_factory=list)
    pruned_error: CallError | None = None  # what ended the pruned run early

    @property
    def calls(self) -> list[SentCall]:
        return [*self.whole, *([self.streamed] if isinstance(self.streamed, SentCall) else []), *self.pruned]


class _LastReports:
    """An observer that holds what the Pruner said of the latest call."""

    evaluation: Evaluation
    outcome: Outcome | None = None

    def on_evaluation(self, evaluation: Evaluation, duration: float, /) -> None:
        self.evaluation, self.outcome = evaluation, None

    def on_outcome(self, outcome: Outcome, /) -> None:
        self.outcome = outcome


class Probe:
    def __init__(self, endpoint: ProbedServer, model: str, config: PruneConfig) -> None:
        self.endpoint, self.model, self.config = endpoint, model, config
        self._reports = _LastReports()
        self._shadow, self._active = self._pruner(mode="shadow"), self._pruner(mode="active")
        if self._active.config.mode == "off":
            raise ProbeError("OTEL_PRUNE_MODE=off would leave nothing to probe. Unset it for this command")
        self.budget = self._budget()
        self._tokens_spent = 0

    def tariff(self, model: str) -> Tariff:
        endpoint = self.endpoint
        return tariff_at(endpoint.provider, model, self.config.cache, time.time(), endpoint.base_url)

    def run(self) -> Observations:
        """Send every call. Raises ProbeError if the endpoint fails one that we did not change."""
        seen = Observations()
        task = MadeUpTask(self.endpoint.api, self.model)
        for steps_done in range(CALLS):
            try:
                seen.whole.append(self._call(self._shadow, task.request(steps_done)))
            except CallError as error:
                if not steps_done:
                    raise
                raise ProbeError(f"call {steps_done + 1} failed, with nothing pruned: {error}") from None
            if not seen.whole[-1].outcome:
                return seen  # nothing more can be learnt, so nothing more is spent
        try:
            seen.streamed = self._stream(seen.whole[-1].request)
        except CallError as error:
            seen.streamed = error
        task = MadeUpTask(self.endpoint.api, self.model)
        try:
            for steps_done in range(CALLS):
                seen.pruned.append(self._call(self._active, task.request(steps_done)))
        except CallError as error:
            seen.pruned_error = error
        return seen

    def _stream(self, request: Json) -> SentCall:
        """A worker asks Chat Completions for a stream's usage, and goes without if that is refused."""
        never_fires = self._pruner(mode="active", min_savings=10**9)
        if self.endpoint.api == "chat":
            try:
                return self._call(
                    never_fires, request | {"stream_options": {"include_usage": True}}, stream=True
                )
            except CallError as error:
                if not error.is_invalid:
                    raise
        return self._call(never_fires, request, stream=True)

    def _call(self, pruner: Pruner, request: Json, *, stream: bool = False) -> SentCall:
        if self._tokens_spent + _most_tokens(request) > self.budget.input_tokens:
            raise ProbeError(
                f"stopped: the endpoint has counted {self._tokens_spent:,} input tokens so far, "
                f"and the next call could pass the {self.budget.input_tokens:,} that were stated"
            )
        exchanges = self.endpoint.send(pruner, request, stream=stream)
        outcome = self._reports.outcome
        self._tokens_spent += outcome.prompt_tokens if outcome else 0
        return SentCall(request, exchanges, self._reports.evaluation, outcome)

    def _pruner(self, **settings: object) -> Pruner:
        """A Pruner with the user's settings, except those that time the fires or share state."""
        ours = {**SETTINGS, "policy": "threshold", "holdout": 0.0, "store": "memory", "context_limit": 10**9}
        return Pruner(
            PruneConfig(**{**dict(self.config), **ours, **settings}),
            observers=[self._reports],
            tracer_provider=NoOpTracerProvider(),
            meter_provider=NoOpMeterProvider(),
        )

    def _budget(self) -> Budget:
        task, tariff = MadeUpTask(self.endpoint.api, self.model), self.tariff(self.model)
        sizes = [_most_tokens(task.request(steps_done)) for steps_done in range(CALLS)]
        sizes = [*sizes, sizes[-1], *sizes]
        tokens, output = sum(sizes), REPLY_TOKENS * len(sizes)
        usd = tariff.usd(tokens * max(1.0, tariff.write), max(sizes))
        return Budget(len(sizes), tokens, output, usd and usd + tariff.output_usd(output, max(sizes)))


def _most_tokens(request: Json) -> int:
    return len(json.dumps(request)) // _FEWEST_BYTES_A_TOKEN + _MOST_ADDED_TOKENS
