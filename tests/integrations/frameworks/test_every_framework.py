"""What holds alike in LangChain, pydantic-ai and the Agents SDK."""

import asyncio
import functools
import importlib
import re
import sys

import httpx2
import pytest

from otel_prune.base.extras import MissingExtraError, install_command
from otel_prune.integrations.instrumentor import PruneInstrumentor
from otel_prune.providers.names import standard_provider
from otel_prune.testing import Reply, ScriptedProvider
from tests.clients.reading import assert_records_exactly
from tests.gateway import CHANGES, Gateway
from tests.integrations.hosts import (
    BINDING_CLAUDE,
    CLEARED,
    EAGER,
    FIRST_FIRE,
    Task,
    fires,
    langchain,
    openai_agents,
    pages,
    prompts_sent,
    pydantic_ai,
    read,
    reading,
    run,
)
from tests.stores.conftest import Server

CALLS = FIRST_FIRE + 1
every_framework = pytest.mark.parametrize("framework", [langchain, pydantic_ai, openai_agents])
every_api = pytest.mark.parametrize(
    ("framework", "api"),
    [
        *((each, api) for each in (langchain, pydantic_ai) for api in ("chat", "responses", "anthropic")),
        (openai_agents, "chat"),
        (openai_agents, "responses"),
    ],
)
reaching_anthropic = pytest.mark.parametrize("framework", [langchain, pydantic_ai])


def labels(telemetry, *names):
    return {tuple(span.get(f"gen_ai.{name}") for name in names) for span in telemetry.evaluations}


def forgetting(pruner, fresh, at_page):
    """A `read` tool that leaves the pruner with no more state than a restart would."""

    @functools.wraps(read)
    def tool(page):
        if page == at_page:
            vars(pruner._pipeline._directory).update(vars(fresh._pipeline._directory))
        return read(page)

    return tool


def thinking_blocks(request):
    contents = (message["content"] for message in request.body["messages"])
    return sum(
        block["type"] == "thinking" for blocks in contents if isinstance(blocks, list) for block in blocks
    )


@every_api
def test_it_prunes_and_records_what_the_provider_counted(telemetry, framework, api, stream):
    provider = reading(CALLS, thinking=True)
    task = Task(provider, telemetry.pruner(policy="threshold"), api, stream, conversation="ticket-42")
    assert run(framework, task) == pages(CALLS)

    assert fires(telemetry) == [FIRST_FIRE]
    assert [request.content.count(CLEARED) for request in provider.requests[-3:]] == [0, 3, 3]
    assert_records_exactly(telemetry, provider)
    assert labels(telemetry, "provider.name", "request.model", "agent.name", "conversation.id") == {
        ("anthropic" if api == "anthropic" else "openai", task.model_name, "reader", "ticket-42")
    }


@every_api
def test_shadow_holdout_and_off_send_the_same_prompt_as_without_us(telemetry, framework, api, stream):
    def sent(pruner):
        provider = reading(4, thinking=True)
        model = BINDING_CLAUDE if api == "anthropic" else None
        run(framework, Task(provider, pruner, api, stream, model, conversation="same"))
        return prompts_sent(provider)

    eager = {**EAGER, "signed_reasoning": "server"}
    without_us = sent(None)
    assert sent(telemetry.pruner(mode="off", **eager)) == without_us
    assert telemetry.spans() == []
    assert sent(telemetry.pruner(mode="shadow", **eager)) == without_us
    assert fires(telemetry) == [3, 4]
    assert sent(telemetry.pruner(holdout=1, **eager)) == without_us
    assert [span["mode"] for span in telemetry.evaluations] == ["shadow"] * 4 + ["holdout"] * 4


@every_framework
def test_no_id_is_invented(telemetry, framework):
    run(framework, Task(reading(2), telemetry.pruner()))
    assert labels(telemetry, "conversation.id") == {(None,)}


