"""Each agent runs twice, plain and attached. The saving that we report is never more than the true one."""

import json
import random
from dataclasses import dataclass, replace
from itertools import takewhile

import genai_prices
import httpx2
import openai
import pytest
from openai.types import CompletionUsage

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import ScriptedProvider, filler
from tests.histories import Worker, count_tokens, say
from tests.loops import Loop, reads_for_ever
from tests.replay.conftest import replay, replay_json  # noqa: F401

CLAUDE = "claude-sonnet-5"


class Outcomes(list):
    """An observer."""

    on_outcome = list.append

    def on_evaluation(self, evaluation, duration):
        pass

    def cost(self, side):
        return sum(getattr(outcome, f"{side}_cost") for outcome in self)

    @property
    def saving(self):
        return self.cost("unpruned") - self.cost("pruned")


@dataclass
class Agent:
    """A task, and what its host and its gateway do."""

    model: str = "gpt-5.5"
    calls: int = 14
    tokens: int = 3000  # of a result, on average
    opening: int = 1500
    words: int = 0  # the tokens that a person adds after each result, which are never cleared
    window: int | None = None
    compacts_at: int | None = None
    counts_history: bool = False  # to decide on that, and not the last prompt's usage
    edit: dict | None = None
    strips: str = ""  # the cache's "figures" alone, or "all" but the prompt's size
    searches: float = 0  # the share of calls in which a hosted tool makes a second pass
    workers: int = 1  # that share nothing; 0 for a new one at each call
    density: float = 1  # tokens for every four bytes
    reasoning: int = 0  # the tokens of each reply that stay in the prompt, and that its message does not show
    seed: int = 0

    def run(self, make_pruner=None):
        """The input cost of the task, by genai-prices and the provider's records."""
        provider = ScriptedProvider(reads_for_ever, context_window=self.window)
        self.requests, self.passes, self.upstream = provider.requests, [], provider.http_client()
        self.log = []
        self.random, loop = random.Random(self.seed), self._loop(provider, make_pruner)
        for _ in range(self.calls):
            try:
                response = loop.call()
            except openai.BadRequestError:
                self._compact(loop)
                response = loop.call()
            loop.tokens = round(self.tokens * self.random.uniform(0.5, 1.5))
            loop.answer(response)
            if self.words:
                loop.history.append(say("user", filler(self.words, len(loop.history))))
            size = len(str(loop.history)) / 4 if self.counts_history else self.requests[-1].prompt_tokens
            if self.compacts_at and size > self.compacts_at:
                self._compact(loop)
        prices = (genai_prices.calc_price(genai_prices.Usage(**usage), self.model) for usage in self.passes)
        return float(sum(price.input_price for price in prices))

    def attached(self, **settings):
        """What a Pruner reports of the task, and what it really cost."""
        outcomes = Outcomes()
        config = PruneConfig(**settings, store="memory" if self.workers else "none")
        return outcomes, self.run(lambda: Pruner(config, observers=[outcomes]))

    def _compact(self, loop):
        loop.history[1:] = [say("user", f"So far: {filler(300, len(self.passes))}")]

    def _loop(self, provider, make_pruner):
        is_claude, choose = self.model == CLAUDE, random.Random(self.seed).choice
        http_client = httpx2.Client(transport=httpx2.MockTransport(self._gateway))
        plain = (provider.anthropic if is_claude else provider.openai)(http_client=http_client)
        clients = [make_pruner().attach(plain.copy()) for _ in range(self.workers if make_pruner else 0)]

        def send(**request):
            client = (
                choose(clients) if clients else make_pruner().attach(plain.copy()) if make_pruner else plain
            )
            return (client.beta.messages if is_claude else client.responses).create(**request)

        options = {"model": self.model, "opening": filler(self.opening, self.seed)}
        if not is_claude:
            return Loop("responses", send, **options)
        if self.edit:
            edits = {"edits": [{"type": "clear_tool_uses_20250919", **self.edit}]}
            options |= {"context_management": edits, "betas": ["context-management-2025-06-27"]}
        return Loop("anthropic", send, cache_control={"type": "ephemeral"}, **options)

    def _gateway(self, request):
        response = self.upstream.send(request)
        if response.status_code != 200:
            return response
        body, seen = response.json(), self.requests[-1]
        usage, size, read = body["usage"], seen.prompt_tokens, seen.cache_read_tokens
        if self.density != 1 or self.reasoning:
            items, before = seen.body["input"], self.requests[-2].body["input"] if self.passes else []
            shared = [
                item
                for item, _ in takewhile(lambda pair: pair[0] == pair[1], zip(items, before, strict=False))
            ]
            size, read = self._tokens(size, items), self._tokens(read, shared)
            usage |= {"input_tokens": size, "input_tokens_details": {"cached_tokens": read}}
            usage["output_tokens"] += self.reasoning
        self.passes.append(
            {"input_tokens": size, "cache_read_tokens": read, "cache_write_tokens": seen.cache_write_tokens}
        )
        if self.random.random() < self.searches:
            self._search(body, size)
        if self.strips:
            tokens = size if self.strips == "all" else usage["input_tokens"] or 3
            body["usage"] = {"input_tokens": tokens, "output_tokens": usage["output_tokens"]}
        self.log.append({"request": seen.body, "response": body})
        return httpx2.Response(200, json=body)

    def _tokens(self, counted, items):
        replies = sum(item.get("type") == "function_call" for item in items)
        return round(counted * self.density) + self.reasoning * replies

    def _search(self, body, size):
        """A second pass reads the prompt from the cache, and 4,000 tokens that the tool found."""
        usage = body["usage"]
        self.passes.append({"input_tokens": size + 4000, "cache_read_tokens": size})
        if self.model == CLAUDE:
            usage["input_tokens"] += 4000
            usage["cache_read_input_tokens"] += size
            body["content"][:0] = [
                {"type": "mcp_tool_use", "id": "m1", "name": "find", "server_name": "docs", "input": {}},
                {"type": "mcp_tool_result", "tool_use_id": "m1", "content": "None.", "is_error": False},
            ]
        else:
            usage["input_tokens"] += size + 4000
            usage["input_tokens_details"]["cached_tokens"] += size
            body["output"].insert(0, {"type": "web_search_call", "id": "ws_1", "status": "completed"})


