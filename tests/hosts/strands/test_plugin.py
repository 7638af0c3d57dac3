import asyncio
import json
from contextlib import suppress
from functools import partial

import boto3
import pytest
from botocore.config import Config
from google.genai import types
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.interventions import Deny, InterventionHandler, Proceed
from strands.middleware import InvokeModelStage
from strands.middleware._registry import MiddlewareRegistry
from strands.models import BedrockModel, CacheConfig, Model
from strands.models.anthropic import AnthropicModel
from strands.models.gemini import GeminiModel
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel
from strands.multiagent import GraphBuilder
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.types.exceptions import ModelThrottledException
from strands.vended_plugins.context_injector import ContextInjector

from otel_prune.integrations.strands import PrunePlugin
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
from tests.gateway import Gateway
from tests.integrations.hosts import CLEARED, EAGER, OPENING, RELUCTANT, fires, pages, read, reading
from tests.upgrades import assert_it_works_or_says_so, every_upgrade, upgrade_function

SESSION = boto3.Session("dummy", "dummy", region_name="us-east-1")


def bedrock(provider, model_id="us.anthropic.claude-opus-5", kind=BedrockModel, **options):
    model = kind(boto_session=SESSION, endpoint_url="http://127.0.0.1:9", model_id=model_id, **options)
    model.client = provider.bedrock(config=Config(retries={"total_max_attempts": 1}))
    return model


class Custom(BedrockModel):
    """Its `stream` is the user's own, so it is evaluated in Strands' message form."""

    async def stream(self, *args, **kwargs):
        async for event in super().stream(*args, **kwargs):
            yield event


def custom(provider, **options):
    return bedrock(provider, kind=Custom, **options)


def anthropic(provider, model_id="claude-opus-5", **options):
    model = AnthropicModel(client_args={"api_key": "dummy"}, model_id=model_id, max_tokens=99, **options)
    model.client = provider.async_anthropic()
    return model


def openai(provider, model_id="gpt-5.5", **options):
    return OpenAIModel(client=provider.async_openai(), model_id=model_id, **options)


def responses(provider, **options):
    return OpenAIResponsesModel(client=provider.async_openai(), model_id="gpt-5.5", **options)


def gemini(provider):
    return GeminiModel(client=provider.gemini(), model_id="gemini-3.8-flash")


def reader(model, pruner=None, **options):
    defaults = {
        "name": "reader",
        "tools": [tool(read)],
        "plugins": [PrunePlugin(pruner)] if pruner else [],
        "context_manager": False,
        "callback_handler": None,
    }
    return Agent(model, **defaults | options)


def stored(agent):
    results = (block.get("toolResult") for message in agent.messages for block in message["content"])
    return [result["content"][0]["text"] for result in results if result]


def statuses(provider):
    return [request.status for request in provider.requests]


def stream(agent, prompt):
    async def drain():
        return [event async for event in agent.stream_async(prompt)]

    return asyncio.run(drain())


@pytest.mark.parametrize(
    ("make", "run", "provider_name"),
    [
        (bedrock, Agent.__call__, "aws.bedrock"),
        (anthropic, stream, "anthropic"),
        (openai, Agent.__call__, "openai"),
        (gemini, stream, "gcp.gemini"),
    ],
    ids=["bedrock", "anthropic", "openai", "gemini"],
)
def test_it_reads_like_every_host(telemetry, caplog, make, run, provider_name):
    provider = reading(CALLS)
    run(agent := reader(make(provider), telemetry.pruner(policy="threshold")), OPENING)
    assert_reads_like_every_host(telemetry, provider, stored(agent), caplog)
    assert named(telemetry, "gen_ai.provider.name") == {provider_name}
    assert named(telemetry, "gen_ai.agent.name") == {"reader"}
    assert named(telemetry, "gen_ai.conversation.id") == {None}


@pytest.mark.parametrize(("given", "name"), [(["book"], "book"), ([], None)], ids=["named", "default"])
def test_a_saved_session_is_whole_and_names_the_spans(telemetry, tmp_path, given, name):
    def manager():
        return SnapshotSessionManager(*given, storage=LocalFileStorage(str(tmp_path)))

    provider = reading(5)
    reader(bedrock(provider, streaming=False), telemetry.pruner(**EAGER), session_manager=manager())(OPENING)
    restored = reader(bedrock(provider), session_manager=manager())
    assert (fires(telemetry), stored(restored)) == ([3, 4, 5], pages(5))
    assert named(telemetry, "gen_ai.conversation.id") == {name}


