"""Retries, fallbacks and aliases: each call is judged by the model that really gets it."""

import litellm
import pytest

from tests.hosts.litellm.workers import Worker, prompt_tokens, served
from tests.integrations.hosts import BINDING_CLAUDE, CLEARED, EAGER, GPT, RELUCTANT, reading

FIRES = ["no_candidates", "no_candidates", "fire", "fire"]
METHODS = [
    ("chat", False, "completion"),
    ("chat", True, "acompletion"),
    ("responses", True, "aresponses"),
    ("messages", True, "aanthropic_messages"),
]
every_method = pytest.mark.parametrize(("api", "is_async", "method"), METHODS, ids=[m[2] for m in METHODS])
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def router(deployments, **options):
    model_list = [{"model_name": name, "litellm_params": params} for name, params in deployments.items()]
    return litellm.Router(model_list, disable_cooldowns=True, **{"num_retries": 0, **options})


def models(telemetry):
    return [(span["gen_ai.provider.name"], span["gen_ai.request.model"]) for span in telemetry.evaluations]


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(litellm.utils, "INITIAL_RETRY_DELAY", 0)
    monkeypatch.setattr(litellm.utils, "JITTER", 0)


@every_method
@whole_and_streamed
def test_a_retry_is_no_new_call(telemetry, prune, warnings, api, is_async, method, stream):
    provider = reading(4)
    provider.fail(429, after=3)  # once placeholders have been accepted
    with served(provider, "anthropic") as model:
        made_earlier = router({"reader": model}, num_retries=1)
        prune(**EAGER)
        Worker(api, is_async, getattr(made_earlier, method), model="reader", stream=stream).run()

    assert [(r.status, r.content.count(CLEARED)) for r in provider.requests[2:]] == [
        (200, 1),
        (429, 2),
        (200, 2),
    ]
    assert telemetry.outcomes == FIRES
    assert telemetry.total("prune.context") == prompt_tokens(provider)
    assert warnings() == []


@every_method
@whole_and_streamed
def test_a_fallback_that_binds_its_thinking_gets_the_history_whole(
    telemetry, prune, api, is_async, method, stream
):
    prune(**EAGER)
    first, second = reading(4), reading(4)
    first.fail(500, after=3, times=None)
    with served(first, "openai") as gpt, served(second, "anthropic", BINDING_CLAUDE) as claude:
        send = getattr(router({"reader": gpt, "spare": claude}, fallbacks=[{"reader": ["spare"]}]), method)
        Worker(api, is_async, send, model="reader", stream=stream).run()

    assert models(telemetry) == [("openai", GPT)] * 4 + [("anthropic", BINDING_CLAUDE)]
    assert telemetry.outcomes[:-1] == FIRES
    assert [CLEARED in request.content for request in second.requests] == [False]
    assert telemetry.total("prune.context") == prompt_tokens(first, second)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("scope", ["call", "process"])
def test_fallbacks_without_a_router_are_judged_each_by_itself(telemetry, prune, monkeypatch, is_async, scope):
    prune(**EAGER)
    first, second = reading(4), reading(4)
    first.fail(500, after=3, times=None)
    with served(first, "gemini") as gemini, served(second, "anthropic", BINDING_CLAUDE) as claude:
        monkeypatch.setattr(litellm, "model_fallbacks", [claude] if scope == "process" else None)
        Worker("chat", is_async, fallbacks=[claude] if scope == "call" else None, **gemini).run()

    assert telemetry.outcomes[:-1] == FIRES
    assert [CLEARED in request.content for request in second.requests] == [False]
    assert telemetry.total("prune.context") == prompt_tokens(first, second)


def test_a_model_that_would_get_the_same_request_after_an_overflow_counts_too(telemetry, prune):
    prune(**EAGER)
    with served(reading(4), "openai") as gpt:
        Worker(context_window_fallback_dict={gpt["model"]: f"anthropic/{BINDING_CLAUDE}"}, **gpt).run()
    assert telemetry.outcomes[-1] == "signed_reasoning"


def test_an_overflow_is_pruned_before_the_router_falls_back(telemetry, prune):
    small, large = reading(3, context_window=3000), reading(3)
    with served(small, "openai") as first, served(large, "openai") as second:
        fallbacks = [{"reader": ["large"]}]
        send = router({"reader": first, "large": second}, context_window_fallbacks=fallbacks).acompletion
        prune(**RELUCTANT)
        Worker("chat", True, send, model="reader").run()
    assert ([request.status for request in small.requests], large.requests) == ([200, 200, 400, 200], [])


def test_an_alias_is_judged_by_the_model_behind_it(telemetry, prune, monkeypatch):
    prune()
    monkeypatch.setattr(litellm, "model_alias_map", {"house": f"anthropic/{BINDING_CLAUDE}"})
    with served(reading(2), "anthropic") as claude:
        Worker(**claude | {"model": "house"}).run(1)
        Worker(**claude | {"model": "anthropic/blue", "base_model": f"anthropic/{BINDING_CLAUDE}"}).run(1)
        Worker(**claude | {"model": BINDING_CLAUDE}).run(1)
    assert models(telemetry) == [("anthropic", BINDING_CLAUDE)] * 3
