"""The messages that pydantic-ai and LangChain save, from runs of the real libraries in shadow mode."""

import asyncio
import json
import pickle
import subprocess
import sys
from dataclasses import fields
from functools import cache

import pytest
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from pydantic_ai import messages as pydantic

from otel_prune.formats import detect
from otel_prune.providers.usage import read_usage
from tests.conftest import Telemetry
from tests.integrations import hosts
from tests.replay.samples import as_lines, read, refusal_of, replayed

CALLS = 13
APIS = ["chat", "responses", "anthropic"]
IMAGE = bytes(range(256)) * 400


def shadowed(api, stream=False, calls=CALLS):
    telemetry = Telemetry()
    provider = hosts.reading(calls, thinking=api == "anthropic")
    return hosts.Task(provider, telemetry.pruner(mode="shadow", policy="threshold"), api, stream), telemetry


def truth(task, telemetry):
    assert len(hosts.fires(telemetry)) >= 2
    tokens = [request.prompt_tokens for request in task.provider.requests]
    return [{"prompt_tokens": tokens, "fires": hosts.fires(telemetry)}]


@cache
def pydantic_ai_run(api):
    task, telemetry = shadowed(api, stream=api == "responses")
    agent = hosts.pydantic_ai_agent(task, instructions="Read every page.")
    return asyncio.run(hosts.pydantic_ai_run(task, agent)), task, telemetry


@cache
def langchain_run(api):
    task, telemetry = shadowed(api, stream=api == "responses")
    agent = hosts.langchain_agent(task, system_prompt="Read every page.")
    return agent.invoke({"messages": [("user", hosts.OPENING)]})["messages"], task, telemetry


def cache_use(saved):
    usages = [read_usage(call.usage) for call in read(json.loads(saved))[0].own_calls()]
    return [(usage.cache_read, usage.cache_write) for usage in usages]


def providers_cache_use(task):
    return [(request.cache_read_tokens, request.cache_write_tokens) for request in task.provider.requests]


@pytest.mark.parametrize("api", APIS)
def test_pydantic_ais_json_gives_the_providers_tokens_and_shadow_modes_fires(api):
    result, task, telemetry = pydantic_ai_run(api)
    assert replayed(result.all_messages_json()) == truth(task, telemetry)
    assert cache_use(result.all_messages_json()) == providers_cache_use(task)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "save",
    [
        lambda messages: json.dumps(messages_to_dict(messages)),
        dumps,
        lambda messages: dumps({"messages": messages}, pretty=True),
        lambda messages: json.dumps({"values": {"messages": [each.model_dump() for each in messages]}}),
    ],
    ids=["messages_to_dict", "dumps", "dumps of the state", "model_dump"],
)
def test_langchains_messages_give_the_providers_tokens_and_shadow_modes_fires(api, save):
    messages, task, telemetry = langchain_run(api)
    assert replayed(save(messages)) == truth(task, telemetry)
    assert cache_use(save(messages)) == providers_cache_use(task)


def saved_run(framework):
    if framework == "langchain":
        messages, *run = langchain_run("chat")
        return messages_to_dict(messages), truth(*run)
    result, *run = pydantic_ai_run("chat")
    return json.loads(result.all_messages_json()), truth(*run)


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])
@pytest.mark.parametrize(
    "records",
    [
        lambda saved: saved,
        lambda saved: [{"id": 7, "messages": saved}],
        lambda saved: [json.dumps(saved)],
        lambda saved: [saved[:end] for end in (0, 4, 9, len(saved), len(saved))],
    ],
    ids=["one a line", "in an object", "as a string", "saved again as it grew"],
)
def test_however_the_messages_are_held_they_are_one_run(framework, records):
    saved, expected = saved_run(framework)
    assert replayed(as_lines(records(saved))) == expected


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])
def test_a_stray_entry_is_named(framework):
    cause = refusal_of([*saved_run(framework)[0][:2], {"note": "to self"}])
    assert cause.lower() == f"entry 3 is not a {framework} message"