@pytest.mark.parametrize("make", [bedrock, gemini])
def test_the_names_given_to_us_win(telemetry, make):
    pruner = telemetry.pruner()
    plugins = [PrunePlugin(pruner, agent="ours")]
    with pruner.conversation("ticket"):
        reader(make(reading(1)), plugins=plugins, trace_attributes={"session.id": "book"})(OPENING)
    assert named(telemetry, "gen_ai.agent.name") == {"ours"}
    assert named(telemetry, "gen_ai.conversation.id") == {"ticket"}


@pytest.mark.parametrize("kind", [OpenAIModel, OpenAIResponsesModel])
def test_a_model_that_makes_a_client_for_each_call_is_pruned(telemetry, caplog, kind):
    with (provider := reading(4)).serve() as url:
        model = kind(client_args={"api_key": "dummy", "base_url": f"{url}/v1"}, model_id="gpt-5.5")
        reader(model, telemetry.pruner(**EAGER))(OPENING)
    assert (wire(provider)[-1].count(CLEARED), logged(caplog)) == (2, [])
    assert_records_exactly(telemetry, provider)


def test_history_that_the_server_holds_says_why_it_is_skipped(telemetry):
    model = responses(ScriptedProvider([Reply("Hi."), Reply("Hi again.")]), stateful=True)
    agent = reader(model, telemetry.pruner())
    agent("Hi.")
    with suppress(Exception):  # the scripted provider holds no history
        agent("Hi again.")
    assert telemetry.outcomes[1:] == ["server_side_history"]


def test_a_model_that_hides_another_is_named_in_the_log(telemetry, caplog):
    class Relay(Model):
        get_config = update_config = structured_output = staticmethod(dict)

        def stream(self, *args, **kwargs):
            return self.inner.stream(*args, **kwargs)

    relay = Relay()
    relay.inner = bedrock(provider := reading(4))
    reader(relay, telemetry.pruner(**EAGER))(OPENING)
    assert CLEARED not in wire(provider)[-1]
    assert ["passes calls on" in message for message in logged(caplog)] == [True]


@untouched
@pytest.mark.parametrize("make", [bedrock, anthropic, openai, gemini])
def test_a_request_that_is_not_pruned_is_the_agents_byte_for_byte(telemetry, make, settings, mode):
    plain, watched = reading(3), reading(3)
    reader(make(plain))(OPENING)
    reader(make(watched), telemetry.pruner(**EAGER, **settings))(OPENING)
    assert_untouched(telemetry, watched, plain, mode)


@pytest.mark.parametrize("make", [bedrock, custom])
def test_the_caller_gets_the_same_events(telemetry, make):
    plain, pruned = (stream(reader(make(reading(2)), p), OPENING) for p in (None, telemetry.pruner()))
    assert [event.keys() for event in pruned] == [event.keys() for event in plain]


@pytest.mark.parametrize("make", [bedrock, gemini])
def test_an_overflow_is_retried_once(telemetry, make):
    provider = reading(4, context_window=5000)
    with pytest.raises(Exception, match=r"too long|exceeds"):
        (first := reader(make(provider)))(OPENING)
    (resumed := reader(make(provider), telemetry.pruner(**RELUCTANT), messages=first.messages))()
    assert (statuses(provider)[3:], stored(resumed)) == ([400, 400, 200], pages(4))


@pytest.mark.parametrize("make", [bedrock, custom])
def test_a_rate_limit_is_not_taken_for_an_overflow(telemetry, make):
    provider = reading(4)
    reader(bedrock(provider))(OPENING)
    provider.fail(429, "Too many tokens, please wait before trying again.", times=None)
    history = provider.requests[-1].body["messages"]
    with pytest.raises(ModelThrottledException):
        reader(make(provider), telemetry.pruner(**EAGER), messages=history, retry_strategy=None)()
    assert statuses(provider)[4:] == [429]


@pytest.mark.parametrize(
    "make",
    [
        partial(bedrock, cache_config=CacheConfig(strategy="auto")),
        partial(anthropic, cache_config=CacheConfig(strategy="auto", ttl="1h")),
        partial(openai, model_id="gpt-5.6"),
    ],
    ids=["bedrock", "anthropic", "openai"],
)
def test_our_cache_markers_keep_the_cleared_part_cached(telemetry, make):
    provider = reading(15, cache="documented")
    reader(make(provider), telemetry.pruner(policy="threshold"), system_prompt=filler(5000))(OPENING)
    assert_the_cleared_part_stays_cached(telemetry, provider)