def clearing(trigger=30_000, keep=3, unit="input_tokens", **more):
    """An agent with a `clear_tool_uses` edit of its own."""
    edit = {"trigger": {"type": unit, "value": trigger}, "keep": {"type": "tool_uses", "value": keep}}
    return Agent(CLAUDE, calls=18, edit=edit | more)


COMPACTING = Agent(calls=22, compacts_at=25_000)
MODELLED_IN_FULL = {
    "stripped": Agent(strips="all"),
    "stripped, with breakpoints": Agent("gpt-5.6", strips="all"),
    "stripped on Claude": Agent(CLAUDE, strips="all"),
    "only Claude's uncached tokens": Agent(CLAUDE, strips="figures"),
    "clears": clearing(),
    "clears all": clearing(20_000, keep=0),
    "clears other tools": clearing(exclude_tools=["read"]),
    "searches": Agent(searches=0.4),
    "always searches": Agent("gpt-5.6", searches=1),
    "searches on Claude": Agent(CLAUDE, searches=0.4),
}
AGENTS = {
    **MODELLED_IN_FULL,
    "a window": Agent("gpt-4o", calls=12, tokens=16_000, window=128_000),
    "compacts": COMPACTING,
    "compacts by its own count": replace(COMPACTING, model=CLAUDE, counts_history=True),
    "compacts, with much that stays": replace(COMPACTING, model="gpt-5.6", words=1500, compacts_at=40_000),
    "clears early": clearing(10_000, keep=1),
    "clears by count": clearing(8, unit="tool_uses"),
    "clears in bulk": clearing(clear_at_least={"type": "input_tokens", "value": 30_000}),
    "clears inputs": clearing(clear_tool_inputs=True),
    "four workers, sparse text": Agent(calls=24, workers=4, density=0.7),
    "four workers, dense text": Agent(calls=24, workers=4, density=1.4),
    "four workers, hidden reasoning": Agent(calls=24, workers=4, reasoning=1000),
    "four workers that clear": replace(clearing(), workers=4),
    "one call a process": Agent("gpt-5.6", workers=0),
    "one call a process, sparse text": Agent(calls=24, workers=0, density=0.7),
    "one call a process, hidden reasoning": Agent(calls=24, workers=0, reasoning=1000),
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(AGENTS)))
def test_the_reported_saving_is_never_more_than_the_true_one(seed, name):
    agent = replace(AGENTS[name], seed=seed)
    settings = {"policy": ("threshold", "auto")[seed % 2], "context_limit": agent.compacts_at}
    unpruned = agent.run()
    active, pruned = agent.attached(**settings)
    assert any(outcome.evaluation.decision == "fire" for outcome in active)
    reports = [active]
    # Shadow mode cannot tell that pruning would have put off a compaction which goes by usage.
    if agent.counts_history or not (agent.compacts_at or agent.window):
        reports.append(agent.attached(mode="shadow", **settings)[0])
    for outcomes in reports:
        assert outcomes.saving <= unpruned - pruned + 0.03 * unpruned
        assert name not in MODELLED_IN_FULL or outcomes.saving >= unpruned - pruned - 0.05 * unpruned
    assert active.cost("pruned") == pytest.approx(pruned, rel=0.05 if agent.strips else 1e-6)