@every_framework
def test_the_names_given_to_us_win(telemetry, framework, stream):
    pruner = telemetry.pruner()
    with pruner.conversation("ours"):
        run(framework, Task(reading(2), pruner, stream=stream, agent="triage", conversation="theirs"))
    assert labels(telemetry, "agent.name", "conversation.id") == {("triage", "ours")}


@every_framework
def test_an_attached_client_and_zero_code_below_leave_the_call_to_it(telemetry, framework, stream):
    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    PruneInstrumentor().instrument(**telemetry.providers)
    try:
        run(framework, Task(provider, pruner, stream=stream, client_pruner=pruner))
    finally:
        PruneInstrumentor().uninstrument()
    assert (len(telemetry.evaluations), fires(telemetry)) == (4, [3, 4])
    assert_records_exactly(telemetry, provider)


@every_framework
def test_a_call_that_a_tool_makes_is_still_evaluated(telemetry, framework, stream):
    pruner = telemetry.pruner()
    client = pruner.attach(ScriptedProvider([]).openai(), agent="translator")

    def read(page: int) -> str:
        """Read a page."""
        messages = [{"role": "user", "content": f"Translate page {page}."}]
        return client.chat.completions.create(model="gpt-5.5", messages=messages).choices[0].message.content

    run(framework, Task(reading(3), pruner, stream=stream, tool=read))
    agents = [span["gen_ai.agent.name"] for span in telemetry.evaluations]
    assert agents == ["reader", "translator", "reader", "translator", "reader"]


@every_framework
def test_concurrent_runs_share_no_state(telemetry, framework):
    pruner, lengths = telemetry.pruner(policy="threshold"), {"long": CALLS, "short": 6, "twin": CALLS}

    async def all_at_once():
        tasks = [Task(reading(calls), pruner, conversation=name) for name, calls in lengths.items()]
        return await asyncio.gather(*map(framework, tasks))

    assert asyncio.run(all_at_once()) == [pages(calls) for calls in lengths.values()]
    for name, calls in lengths.items():
        own = [span for span in telemetry.evaluations if span["gen_ai.conversation.id"] == name]
        assert [span["omitted_tokens"] > 0 for span in own] == [
            call >= FIRST_FIRE for call in range(1, calls + 1)
        ]


@every_api
def test_an_overflow_is_sent_again_shorter(telemetry, framework, api, stream):
    provider, pruner = (
        reading(4, context_window=5000),
        telemetry.pruner(protected_tokens=2000, min_savings=9999),
    )
    assert run(framework, Task(provider, pruner, api, stream)) == pages(4)
    assert [request.status for request in provider.requests] == [200, 200, 200, 400, 200]


@every_framework
def test_a_named_conversation_in_redis_outlives_its_state_in_memory(
    telemetry, framework, tmp_path, monkeypatch
):
    monkeypatch.setattr("otel_prune.stores.redis.TIMEOUT_SECONDS", 30)
    server, provider = Server(tmp_path), reading(CALLS)
    server.start()
    pruner = telemetry.pruner(store=server.url, policy="threshold")
    tool = forgetting(pruner, telemetry.pruner(store=server.url, policy="threshold"), at_page=FIRST_FIRE - 1)
    try:
        run(framework, Task(provider, pruner, stream=True, conversation="book", tool=tool))
    finally:
        server.stop()
    assert [request.content.count(CLEARED) for request in provider.requests[-3:]] == [0, 3, 3]


@every_framework
def test_a_refusal_that_pruning_cannot_mend_reaches_the_caller(telemetry, framework):
    provider = reading(3, context_window=1000)
    with pytest.raises(Exception, match=r"(?i)context length|context window|input tokens"):
        run(framework, Task(provider, telemetry.pruner()))
    assert [request.status for request in provider.requests] == [200, 400]


