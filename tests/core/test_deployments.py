"""A deployment whose name hides its model is treated as its responses show it to be."""

import json
import random

import httpx2
import pytest

from otel_prune import Pruner
from otel_prune.testing import ScriptedProvider, filler
from tests.conftest import Telemetry
from tests.histories import Worker, say
from tests.loops import Loop, reads_for_ever


def run(name, model, *, echoes=False, workers=1, calls=24, opening=2000, tokens=2500, **settings):
    """The provider's records and our telemetry. With `echoes`, responses repeat the deployment's name."""
    telemetry, provider, choose = Telemetry(), ScriptedProvider(reads_for_ever), random.Random(1).choice
    inner, is_claude = provider.http_client(), "claude" in model

    def gateway(request):
        headers = {key: value for key, value in request.headers.items() if "anthropic" in key}
        response = inner.post(
            request.url, json=json.loads(request.content) | {"model": model}, headers=headers
        )
        return httpx2.Response(
            response.status_code, json=response.json() | ({"model": name} if echoes else {})
        )

    plain = provider.anthropic() if is_claude else provider.openai()
    plain = plain.with_options(http_client=httpx2.Client(transport=httpx2.MockTransport(gateway)))
    pruners = [telemetry.pruner(**settings) for _ in range(workers)]
    for pruner in pruners:  # each has had usage, but none from this deployment
        pruner.session().prepare([{"role": "user", "content": "Hello."}]).record({"prompt_tokens": 9})
    clients = [pruner.attach(plain) for pruner in pruners]

    def send(**request):
        client = choose(clients)
        return (client.messages if is_claude else client.chat.completions).create(**request)

    caching = {"cache_control": {"type": "ephemeral"}} if is_claude else {}
    loop = Loop("anthropic" if is_claude else "chat", send, filler(opening), tokens, model=name, **caching)
    loop.run(calls)
    return provider.requests, telemetry


def share(telemetry):
    return telemetry.total("prune.units", scenario="pruned") / telemetry.total(
        "prune.units", scenario="unpruned"
    )


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("echoes", [False, True], ids=["names the model", "only reports writes"])
@pytest.mark.parametrize("model", ["gpt-5.6-sol", "claude-sonnet-5"])
def test_it_is_pruned_and_priced_as_under_the_models_own_name(model, echoes, workers):
    (named, truth), (hidden, telemetry) = (
        run(name, model, echoes=echoes, workers=workers) for name in (model, "prod-chat")
    )
    assert [request.body for request in hidden] == [request.body for request in named]
    assert share(telemetry) == pytest.approx(share(truth), abs=0.005)
    assert bool(telemetry.points("prune.cost")) != echoes


def test_shadow_mode_promises_what_active_mode_then_costs():
    shadow, active = (run("prod-chat", "gpt-5.6-sol", mode=mode)[1] for mode in ("shadow", "active"))
    assert share(shadow) == pytest.approx(share(active), abs=0.01)


def test_a_model_that_binds_its_thinking_is_cleared_on_the_server_before_it_has_thought():
    requests, _ = run("prod-chat", "claude-opus-5-5", calls=8, tokens=5000)
    assert requests[-1].cleared_tool_uses > 0 and b"output cleared" not in requests[-1].content


@pytest.mark.parametrize("settings", [{}, {"store": "none"}])
def test_one_that_takes_no_markers_gets_none(settings):
    requests, _ = run("prod-chat", "gpt-5.5", **settings)
    assert b"output cleared" in requests[-1].content
    assert {request.status for request in requests} == {200}


@pytest.mark.parametrize("model", ["gemini-3-flash-preview", "claude-haiku-4-5", "gpt-5.5"])
def test_shadow_mode_knows_that_a_short_opening_is_not_cached(model):
    shadow, active = (
        run(model, model, opening=2500, mode=mode, policy="threshold")[1] for mode in ("shadow", "active")
    )
    costs = [telemetry.total("prune.cost", scenario="pruned") for telemetry in (shadow, active)]
    assert costs[0] == pytest.approx(costs[1], rel=0.01)


@pytest.mark.parametrize("name", ["gpt-5.5", "router"])
def test_one_answer_from_a_fallback_model_brings_no_cleared_result_back(name):
    pruner = Pruner()
    task = Worker(pruner.session(), model=name)

    def errand(served_by):
        request = pruner.session().prepare([say("user", "Hello.")], model=name)
        request.record({"model": served_by, "prompt_tokens": 9})

    errand("gpt-5.5")
    task.run(5000, 5000, 5000)
    cleared = task.cleared
    errand("claude-opus-5-5")
    task.run(10)
    assert task.cleared == cleared != []


def test_calls_that_were_on_their_way_together_are_all_priced_as_their_responses_say(telemetry):
    session = telemetry.pruner().session()
    requests = [session.prepare([say("user", f"Task {number}.")], model="prod-chat") for number in range(3)]
    costs = []
    for request in requests:
        request.record({"model": "gpt-5.5", "prompt_tokens": 1000})
        costs.append(telemetry.total("prune.cost", scenario="pruned"))
    assert costs[2] == pytest.approx(3 * costs[0]) and costs[0] > 0


def cost_of(asked, served, provider=None):
    telemetry = Telemetry()
    request = telemetry.pruner().session().prepare([say("user", "Hello.")], model=asked, provider=provider)
    request.record({"model": served, "prompt_tokens": 100_000})
    return telemetry.total("prune.cost", scenario="pruned")


@pytest.mark.parametrize(
    ("asked", "served", "usd"),
    [
        ("gpt-5-mini", "gpt-5.5", 0.5),
        ("gpt-5.5", "gpt-5-mini-2025-08-07", 0.025),
        ("gpt-5-mini", "gpt-5", 0.125),
        ("azure/gpt-5-mini", "gpt-5.5-2026-04-23", 0.5),
        ("gpt-4o", "gpt-4o-2024-05-13", 0.5),
        ("claude-opus-5-5", "claude-opus-5", 0.5),
        ("us.anthropic.claude-sonnet-5-6", "us.anthropic.claude-opus-5-6", 0.44),
    ],
)
def test_a_call_that_another_model_answered_has_that_models_price(asked, served, usd):
    assert cost_of(asked, served) == pytest.approx(usd)


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929"),
        ("bedrock/eu.anthropic.claude-opus-5-6", "claude-opus-5-6"),
        ("global.anthropic.claude-opus-5-6", "anthropic.claude-opus-5-6"),
        ("gpt-5.5", "gpt-5.5-an-unlisted-snapshot"),
    ],
)
def test_a_name_that_only_adds_a_seller_or_a_region_keeps_its_price(asked, served):
    assert cost_of(asked, served) == cost_of(asked, asked) != cost_of(served, served)
