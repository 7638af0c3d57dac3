"""Agents with known habits. Each is a real SDK client, attached, that talks to the scripted provider."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from genai_prices import Usage, calc_price
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from otel_prune import OpenTelemetryObserver, PruneConfig, Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler


def reads_on(turn):
    return Reply(calls=[("read", {"page": turn})])


def turns_back(turn):
    """Every fourth call asks again for a page that was read six calls ago."""
    return reads_on(turn - 6 if turn > 6 and turn % 4 == 3 else turn)


def broken_predicate(tool, arguments):
    raise KeyError("path")


@dataclass(frozen=True)
class Habits:
    agent: str | None
    model: str = "gpt-5.5"
    calls: int = 30  # in each conversation
    result_tokens: Callable[[int], int] = lambda turn: 5000
    script: Callable[[int], Reply] = reads_on
    config: dict = field(default_factory=dict)
    policy: str = "threshold"  # its fires are easy to count, and can lose money
    keep: Callable | None = None
    reports_usage: bool = True
    request: dict = field(default_factory=dict)  # more arguments for each call
    instructions: int = 0  # tokens, for a model of OpenAI's
    window: int | None = None  # the host sends only the task and this many of the last turns
    is_marked: bool = True  # it asks Claude to cache
    tenant: str | None = None  # with one, or with a holdout, conversations have names


HEALTHY = Habits("coder")
SHADOW = replace(HEALTHY, config={"mode": "shadow"})  # the same labels as HEALTHY, but for `mode`
LOSING = Habits("support", "gpt-5.6", calls=7)
NEVER_FIRES = Habits("analyst", "claude-opus-5-5", config={"signed_reasoning": "skip"})
REFETCHING = Habits("researcher", script=turns_back)
SILENT = Habits("batch", reports_usage=False)
FAULTY = Habits("triage", calls=5, keep=broken_predicate)
SLIDING = Habits("chat", policy="auto", window=6, result_tokens=lambda turn: 1200)
UNMARKED = Habits("writer", "claude-sonnet-5", calls=12, policy="auto", is_marked=False)
UNPRICED = Habits(None, "house-model", calls=16, result_tokens=lambda turn: 1500)


class Billed(NamedTuple):
    """One call's input as the provider reported it."""

    prompt: int
    cache_read: int
    cache_write: int


def dollars(bills, model):
    usages = (
        Usage(input_tokens=p, cache_read_tokens=read, cache_write_tokens=write) for p, read, write in bills
    )
    return float(sum(calc_price(usage, model).total_price for usage in usages))


class Worker:
    """Holds one conversation after another. Without telemetry providers, it is not pruned at all."""

    def __init__(self, habits, **providers):
        self.habits, self.bills = habits, []
        self._conversations, self._history = count(), []
        self._provider = ScriptedProvider(habits.script)
        self._is_claude = habits.model.startswith("claude")
        self._client = self._provider.anthropic() if self._is_claude else self._provider.openai()
        self._session = self._pruner = None
        if providers:
            pruner = Pruner(PruneConfig(policy=habits.policy, **habits.config), keep=habits.keep, **providers)
            self._pruner = pruner
            if habits.reports_usage:
                self._client = pruner.attach(self._client, agent=habits.agent)
            else:
                self._session = pruner.session(agent=habits.agent)

    def run(self, calls):
        for _ in range(calls):
            turn = len(self._history) // 2
            if not self._history or turn >= self.habits.calls:
                turn, self._ticket = 0, next(self._conversations)
                self._history = [{"role": "user", "content": f"Ticket {self._ticket}. {filler(1000)}"}]
            result = filler(self.habits.result_tokens(turn), self._ticket * 1000 + turn)
            name, is_held = f"{self.habits.agent}-{self._ticket}", "holdout" in self.habits.config
            is_named = self._pruner and (self.habits.tenant or is_held)
            with self._pruner.conversation(name, tenant=self.habits.tenant) if is_named else nullcontext():
                self._history += self._ask_claude(result) if self._is_claude else self._ask_gpt(result)
            if is_named and is_held and turn + 1 == self.habits.calls:
                self._pruner.score(name, self._ticket % 4 > 0, agent=self.habits.agent)
            self._provider.requests.clear()
        return self

    def _ask_gpt(self, result):
        model, messages = self.habits.model, self._history
        if self.habits.window:
            messages = [messages[0], *messages[1:][-2 * self.habits.window :]]
        if self.habits.instructions:
            messages = [{"role": "system", "content": filler(self.habits.instructions)}, *messages]
        if self._session:  # and it forgets to record the usage
            messages = self._session.prepare(messages, model=model).messages
        response = self._client.chat.completions.create(model=model, messages=messages, **self.habits.request)
        details = response.usage.prompt_tokens_details
        self.bills.append(
            Billed(response.usage.prompt_tokens, details.cached_tokens, details.cache_write_tokens or 0)
        )
        message = response.choices[0].message
        return [
            message.to_dict(),
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result},
        ]

    def _ask_claude(self, result):
        response = self._client.messages.create(
            model=self.habits.model,
            max_tokens=99,
            messages=self._history,
            **({"cache_control": {"type": "ephemeral"}} if self.habits.is_marked else {}),
        )
        read, write = response.usage.cache_read_input_tokens, response.usage.cache_creation_input_tokens
        self.bills.append(Billed(response.usage.input_tokens + read + write, read, write))
        answer = {"type": "tool_result", "tool_use_id": response.content[-1].id, "content": result}
        return [
            {"role": "assistant", "content": [block.to_dict() for block in response.content]},
            {"role": "user", "content": [answer]},
        ]


class Exporter:
    """One process's metrics, behind OpenTelemetry's Prometheus exporter."""

    def __init__(self, *other_readers, views=()):
        self.registry = CollectorRegistry()
        reader = PrometheusMetricReader()
        # Older exporters take no registry, and each of these needs its own.
        REGISTRY.unregister(reader._collector)
        self.registry.register(reader._collector)
        self.meter_provider = MeterProvider([reader, *other_readers], shutdown_on_exit=False, views=views)
        self.observer = OpenTelemetryObserver(meter_provider=self.meter_provider)

    def worker(self, habits):
        return Worker(habits, meter_provider=self.meter_provider)

    def scrape(self, job, **target):
        """Each series, named as Prometheus would store it, and its value."""
        series = {}
        for family in text_string_to_metric_families(generate_latest(self.registry).decode()):
            for sample in family.samples:
                labels = sorted({**sample.labels, "job": job, **target}.items())
                named = ",".join(f'{name}="{value}"' for name, value in labels if value)
                series[f"{sample.name}{{{named}}}"] = sample.value
        return series