@pytest.mark.parametrize("framework", [langchain, openai_agents])
def test_a_server_that_refuses_the_usage_option_is_asked_once(telemetry, framework, logged):
    provider, refused = reading(3), []
    served = provider.http_client()

    def picky(request):
        if b"include_usage" in request.content:
            refused.append(request)
            return httpx2.Response(422, json={"error": {"message": "stream_options is not permitted"}})
        response = served.send(httpx2.Request("POST", request.url, content=request.content))
        return httpx2.Response(200, headers=response.headers, content=response.content)

    provider.async_http_client = lambda: httpx2.AsyncClient(transport=httpx2.MockTransport(picky))
    assert run(framework, Task(provider, telemetry.pruner(), stream=True)) == pages(3)
    assert (len(refused), len(provider.requests), len(telemetry.evaluations)) == (1, 3, 3)
    assert any("reported no usage" in warning for warning in logged())


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        (langchain, {"use_previous_response_id": True}),
        (pydantic_ai, {"openai_previous_response_id": "auto"}),
    ],
)
def test_history_on_the_server_is_skipped(telemetry, framework, settings):
    provider = reading(4)
    pruner = telemetry.pruner(**EAGER)
    run(framework, Task(provider, pruner, "responses", settings=settings))
    assert telemetry.outcomes == ["server_side_history"] * 4
    assert provider.requests[-1].prompt_tokens > 5400


@pytest.mark.parametrize(
    ("framework", "settings"),
    [
        (langchain, {"model_kwargs": {"conversation": "conv_1"}}),
        (pydantic_ai, {"openai_conversation_id": "conv_1"}),
        (openai_agents, {"extra_body": {"conversation": "conv_1"}}),
    ],
)
def test_a_conversation_on_the_server_is_skipped(telemetry, framework, settings):
    provider = reading(1)
    run(framework, Task(provider, telemetry.pruner(), "responses", settings=settings))
    assert (provider.requests[0].body["conversation"], telemetry.outcomes) == (
        "conv_1",
        ["server_side_history"],
    )


@every_framework
def test_a_gateway_that_may_fall_back_to_binding_claude_gets_the_whole_history(telemetry, framework):
    provider, settings = reading(4), {"extra_body": {"models": ["anthropic/claude-opus-5.5"]}}
    run(framework, Task(provider, telemetry.pruner(**EAGER), settings=settings))
    assert telemetry.outcomes == ["no_candidates"] * 2 + ["signed_reasoning"] * 2
    assert CLEARED not in provider.requests[-1].content


@every_framework
@pytest.mark.parametrize("setting", ["skip", "server"])
def test_binding_claude_behind_an_openai_gateway_is_skipped(telemetry, framework, setting):
    provider = reading(CALLS)
    run(framework, Task(provider, telemetry.pruner(signed_reasoning=setting), model=BINDING_CLAUDE))
    assert telemetry.outcomes[FIRST_FIRE - 1 :] == ["signed_reasoning"] * 2
    assert CLEARED not in provider.requests[-1].content
    assert telemetry.total("prune.tokens", kind="omitted") == 0


@reaching_anthropic
def test_binding_claude_keeps_its_history_if_told_to_skip(telemetry, framework):
    provider = reading(CALLS, thinking=True)
    task = Task(provider, telemetry.pruner(signed_reasoning="skip"), "anthropic", model=BINDING_CLAUDE)
    assert run(framework, task) == pages(CALLS)
    assert [(request.status, thinking_blocks(request)) for request in provider.requests] == [
        (200, call) for call in range(CALLS)
    ]
    assert telemetry.outcomes[FIRST_FIRE - 1 :] == ["signed_reasoning"] * 2


@reaching_anthropic
def test_binding_claude_is_cleared_on_the_server_by_default(telemetry, framework, stream):
    calls = FIRST_FIRE + 7  # three fires
    provider, pruner = reading(calls, thinking=True), telemetry.pruner(policy="threshold")
    task = Task(
        provider, pruner, "anthropic", stream, BINDING_CLAUDE, conversation="book", client_pruner=pruner
    )
    assert run(framework, task) == pages(calls)

    requests = provider.requests
    assert [(request.status, thinking_blocks(request)) for request in requests] == [
        (200, n) for n in range(calls)
    ]
    assert CLEARED not in requests[-1].content
    assert fires(telemetry) == list(range(FIRST_FIRE, calls + 1, 3))
    assert (len(telemetry.evaluations), requests[-1].cleared_tool_uses) == (calls, 9)
    assert telemetry.total("prune.tokens", kind="omitted") == sum(
        request.cleared_tokens for request in requests
    )
    assert max(request.prompt_tokens for request in requests) < 15_000
    assert labels(telemetry, "agent.name", "conversation.id") == {("reader", "book")}


