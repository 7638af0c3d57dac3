import time

import genai_prices
import pytest

from otel_prune.providers.prices import tariff_at
from otel_prune.testing import ScriptedProvider, filler
from tests.conftest import Telemetry
from tests.histories import Worker
from tests.loops import Loop, chat_loop, reads_for_ever

SET_UPS = {
    "prefix": ("gpt-5.5", "documented"),
    "breakpoint": ("gpt-5.6", "documented"),
    "claude": ("claude-sonnet-5", "documented"),
    "claude on the server": ("claude-fable-5-1", "documented"),
    "no cache": ("gpt-5.5", None),
    "claude without a cache": ("claude-opus-5", None),
}


def run(set_up, tokens=1500, calls=30, opening=2000, **settings):
    """A task's telemetry, and its input cost as genai-prices works it out from the provider's records."""
    (model, cache), telemetry = SET_UPS[set_up], Telemetry()
    provider, pruner = (
        ScriptedProvider(reads_for_ever, cache=cache),
        telemetry.pruner(**{"policy": "threshold"} | settings),
    )
    options = {"model": model, "tokens": tokens, "opening": filler(opening)}
    if "claude" in model:
        options |= {"cache_control": {"type": "ephemeral"}} if cache else {}
        Loop("anthropic", pruner.attach(provider.anthropic()).messages.create, **options).run(calls)
    else:
        chat_loop(pruner.attach(provider.openai()), **options).run(calls)
    usages = [
        genai_prices.Usage(
            input_tokens=r.prompt_tokens,
            cache_read_tokens=r.cache_read_tokens,
            cache_write_tokens=r.cache_write_tokens,
        )
        for r in provider.requests
    ]
    return telemetry, sum(float(genai_prices.calc_price(usage, model).input_price) for usage in usages)


def costs(telemetry):
    return tuple(telemetry.total("prune.cost", scenario=scenario) for scenario in ("pruned", "unpruned"))


@pytest.mark.parametrize(("tokens", "calls"), [(1500, 30), (10_000, 12)])
@pytest.mark.parametrize("set_up", SET_UPS)
def test_both_modes_report_both_costs_as_they_really_are(set_up, tokens, calls):
    active, pruned = run(set_up, tokens, calls)
    _, unpruned = run(set_up, tokens, calls, mode="off")
    shadow, _ = run(set_up, tokens, calls, mode="shadow")
    assert costs(active) == (pytest.approx(pruned), pytest.approx(unpruned, rel=0.02))
    assert costs(shadow) == (pytest.approx(pruned, rel=0.02), pytest.approx(unpruned))
    omitted = [telemetry.total("prune.tokens", kind="omitted") for telemetry in (active, shadow)]
    assert omitted[1] == pytest.approx(omitted[0], rel=0.02)
    assert not shadow.points("prune.refetch")


@pytest.mark.parametrize("mode", ["active", "shadow"])
def test_clearing_a_little_before_a_long_tail_is_a_loss(mode):
    telemetry, _ = run("prefix", tokens=1000, calls=54, mode=mode, protected_tokens=50_000, min_savings=500)
    pruned, unpruned = costs(telemetry)
    assert telemetry.outcomes.count("fire") == 3
    assert pruned > unpruned * 1.5


def test_payback_holds_the_fires_that_would_lose_money():
    threshold, payback = (
        run("claude on the server", policy=policy)[0] for policy in ("threshold", "payback")
    )
    assert costs(threshold)[0] > 1.3 * costs(threshold)[1]
    assert costs(payback)[0] < 0.75 * costs(threshold)[0]
    assert {"below_min_savings", "below_payback"} <= set(payback.outcomes)


def test_payback_fires_once_it_pays():
    telemetry, _ = run("prefix", calls=60, policy="payback")
    assert "below_payback" in telemetry.outcomes
    assert costs(telemetry)[0] < 0.7 * costs(telemetry)[1]


@pytest.mark.parametrize("set_up", ["no cache", "claude without a cache"])
def test_without_a_cache_in_use_payback_is_threshold(set_up):
    assert run(set_up, policy="payback")[0].outcomes == run(set_up)[0].outcomes


def test_a_given_cache_replaces_the_models():
    free_rewrites = {"read": 1, "write": 1, "match": "prefix"}
    assert "below_payback" not in run("prefix", policy="payback", cache=free_rewrites)[0].outcomes


