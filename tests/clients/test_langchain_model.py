"""`Pruner.attach` on a LangChain chat model."""

import asyncio
import copy
import functools
import operator

import pytest
from langchain.agents import create_agent
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField
from pydantic import BaseModel

from otel_prune.testing import Reply, ScriptedProvider
from tests.clients.reading import assert_records_exactly
from tests.integrations.hosts import (
    BINDING_CLAUDE,
    CLEARED,
    EAGER,
    OPENING,
    Task,
    Unreliable,
    fires,
    langchain_agent,
    langchain_model,
    pages,
    plain_graph,
    read,
    reading,
)

START = {"messages": [("user", OPENING)]}
THREAD = {"configurable": {"thread_id": "ticket-42"}}


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert [record.message for record in caplog.get_records("call") if record.name == "otel_prune"] == []


def model_of(provider, api="chat", **options):
    model = langchain_model(Task(provider, None, api, **options))
    model.model_fields_set.discard("streaming")  # set to False, it would forbid streams
    return model


def cleared(provider):
    return [request.content.count(CLEARED) for request in provider.requests]


def results(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


def joined(chunks):
    return functools.reduce(operator.add, chunks)


async def astreamed(model, history):
    return joined([chunk async for chunk in model.astream(history)])


async def aevents(model, history):
    return await (await model.astream_events(history, version="v3")).output


def generated(model, history):
    return model.bound.generate([history], **model.kwargs).generations[0][0].message


async def agenerated(model, history):
    return (await model.bound.agenerate([history], **model.kwargs)).generations[0][0].message


STYLES = {
    "invoke": lambda model, history: model.invoke(history),
    "ainvoke": lambda model, history: asyncio.run(model.ainvoke(history)),
    "stream": lambda model, history: joined(model.stream(history)),
    "astream": lambda model, history: asyncio.run(astreamed(model, history)),
    "batch": lambda model, history: model.batch([history])[0],
    "abatch": lambda model, history: asyncio.run(model.abatch([history]))[0],
    "stream_events": lambda model, history: model.stream_events(history, version="v3").output,
    "astream_events": lambda model, history: asyncio.run(aevents(model, history)),
    "generate": generated,
    "agenerate": lambda model, history: asyncio.run(agenerated(model, history)),
    "prompt": lambda model, history: (ChatPromptTemplate([("placeholder", "{all}")]) | model).invoke(
        {"all": history}
    ),
}


def loop(model, style=STYLES["invoke"]):
    history = [HumanMessage(OPENING)]
    while calls := (reply := style(model, history)).tool_calls:
        history += [reply, ToolMessage(read(**calls[0]["args"]), tool_call_id=calls[0]["id"])]
    return {"messages": history}


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize(
    ("api", "style"),
    [
        *(("chat", style) for style in STYLES),
        *(
            (api, style)
            for api in ("responses", "anthropic")
            for style in ("invoke", "astream", "stream_events")
        ),
    ],
)
def test_every_call_style_prunes_and_records_what_the_provider_counted(telemetry, api, style):
    provider = reading(4)
    model = telemetry.pruner(**EAGER).attach(model_of(provider, api)).bind_tools([read])
    assert results(loop(model, STYLES[style])) == pages(4)
    assert (cleared(provider), len(telemetry.evaluations)) == ([0, 0, 1, 2], 4)
    assert {bool(request.body.get("stream")) for request in provider.requests} == {"stream" in style}
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize("style", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize("build", [plain_graph, lambda model: create_agent(model, [read])])
def test_in_a_graph_the_thread_names_the_conversation(telemetry, build, style):
    provider = reading(4)
    graph = build(telemetry.pruner(**EAGER).attach(model_of(provider), agent="triage"))
    if style == "stream":
        events = list(graph.stream(START, THREAD, stream_mode=["messages", "values"]))
        said = [event[0].text for kind, event in events if kind == "messages" and event[0].type != "tool"]
        assert "".join(said) == "Done."
        state = events[-1][1]
    else:
        state = (
            graph.invoke(START, THREAD) if style == "invoke" else asyncio.run(graph.ainvoke(START, THREAD))
        )
    assert (results(state), cleared(provider)) == (pages(4), [0, 0, 1, 2])
    names = {(span["gen_ai.agent.name"], span["gen_ai.conversation.id"]) for span in telemetry.evaluations}
    assert names == {("triage", "ticket-42")}


def test_the_model_passed_in_is_untouched_and_the_copy_passes_for_it(telemetry):
    provider = reading(4)
    model = model_of(provider)
    attached = telemetry.pruner(**EAGER).attach(model)
    assert isinstance(attached, type(model))
    assert dumpd(attached) == dumpd(model)

    attached.temperature = 0.5
    loop(model.bind_tools([read]))
    assert (model.temperature, cleared(provider), telemetry.spans()) == (None, [0] * 4, [])


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_structured_output_is_asked_for_as_without_us(telemetry, api):
    class Verdict(BaseModel):
        good: bool

    provider = ScriptedProvider([Reply(calls=[("Verdict", {"good": True})])])
    for model in (plain := model_of(provider, api), telemetry.pruner().attach(plain)):
        assert model.with_structured_output(Verdict, method="function_calling").invoke(OPENING).good
    assert provider.requests[0].content == provider.requests[1].content
    assert telemetry.count("prune.context") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_with_the_middleware_too_each_call_is_evaluated_once(telemetry, stream):
    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    task = Task(provider, pruner, "anthropic", stream, client_pruner=pruner)
    caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="raise")
    langchain_agent(task, caching, model=pruner.attach(langchain_model(task))).invoke(START)
    assert (len(telemetry.evaluations), fires(telemetry)) == (4, [3, 4])
    assert_records_exactly(telemetry, provider)


def test_attached_again_it_takes_the_new_name(telemetry):
    pruner = telemetry.pruner()
    pruner.attach(pruner.attach(model_of(reading(1)), agent="first"), agent="second").invoke(OPENING)
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations] == ["second"]


