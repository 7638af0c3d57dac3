import copy
from dataclasses import replace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, wrap_model_call
from langchain.agents.structured_output import ProviderStrategy
from langchain.chat_models import init_chat_model
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from otel_prune.integrations.langchain import PruneMiddleware
from otel_prune.testing import Reply, ScriptedProvider
from tests.integrations.hosts import (
    BINDING_CLAUDE,
    CLEARED,
    EAGER,
    GPT,
    OPENING,
    Task,
    Unreliable,
    fires,
    langchain_agent,
    langchain_model,
    pages,
    read,
    reading,
)

START = {"messages": [("user", OPENING)]}


def results(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


def test_checkpoints_keep_whole_results_and_a_thread_resumes_pruned(telemetry):
    provider, config = reading(5), {"configurable": {"thread_id": 42}}
    agent = langchain_agent(Task(provider, telemetry.pruner(**EAGER)), checkpointer=InMemorySaver())
    agent.invoke(START, config)
    agent.invoke({"messages": [("user", "Thanks.")]}, config)

    assert provider.requests[-1].content.count(CLEARED) == 4
    assert results(agent.get_state(config).values) == pages(5)
    assert not any("cleared" in str(state.values) for state in agent.get_state_history(config))
    assert {span["gen_ai.conversation.id"] for span in telemetry.evaluations} == {"42"}


def test_usage_arrives_when_only_the_graph_asks_for_a_stream(telemetry):
    provider = reading(4)
    model = ChatOpenAI(
        model=GPT, api_key="x", base_url="http://127.0.0.1:9/v1", http_client=provider.http_client()
    )
    agent = langchain_agent(Task(provider, telemetry.pruner(**EAGER)), model=model)
    chunks = [chunk for chunk, _ in agent.stream(START, stream_mode="messages")]
    assert "".join(chunk.text for chunk in chunks if chunk.type != "tool") == "Done."
    assert [request.body["stream_options"] for request in provider.requests[1:]] == [
        {"include_usage": True}
    ] * 3
    assert (fires(telemetry), model.stream_usage) == ([3, 4], None)

    agent.invoke(START)
    assert not {"stream_options", "stream_usage"} & provider.requests[-1].body.keys()


def test_a_user_who_turned_streamed_usage_off_is_obeyed_and_told(telemetry, logged):
    provider = reading(4)
    langchain_agent(
        Task(provider, telemetry.pruner(**EAGER), stream=True, settings={"stream_usage": False})
    ).invoke(START)
    assert "stream_options" not in provider.requests[-1].body
    (warning,) = logged()
    assert "stream_usage" in warning


def test_later_middleware_sees_whole_results_and_a_model_like_the_users(telemetry):
    provider, seen = reading(4), []
    task = Task(provider, telemetry.pruner(**EAGER), "anthropic")
    model = langchain_model(task)

    @wrap_model_call
    def watch(request, handler):
        seen.append((results({"messages": request.messages}), request.model, copy.copy(request.model)))
        return handler(request)

    caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="raise")
    langchain_agent(task, watch, caching, model=model, system_prompt="Be brief.").invoke(START)
    whole, stand_in, copied = seen[-1]
    assert (whole, stand_in, type(copied)) == (pages(4), model, type(model))
    assert provider.requests[-1].content.count(CLEARED) == 2
    assert provider.requests[-1].body["system"][0]["cache_control"]["type"] == "ephemeral"


