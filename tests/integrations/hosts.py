"""One reading task, run through each host's real library. Each returns the tool results that it stored."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Any

from otel_prune import Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler

GPT, CLAUDE, BINDING_CLAUDE = "gpt-5.5", "claude-opus-5", "claude-opus-5-5"
OPENING = "Read the book."
PAGE_TOKENS = 1800
CLEARED = b"[read output cleared to save context]"
EAGER = {"protected_tokens": 0, "min_savings": 1, "policy": "threshold"}  # fires from the third call on
RELUCTANT = EAGER | {"min_savings": 100_000}  # fires only after an overflow
FIRST_FIRE = 9  # the call at which three pages lie outside the protected tokens


def read(page: int) -> str:
    """Read a page."""
    return filler(PAGE_TOKENS, page)


def pages(calls):
    return [read(page) for page in range(calls - 1)]


def reading(calls, *, thinking=False, **options):
    """A provider whose model reads a page at each call but the last."""
    script = [
        Reply(calls=[("read", {"page": page})], thinking=f"Page {page} next." if thinking else None)
        for page in range(calls - 1)
    ]
    return ScriptedProvider(script, **options)


class Unreliable(ScriptedProvider):
    """Serves `reading`'s task until the given turn, and from then on answers 500."""

    def __init__(self, fails_from):
        super().__init__(lambda turn: Reply(calls=[("read", {"page": turn})]) if turn < fails_from else None)


def prompts_sent(provider):
    """Each request's path, headers and bytes, but for our asking a Chat stream for its usage."""
    return [
        (
            request.path,
            {name: value for name, value in request.headers.items() if name != "content-length"},
            re.sub(rb',\s*"stream_options":\s*\{"include_usage":\s*true\}', b"", request.content),
        )
        for request in provider.requests
    ]


def fires(telemetry):
    return [call for call, outcome in enumerate(telemetry.outcomes, 1) if outcome == "fire"]


@dataclass
class Task:
    provider: ScriptedProvider
    pruner: Pruner | None
    api: str = "chat"
    stream: bool = False
    model: str | None = None
    agent: str | None = None  # given to otel_prune
    conversation: str | None = None  # given to the framework
    client_pruner: Pruner | None = None  # attached to the client below the framework
    settings: dict[str, Any] = field(default_factory=dict)
    tool: Any = read

    @property
    def model_name(self):
        return self.model or (CLAUDE if self.api == "anthropic" else GPT)

    def client(self, prefix=""):
        make = getattr(self.provider, prefix + ("anthropic" if self.api == "anthropic" else "openai"))
        client = make(max_retries=0)
        return self.client_pruner.attach(client) if self.client_pruner else client


def sdk_loop(task, client, session=None, *, asks_for_usage=False):
    history, model = [{"role": "user", "content": OPENING}], task.model_name
    step = {"chat": _chat_step, "responses": _responses_step, "anthropic": _anthropic_step}[task.api]
    while True:
        request = session.prepare(history, model=model, provider="openai") if session else None
        usage, added = step(
            client,
            model,
            request.messages if request else history,
            task.stream,
            asks_for_usage or bool(session),
        )
        if request:
            request.record(usage)
        if not added:
            return [text for text in map(_result_text, history) if text]
        history += added


def _result_text(message):
    if message.get("role") == "user" and isinstance(message["content"], list):
        return message["content"][0]["content"]
    return message["content"] if message.get("role") == "tool" else message.get("output")