def test_pydantic_ais_new_messages_of_each_turn_are_one_conversation():
    script = [
        hosts.Reply(calls=[("read", {"page": n})]) if n % 4 < 3 else hosts.Reply("So.") for n in range(16)
    ]
    telemetry = Telemetry()
    task = hosts.Task(hosts.ScriptedProvider(script), telemetry.pruner(mode="shadow", policy="threshold"))
    agent, history, lines = hosts.pydantic_ai_agent(task), [], []
    for _ in range(4):
        result = asyncio.run(hosts.pydantic_ai_run(task, agent, "Go on.", message_history=history))
        history = result.all_messages()
        lines.append(result.new_messages_json())
    assert replayed(b"\n".join(lines)) == truth(task, telemetry)


def as_the_pruner_sees(messages):
    form = detect(messages)
    results = [result for message in messages for result in form.results(message)]
    return (
        [form.weigh(message) for message in messages],
        [(form.is_signed(each), form.calls(each)) for each in messages if form.is_from_model(each)],
        [all_but_content(result) | {"weight": form.weigh(result.content)} for result in results],
    )


def all_but_content(result):
    return {each.name: getattr(result, each.name) for each in fields(result) if each.name != "content"}


def test_the_pruner_sees_pydantic_ais_saved_messages_as_it_sees_its_objects():
    image = pydantic.BinaryContent(IMAGE, media_type="image/png")
    document = pydantic.DocumentUrl("https://example.com/a.pdf")
    outputs = [
        {"content": {"rows": [1, 2.5, "日本語", None]}},
        {"content": ["A photograph.", image]},
        {"content": image},
        {"content": None},
        {"content": "No, never drop that table. " * 50, "outcome": "denied"},
        {"content": "It broke.", "outcome": "failed"},
    ]
    thinking = pydantic.ThinkingPart("Hm.", signature="signed", provider_name="anthropic")
    calls = [pydantic.ToolCallPart(f"tool{n}", {"n": n}, f"c{n}") for n in range(len(outputs))]
    returns = [
        pydantic.ToolReturnPart(f"tool{n}", tool_call_id=f"c{n}", **each) for n, each in enumerate(outputs)
    ]
    messages = [
        pydantic.ModelRequest([pydantic.UserPromptPart(["Look.", image, document, pydantic.CachePoint()])]),
        pydantic.ModelResponse([thinking, *calls, pydantic.FilePart(image)]),
        pydantic.ModelRequest(returns),
    ]
    (conversation,) = read(json.loads(pydantic.ModelMessagesTypeAdapter.dump_json(messages)))
    assert as_the_pruner_sees(conversation.branches[0].messages) == as_the_pruner_sees(messages)
    assert [part.outcome for part in conversation.branches[0].messages[2].parts][-2:] == ["denied", "failed"]


@pytest.mark.parametrize("save", [messages_to_dict, lambda messages: json.loads(dumps(messages))])
def test_the_pruner_sees_langchains_saved_messages_as_it_sees_its_objects(save):
    image = {"type": "image", "base64": IMAGE.hex(), "mime_type": "image/png"}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    messages = [
        HumanMessage([{"type": "text", "text": "Look."}, image]),
        AIMessage(
            [thinking], tool_calls=[{"name": f"tool{n}", "args": {"n": n}, "id": f"c{n}"} for n in (0, 1)]
        ),
        ToolMessage([image], tool_call_id="c0", artifact=IMAGE.hex()),
        ToolMessage("No, never drop that table. " * 50, tool_call_id="c1", name="tool1", status="error"),
    ]
    (conversation,) = read(save(messages))
    assert as_the_pruner_sees(conversation.branches[0].messages) == as_the_pruner_sees(messages)
    assert conversation.branches[0].messages[3].status == "error"


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])
def test_the_messages_survive_the_trip_to_a_sweeps_other_processes(framework):
    conversations = read(saved_run(framework)[0])
    assert pickle.loads(pickle.dumps(conversations)) == conversations


def test_replay_imports_neither_framework(tmp_path):
    # On Claude, where a fire also asks which messages can take a cache marker.
    (tmp_path / "langchain.json").write_text(dumps(langchain_run("anthropic")[0]))
    (tmp_path / "pydantic-ai.json").write_bytes(pydantic_ai_run("anthropic")[0].all_messages_json())
    program = (
        "import sys; sys.modules.update(pydantic_ai=None, langchain=None, langchain_core=None)\n"
        "from otel_prune.tools.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "replay", "--json", tmp_path]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [each["calls"] for each in report["conversations"]] == [CALLS, CALLS]
