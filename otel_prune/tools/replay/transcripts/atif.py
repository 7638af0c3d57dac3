"""The Agent Trajectory Interchange Format, turned into OpenAI Chat messages."""

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from otel_prune.tools.replay.conversation import Json, RecordedConversation, Setup, Thread, run_name
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import (
    as_count,
    as_object,
    as_objects,
    as_text,
    as_time,
)

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_CONTINUATION = "This session is being continued"
_MAX_CALLS_IN_A_STEP = 100


def recognises(value: object) -> bool:
    trajectory = as_object(value)
    if str(trajectory.get("schema_version")).upper().startswith("ATIF"):
        return True
    return "agent" in trajectory and any("source" in step for step in as_objects(trajectory.get("steps")))


def read(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    roots: list[tuple[int, Json]] = []
    for line, value in records:
        if isinstance(as_object(value).get("steps"), list):
            roots.append((line, value))
        else:
            problems.damaged(line, "the trajectory has no list of `steps`")
    roots.sort(key=lambda root: _is_sub_agent(root[1]))
    runs, sub_agents = count(1), count(1)
    for line, root in roots:
        for trajectory in _with_sub_agents(root):
            if trajectory is not root or _is_sub_agent(root):
                name = f"sub-agent {next(sub_agents)}"
            else:
                name = run_name(next(runs))
            steps = list(_sound_steps(trajectory, name, line, problems))
            agent = as_object(trajectory.get("agent"))
            setup = Setup(tools=as_objects(agent.get("tool_definitions")))
            for conversation in _read_steps(steps, as_text(agent.get("model_name")), Thread(name)):
                for branch in conversation.branches if conversation.thread == name else ():
                    for call in branch.calls:
                        call.setup = setup
                yield conversation


def _is_sub_agent(trajectory: Json) -> bool:
    return bool(trajectory.get("parent_trajectory_ref"))


def _with_sub_agents(trajectory: Json) -> Iterator[Json]:
    yield trajectory
    for embedded in as_objects(trajectory.get("subagent_trajectories")):
        yield from _with_sub_agents(embedded)


def _sound_steps(trajectory: Json, name: str, line: int, problems: FileProblems) -> Iterator[Json]:
    steps = trajectory.get("steps")
    for number, step in enumerate(steps if isinstance(steps, list) else [], 1):
        if as_text(as_object(step).get("source")) in _ROLES:
            yield step
        else:
            problems.damaged(line, f"step {number} of {name} has no `source` of system, user or agent")


def _read_steps(steps: list[Json], default_model: str | None, main: Thread) -> list[RecordedConversation]:
    # Some producers split a response into several steps and give its metrics to one of them.
    has_usage = any(map(_usages, steps))
    sidechain = Thread(f"{main.name}, sidechain")
    all_sidechain = all(map(_is_sidechain, steps))
    for number, step in enumerate(steps):
        thread = sidechain if _is_sidechain(step) and not all_sidechain else main
        if _made_a_call(step):
            model = as_text(step.get("model_name")) or default_model
            for usage in _usages(step) if has_usage else [None]:
                thread.call(model, usage, as_time(step.get("timestamp")))
        elif step.get("source") != "agent" and _is_compaction(step):
            thread.restart()
        for message in _messages(step, number):
            thread.add(message)
    return main.conversations() + sidechain.conversations()


def _is_sidechain(step: Json) -> bool:
    return as_object(step.get("extra")).get("is_sidechain") is True


def _made_a_call(step: Json) -> bool:
    return step.get("source") == "agent" and not (
        step.get("is_copied_context")
        or step.get("llm_call_count") == 0
        or step.get("model_name") == "<synthetic>"
    )


def _is_compaction(step: Json) -> bool:
    management = as_object(as_object(step.get("extra")).get("context_management"))
    if management.get("boundary", management.get("type")) in ("replace", "compaction"):
        return True
    message = step.get("message")
    opening = as_text(message) or next((as_text(part.get("text")) for part in as_objects(message)), None)
    return (opening or "").startswith(_CONTINUATION)


def _usages(step: Json) -> list[Json]:
    metrics = as_object(step.get("metrics"))
    # The specification counts cache writes within `prompt_tokens`, and notes them under `extra`.
    # The producer that gives them a field of their own leaves them out.
    left_out = as_count(metrics.get("cache_creation_tokens"))
    written = left_out or as_count(as_object(metrics.get("extra")).get("cache_creation_input_tokens"))
    prompt = as_count(metrics.get("prompt_tokens")) + left_out
    # A step that sums several calls is replayed as that many, of equal size.
    calls = min(as_count(step.get("llm_call_count")) or 1, _MAX_CALLS_IN_A_STEP, prompt)
    return [
        {
            "prompt_tokens": (prompt + index) // calls,
            "completion_tokens": as_count(metrics.get("completion_tokens")),
            "prompt_tokens_details": {
                "cached_tokens": as_count(metrics.get("cached_tokens")) // calls,
                "cache_write_tokens": written // calls,
            },
        }
        for index in range(calls)
    ]


def _messages(step: Json, number: int) -> Iterator[Json]:
    message: Json = {"role": _ROLES[step["source"]], "content": _content(step.get("message"))}
    calls = [
        _tool_call(call, f"step-{number}-{index}")
        for index, call in enumerate(as_objects(step.get("tool_calls")))
    ]
    if calls:
        message["tool_calls"] = calls
    if reasoning := as_text(step.get("reasoning_content")):
        message["reasoning_content"] = reasoning
    yield message

    results = as_objects(as_object(step.get("observation")).get("results"))
    named = {as_text(result.get("source_call_id")) for result in results}
    # Results without an id answer the remaining calls in order, as when one screen follows several commands.
    unanswered = (call["id"] for call in calls if call["id"] not in named)
    for result in results:
        content = _content(result.get("content"))
        if call_id := as_text(result.get("source_call_id")) or next(unanswered, None):
            yield {"role": "tool", "tool_call_id": call_id, "content": content}
        elif content:
            yield {"role": "user", "content": content}


def _tool_call(call: Json, default_id: str) -> Json:
    arguments = call.get("arguments", {})
    return {
        "id": as_text(call.get("tool_call_id")) or default_id,
        "type": "function",
        "function": {
            "name": as_text(call.get("function_name")) or "tool",
            "arguments": as_text(arguments) or json.dumps(arguments, ensure_ascii=False),
        },
    }


def _content(value: Any) -> str | list[Json]:
    if value is None or isinstance(value, str):
        return value or ""
    if not isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    return [
        {"type": "image_url", "image_url": {"url": as_text(as_object(part.get("source")).get("path")) or ""}}
        if part.get("type") == "image"
        else {"type": "text", "text": as_text(part.get("text")) or ""}
        for part in as_objects(value)
    ]