def test_cached_tokens_are_counted_once_whichever_way_a_model_reports_them(telemetry):
    provider = reading(3, cache="documented")
    model = custom(provider, cache_config=CacheConfig(strategy="auto"))
    reader(model, telemetry.pruner(), system_prompt=filler(5000))(OPENING)
    reader(gemini(provider), telemetry.pruner(), system_prompt=filler(5000))(OPENING)
    assert all(provider.requests[last].cache_read_tokens for last in (2, 5))
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize("make", [bedrock, anthropic])
def test_a_claude_that_binds_its_thinking_can_be_cleared_on_the_server(telemetry, make):
    provider = reading(10, thinking=True)
    model = make(provider, "us.anthropic." * (make is bedrock) + "claude-opus-5-5")
    reader(model, telemetry.pruner())(OPENING)
    last = provider.requests[-1]
    assert (statuses(provider), CLEARED in last.content, last.cleared_tool_uses) == ([200] * 10, False, 3)
    assert telemetry.total("prune.tokens", kind="omitted") == pytest.approx(2 * 3 * 1800, rel=0.05)


def test_other_middleware_sees_whole_results_and_its_model_is_the_one_judged(telemetry):
    provider, seen = reading(4, thinking=True), []
    binding = bedrock(provider, "us.anthropic.claude-opus-5-5")

    async def route(context, next_fn):
        seen.append(json.dumps(context.messages))
        async for event in next_fn(context.replace(model=binding)):
            yield event

    agent = reader(bedrock(provider), telemetry.pruner(**EAGER, signed_reasoning="skip"))
    agent.add_middleware(InvokeModelStage, route)
    agent(OPENING)
    assert (statuses(provider), telemetry.outcomes[-1]) == ([200] * 4, "signed_reasoning")
    assert CLEARED.decode() not in seen[-1]


@pytest.mark.parametrize("make", [bedrock, anthropic, custom])
def test_an_attached_client_below_gives_way(telemetry, make):
    model = make(provider := reading(4))
    model.client = telemetry.pruner().attach(model.client, agent="client")
    reader(model, telemetry.pruner(**EAGER))(OPENING)
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations] == ["reader"] * 4
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize("make", [bedrock, anthropic, responses, custom])
def test_zero_code_below_gives_way(telemetry, make):
    provider = reading(4)
    with zero_code(telemetry):
        reader(make(provider), telemetry.pruner(**EAGER))(OPENING)
    assert [span.get("gen_ai.agent.name") for span in telemetry.evaluations] == ["reader"] * 4
    assert_records_exactly(telemetry, provider)


def test_the_agents_of_a_graph_can_share_one_plugin(telemetry):
    plugins, providers, builder = (
        [PrunePlugin(telemetry.pruner(**EAGER))],
        [reading(4), reading(4)],
        GraphBuilder(),
    )
    for name, provider in zip("ab", providers, strict=True):
        builder.add_node(reader(bedrock(provider), name=name, plugins=plugins), name)
    builder.set_max_node_executions(2).build()(OPENING)
    assert sorted(span["gen_ai.agent.name"] for span in telemetry.evaluations) == [*"aaaabbbb"]
    assert [wire(provider)[-1].count(CLEARED) for provider in providers] == [2, 2]


@pytest.mark.parametrize("make", [bedrock, gemini])
def test_text_that_is_injected_at_each_call_does_not_stop_pruning(telemetry, make):
    provider, turn = reading(12), iter(range(99))
    clock = ContextInjector(lambda context: f"It is {next(turn)} o'clock.", trigger="everyTurn")
    reader(make(provider), plugins=[PrunePlugin(telemetry.pruner(policy="threshold")), clock])(OPENING)
    assert b"It is 11 o'clock." in wire(provider)[-1]
    assert [request.count(CLEARED) for request in wire(provider)[7:]] == [0, 3, 3, 3, 6]


def test_a_sub_agents_own_plugin_wins(telemetry):
    child = reader(bedrock(provider := reading(4)), telemetry.pruner(mode="shadow", **EAGER))
    asks = ScriptedProvider([Reply(calls=[("reader", {"input": OPENING})])])
    reader(bedrock(asks), telemetry.pruner(**EAGER), name="boss", tools=[child.as_tool()])("Go.")
    assert [span["mode"] for span in telemetry.evaluations] == ["active", *["shadow"] * 4, "active"]
    assert CLEARED not in wire(provider)[-1]


