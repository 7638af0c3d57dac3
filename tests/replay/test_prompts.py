"""The prompt by part, and the tools that are declared and never called."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from otel_prune import Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.replay.conftest import words
from tests.replay.runs import saved_run
from tests.replay.samples import claude_prompt, claude_reply, read, save
from tests.replay.transcripts.test_traces import SOUND, exports
from tests.replay.transcripts.traced import Traced

DEFINITION_TOKENS = {"read": 200, "deploy": 1500, "search\x1b": 500}
CALLS = 8


class PartsSent:
    def __init__(self):
        self.parts = []

    def on_evaluation(self, evaluation, duration):
        pass

    def on_outcome(self, outcome):
        self.parts.append(outcome.prompt_parts)


def logged_run(name, tool, pruner=None, declares=lambda name, turn: True):
    """A log of the requests and responses of a task that calls one tool, and then answers."""
    script = [Reply(filler(50), [(tool, {"query": filler(100, turn)})]) for turn in range(CALLS - 1)]
    client = ScriptedProvider([*script, Reply("Done")]).openai()
    client = pruner.attach(client) if pruner else client
    tools = [
        {"type": "function", "function": {"name": name, "description": filler(tokens)}}
        for name, tokens in DEFINITION_TOKENS.items()
    ]
    messages = [{"role": "system", "content": filler(1000)}, {"role": "user", "content": name}]
    log = []
    for turn in range(CALLS):
        declared = [each for each in tools if declares(each["function"]["name"], turn)]
        request = {"model": "gpt-5.5", "tools": declared, "messages": messages[:]}
        response = client.chat.completions.create(**request).to_dict()
        log.append({"request": request, "response": response | {"id": f"{name}{turn}"}})
        messages.append(reply := response["choices"][0]["message"])
        for call in reply.get("tool_calls") or ():
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": filler(3000, turn)})
    return save(Path(f"{name}.jsonl"), log)


def test_the_parts_are_those_that_a_live_worker_reports(replay_json, threshold):
    report = replay_json(logged_run("plain", "read"))
    logged_run("plain", "read", Pruner(observers=[live := PartsSent()]))

    assert report["total"]["fires"] > 0
    assert report["prompt_parts"].pop("unexplained") == 0
    for part, tokens in report["prompt_parts"].items():
        assert tokens == pytest.approx(sum(getattr(each, part) for each in live.parts), rel=0.05, abs=100)
    assert report["prompt_parts"]["tool_definitions"] == pytest.approx(2200 * CALLS, rel=0.05)


def test_a_tool_is_unused_only_if_no_conversation_calls_it(replay, replay_json):
    first, second = logged_run("first", "read"), logged_run("second", "deploy")

    expected = {"deploy": 1500 * CALLS, "search\x1b": 500 * CALLS}
    assert replay_json(first)["unused_tools"] == pytest.approx(expected, rel=0.05)
    output = words(replay(first, second).stdout)
    assert "Declared and never called in these runs: 1 tool, with 8." in output
    assert r"search\x1b (8." in output


def test_without_definitions_it_says_that_it_cannot_tell(replay, replay_json):
    assert replay_json(run := saved_run("run", 3))["unused_tools"] is None
    assert "cannot tell which tools are never called: no tool definitions" in words(replay(run).stdout)


def test_without_any_runs_last_response_it_says_that_it_cannot_tell(replay, replay_json):
    log = [json.loads(line) for line in logged_run("run", "read").read_text().splitlines()]
    only_usage = [each | {"response": {"usage": each["response"]["usage"]}} for each in log]
    for records in ([each["request"] for each in log], only_usage):
        assert replay_json(run := save(Path("run.jsonl"), records))["unused_tools"] is None
        assert "too few runs have their end on record" in words(replay(run).stdout)


def test_a_call_in_a_file_with_no_definitions_counts(replay_json):
    runs = logged_run("first", "read"), saved_run("other", 3, tool="deploy")
    assert list(replay_json(*runs)["unused_tools"]) == ["search\x1b"]


def test_a_tool_is_counted_at_the_calls_that_declare_it(replay_json):
    def declares(name, turn):
        return {"read": True, "deploy": turn >= 2}.get(name, turn == 0)

    unused = replay_json(logged_run("run", "read", declares=declares))["unused_tools"]
    assert unused == pytest.approx({"deploy": 1500 * (CALLS - 2), "search\x1b": 500}, rel=0.1)


def exchange_with(api, provider):
    """One call through a real SDK, as it would be logged. `submit` and `deploy` are declared."""
    tools = [{"name": name, "description": filler(300, name)} for name in ("submit", "deploy")]
    schema, system, prompt = {"type": "object"}, filler(1000), [{"role": "user", "content": "Go"}]
    stream = {"stream": True} if api.endswith("streamed") else {}
    if api.startswith("chat"):
        request = {"model": "gpt-5.5", "messages": [{"role": "system", "content": system}, *prompt]}
        request["tools"] = [{"type": "function", "function": each} for each in tools]
        stream |= stream and {"stream_options": {"include_usage": True}}
        response = provider.openai().chat.completions.create(**request, **stream)
    elif api == "responses":
        request = {"model": "gpt-5.6", "instructions": system, "input": prompt}
        request["tools"] = [{"type": "function", **each} for each in tools]
        response = provider.openai().responses.create(**request).to_dict()
        return request, response | {"tools": request["tools"]}  # which OpenAI repeats
    elif api == "anthropic":
        request = {"model": "claude-sonnet-4-5", "max_tokens": 99, "system": system, "messages": prompt}
        request["tools"] = [each | {"input_schema": schema} for each in tools]
        request["tools"].append({"type": "code_execution_20250825", "name": "code_execution"})
        response = provider.anthropic().messages.create(**request)
    elif api == "converse":
        request = {"modelId": "anthropic.claude-sonnet-4-5", "system": [{"text": system}]}
        request["messages"] = [{"role": "user", "content": [{"text": "Go"}]}]
        request["toolConfig"] = {
            "tools": [{"toolSpec": t | {"inputSchema": {"json": schema}}} for t in tools]
        }
        return request, provider.bedrock().converse(**request)
    else:
        config = {"system_instruction": system, "tools": [{"function_declarations": tools}]}
        request, client = {"model": "gemini-2.5-pro", "contents": "Go", "config": config}, provider.gemini()
        return request, client.models.generate_content(**request).model_dump(mode="json")
    return request, [each.to_dict() for each in response] if stream else response.to_dict()


@pytest.mark.parametrize("api", ["chat", "chat streamed", "responses", "anthropic", "converse", "gemini"])
def test_the_tool_that_ends_a_logged_run_is_not_listed_and_nor_is_a_server_tool(replay_json, api):
    provider = ScriptedProvider([Reply(calls=[("submit", {})])])
    request, response = exchange_with(api, provider)
    report = replay_json(save(Path("log.jsonl"), [{"request": request, "response": response}]))

    assert report["unused_tools"] == pytest.approx({"deploy": 300}, rel=0.1)
    parts = report["prompt_parts"]
    assert sum(parts.values()) == provider.requests[0].prompt_tokens
    assert (parts["instructions"], parts["tool_definitions"]) == pytest.approx((1000, 620), rel=0.1)
    assert parts["unexplained"] == 0


def test_pydantic_ais_output_tool_is_not_listed_and_its_instructions_are_no_users(replay_json):
    class Answer(BaseModel):
        pages: int

    def read(page: int):
        return filler(500, page)

    def deploy():
        """Ship it."""

    script = [Reply(calls=[("read", {"page": 1})]), Reply(calls=[("final_result", {"pages": 1})])]
    client, traced = ScriptedProvider(script).async_openai(), Traced()
    result = Agent(
        OpenAIChatModel("gpt-5.5", provider=OpenAIProvider(openai_client=client)),
        system_prompt=filler(400),
        instructions=filler(600),
        output_type=Answer,
        tools=[read, deploy],
        capabilities=[traced.instrumentation],
    ).run_sync("Go")

    assert list(replay_json(stdin=json.dumps(traced.export()))["unused_tools"]) == ["deploy"]
    for saved in (json.dumps(traced.export()), result.all_messages_json()):
        parts = replay_json(stdin=saved)["prompt_parts"]
        assert (parts["instructions"], parts["user"]) == pytest.approx((2000, 0), rel=0.15, abs=20)


@pytest.mark.parametrize("trace", SOUND)
def test_each_instrumentations_record_of_a_response_shows_the_tool_that_it_calls(trace):
    (conversation,) = read(*exports(trace))
    assert "read" in conversation.names_in_replies
    assert conversation.has_last_reply


def test_tokens_that_nothing_on_record_explains_have_their_own_name(replay, replay_json):
    compaction = save(Path("compact.jsonl"), [claude_prompt("u", None), claude_reply("a", "u", 164_097)])
    log = logged_run("log", "read")
    alone, both = (replay_json(*runs)["prompt_parts"] for runs in ([log], [log, compaction]))

    assert both["instructions"] == alone["instructions"]
    assert both["unexplained"] == pytest.approx(164_097, abs=20)
    assert "Unexplained: counted, but not on record 164k" in words(replay(compaction).stdout)


@pytest.mark.parametrize(
    "trace",
    ["genai-bedrock", "openinference-langchain", "openllmetry-indexed-langchain", "langfuse-langchain"],
)
def test_a_traces_definitions_are_found_and_matched_with_its_calls(replay_json, trace):
    report = replay_json(Path(__file__).parent / "transcripts" / "traces" / f"{trace}.jsonl.gz")

    assert report["prompt_parts"]["tool_definitions"] > 0
    assert report["unused_tools"] == {}


def test_a_trajectorys_definitions_do_not_take_the_tokens_of_a_system_prompt_that_it_lacks(replay_json):
    tools = [{"type": "function", "function": {"name": "deploy", "description": filler(1000)}}]
    steps = [
        {"source": "user", "message": "Go"},
        {"source": "agent", "message": "Done", "metrics": {"prompt_tokens": 20_000}},
    ]
    trajectory = {"schema_version": "ATIF-v1.6", "agent": {"tool_definitions": tools}, "steps": steps}

    assert 1000 <= replay_json(save(Path("run.json"), [trajectory]))["unused_tools"]["deploy"] < 1400