KEEP_THINKING = {"type": "clear_thinking_20251015", "keep": "all"}
OWN_BETAS = ["context-management-2025-06-27", "own-beta"]


@pytest.mark.parametrize(
    ("framework", "settings", "edits"),
    [
        (langchain, {"betas": OWN_BETAS, "context_management": {"edits": [KEEP_THINKING]}}, [KEEP_THINKING]),
        (langchain, {"default_headers": {"anthropic-beta": "own-beta"}}, []),
        (langchain, {"model_kwargs": {"extra_headers": {"anthropic-beta": "own-beta"}}}, []),
        (
            pydantic_ai,
            {"anthropic_betas": OWN_BETAS, "anthropic_context_management": {"edits": [KEEP_THINKING]}},
            [KEEP_THINKING],
        ),
    ],
)
def test_the_callers_betas_and_edits_travel_with_ours(telemetry, framework, settings, edits):
    provider = reading(4, thinking=True)
    pruner = telemetry.pruner(signed_reasoning="server", **EAGER)
    run(framework, Task(provider, pruner, "anthropic", model=BINDING_CLAUDE, settings=settings))
    last = provider.requests[-1]
    assert set(OWN_BETAS) <= set(last.headers["anthropic-beta"].split(","))
    assert last.body["context_management"]["edits"][:-1] == edits
    assert last.cleared_tool_uses == 2


@reaching_anthropic
def test_a_caller_who_clears_on_the_server_is_left_to_it(telemetry, framework):
    provider, own = reading(CALLS, thinking=True), {"edits": [{"type": "clear_tool_uses_20250919"}]}
    prefix = "anthropic_" if framework is pydantic_ai else ""
    settings = {f"{prefix}betas": OWN_BETAS, f"{prefix}context_management": own}
    pruner = telemetry.pruner(signed_reasoning="server")
    run(framework, Task(provider, pruner, "anthropic", model=BINDING_CLAUDE, settings=settings))
    assert telemetry.outcomes[-1] == "signed_reasoning"
    assert provider.requests[-1].body["context_management"] == own


@reaching_anthropic
def test_an_alias_binds_once_it_signs_its_thinking(telemetry, framework):
    provider = reading(CALLS, thinking=True)
    run(framework, Task(provider, telemetry.pruner(policy="threshold"), "anthropic", model="house-model"))
    assert CLEARED not in provider.requests[-1].content
    assert provider.requests[-1].cleared_tool_uses == 3


@every_framework
def test_openai_reasoning_under_an_alias_does_not_bind(telemetry, framework):
    run(
        framework,
        Task(
            reading(CALLS, thinking=True),
            telemetry.pruner(policy="threshold"),
            "responses",
            model="house-model",
        ),
    )
    assert fires(telemetry) == [FIRST_FIRE]


@every_framework
def test_parallel_results_are_cleared_by_their_own_tool_and_arguments(telemetry, framework):
    script = [Reply(calls=[("read", {"page": 3 * turn + n}) for n in range(3)]) for turn in range(2)]
    provider = ScriptedProvider(script)
    pruner = telemetry.pruner(**EAGER, keep=lambda _, arguments: arguments["page"] == 1)
    assert run(framework, Task(provider, pruner)) == pages(7)
    sent = [
        message["content"] for message in provider.requests[-1].body["messages"] if message["role"] == "tool"
    ]
    assert sent == [CLEARED.decode(), read(1), CLEARED.decode(), *pages(7)[3:]]