def _page(history, per_call):
    return read(len(history) // per_call)


def _chat_step(client, model, messages, stream, asks_for_usage):
    if stream:
        options = {"stream_options": {"include_usage": True}} if asks_for_usage else {}
        with client.chat.completions.stream(model=model, messages=messages, **options) as events:
            response = events.get_final_completion()
    else:
        response = client.chat.completions.create(model=model, messages=messages)
    if not (calls := response.choices[0].message.tool_calls):
        return response.usage, []
    function = {"name": "read", "arguments": calls[0].function.arguments}
    return response.usage, [
        {"role": "assistant", "tool_calls": [{"id": calls[0].id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": calls[0].id, "content": _page(messages, 2)},
    ]


def _responses_step(client, model, messages, stream, _):
    response = client.responses.create(model=model, input=messages, stream=stream)
    response = list(response)[-1].response if stream else response
    if (call := response.output[-1]).type != "function_call":
        return response.usage, []
    result = {"type": "function_call_output", "call_id": call.call_id, "output": _page(messages, 2)}
    return response.usage, [call.to_dict(), result]


def _anthropic_step(client, model, messages, stream, _):
    if stream:
        with client.messages.stream(model=model, messages=messages, max_tokens=99) as events:
            list(events)
            response = events.get_final_message()
    else:
        response = client.messages.create(model=model, messages=messages, max_tokens=99)
    if (call := response.content[-1]).type != "tool_use":
        return response.usage, []
    result = {"type": "tool_result", "tool_use_id": call.id, "content": _page(messages, 2)}
    reply = {"role": "assistant", "content": [block.to_dict() for block in response.content]}
    return response.usage, [reply, {"role": "user", "content": [result]}]


def langchain_model(task):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    options = {"model": task.model_name, "api_key": "x", "streaming": task.stream, **task.settings}
    client, async_client = task.client(), task.client("async_")
    if task.api == "anthropic":
        model = ChatAnthropic(base_url="http://127.0.0.1:9", max_tokens=99, **options)
        headers = model.default_headers  # it takes no client or transport as an argument
        vars(model)["_client"] = client.with_options(default_headers=headers)
        vars(model)["_async_client"] = async_client.with_options(default_headers=headers)
        return model
    return ChatOpenAI(
        base_url="http://127.0.0.1:9/v1",
        use_responses_api=task.api == "responses",
        root_client=client,
        client=client.chat.completions,
        root_async_client=async_client,
        async_client=async_client.chat.completions,
        **options,
    )


def langchain_agent(task, *later_middleware, model=None, **options):
    from langchain.agents import create_agent

    from otel_prune.integrations.langchain import PruneMiddleware

    ours = [PruneMiddleware(task.pruner, agent=task.agent)] if task.pruner else []
    options = {"name": "reader", "tools": [task.tool], **options}
    return create_agent(model or langchain_model(task), middleware=[*ours, *later_middleware], **options)


async def langchain(task, opening=OPENING):
    config = {"configurable": {"thread_id": task.conversation}} if task.conversation else None
    state = await langchain_agent(task).ainvoke({"messages": [("user", opening)]}, config)
    return [message.content for message in state["messages"] if message.type == "tool"]


def plain_graph(model, tool=read):
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    bound = model.bind_tools([tool])
    graph = StateGraph(MessagesState)
    graph.add_node("model", (lambda state: state["messages"]) | bound | (lambda reply: {"messages": [reply]}))
    graph.add_node("tools", ToolNode([tool]))
    graph.set_entry_point("model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


async def langgraph(task, opening=OPENING):
    model = langchain_model(task)
    graph = plain_graph(task.pruner.attach(model, agent="reader") if task.pruner else model, task.tool)
    state = await graph.ainvoke({"messages": [("user", opening)]}, {"thread_id": task.conversation})
    return [message.content for message in state["messages"] if message.type == "tool"]


def _prepared(task, history):
    """The messages to send, and the function that takes the usage."""
    if not task.pruner:
        return history, lambda usage: None
    session = task.pruner.session(task.conversation, agent="reader")
    request = session.prepare(history, model=task.model_name, provider="openai")
    return request.messages, request.record


async def langchain_session(task):
    from langchain_core.messages import ToolMessage

    model, history = langchain_model(task).bind_tools([read]), [("user", OPENING)]
    while True:
        messages, record = _prepared(task, history)
        record((reply := await model.ainvoke(messages)).usage_metadata)
        if not (calls := reply.tool_calls):
            return [message.content for message in history[2::2]]
        history += [reply, ToolMessage(read(**calls[0]["args"]), tool_call_id=calls[0]["id"])]


async def pydantic_ai_session(task):
    from pydantic_ai import ModelRequest, ToolReturnPart, direct

    model, history = pydantic_ai_model(task), [ModelRequest.user_text_prompt(OPENING)]
    while True:
        messages, record = _prepared(task, history)
        record((reply := await direct.model_request(model, messages)).usage)
        if not (calls := reply.tool_calls):
            return returned(history)
        page = read(**calls[0].args_as_dict())
        history += [reply, ModelRequest([ToolReturnPart("read", page, calls[0].tool_call_id)])]


def pydantic_ai_model(task):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    client = task.client("async_")
    if task.api == "anthropic":
        settings = {"max_tokens": 99, **task.settings}
        return AnthropicModel(
            task.model_name, provider=AnthropicProvider(anthropic_client=client), settings=settings
        )
    model_class = OpenAIChatModel if task.api == "chat" else OpenAIResponsesModel
    return model_class(task.model_name, provider=OpenAIProvider(openai_client=client), settings=task.settings)


def pydantic_ai_agent(task, *later_capabilities, model=None, **options):
    from pydantic_ai import Agent

    from otel_prune.integrations.pydantic_ai import PruneCapability

    ours = [PruneCapability(task.pruner, agent=task.agent)] if task.pruner else []
    options = {"name": "reader", "tools": [task.tool], **options}
    return Agent(model or pydantic_ai_model(task), capabilities=[*ours, *later_capabilities], **options)


async def _drain(context, events):
    async for _ in events:
        pass


async def pydantic_ai_run(task, agent, opening=OPENING, **options):
    from pydantic_ai import UsageLimits

    handler = _drain if task.stream else None
    options["usage_limits"] = UsageLimits(request_limit=None)
    return await agent.run(
        opening, event_stream_handler=handler, conversation_id=task.conversation, **options
    )


def returned(messages):
    return [part.content for message in messages for part in message.parts if part.part_kind == "tool-return"]


async def pydantic_ai(task, opening=OPENING):
    return returned((await pydantic_ai_run(task, pydantic_ai_agent(task), opening)).all_messages())


def agents_model(task):
    import agents

    model_class = agents.OpenAIChatCompletionsModel if task.api == "chat" else agents.OpenAIResponsesModel
    return model_class(task.model_name, task.client("async_"))


def agents_agent(task, **options):
    import agents

    defaults = {"name": "reader", "model": agents_model(task), "tools": [agents.function_tool(task.tool)]}
    if task.settings:
        defaults["model_settings"] = agents.ModelSettings(**task.settings)
    return agents.Agent(**defaults | options)


async def agents_run(task, agent, opening=OPENING, *, config=None, **options):
    import agents

    from otel_prune.integrations.openai_agents import PruneRunner

    runner = PruneRunner(task.pruner, agent=task.agent) if task.pruner else agents.Runner
    run_config = agents.RunConfig(tracing_disabled=True, group_id=task.conversation, **config or {})
    if not task.stream:
        return await runner.run(agent, opening, max_turns=99, run_config=run_config, **options)
    result = runner.run_streamed(agent, opening, max_turns=99, run_config=run_config, **options)
    async for _ in result.stream_events():
        pass
    return result


def outputs(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


async def openai_agents(task, opening=OPENING):
    return outputs((await agents_run(task, agents_agent(task), opening)).to_input_list())


def run(framework, task):
    return asyncio.run(framework(task))
