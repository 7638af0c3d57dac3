import asyncio
import sys
from functools import partial

import pytest
from google.adk.agents import LiveRequestQueue, LlmAgent, RunConfig
from google.adk.agents.context_cache_config import ContextCacheConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.flows.llm_flows.base_llm_flow import BaseLlmFlow
from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm
from google.adk.models import FallbackModel, Gemini, LlmResponse
from google.adk.models.anthropic_llm import AnthropicLlm
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import errors, types

from otel_prune.integrations.adk import PrunePlugin
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.clients.reading import (
    CALLS,
    assert_reads_like_every_host,
    assert_records_exactly,
    assert_the_cleared_part_stays_cached,
    assert_untouched,
    logged,
    named,
    untouched,
    wire,
    zero_code,
)
from tests.conftest import Telemetry
from tests.gateway import Gateway
from tests.integrations.hosts import CLEARED, EAGER, OPENING, RELUCTANT, fires, pages, read, reading
from tests.upgrades import assert_it_works_or_says_so, every_upgrade, upgrade_function

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def gemini(provider, name="gemini-3.8-flash", **options):
    return Gemini(model=name, client=provider.gemini(**options))


def claude(provider, name="claude-opus-5", kind=AnthropicLlm):
    return kind(model=name, max_tokens=99, client=provider.async_anthropic(max_retries=0))


class Counting(AnthropicLlm):
    """Its method is the user's own, so it is evaluated in ADK's message form."""

    calls: int = 0

    def generate_content_async(self, llm_request, stream=False):
        self.calls += 1
        return super().generate_content_async(llm_request, stream)


def openai(provider, name="gpt-5.5", kind=OpenAILlm):
    return kind(model=name, client=provider.async_openai())


custom, responses = partial(claude, kind=Counting), partial(openai, kind=OpenAIResponsesLlm)


def reader(model, **options):
    return LlmAgent(**{"name": "reader", "model": model, "tools": [read], **options})


class Worker:
    def __init__(self, agent, pruner=None, sessions=None, **options):
        plugins = [PrunePlugin(pruner)] if pruner else []
        self.runner = InMemoryRunner(app=App(name="library", root_agent=agent, plugins=plugins, **options))
        self.runner.session_service = sessions or self.runner.session_service
        self.runner.auto_create_session = True

    def run(self, message=OPENING, *, stream=False):
        async def drain():
            config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
            content = types.UserContent(message)
            run = self.runner.run_async(
                user_id="u", session_id="book", new_message=content, run_config=config
            )
            return [event async for event in run]

        self.events = asyncio.run(drain())
        return self

    @property
    def stored(self):
        session = asyncio.run(
            self.runner.session_service.get_session(app_name="library", user_id="u", session_id="book")
        )
        results = [result for event in session.events for result in event.get_function_responses()]
        return [result.response.get("result") for result in results if result.name == "read"]


def statuses(provider):
    return [request.status for request in provider.requests]


@pytest.mark.parametrize(
    ("make", "stream", "provider_name"),
    [
        (gemini, False, "gcp.gemini"),
        (claude, True, "anthropic"),
        (openai, False, "openai"),
    ],
    ids=["gemini", "claude-streamed", "openai"],
)
def test_it_reads_like_every_host(telemetry, caplog, make, stream, provider_name):
    provider = reading(CALLS)
    worker = Worker(reader(make(provider)), telemetry.pruner(policy="threshold")).run(stream=stream)
    assert_reads_like_every_host(telemetry, provider, worker.stored, caplog)
    assert named(telemetry, "gen_ai.provider.name") == {provider_name}
    assert named(telemetry, "gen_ai.agent.name") == {"reader"}
    assert named(telemetry, "gen_ai.conversation.id") == {"book"}