@pytest.mark.parametrize(
    "build",
    [
        lambda attach, model: attach(model.bind_tools([read])),
        lambda attach, model: attach(model.with_retry()),
        lambda attach, model: attach(model).with_retry(),
        lambda attach, model: copy.copy(attach(model)),
        lambda attach, model: attach(model).model_copy(update={"temperature": 1}),
    ],
)
def test_bindings_and_copies_prune_too(telemetry, build):
    provider = reading(4)
    loop(build(telemetry.pruner(**EAGER).attach, model_of(provider)))
    assert cleared(provider) == [0, 0, 1, 2]


@pytest.mark.parametrize("attached", ["before", "after"])
def test_a_model_that_is_configured_at_run_time_prunes_under_that_name(telemetry, attached):
    provider, attach = reading(4), telemetry.pruner(**EAGER).attach
    model, choice = model_of(provider), {"model_name": ConfigurableField(id="model")}
    if attached == "before":
        model = attach(model).configurable_fields(**choice)
    else:
        model = attach(model.configurable_fields(**choice))
    loop(model.with_config(configurable={"model": "gpt-5-mini"}))
    assert cleared(provider) == [0, 0, 1, 2]
    assert {span["gen_ai.request.model"] for span in telemetry.evaluations} == {"gpt-5-mini"}


def test_a_binding_model_that_is_fallen_back_to_gets_the_whole_history(telemetry):
    first, second = Unreliable(fails_from=4), reading(7, thinking=True)
    chain = model_of(first).with_fallbacks([model_of(second, "anthropic", model=BINDING_CLAUDE)])
    assert results(loop(telemetry.pruner(**EAGER).attach(chain).bind_tools([read]))) == pages(7)
    assert (cleared(first)[3], cleared(second)) == (2, [0] * 3)


@pytest.mark.parametrize("style", ["stream", "astream"])
def test_a_stream_that_is_refused_as_too_long_is_pruned_and_resent(telemetry, caplog, style):
    history = loop(model_of(reading(12)))["messages"]
    provider = ScriptedProvider([], context_window=16_000)
    assert STYLES[style](telemetry.pruner().attach(model_of(provider)), history).text == "Done."
    assert [request.status for request in provider.requests] == [400, 200]
    caplog.clear()  # it says why the first request went out whole


def test_a_stream_is_cleared_on_the_server_if_asked(telemetry):
    provider, pruner = reading(4, thinking=True), telemetry.pruner(**EAGER, signed_reasoning="server")
    model = pruner.attach(model_of(provider, "anthropic", model=BINDING_CLAUDE))
    loop(model.bind_tools([read]), STYLES["stream"])
    assert (cleared(provider), provider.requests[-1].cleared_tool_uses) == ([0] * 4, 2)
    omitted = telemetry.total("prune.tokens", kind="omitted")
    assert omitted == sum(request.cleared_tokens for request in provider.requests)


def test_a_call_made_while_reading_a_stream_is_evaluated_and_a_stream_left_early_is_not_recorded(telemetry):
    model = telemetry.pruner().attach(model_of(ScriptedProvider([])))
    for _ in model.stream(OPENING):
        model.invoke("Is this fine?")
        break
    assert (len(telemetry.evaluations), telemetry.count("prune.context")) == (2, 1)


def test_a_model_that_cannot_stream_answers_whole_and_keeps_its_state(telemetry):
    usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
    replies = [AIMessage(text, usage_metadata=usage) for text in ("One.", "Two.")]
    model = telemetry.pruner().attach(FakeMessagesListChatModel(responses=replies))
    assert [joined(model.stream(OPENING)).text for _ in range(2)] == ["One.", "Two."]
    assert telemetry.total("prune.context") == 20


def test_bad_input_gets_langchains_own_error(telemetry, caplog):
    with pytest.raises(ValueError, match="Invalid input type"):
        telemetry.pruner().attach(model_of(reading(1))).invoke(42)
    assert telemetry.outcomes == ["unsupported_request"]
    assert "a form that we do not know" in caplog.text
    caplog.clear()


def test_a_chain_is_refused_with_what_to_do(telemetry):
    with pytest.raises(TypeError, match=r"RunnableSequence is not one\. Attach each model first"):
        telemetry.pruner().attach(model_of(reading(1)) | StrOutputParser())