def test_once_the_cache_has_expired_payback_fires_and_claims_no_cache_hit(telemetry, monkeypatch):
    provider = ScriptedProvider(reads_for_ever)
    loop = Loop(
        "anthropic",
        telemetry.pruner(policy="payback").attach(provider.anthropic()).messages.create,
        cache_control={"type": "ephemeral"},
    ).run(5)
    before, later = costs(telemetry), time.time() + 301
    provider.expire_cache()
    monkeypatch.setattr(time, "time", lambda: later)
    loop.run(1)
    assert telemetry.outcomes[-2:] == ["below_payback", "fire"]
    pruned, unpruned = (after - earlier for after, earlier in zip(costs(telemetry), before, strict=True))
    assert unpruned / pruned == pytest.approx(2.5, rel=0.02)


def test_the_rewrite_is_charged_to_the_retry_of_a_fire_that_failed(telemetry):
    provider, pruner = ScriptedProvider(reads_for_ever), telemetry.pruner()
    loop = chat_loop(pruner.attach(provider.openai())).run(3)
    pruner.session().prepare(loop.history, model="gpt-5.5")
    loop.run(1)
    assert telemetry.outcomes[-2:] == ["fire", "no_candidates"]
    assert costs(telemetry)[0] > costs(telemetry)[1]


def test_an_unknown_model_has_no_cost_series(telemetry):
    Worker(telemetry.pruner().session(), model="home-made").run(5000, 5000, 5000)
    assert telemetry.points("prune.tokens") and not telemetry.points("prune.cost")


@pytest.mark.parametrize(
    ("provider", "model", "known_as", "seller"),
    [
        ("openai", "anthropic/claude-opus-5.5", "claude-opus-5-5", "anthropic"),
        (
            None,
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "aws",
        ),
        ("gcp.vertex_ai", "claude-sonnet-4-5@20250929", "claude-sonnet-4-5", "google"),
        ("azure.ai.openai", "gpt-5.5", "gpt-5.5", "azure"),
    ],
)
@pytest.mark.parametrize("prompt", [10_000, 400_000])
def test_prices_follow_the_seller_the_spelling_and_the_tier(provider, model, known_as, seller, prompt):
    usage = genai_prices.Usage(input_tokens=prompt, cache_read_tokens=prompt // 2)
    tariff = tariff_at(provider, model, None, time.time())
    expected = float(genai_prices.calc_price(usage, known_as, provider_id=seller).input_price)
    assert tariff.usd(prompt / 2 * (1 + tariff.read), prompt) == pytest.approx(expected)


def test_writes_for_an_hour_cost_their_own_price(telemetry):
    request = (
        telemetry.pruner().session().prepare([{"role": "user", "content": "Hi"}], model="claude-opus-5-5")
    )
    long = {"ephemeral_1h_input_tokens": 100_000}
    request.record({"input_tokens": 0, "cache_creation_input_tokens": 100_000, "cache_creation": long})
    assert costs(telemetry) == (pytest.approx(0.8), pytest.approx(0.8))


@pytest.mark.parametrize(
    ("model_at", "has_usage"),
    [
        (lambda call: "gpt-5.4" if call % 2 else "gpt-5.5", lambda call: True),
        (lambda call: "gpt-5.4" if call % 4 == 3 else "gpt-5.5", lambda call: True),
        (lambda call: "gpt-5.5", lambda call: call % 5 != 4),
    ],
    ids=["alternating models", "an occasional model", "missing usage"],
)
def test_the_unpruned_cost_follows_the_cache_that_each_call_would_have_met(model_at, has_usage):
    def costs_in(mode):
        telemetry, client = Telemetry(), ScriptedProvider(reads_for_ever).openai()
        session = telemetry.pruner(mode=mode).session()

        def send(messages, model):
            call = len(messages) // 2
            request = session.prepare(messages, model=model_at(call))
            response = client.chat.completions.create(messages=request.messages, model=model_at(call))
            request.record(response.usage if has_usage(call) else None)
            return response

        Loop("chat", send, tokens=1500).run(30)
        return costs(telemetry)

    assert costs_in("active")[1] == pytest.approx(costs_in("shadow")[1], rel=0.02)