def test_vertex_streams_calls_that_have_no_ids(telemetry):
    provider = reading(5, thinking=True)
    worker = Worker(reader(gemini(provider, vertexai=True)), telemetry.pruner(**EAGER)).run(stream=True)
    assert (fires(telemetry), worker.stored) == ([3, 4, 5], pages(5))
    assert named(telemetry, "gen_ai.provider.name") == {"gcp.vertex_ai"}
    assert_records_exactly(telemetry, provider)


@either_way
def test_a_litellm_model_is_judged_by_its_route(telemetry, stream):
    with (provider := reading(5)).serve() as url:
        model = LiteLlm("anthropic/claude-opus-5", api_base=url, api_key="dummy")
        worker = Worker(reader(model), telemetry.pruner(**EAGER)).run(stream=stream)
    assert (fires(telemetry), wire(provider)[-1].count(CLEARED), worker.stored) == ([3, 4, 5], 3, pages(5))
    assert named(telemetry, "gen_ai.provider.name") == {"anthropic"}
    assert named(telemetry, "gen_ai.request.model") == {"claude-opus-5"}
    assert_records_exactly(telemetry, provider)


@either_way
def test_a_binding_claude_is_cleared_on_the_server_through_litellm(telemetry, stream):
    with (provider := reading(4, thinking=True)).serve() as url:
        model = LiteLlm("anthropic/claude-opus-5-5", api_base=url, api_key="dummy")
        Worker(reader(model), telemetry.pruner(**EAGER)).run(stream=stream)
    assert (statuses(provider), provider.requests[-1].cleared_tool_uses) == ([200] * 4, 2)
    assert CLEARED not in wire(provider)[-1]


def test_the_sync_runner_is_covered(telemetry):
    runner = Worker(reader(gemini(reading(4))), telemetry.pruner(**EAGER)).runner
    list(runner.run(user_id="u", session_id="book", new_message=types.UserContent(OPENING)))
    assert fires(telemetry) == [3, 4]


@untouched
@pytest.mark.parametrize("make", [gemini, claude, openai])
def test_a_request_that_is_not_pruned_is_the_agents_byte_for_byte(telemetry, make, settings, mode):
    plain, watched = reading(3), reading(3)
    Worker(reader(make(watched)), telemetry.pruner(**EAGER, **settings)).run()
    Worker(reader(make(plain))).run()
    assert_untouched(telemetry, watched, plain, mode)


@pytest.mark.parametrize("make", [claude, partial(openai, name="gpt-5.6")], ids=["claude", "openai"])
def test_our_cache_markers_keep_the_cleared_part_cached(telemetry, make):
    provider = reading(15, cache="documented")
    agent = reader(make(provider), instruction=filler(5000))
    Worker(agent, telemetry.pruner(policy="threshold"), context_cache_config=ContextCacheConfig()).run()
    assert_the_cleared_part_stays_cached(telemetry, provider)


def test_cache_writes_of_an_hour_cost_the_same_through_any_model():
    def cost(make):
        telemetry, cache = Telemetry(), ContextCacheConfig(ttl_seconds=3600)
        agent = reader(make(reading(3, cache="documented")), instruction=filler(5000))
        Worker(agent, telemetry.pruner(), context_cache_config=cache).run()
        return telemetry.total("prune.cost")

    assert cost(custom) == pytest.approx(cost(claude)) != 0


@either_way
def test_a_claude_that_binds_its_thinking_can_be_cleared_on_the_server(telemetry, stream):
    provider = reading(10, thinking=True)
    pruner = telemetry.pruner()
    Worker(reader(claude(provider, "claude-opus-5-5")), pruner).run(stream=stream)
    last = provider.requests[-1]
    assert (statuses(provider), CLEARED in last.content, last.cleared_tool_uses) == ([200] * 10, False, 3)
    assert telemetry.total("prune.tokens", kind="omitted") == pytest.approx(2 * 3 * 1800, rel=0.05)


