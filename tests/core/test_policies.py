from itertools import accumulate, pairwise

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import filler
from tests.histories import Worker, count_tokens, say

PAYBACK = PruneConfig(policy="payback", min_savings=8000, cache={"read": 0.1, "write": 1, "match": "prefix"})


class CachingWorker(Worker):
    """Its provider caches any unchanged run of leading messages."""

    def call(self):
        request = self.session.prepare(self.history, model=self.model)
        last = self.requests[-1].messages if self.requests else []
        same = next((i for i, message in enumerate(last) if message != request.messages[i]), len(last))
        details = {"cached_tokens": count_tokens(last[:same])}
        request.record({"prompt_tokens": count_tokens(request.messages), "prompt_tokens_details": details})
        self.requests.append(request)
        return request


def test_payback_waits_while_a_rewrite_would_not_be_earned_back():
    """Text between the candidates is no reason to wait, unless there is so much that no fire can pay."""

    def first_fire(between):
        task = CachingWorker(Pruner(PAYBACK).session())
        task.run(5000)
        task.history += [say("assistant", "Go on."), say("user", filler(between))]
        task.call()
        task.run(5000, 8200, *[5] * 80)
        return task.decisions.index("fire")

    assert first_fire(between=10) < 15
    assert first_fire(between=60_000) > 45


def test_retries_do_not_bring_a_fire_forward():
    def fires(retries):
        task = CachingWorker(Pruner(PAYBACK).session())
        task.call()
        for _ in range(40):
            task.add(1500)
            for _ in range(retries):
                task.session.prepare(task.history)
            task.call()
        return [request.evaluation.omitted_tokens for request in task.requests]

    assert fires(retries=5) == fires(retries=0)
    assert fires(retries=0)[-1] > 0


def test_payback_fires_sooner_to_get_under_a_dearer_price_tier():
    """GPT's input costs twice as much above 272,000 tokens."""

    def first_fire(opening):
        config = PruneConfig(policy="payback", protected_tokens=60_000)
        task = CachingWorker(Pruner(config).session(), opening=filler(opening), model="gpt-5.5")
        task.run(*[3000] * 45)
        return task.decisions.index("fire")

    assert first_fire(opening=195_000) <= 27 < first_fire(opening=20_000) - 3


def test_payback_risks_little_on_one_fire():
    """Whenever the task ends, a fire that rewrites most of a short prompt has not lost much."""

    def costs(mode):
        cache = {"read": 0.05, "write": 1.25, "match": "prefix"}
        task = CachingWorker(Pruner(PruneConfig(policy="payback", cache=cache, mode=mode)).session())
        task.call()
        for _ in range(160):
            task.add(200, arguments={"patch": filler(150, len(task.history))})
            task.call()
        prompts = [[], *(request.messages for request in task.requests)]
        for last, prompt in pairwise(prompts):
            same = next((i for i, message in enumerate(last) if message != prompt[i]), len(last))
            yield count_tokens(prompt[:same]) * 0.05 + count_tokens(prompt[same:]) * 1.25

    shares = [a / b for a, b in zip(accumulate(costs("active")), accumulate(costs("shadow")), strict=True)]
    assert 1 < max(shares) <= 1.2
    assert shares[-1] < 1


def fires_of(task, tokens=5000, calls=12):
    task.run(*[tokens] * calls)
    return [call + 1 for call, decision in enumerate(task.decisions) if decision == "fire"]


def test_by_default_the_first_fire_comes_at_once_and_later_ones_wait():
    auto, threshold, payback = (
        fires_of(CachingWorker(Pruner(PruneConfig(**policy)).session(), model="gpt-5.5"))
        for policy in ({}, {"policy": "threshold"}, {"policy": "payback"})
    )
    assert auto[0] == threshold[0] == 4 < payback[0]
    assert 1 < len(auto) < len(threshold) / 2


def test_usage_from_the_caller_with_no_cache_figures_means_no_cache():
    assert fires_of(Worker(Pruner().session(), model="gpt-5.5")) == [*range(4, 14)]


@pytest.mark.parametrize("store", ["memory", "none"])
def test_no_policy_waits_with_a_prompt_that_nears_the_limit(store):
    def largest_prompt(**limit):
        config = PruneConfig(policy="payback", store=store, **limit)
        task = CachingWorker(Pruner(config).session(), model="gpt-6.1-sol")
        task.run(*[2000] * 30)
        return max(count_tokens(request.messages) for request in task.requests)

    assert largest_prompt(context_limit=24_000) < 20_000 < 24_000 < largest_prompt()


@pytest.mark.parametrize("turns_before", [0, 1, 5])
def test_auto_fires_at_once_only_within_a_historys_first_four_calls(turns_before):
    """The turns before are those that a trim or a summary has left."""
    task = Worker(Pruner().session(), model="gpt-5.6-sol")
    for turn in range(turns_before):
        task.history += [say("assistant", f"Done {turn}."), say("user", "Go on.")]
    cached = 0
    for _ in range(4):
        request = task.session.prepare(task.history, model=task.model)
        tokens = count_tokens(request.messages)
        request.record(
            {"prompt_tokens": tokens, "cached_tokens": cached, "cache_write_tokens": tokens - cached}
        )
        cached = tokens
        task.add(5000)
    assert request.evaluation.reason == ("below_payback" if turns_before else None)