@pytest.mark.parametrize(
    "way", ["later middleware", "earlier middleware", "with_fallbacks", "rebuilt request"]
)
def test_a_binding_model_that_is_fallen_back_to_gets_the_whole_history(telemetry, way):
    first, second, pruner = (
        Unreliable(fails_from=4),
        reading(7, thinking=True),
        telemetry.pruner(**EAGER, signed_reasoning="skip"),
    )
    model = langchain_model(Task(first, None))
    claude = langchain_model(Task(second, None, "anthropic", model=BINDING_CLAUDE))

    @wrap_model_call
    def swap(request, handler):
        return handler(replace(request, model=claude) if len(request.messages) > 8 else request)

    ours, fallback = PruneMiddleware(pruner), ModelFallbackMiddleware(claude)
    model, middleware = {
        "later middleware": (model, [ours, fallback]),
        "earlier middleware": (model, [fallback, ours]),
        "with_fallbacks": (model.with_fallbacks([claude]), [ours]),
        "rebuilt request": (model, [ours, swap]),
    }[way]
    assert results(create_agent(model, [read], middleware=middleware).invoke(START)) == pages(7)

    assert first.requests[3].content.count(CLEARED) == 2
    assert [(request.status, CLEARED in request.content) for request in second.requests] == [(200, False)] * 3
    on_claude = [span for span in telemetry.evaluations if span["gen_ai.request.model"] == BINDING_CLAUDE]
    assert [span["omitted_tokens"] for span in on_claude] == ([] if way == "rebuilt request" else [0] * 3)


def test_a_model_that_later_middleware_routes_to_is_pruned_under_its_own_name(telemetry):
    provider = reading(4)
    other = langchain_model(Task(provider, None, model="gpt-5-mini"))
    route = wrap_model_call(lambda request, handler: handler(request.override(model=other)))
    langchain_agent(Task(ScriptedProvider([]), telemetry.pruner(**EAGER)), route).invoke(START)
    assert provider.requests[-1].content.count(CLEARED) == 2
    assert {span["gen_ai.request.model"] for span in telemetry.evaluations} == {"gpt-5-mini"}


@pytest.mark.parametrize("name", [GPT, BINDING_CLAUDE])
@pytest.mark.parametrize("way", ["init_chat_model", "configurable_fields"])
def test_a_model_chosen_at_run_time_is_judged_by_that_name(telemetry, way, name):
    provider = reading(4)
    options = {"api_key": "x", "base_url": "http://127.0.0.1:9/v1", "http_client": provider.http_client()}
    if way == "init_chat_model":
        model = init_chat_model("gpt-4.1", model_provider="openai", configurable_fields=["model"], **options)
    else:
        model = ChatOpenAI(model="gpt-4.1", **options).configurable_fields(
            model_name=ConfigurableField(id="model")
        )
    langchain_agent(Task(provider, telemetry.pruner(**EAGER)), model=model).invoke(
        START, {"configurable": {"model": name}}
    )
    sent = provider.requests[-1].body["model"]
    assert {span["gen_ai.request.model"] for span in telemetry.evaluations} == {sent}
    assert telemetry.outcomes[-1] == ("signed_reasoning" if sent == BINDING_CLAUDE else "fire")


def test_attached_twice_it_evaluates_once(telemetry):
    class Second(PruneMiddleware):  # LangChain itself refuses two of one name
        pass

    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    langchain_agent(Task(provider, pruner), Second(pruner)).invoke(START)
    assert len(telemetry.evaluations) == 4
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)


def test_a_sub_agent_in_the_same_thread_has_its_own_name_and_state(telemetry):
    pruner, inner, outer = telemetry.pruner(**EAGER), reading(4), reading(4)
    helper = langchain_agent(Task(inner, pruner), name="helper")

    def delegate(page: int) -> str:
        """Have a page read."""
        helper.invoke({"messages": [("user", f"Study page {page}.")]})
        return read(page)

    delegate.__name__ = "read"
    langchain_agent(Task(outer, pruner, tool=delegate)).invoke(START, {"configurable": {"thread_id": "t"}})
    assert [request.content.count(CLEARED) for request in outer.requests] == [0, 0, 1, 2]
    assert [request.content.count(CLEARED) for request in inner.requests] == [0, 0, 1, 2] * 3
    names = [(span["gen_ai.agent.name"], span["gen_ai.conversation.id"]) for span in telemetry.evaluations]
    assert names == [("reader", "t"), *[("helper", "t")] * 4] * 3 + [("reader", "t")]