@pytest.mark.parametrize(
    ("name", "last"), [("claude-opus-5", "fire"), ("claude-opus-5-5", "signed_reasoning")]
)
def test_a_custom_model_keeps_its_state_and_claudes_binding_rule(telemetry, name, last):
    model = custom(provider := reading(4, thinking=True), name)
    Worker(reader(model), telemetry.pruner(**EAGER)).run()
    assert (model.calls, statuses(provider), telemetry.outcomes[-1]) == (4, [200] * 4, last)


@pytest.mark.parametrize("make", [gemini, claude])
def test_an_instruction_that_travels_among_the_messages_does_not_stop_pruning(telemetry, make):
    turn = iter(range(99))
    options = {"static_instruction": "Read.", "instruction": lambda context: f"It is {next(turn)} o'clock."}
    Worker(reader(make(provider := reading(12)), **options), telemetry.pruner(policy="threshold")).run()
    assert [request.count(CLEARED) for request in wire(provider)[7:]] == [0, 3, 3, 3, 6]


@either_way
def test_an_overflow_is_retried_once(telemetry, stream):
    provider = reading(4, context_window=5000)
    with pytest.raises(errors.ClientError, match="exceeds"):
        (first := Worker(reader(gemini(provider)))).run()
    resumed = Worker(reader(gemini(provider)), telemetry.pruner(**RELUCTANT), first.runner.session_service)
    assert resumed.run("Go on.", stream=stream).stored == pages(4)
    assert statuses(provider)[3:] == [400, 400, 200]


def test_an_agents_own_callback_sees_whole_results_and_may_answer_for_the_model(telemetry, caplog):
    provider, seen = reading(5), []

    def look(callback_context, llm_request):
        seen.append(str(llm_request.contents))
        return LlmResponse(content=types.ModelContent("Enough.")) if len(seen) == 5 else None

    Worker(reader(gemini(provider), before_model_callback=look), telemetry.pruner(**EAGER)).run()
    assert (fires(telemetry), len(telemetry.evaluations), logged(caplog)) == ([3, 4], 4, [])
    assert CLEARED.decode() not in "".join(seen)


@either_way
def test_an_attached_client_below_gives_way(telemetry, stream):
    provider = reading(4)
    model = Gemini(model="gemini-3.8-flash", client=telemetry.pruner().attach(provider.gemini()))
    Worker(reader(model), telemetry.pruner(**EAGER)).run(stream=stream)
    assert [span.get("gen_ai.agent.name") for span in telemetry.evaluations] == ["reader"] * 4
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize("make", [gemini, claude, responses, custom])
def test_zero_code_below_gives_way(telemetry, make):
    provider = reading(4)
    with zero_code(telemetry):
        Worker(reader(make(provider)), telemetry.pruner(**EAGER)).run(stream=True)
    assert [span.get("gen_ai.agent.name") for span in telemetry.evaluations] == ["reader"] * 4
    assert_records_exactly(telemetry, provider)


@either_way
def test_litellms_callback_below_gives_way(telemetry, request, stream):
    import litellm  # which is slow

    from otel_prune.integrations.litellm import PruneCallback

    litellm.callbacks.append(PruneCallback(telemetry.pruner(), agent="below"))
    request.addfinalizer(litellm.logging_callback_manager._reset_all_callbacks)
    with (provider := reading(4)).serve() as url:
        model = LiteLlm("anthropic/claude-opus-5", api_base=url, api_key="dummy")
        Worker(reader(model), telemetry.pruner(**EAGER)).run(stream=stream)
    assert [span.get("gen_ai.agent.name") for span in telemetry.evaluations] == ["reader"] * 4
    assert_records_exactly(telemetry, provider)


def test_a_live_session_is_named_in_the_log(telemetry, caplog):
    class Unreachable(Gemini):
        def connect(self, llm_request):
            raise LookupError("no live server")

    async def talk(runner):
        live = runner.run_live(user_id="u", session_id="book", live_request_queue=LiveRequestQueue())
        return [event async for event in live]

    model = Unreachable(model="gemini-3.8-flash", client=reading(1).gemini())
    with pytest.raises(LookupError, match="no live server"):
        asyncio.run(talk(Worker(reader(model), telemetry.pruner()).runner))
    assert ["live ADK session" in message for message in logged(caplog)] == [True]


