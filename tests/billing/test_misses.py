"""Each cause of a cache miss, through a real SDK and against the scripted provider's cache."""

import time

import pytest

from otel_prune.base.advice import CACHE_MISSES
from otel_prune.testing import ScriptedProvider, filler
from tests.billing.test_baseline import Outcomes
from tests.clients.reading import logged
from tests.histories import ROUNDS, say
from tests.loops import reads_for_ever

MODELS = {"chat": "gpt-5.6-sol", "responses": "gpt-5.5", "anthropic": "claude-sonnet-5"}
OTHER_MODELS = {"chat": "gpt-6.1-sol", "responses": "gpt-5.4", "anthropic": "claude-opus-5"}
MARKED = {"cache_control": {"type": "ephemeral"}}


class Agent:
    """Each call adds a result of 1,000 tokens. The provider and the Pruner share a clock."""

    def __init__(self, api, telemetry, monkeypatch, workers=1, **settings):
        self.api, self.model, self.system, self.tool = api, MODELS[api], filler(1500), "read"
        self.provider, self.outcomes, self.caching = ScriptedProvider(reads_for_ever), Outcomes(), MARKED
        self.now, self.rounds, self.history = time.time(), 0, [say("user", "Read.")]
        monkeypatch.setattr(time, "time", lambda: self.now)
        plain = self.provider.anthropic() if api == "anthropic" else self.provider.openai()
        pruners = (telemetry.pruner(observers=[self.outcomes], **settings) for _ in range(workers))
        self.clients = [pruner.attach(plain) for pruner in pruners]

    def pause(self, seconds):
        self.now += seconds
        self.provider.advance(seconds)

    def run(self, calls):
        for _ in range(calls):
            self.send(self.clients[self.rounds % len(self.clients)])
            self.rounds += 1
            self.history += ROUNDS[self.api](f"c{self.rounds}", filler(1000, self.rounds))
        return self

    def send(self, client):
        schema, request = {"type": "object"}, {"model": self.model}
        if self.api == "anthropic":
            request |= {"system": self.system, "tools": [{"name": self.tool, "input_schema": schema}]}
            client.messages.create(**request, **self.caching, max_tokens=9, messages=self.history)
        elif self.api == "responses":
            tools = [{"type": "function", "name": self.tool, "parameters": schema}]
            client.responses.create(**request, instructions=self.system, tools=tools, input=self.history)
        else:
            tools = [{"type": "function", "function": {"name": self.tool, "parameters": schema}}]
            messages = [say("system", self.system), *self.history]
            client.chat.completions.create(**request, tools=tools, messages=messages)

    @property
    def causes(self):
        return [outcome.cache_miss and outcome.cache_miss.cause for outcome in self.outcomes]

    def assert_last_miss_is_the_providers(self):
        """All but the newest round was sent before."""
        first, second, *_, last = self.provider.requests
        missed = last.prompt_tokens - (second.prompt_tokens - first.prompt_tokens) - last.cache_read_tokens
        assert self.outcomes[-1].cache_miss.tokens == pytest.approx(missed, rel=0.03)


def slide_window(agent):
    agent.history = [say("user", "Read on."), *agent.history[3:]]


CHANGES = {
    "expired": lambda agent: agent.pause(25 * 3600),
    "instructions_changed": lambda agent: setattr(agent, "system", "It is noon. " + agent.system),
    "tools_changed": lambda agent: setattr(agent, "tool", "peruse"),
    "history_changed": slide_window,
    "model_changed": lambda agent: setattr(agent, "model", OTHER_MODELS[agent.api]),
    "unknown": lambda agent: agent.provider.expire_cache(),
}