@pytest.mark.parametrize("name", ["clears", "stripped"])
def test_replay_has_the_same_baseline(tmp_path, replay_json, name):  # noqa: F811
    agent, log = replace(AGENTS[name]), tmp_path / "requests.jsonl"
    unpruned = agent.run()
    log.write_text("\n".join(map(json.dumps, agent.log)))
    _, pruned = agent.attached()
    assert replay_json(log)["total"]["cost_ratio"] == pytest.approx(pruned / unpruned, abs=0.03)


def test_a_prompt_too_short_to_cache_is_priced_as_uncached_on_both_sides():
    agent = Agent(calls=8, tokens=200, opening=10)
    unpruned = agent.run()
    settings = {"policy": "threshold", "protected_tokens": 300, "min_savings": 100}
    active, pruned = agent.attached(**settings)
    for outcomes in (active, agent.attached(mode="shadow", **settings)[0]):
        assert outcomes.saving == pytest.approx(unpruned - pruned, abs=0.03 * unpruned)


def test_a_hit_on_the_opening_shows_that_a_fire_at_the_third_call_loses_the_cache():
    outcomes = Outcomes()
    session, read = (
        Pruner(PruneConfig(protected_tokens=1000, min_savings=500), observers=[outcomes]).session(),
        0,
    )
    worker = Worker(session, opening=filler(6000))
    for _ in range(3):
        request = session.prepare(worker.history, model=CLAUDE)
        size = count_tokens(request.messages)
        request.record({"prompt_tokens": size, "cached_tokens": min(read, 6004)})
        worker.add(2000)
        read = size
    assert outcomes[2].evaluation.decision == "fire"
    assert outcomes[2].unpruned_units == pytest.approx(800 + 2000, rel=0.03)


def test_the_tokens_left_out_are_those_beyond_the_workers_own_edit():
    agent = clearing()
    agent.run()
    plain = [request.prompt_tokens for request in agent.requests]
    outcomes, _ = agent.attached(policy="threshold")
    fewer = sum(max(0, size - r.prompt_tokens) for size, r in zip(plain, agent.requests, strict=True))
    assert sum(outcome.omitted_tokens for outcome in outcomes) == pytest.approx(fewer, rel=0.02)


def test_a_hosted_tools_sum_is_no_context_and_takes_nothing_from_what_is_protected():
    agent = Agent(calls=10, searches=0.5)
    outcomes, _ = agent.attached(policy="threshold")
    assert 0 < sum(not outcome.prompt_tokens for outcome in outcomes) < 10
    tails = []
    for outcome, request in zip(outcomes, agent.requests, strict=True):
        assert outcome.prompt_tokens in (0, request.prompt_tokens)
        if outcome.evaluation.decision == "fire":
            tails.append(count_tokens(request.body["input"][outcome.evaluation.protected_start_index :]))
    assert min(tails) >= 8000


@pytest.mark.parametrize(("as_given", "units"), [(dict, 6050), (CompletionUsage.model_construct, 3350)])
def test_only_a_dict_from_the_caller_is_taken_to_mean_that_nothing_was_cached(as_given, units):
    outcomes = Outcomes()
    worker = Worker(Pruner(observers=[outcomes]).session())
    for _ in range(2):
        worker.add(3000)
        request = worker.session.prepare(worker.history, model="gpt-5.5")
        request.record(as_given(prompt_tokens=count_tokens(worker.history)))
    assert outcomes[1].pruned_units == pytest.approx(units, rel=0.02)