def test_error_flags_markers_artifacts_and_recent_images_survive(telemetry):
    marker = {"type": "ephemeral", "ttl": "1h"}
    image = {"type": "image", "base64": "aGk=" * 1000, "mime_type": "image/png"}
    contents = [
        read(0),
        [{"type": "text", "text": read(1), "cache_control": marker}, image],
        [{"type": "text", "text": read(2)}, image],
    ]
    provider, history = ScriptedProvider([]), [HumanMessage(OPENING, id="opening")]
    agent = langchain_agent(Task(provider, telemetry.pruner(**EAGER, cache_markers=False), "anthropic"))
    for page, content in enumerate(contents):
        call = {"name": "read", "args": {"page": page}, "id": f"call_{page}"}
        status, artifact = "success" if page else "error", {"rows": "x" * 100_000}
        history += [
            AIMessage("", tool_calls=[call], id=f"ask {page}"),
            ToolMessage(content, tool_call_id=call["id"], status=status, artifact=artifact, id=f"got {page}"),
        ]
        before = copy.deepcopy(history)
        assert agent.invoke({"messages": history})["messages"][:-1] == history == before

    failed, marked, newest = (
        message["content"][0] for message in provider.requests[-1].body["messages"][2::2]
    )
    assert (failed["content"], failed["is_error"]) == (CLEARED.decode(), True)
    assert (marked["content"], marked["cache_control"]) == (
        [{"type": "text", "text": CLEARED.decode()}],
        marker,
    )
    assert [block["type"] for block in newest["content"]] == ["text", "image"]
    assert telemetry.evaluations[1]["estimated_savings"] < 2500  # the artifact is not in the prompt


def test_standard_content_blocks_still_show_signed_thinking(telemetry):
    settings = {"output_version": "v1"}
    task = Task(
        reading(4, thinking=True),
        telemetry.pruner(**EAGER, signed_reasoning="skip"),
        "anthropic",
        model="alias",
        settings=settings,
    )
    langchain_agent(task).invoke(START)
    assert telemetry.outcomes[-1] == "signed_reasoning"


def test_structured_output_is_asked_for_as_without_us(telemetry):
    class Verdict(BaseModel):
        good: bool

    def ask(pruner):
        provider = ScriptedProvider([Reply('{"good": true}')])
        agent = langchain_agent(Task(provider, pruner), response_format=ProviderStrategy(Verdict))
        return agent.invoke(START)["structured_response"], provider.requests[0].content

    assert ask(telemetry.pruner()) == ask(None)
    assert telemetry.count("prune.context") == 1


def test_an_answer_from_langchains_own_cache_records_nothing(telemetry):
    provider = reading(1)
    agent = langchain_agent(Task(provider, telemetry.pruner(), settings={"cache": InMemoryCache()}), tools=[])
    agent.invoke(START)
    agent.invoke(START)
    assert len(provider.requests) == telemetry.count("prune.context") == 1


def test_a_model_that_keeps_state_goes_on_keeping_it(telemetry):
    model = FakeMessagesListChatModel(responses=[AIMessage("One."), AIMessage("Two.")])
    agent = create_agent(model, middleware=[PruneMiddleware(telemetry.pruner())])
    assert [agent.invoke(START)["messages"][-1].text for _ in range(2)] == ["One.", "Two."]


def test_azure_has_its_standard_name(telemetry):
    provider = reading(1)
    options = {"azure_endpoint": "http://127.0.0.1:9", "api_key": "x", "api_version": "2025-01-01"}
    model = AzureChatOpenAI(azure_deployment="prod", model=GPT, http_client=provider.http_client(), **options)
    langchain_agent(Task(provider, telemetry.pruner()), model=model).invoke(START)
    assert telemetry.evaluations[0]["gen_ai.provider.name"] == "azure.ai.openai"


def test_priority_tier_cache_reads_are_counted(telemetry):
    details = {"priority_cache_read": 900, "priority": 100}
    usage = {"input_tokens": 1000, "output_tokens": 1, "total_tokens": 1001, "input_token_details": details}
    model = FakeMessagesListChatModel(responses=[AIMessage("Hi.", usage_metadata=usage)])
    create_agent(model, middleware=[PruneMiddleware(telemetry.pruner())]).invoke(START)
    assert [telemetry.total("prune.tokens", kind=kind) for kind in ("cache_read", "uncached")] == [900, 100]


def test_anything_but_a_pruner_fails_at_start_up():
    with pytest.raises(TypeError, match="must be a Pruner, not dict"):
        PruneMiddleware({"protected_tokens": 1})