def test_each_model_of_a_fallback_is_judged_by_its_own_name(telemetry):
    down, provider = reading(4), reading(4, thinking=True)
    down.fail(429, times=None)
    model = FallbackModel(models=[claude(down), claude(provider, "claude-opus-5-5")])
    Worker(reader(model), telemetry.pruner(**EAGER)).run()
    assert (statuses(provider), CLEARED in b"".join(wire(provider))) == ([200] * 4, False)
    assert CLEARED in b"".join(wire(down))
    assert named(telemetry, "gen_ai.request.model") == {"claude-opus-5", "claude-opus-5-5"}


@pytest.mark.parametrize("kind", ["tool", "transfer"])
def test_a_sub_agent_is_pruned_under_its_own_name_and_its_callers_session(telemetry, caplog, kind):
    child = reader(gemini(provider := reading(5)))
    if kind == "tool":
        call, options = ("reader", {"request": OPENING}), {"tools": [AgentTool(child)]}
    else:
        call, options = ("transfer_to_agent", {"agent_name": "reader"}), {"sub_agents": [child]}
    boss = LlmAgent(name="boss", model=gemini(ScriptedProvider([Reply(calls=[call])])), **options)
    Worker(boss, telemetry.pruner(**EAGER)).run()
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations][:6] == ["boss", *["reader"] * 5]
    assert (named(telemetry, "gen_ai.conversation.id"), logged(caplog)) == ({"book"}, [])
    assert wire(provider)[-1].count(CLEARED) == 3


@pytest.mark.parametrize("make", [gemini, claude, openai])
def test_a_call_that_a_person_rejected_stays(telemetry, make):
    provider = reading(5)
    tools = [FunctionTool(read, require_confirmation=lambda page: page == 0)]
    pruner = telemetry.pruner(**EAGER, summarize=lambda *_: "gone")
    worker = Worker(reader(make(provider), tools=tools), pruner).run()
    asked = next(c for e in worker.events for c in e.get_function_calls() if c.name != "read")
    answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": False})
    worker.run(types.Part(function_response=answer))
    last = wire(provider)[-1]
    assert (b"This tool call is rejected." in last, last.count(b'"gone"')) == (True, 2)


def test_geminis_explicit_cache_says_why_it_is_skipped(telemetry):
    options = {"context_cache_config": ContextCacheConfig(min_tokens=99_999)}
    Worker(reader(gemini(reading(3))), telemetry.pruner(**EAGER), **options).run()
    assert telemetry.outcomes == ["server_side_history"] * 3


@pytest.mark.parametrize("in_stream", [False, True], ids=["refused", "refused in the stream"])
@pytest.mark.parametrize("make", [gemini, claude, responses, custom])
def test_behind_a_gateway_that_refuses_our_changes_every_call_succeeds(telemetry, make, in_stream):
    gateway = Gateway(provider := reading(4), status=(400, 403, 424), in_stream=in_stream)
    worker = Worker(reader(make(provider)), telemetry.pruner(**EAGER)).run(stream=in_stream)
    assert (worker.stored, gateway.refusals > 0) == (pages(4), True)


@every_upgrade
@pytest.mark.parametrize(("owner", "name"), [(BaseLlmFlow, "_get_llm"), (FallbackModel, "_delegate")])
def test_an_upgrade_of_a_private_method(telemetry, caplog, monkeypatch, owner, name, upgrade):
    flows = [module for path, module in list(sys.modules.items()) if path.startswith("google.adk.flows.")]
    upgrade_function(monkeypatch, upgrade, owner, name, owner, *flows)
    model = FallbackModel(models=[claude(provider := reading(3))])
    assert Worker(reader(model), telemetry.pruner(**EAGER)).run().stored == pages(3)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=CLEARED in wire(provider)[-1])
