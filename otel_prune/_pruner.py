"""The entry point."""

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self, SupportsFloat, TypedDict, TypeVar, Unpack

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import TracerProvider

from otel_prune._session import Session
from otel_prune.base.config import ConfigError, PruneConfig
from otel_prune.base.log import Warnings
from otel_prune.base.manifest import resolve
from otel_prune.base.reports import Observer, ReportedMode, Score
from otel_prune.calls.pipeline import Host, Names, Pipeline, current_names
from otel_prune.calls.switch import Enabled
from otel_prune.clients.attach import attach
from otel_prune.core.clearing import Keep, Summarize
from otel_prune.core.planner import Planner
from otel_prune.core.sizes import SavingsEstimator, TokenEstimator
from otel_prune.providers.prices import load_prices
from otel_prune.telemetry.observer import OpenTelemetryObserver

Client = TypeVar("Client")


class _Options(TypedDict, total=False):
    enabled: Enabled | None
    keep: Keep | None
    summarize: Summarize | None
    token_estimator: TokenEstimator | None
    savings_estimator: SavingsEstimator | None
    observers: Iterable[Observer]
    tracer_provider: TracerProvider | None
    meter_provider: MeterProvider | None


class Pruner:
    """Prunes any number of conversations, from any number of threads and tasks. Make one at start-up.

    Args:
        config: The fields that are set here win over `OTEL_PRUNE_*` variables, except `OTEL_PRUNE_MODE=off`.
        enabled: `enabled(agent, model)` is asked at every call. False is `mode="off"` for that call.
        keep: `keep(tool, arguments)` is true for a result that must never be cleared.
        summarize: `summarize(tool, arguments, content)` gives a cleared result's placeholder. It runs at
            every call, so it must be quick and give the same text each time.
        token_estimator: `token_estimator(messages, index)` gives the tokens before that index, or None.
        savings_estimator: `savings_estimator(messages, indexes)` gives the tokens that clearing would save.
        observers: Told of every evaluation and outcome, as OpenTelemetry is.
        tracer_provider: The global one by default.
        meter_provider: The global one by default.
    """

    def __init__(
        self,
        config: PruneConfig | None = None,
        *,
        enabled: Enabled | None = None,
        keep: Keep | None = None,
        summarize: Summarize | None = None,
        token_estimator: TokenEstimator | None = None,
        savings_estimator: SavingsEstimator | None = None,
        observers: Iterable[Observer] = (),
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        if config is not None and not isinstance(config, PruneConfig):
            raise TypeError(
                f"config must be a PruneConfig, not {type(config).__name__}; see also from_manifest"
            )
        observers = tuple(observers)
        _check_hooks(
            observers,
            enabled=enabled,
            keep=keep,
            summarize=summarize,
            token_estimator=token_estimator,
            savings_estimator=savings_estimator,
        )
        config = resolve((), config).config
        if config.mode != "off":
            load_prices()
        telemetry = OpenTelemetryObserver(
            tracer_provider=tracer_provider,
            meter_provider=meter_provider,
            metric_dimensions=config.metric_dimensions,
        )
        self._telemetry = telemetry
        warnings = Warnings(partial(telemetry._on_error, mode=config.mode))
        planner = Planner(
            config,
            warnings,
            keep=keep,
            summarize=summarize,
            token_estimator=token_estimator,
            savings_estimator=savings_estimator,
        )
        self._pipeline = Pipeline(config, planner, warnings, telemetry, observers, enabled)

    @classmethod
    def from_manifest(
        cls, *paths: str | os.PathLike[str], config: PruneConfig | None = None, **options: Unpack[_Options]
    ) -> Self:
        """Settings from TOML manifests, later ones winning, then the environment, then `config`."""
        return cls(resolve(paths, config).config, **options)

    @property
    def config(self) -> PruneConfig:
        """The settings in force."""
        return self._pipeline.config

    def attach(self, client: Client, *, agent: str | None = None) -> Client:
        """A copy of the client that prunes. The one passed in is untouched.

        It takes an `openai`, `anthropic`, boto3 `bedrock-runtime` or `google-genai` client, or a LangChain
        chat model.
        """
        attached: Client = attach(client, host_of(self, agent))
        return attached

    def session(
        self, conversation_id: str | None = None, *, agent: str | None = None, tenant: str | None = None
    ) -> Session:
        """A session, for a worker that makes its calls itself. Without an id, histories tell tasks apart."""
        return Session(self._pipeline, Names(_label(conversation_id), _label(tenant)), _label(agent))

    def arm(self, conversation_id: str) -> ReportedMode:
        """A named task's arm: "active" or "holdout". In shadow mode, or when off, it is that mode.

        Any process with the workers' `mode` and `holdout` may ask, before or after the task.

        Raises:
            ConfigError: `holdout` is not set, and this process made no call of the task.
        """
        name, holdout = _name(conversation_id), self._pipeline.holdout
        is_share_unknown = self.config.mode == "active" and "holdout" not in self.config.model_fields_set
        if is_share_unknown and holdout.named_tasks.find(name) is None:
            raise ConfigError(
                "cannot tell this task's arm: this process made none of its calls, and holdout is not set. "
                "Set holdout (OTEL_PRUNE_HOLDOUT) to the workers' share, or to 0 if they hold nothing out"
            )
        return holdout.arm_of(name).mode

    def score(self, conversation_id: str, value: bool | float, *, agent: str | None = None) -> None:
        """Report how well a task went, once: a bool, or a number from 0 to 1.

        It is filed under the arm that this Pruner's `mode` and `holdout` give the task. `agent` is by default
        that of the task's first call, if this process or Redis knows it.
        """
        if not isinstance(value, SupportsFloat):
            raise TypeError(f"a score must be a bool or a number from 0 to 1, not {type(value).__name__}")
        if not 0 <= (number := float(value)) <= 1:
            raise ValueError(f"a score must be from 0 to 1, not {number}")
        mode, group = self._pipeline.holdout.arm_of(_name(conversation_id))
        try:
            if mode != "off":
                agent = _label(agent) or self._pipeline.holdout.agent_of(str(conversation_id))
                self._telemetry._on_score(Score(number, mode, agent, group))
        except Exception as error:
            self._pipeline.warnings.failure("an observer", error)

    @contextmanager
    def conversation(self, conversation_id: str | None, *, tenant: str | None = None) -> Iterator[None]:
        """Name the conversation of the calls in this block, and in tasks that it starts.

        `tenant` is whom they are made for. By default it is that of the block around this one.
        """
        previous = current_names.get({})
        tenant = _label(tenant) or previous.get(self._pipeline, Names()).tenant
        current_names.set({**previous, self._pipeline: Names(_label(conversation_id), tenant)})
        try:
            yield
        finally:
            current_names.set(previous)  # a token would fail in a generator that another task closes


def host_of(pruner: Pruner, agent: str | None) -> Host:
    if not isinstance(pruner, Pruner):
        raise TypeError(f"pruner must be a Pruner, not {type(pruner).__name__}")
    return Host(pruner._pipeline, _label(agent))


def _name(conversation_id: object) -> str:
    if conversation_id is None:
        raise TypeError("a task needs its conversation's name to have a score, or to tell its arm")
    return str(conversation_id)


def _label(value: object) -> str | None:
    return None if value is None else str(value)


def _check_hooks(observers: Iterable[object], **callbacks: object) -> None:
    for name, callback in callbacks.items():
        if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
            raise TypeError(f"{name} must be a plain function, not {callback!r:.60}")
    for observer in observers:
        if not all(callable(getattr(observer, method, None)) for method in ("on_evaluation", "on_outcome")):
            raise TypeError(
                f"an observer needs on_evaluation and on_outcome methods, and {observer!r:.60} lacks one"
            )