@pytest.mark.parametrize("settings", [{}, {"mode": "shadow"}, {"holdout": 1.0}], ids=str)
@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize("cause", CHANGES)
def test_a_miss_has_its_cause_and_its_tokens(telemetry, monkeypatch, cause, api, settings):
    agent = Agent(api, telemetry, monkeypatch, **settings).run(6)
    CHANGES[cause](agent)
    agent.run(1).assert_last_miss_is_the_providers()
    assert agent.run(1).causes == [None] * 6 + [cause, None]

    miss, span = agent.outcomes[6].cache_miss, telemetry.spans("prune.post_request")[6].attributes
    assert (span["cache_miss"], span["cache_miss_tokens"], span["cache_miss_cost"]) == miss[:3]
    names = (f"prune.cache_miss.{name}" for name in ("tokens", "cost", "units"))
    assert tuple(telemetry.total(name, cause=cause) for name in names) == miss[1:]
    if cause != "model_changed":
        assert miss.units == pytest.approx(
            miss.tokens * ((1 if api == "responses" else 1.25) - 0.1), rel=0.01
        )


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("api", MODELS)
def test_only_a_fire_that_is_made_misses(telemetry, monkeypatch, api, workers):
    agent = Agent(api, telemetry, monkeypatch, workers, policy="threshold")
    while "fire" not in telemetry.outcomes:
        agent.run(1)
    agent.assert_last_miss_is_the_providers()
    assert agent.causes == [None] * (agent.rounds - 1) + ["fire"]
    shadow = Agent(api, telemetry, monkeypatch, workers, policy="threshold", mode="shadow")
    assert set(shadow.run(agent.rounds).causes) == {None}


def test_a_pause_that_this_worker_did_not_see_is_unknown(telemetry, monkeypatch):
    agent = Agent("anthropic", telemetry, monkeypatch, workers=2).run(6)
    agent.pause(600)
    assert agent.run(1).causes[-1] == "unknown"


def test_a_fire_is_the_cause_while_two_models_take_turns(telemetry, monkeypatch):
    agent = Agent("chat", telemetry, monkeypatch, policy="threshold")
    while "fire" not in telemetry.outcomes[:-1]:
        agent.model = (MODELS, OTHER_MODELS)[agent.rounds % 2]["chat"]
        agent.run(1)
    assert [cause for cause in agent.causes if cause] == ["model_changed", "fire", "fire"]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_a_marker_on_a_changing_reminder_misses_with_or_without_a_fire(telemetry, monkeypatch, api):
    agent = Agent(api, telemetry, monkeypatch)
    for call in range(20):
        agent.history.append(say("user", f"It is {call} o'clock."))
        agent.run(1).history.pop(-3)
    assert "fire" in telemetry.outcomes
    assert set(agent.causes[1:]) == {"history_changed"}
    for outcome in agent.outcomes[1:]:
        whole = outcome.prompt_tokens + outcome.omitted_tokens
        assert outcome.unpruned_units == pytest.approx(whole * 1.25, rel=0.15)


@pytest.mark.parametrize("caching", [{}, MARKED], ids=["unmarked", "marked"])
def test_a_turn_that_the_worker_wrote_was_never_sent_and_so_is_no_miss(telemetry, monkeypatch, caching):
    agent = Agent("anthropic", telemetry, monkeypatch)
    agent.system, agent.caching = "Be brief.", caching
    for job in range(3):
        agent.history = [say("user", filler(5000, job)), say("assistant", "Read."), say("user", "Sum up.")]
        agent.run(1)
    assert agent.causes == [None] * 3


@pytest.mark.parametrize(("workers", "cause"), [(1, "history_changed"), (4, "unknown")])
def test_a_window_that_slides_over_a_chat_without_tools_misses(telemetry, monkeypatch, workers, cause):
    agent = Agent("chat", telemetry, monkeypatch, workers)
    chat = [say(("user", "assistant")[n % 2], filler(500, n)) for n in range(21)]
    for start in range(0, 8, 2):
        agent.history = chat[start : start + 11]
        agent.run(1)
    assert agent.causes[1:] == [cause] * 3


def test_a_claude_caller_with_no_marker_is_told_once(telemetry, monkeypatch, caplog):
    agent = Agent("anthropic", telemetry, monkeypatch)
    agent.caching = {}
    agent.run(6).assert_last_miss_is_the_providers()
    assert agent.causes == [None] + ["not_cached"] * 5
    assert [CACHE_MISSES["not_cached"].do in line for line in logged(caplog)] == [True]


@pytest.mark.parametrize(("pause", "pays"), [(0, False), (600, True), (7200, False)])
def test_the_one_hour_cache_is_priced_as_the_provider_would_bill_it(telemetry, monkeypatch, pause, pays):
    def paid(ttl):
        agent = Agent("anthropic", telemetry, monkeypatch, mode="shadow")
        agent.caching = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
        for _ in range(4):
            agent.run(3).pause(pause)
        return sum(outcome.unpruned_units for outcome in agent.outcomes)

    gain = paid("5m") - paid("1h")
    saved, added = (telemetry.total("prune.long_cache", kind=kind) for kind in ("saved", "added"))
    assert (saved - added, saved > added) == (pytest.approx(gain, rel=0.01), pays)