@every_framework
@pytest.mark.parametrize("step", ["describe", "edited"])
def test_a_fault_in_our_glue_fails_no_call_and_claims_no_saving(
    telemetry, framework, step, monkeypatch, logged
):
    module = importlib.import_module(f"otel_prune.integrations.{framework.__name__}")
    name = {langchain: "LangChainCall", pydantic_ai: "PydanticAICall", openai_agents: "AgentsCall"}[framework]
    monkeypatch.setattr(getattr(module, name), step, lambda *_: 1 / 0)
    provider = reading(4)
    assert run(framework, Task(provider, telemetry.pruner(**EAGER))) == pages(4)
    assert CLEARED not in provider.requests[-1].content
    assert (len(telemetry.evaluations), telemetry.total("prune.tokens", kind="omitted")) == (4, 0)
    assert (set(telemetry.outcomes) == {"error"}) == (step == "describe")
    (warning,) = logged()
    assert "ZeroDivisionError" in warning


@every_framework
def test_the_evaluation_is_a_child_of_the_current_span(telemetry, framework, stream):
    with telemetry.tracer_provider.get_tracer("app").start_as_current_span("job") as job:
        run(framework, Task(reading(2), telemetry.pruner(), stream=stream))
    assert [span.parent.span_id for span in telemetry.spans("prune.skip")] == [job.context.span_id] * 2


@pytest.mark.parametrize(
    ("module", "host", "extra"),
    [
        ("langchain", "langchain.agents", "langchain"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("openai_agents", "agents", "openai-agents"),
        ("instrumentor", "opentelemetry.instrumentation.instrumentor", "instrument"),
    ],
)
def test_a_missing_host_names_its_extra(monkeypatch, module, host, extra):
    name = f"otel_prune.integrations.{module}"
    assert len(importlib.import_module(name).__all__) == 1
    monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, host, None)
    with pytest.raises(MissingExtraError, match=re.escape(install_command(extra))):
        importlib.import_module(name)


@pytest.mark.parametrize(
    ("spelling", "standard"),
    [
        ("azure", "azure.ai.openai"),
        ("amazon_bedrock", "aws.bedrock"),
        ("google_vertexai", "gcp.vertex_ai"),
        ("google-cloud", "gcp.vertex_ai"),
        ("google_genai", "gcp.gemini"),
        ("mistral", "mistral_ai"),
        ("xai", "x_ai"),
        ("groq", "groq"),
        (None, None),
    ],
)
def test_providers_get_opentelemetrys_names(spelling, standard):
    assert standard_provider(spelling) == standard


@every_api
@pytest.mark.parametrize("way", ["whole", "streamed", "refused in the stream"])
def test_behind_a_gateway_that_refuses_us_every_call_succeeds(telemetry, framework, api, way, logged):
    provider, model = reading(5, thinking=True), BINDING_CLAUDE if api == "anthropic" else "gpt-5.6-sol"
    asks_itself = framework is pydantic_ai
    refuses = [change for change in CHANGES if not (asks_itself and change == "usage option")]
    gateway = Gateway(provider, refuses, in_stream=way == "refused in the stream", seed=len(way))
    task = Task(provider, telemetry.pruner(**EAGER), api, way != "whole", model)
    task.settings = {"thinking": False} if asks_itself and api == "chat" else {}
    assert run(framework, task) == pages(5)
    assert (gateway.refusals > 0, len(provider.requests)) == (True, 5)
    assert telemetry.total("prune.tokens", kind="omitted") == 0
    assert [message for message in logged() if " raised " in message] == []


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("framework", [pydantic_ai, openai_agents])
def test_nothing_is_sent_again_under_a_key_on_the_client_below(telemetry, monkeypatch, framework, stream):
    gateway = Gateway(provider := reading(4), ["placeholders"], status=400, words="No.", in_stream=stream)
    keyed = functools.partial(provider.async_openai, default_headers={"Idempotency-Key": "one"})
    monkeypatch.setattr(provider, "async_openai", keyed)
    with pytest.raises(Exception, match=r"No\."):
        run(framework, Task(provider, telemetry.pruner(**EAGER), "responses", stream))
    assert [passage.is_refused for passage in gateway.passages] == [False, False, True]