@pytest.mark.parametrize("kind", ["as_tool", "built in a tool", "with its own plugin"])
def test_a_sub_agent_is_pruned_under_its_own_name(telemetry, caplog, kind):
    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    child = reader(bedrock(provider), pruner if kind == "with its own plugin" else None)

    @tool(name="reader")
    def build_and_ask(input: str) -> str:
        """Ask a reader."""
        return str(reader(bedrock(provider))(input))

    asks = ScriptedProvider([Reply(calls=[("reader", {"input": OPENING})])])
    tools = [build_and_ask if kind == "built in a tool" else child.as_tool()]
    reader(bedrock(asks), pruner, name="boss", tools=tools, trace_attributes={"session.id": "book"})("Go.")
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations] == ["boss", *["reader"] * 4, "boss"]
    assert (named(telemetry, "gen_ai.conversation.id"), logged(caplog)) == ({"book"}, [])
    assert wire(provider)[-1].count(CLEARED) == 2

    reader(bedrock(provider))(OPENING)  # nobody's sub-agent
    assert len(telemetry.evaluations) == 6


@pytest.mark.parametrize("how", ["hook", "intervention"])
@pytest.mark.parametrize("make", [bedrock, anthropic, openai, gemini])
def test_a_call_that_a_person_rejected_stays(telemetry, make, how):
    reason, provider = f"Leave that page alone. {filler(500)}", reading(5)

    def cancel(event: BeforeToolCallEvent):
        if event.tool_use["input"]["page"] == 0:
            event.cancel_tool = reason

    class Approval(InterventionHandler):
        name = "approval"

        def before_tool_call(self, event, **_):
            return Deny(reason=reason) if event.tool_use["input"]["page"] == 0 else Proceed()

    options = {"hooks": [cancel]} if how == "hook" else {"interventions": [Approval()]}
    reader(make(provider), telemetry.pruner(**EAGER), **options)(OPENING)
    last = wire(provider)[-1]
    assert (b"Leave that page alone." in last, last.count(CLEARED)) == (True, 2)


@pytest.mark.parametrize("opening", ["DENIED: ", "CONFIRMATION_FAILED: ", "Manual approval denied: "])
def test_a_rejection_in_a_restored_history_stays(telemetry, opening):
    (first := reader(anthropic(reading(2))))(OPENING)
    result = first.messages[2]["content"][0]["toolResult"]
    result.update(status="error", content=[{"text": opening + filler(500)}])
    reader(anthropic(provider := reading(5)), telemetry.pruner(**EAGER), messages=first.messages[:3])()
    last = wire(provider)[-1]
    assert (opening.encode() in last, last.count(CLEARED)) == (True, 2)


def test_a_cancelled_call_logs_nothing(telemetry, caplog):
    agent = reader(custom(reading(2)), telemetry.pruner())
    agent.add_middleware(InvokeModelStage.Input, lambda context: agent.cancel() or context)
    assert agent(OPENING).stop_reason == "cancelled"
    assert (telemetry.count("prune.context"), logged(caplog)) == (0, [])


@pytest.mark.parametrize("in_stream", [False, True], ids=["refused", "refused in the stream"])
@pytest.mark.parametrize("make", [bedrock, anthropic, responses, gemini, custom])
def test_behind_a_gateway_that_refuses_our_changes_every_call_succeeds(telemetry, make, in_stream):
    gateway = Gateway(provider := reading(4), status=(400, 403, 424), words="No.", in_stream=in_stream)
    (agent := reader(make(provider), telemetry.pruner(**EAGER)))(OPENING)
    assert (stored(agent), gateway.refusals > 0) == (pages(4), True)


def test_a_request_with_geminis_own_tool_is_not_sent_twice(telemetry):
    gateway = Gateway(provider := reading(4), status=500, words="No.")
    (model := gemini(provider)).update_config(gemini_tools=[types.Tool(code_execution={})])
    with pytest.raises(Exception, match=r"No\."):
        reader(model, telemetry.pruner(**EAGER))(OPENING)
    assert gateway.passages[-1].is_refused


@every_upgrade
def test_an_upgrade_of_the_middleware_registry(telemetry, caplog, monkeypatch, upgrade):
    upgrade_function(monkeypatch, upgrade, MiddlewareRegistry, "compose")
    child = reader(bedrock(provider := reading(3)))
    asks = ScriptedProvider([Reply(calls=[("reader", {"input": OPENING})])])
    reader(bedrock(asks), telemetry.pruner(**EAGER), name="boss", tools=[child.as_tool()])("Go.")
    assert statuses(provider) == [200] * 3
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=CLEARED in wire(provider)[-1])


@every_upgrade
def test_an_upgrade_of_how_a_model_gets_its_client(telemetry, caplog, monkeypatch, upgrade):
    upgrade_function(monkeypatch, upgrade, OpenAIModel, "_get_client")
    reader(openai(provider := reading(3)), telemetry.pruner(**EAGER))(OPENING)
    assert (statuses(provider), CLEARED in wire(provider)[-1]) == ([200] * 3, True)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=True)
