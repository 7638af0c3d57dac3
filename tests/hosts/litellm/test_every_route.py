"""One policy and one telemetry schema, whichever of LiteLLM's APIs and routes a task goes through."""

import itertools

import pytest

from tests.hosts.litellm.workers import Worker, prompt_tokens, served
from tests.integrations.hosts import CLEARED, EAGER, RELUCTANT, fires, pages, reading
from tests.integrations.test_every_host import CALLS, perform

ROUTES = ("openai", "anthropic", "bedrock", "gemini")
STYLES = [
    pytest.param(
        api,
        route,
        is_async,
        stream,
        id=f"{api}-{route}-{'async' if is_async else 'sync'}{'-streamed' * stream}",
    )
    for api, route, is_async, stream in itertools.product(
        ("chat", "responses", "messages"), ROUTES, (False, True), (False, True)
    )
    if is_async or api != "messages" or route in ("openai", "gemini")  # LiteLLM has no others
]


@pytest.fixture(scope="module")
def reference():
    return perform("session", stream=False)[0]


@pytest.mark.parametrize(
    ("api", "route", "is_async", "stream"),
    [
        ("chat", "openai", False, True),
        ("chat", "anthropic", False, False),
        ("chat", "bedrock", True, False),
        ("chat", "gemini", True, True),
        ("responses", "openai", True, False),
        ("messages", "anthropic", True, True),
    ],
)
def test_the_long_task_goes_as_on_any_other_host(
    reference, telemetry, prune, warnings, api, route, is_async, stream
):
    pruner, provider = prune(agent="reader", policy="threshold"), reading(CALLS)
    with served(provider, route) as model, pruner.conversation("book"):
        worker = Worker(api, is_async, stream=stream, **model).run()

    assert [request.status for request in provider.requests] == [200] * CALLS
    assert len(telemetry.evaluations) == CALLS
    assert fires(telemetry) == pytest.approx(fires(reference), abs=1)
    assert worker.results == pages(CALLS)
    assert max(request.prompt_tokens for request in provider.requests) < 15_000
    assert telemetry.total("prune.context") == prompt_tokens(provider)
    omitted = telemetry.total("prune.tokens", kind="omitted")
    assert omitted == pytest.approx(reference.total("prune.tokens", kind="omitted"), rel=0.02)
    assert telemetry.metrics().keys() == reference.metrics().keys()
    assert warnings() == []


@pytest.mark.parametrize(("api", "route", "is_async", "stream"), STYLES)
def test_every_style_prunes_and_records_the_providers_tokens(
    telemetry, prune, warnings, api, route, is_async, stream
):
    prune(**EAGER)
    with served(provider := reading(4), route) as model:
        Worker(api, is_async, stream=stream, **model).run()

    assert telemetry.outcomes == ["no_candidates", "no_candidates", "fire", "fire"]
    assert [request.content.count(CLEARED) for request in provider.requests] == [0, 0, 1, 2]
    assert telemetry.total("prune.context") == prompt_tokens(provider)
    cached = sum(request.cache_read_tokens for request in provider.requests)
    assert telemetry.total("prune.tokens", kind="cache_read") == cached
    assert warnings() == []


@pytest.mark.parametrize(("api", "route", "is_async", "stream"), STYLES)
def test_an_overflow_is_sent_again_shorter(telemetry, prune, api, route, is_async, stream):
    prune(**RELUCTANT)
    with served(provider := reading(3, context_window=3000), route) as model:
        Worker(api, is_async, stream=stream, **model).run()

    assert [request.status for request in provider.requests] == [200, 200, 400, 200]
    assert telemetry.outcomes[2:] == ["below_min_savings", "fire"]
    assert telemetry.total("prune.context") == prompt_tokens(provider)
