"""What the 40-call task of tests/integrations/test_every_host.py must show on any host."""

from contextlib import contextmanager

import pytest

from tests.integrations.hosts import FIRST_FIRE, fires, pages

CALLS = 40
untouched = pytest.mark.parametrize(
    ("settings", "mode"),
    [({"mode": "shadow"}, "shadow"), ({"holdout": 1.0}, "holdout"), ({"mode": "off"}, None)],
    ids=["shadow", "holdout", "off"],
)


def logged(caplog):
    return [record.message for record in caplog.records if record.name == "otel_prune"]


def assert_reads_like_every_host(telemetry, provider, stored, caplog):
    requests = provider.requests
    assert [request.status for request in requests] == [200] * CALLS
    assert len(telemetry.evaluations) == CALLS
    assert fires(telemetry) == pytest.approx(list(range(FIRST_FIRE, CALLS + 1, 3)), abs=1)
    assert stored == pages(CALLS)
    assert max(request.prompt_tokens for request in requests) < 15_000
    assert_records_exactly(telemetry, provider)
    is_cached = any(request.cache_read_tokens for request in requests)
    assert ["billed in full" in line for line in logged(caplog)] == ([] if is_cached else [True])


def metered(provider):
    """The requests that were answered with usage. A server's first Chat stream is not asked for it."""

    def is_unasked(request):
        return (
            "/chat/" in request.path and request.body.get("stream") and "stream_options" not in request.body
        )

    return [request for request in provider.requests if request.status == 200 and not is_unasked(request)]


def assert_records_exactly(telemetry, provider):
    served = metered(provider)
    assert len(served) >= [request.status for request in provider.requests].count(200) - 1
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in served)
    assert telemetry.total("prune.tokens", kind="cache_read") == sum(r.cache_read_tokens for r in served)
    assert telemetry.total("prune.tokens", kind="cache_write") == sum(r.cache_write_tokens for r in served)


def assert_untouched(telemetry, watched, plain, mode):
    """Although there was something to clear."""
    assert wire(watched) == wire(plain)
    assert named(telemetry, "mode") == ({mode} if mode else set())
    assert ("fire" in telemetry.outcomes) == bool(mode)


def assert_the_cleared_part_stays_cached(telemetry, provider):
    first, *later = (provider.requests[call - 1].cache_read_tokens for call in fires(telemetry))
    assert {request.status for request in provider.requests} == {200}
    assert 5000 < first < later[0] < later[1]
    assert_records_exactly(telemetry, provider)


@contextmanager
def zero_code(telemetry):
    from otel_prune.integrations.instrumentor import PruneInstrumentor

    PruneInstrumentor().instrument(**telemetry.providers)
    try:
        yield
    finally:
        PruneInstrumentor().uninstrument()


def named(telemetry, attribute):
    return {evaluation.get(attribute) for evaluation in telemetry.evaluations}


def wire(provider):
    return [request.content for request in provider.requests]
