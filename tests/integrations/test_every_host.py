"""One policy and one telemetry schema, whichever host the same 40-call task goes through."""

import pytest

from otel_prune.integrations.instrumentor import PruneInstrumentor
from tests.clients.reading import assert_records_exactly, logged
from tests.conftest import Telemetry
from tests.integrations import hosts
from tests.integrations.hosts import EAGER, FIRST_FIRE, Task, fires, pages, prompts_sent, reading

CALLS = 40
SETTINGS = {"mode", "holdout", *EAGER}  # those that zero code must be given


def session(task, telemetry):
    session = task.pruner and task.pruner.session("book", agent="reader")
    return hosts.sdk_loop(task, task.client(), session, asks_for_usage=True)


def attached(task, telemetry):
    if not task.pruner:
        return hosts.sdk_loop(task, task.client())
    with task.pruner.conversation("book"):
        return hosts.sdk_loop(task, task.pruner.attach(task.client(), agent="reader"))


def zero_code(task, telemetry):
    with pytest.MonkeyPatch.context() as patch:
        settings = task.pruner.config.model_dump(include=SETTINGS) if task.pruner else {"mode": "off"}
        for name, value in settings.items():
            patch.setenv(f"OTEL_PRUNE_{name.upper()}", str(value))
        PruneInstrumentor().instrument(**telemetry.providers)
    try:
        return hosts.sdk_loop(task, task.client())
    finally:
        PruneInstrumentor().uninstrument()


def framework(run):
    return lambda task, telemetry: hosts.run(run, task)


HOSTS = {
    "session": (session, "chat"),
    "openai-chat": (attached, "chat"),
    "openai-responses": (attached, "responses"),
    "anthropic": (attached, "anthropic"),
    "zero-code": (zero_code, "chat"),
    "langchain": (framework(hosts.langchain), "chat"),
    "langgraph": (framework(hosts.langgraph), "chat"),
    "pydantic-ai": (framework(hosts.pydantic_ai), "chat"),
    "openai-agents": (framework(hosts.openai_agents), "responses"),
    "session-langchain": (framework(hosts.langchain_session), "chat"),
    "session-pydantic-ai": (framework(hosts.pydantic_ai_session), "chat"),
}
# A session never sees the response. test_every_framework.py streams the frameworks on each API.
STREAMED = ("openai-chat", "openai-responses", "anthropic", "zero-code", "langgraph")
every_host = pytest.mark.parametrize(
    ("host", "stream"), [*((host, False) for host in HOSTS), *((host, True) for host in STREAMED)]
)


def perform(host, stream):
    (run, api), telemetry, provider = HOSTS[host], Telemetry(), reading(CALLS)
    stored = run(
        Task(provider, telemetry.pruner(policy="threshold"), api, stream, conversation="book"), telemetry
    )
    return telemetry, provider, stored


def schema(telemetry, without=()):
    return {
        (span.name, name) for span in telemetry.spans() for name in span.attributes if name not in without
    }


@pytest.fixture(scope="module")
def reference():
    return perform("session", stream=False)[0]


def test_the_task_fires_at_every_third_call(reference):
    assert fires(reference) == list(range(FIRST_FIRE, CALLS + 1, 3))
    assert {name for name, _ in schema(reference)} == {"prune.skip", "prune.fire", "prune.post_request"}


@every_host
def test_every_host_decides_and_reports_alike(reference, host, stream, caplog):
    telemetry, provider, stored = perform(host, stream)

    assert [(r.status, bool(r.body.get("stream"))) for r in provider.requests] == [(200, stream)] * CALLS
    assert len(telemetry.evaluations) == CALLS
    assert fires(telemetry) == pytest.approx(fires(reference), abs=1)
    assert stored == pages(CALLS)
    assert max(request.prompt_tokens for request in provider.requests) < 15_000
    assert_records_exactly(telemetry, provider)
    omitted = telemetry.total("prune.tokens", kind="omitted")
    assert omitted == pytest.approx(reference.total("prune.tokens", kind="omitted"), rel=0.02)

    # Nobody tells the zero-code path these two, and it invents neither.
    unknown = ("gen_ai.agent.name", "gen_ai.conversation.id") if host == "zero-code" else ()
    assert schema(telemetry, without=["server.address"]) == schema(reference, without=unknown)
    addresses = {span.attributes.get("server.address") for span in telemetry.spans()}
    assert addresses == {None if host.startswith("session") else "127.0.0.1"}
    assert telemetry.metrics().keys() == reference.metrics().keys()
    is_cached = any(request.cache_read_tokens for request in provider.requests)
    assert ["billed in full" in line for line in logged(caplog)] == ([] if is_cached else [True])


@every_host
def test_a_held_out_request_is_the_callers(telemetry, host, stream):
    def sent(pruner):
        (run, api), provider = HOSTS[host], reading(4)
        run(Task(provider, pruner, api, stream, conversation="book"), telemetry)
        return prompts_sent(provider)

    assert sent(telemetry.pruner(holdout=1, **EAGER)) == sent(None)
    assert [span["mode"] for span in telemetry.evaluations] == ["holdout"] * 4
