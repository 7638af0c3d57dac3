"""Small transcripts, in the shapes that their tools write."""

import json
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import pytest

from otel_prune import PruneConfig
from otel_prune.tools.replay.conversation import Json, RecordedConversation
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.records import read_records
from otel_prune.tools.replay.rehearse import rehearse
from otel_prune.tools.replay.transcripts import read_transcript

PRICED_MODEL = "claude-sonnet-4-5"
BINDING_MODEL = "claude-opus-5-5"


def as_lines(records: Iterable[object]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def save(path: Path, records: Iterable[object]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_lines(records), encoding="utf-8")
    return path


def read_bytes(content: bytes) -> tuple[list[RecordedConversation], list[str]]:
    """A file's conversations, and the cause of each problem with it."""
    problems = FileProblems("sample")
    conversations = list(read_transcript(read_records(BytesIO(content), problems, lambda _: None), problems))
    return conversations, [problem.cause for problem in problems.found]


def read(*records: object) -> list[RecordedConversation]:
    """The conversations in a file of these records, which must have nothing wrong with it."""
    conversations, causes = read_bytes(as_lines(records).encode())
    assert causes == []
    return conversations


def problems_in(*records: object) -> list[str]:
    return read_bytes(as_lines(records).encode())[1]


def refusal_of(*records: object) -> str:
    """The cause for which a file of these records gives no figures."""
    with pytest.raises(TranscriptError) as refused:
        read_bytes(as_lines(records).encode())
    return refused.value.cause


def replayed(content: bytes | str, **settings: Any) -> list[Json]:
    """For each conversation of a sound file: its calls' prompt sizes, and which calls fire, from 1."""
    conversations, causes = read_bytes(content.encode() if isinstance(content, str) else content)
    assert causes == []
    rehearsed = [
        list(rehearse(each, PruneConfig(**{"policy": "threshold"} | settings))) for each in conversations
    ]
    return [
        {
            "prompt_tokens": [None if call.estimated else call.unpruned_tokens for call in calls],
            "fires": [n for n, call in enumerate(calls, 1) if call.evaluation.decision == "fire"],
        }
        for calls in rehearsed
    ]


def outline(conversation: RecordedConversation) -> list[tuple[int, object]]:
    """Each call's history length and the prompt figure of its usage."""
    return [
        (call.history_len, call.usage and call.usage.get("prompt_tokens", call.usage.get("input_tokens")))
        for call in conversation.own_calls()
    ]


def claude_prompt(uuid: str, parent: str | None, **fields: Any) -> Json:
    message = {"role": "user", "content": f"prompt {uuid}"}
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": message, **fields}


def claude_reply(
    uuid: str,
    parent: str | None,
    tokens: int,
    *,
    response: str | None = None,
    calls: str | None = None,
    tool: str = "Read",
    model: str = PRICED_MODEL,
    cached: int = 0,
    **fields: Any,
) -> Json:
    block = {"type": "tool_use", "id": calls, "name": tool, "input": {"page": uuid}}
    message = {
        "id": response or f"msg_{uuid}",
        "role": "assistant",
        "model": model,
        "content": [block if calls else {"type": "text", "text": "Done."}],
        "usage": {"input_tokens": tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 20},
    }
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": message, **fields}


def claude_result(uuid: str, parent: str, call: str, text: str = "ok", **fields: Any) -> Json:
    message = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call, "content": text}]}
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": message, **fields}


def claude_run(calls: int = 12, *, model: str = PRICED_MODEL, tool: str = "Read") -> list[Json]:
    """One task with a warm cache. Call n, from 0, has a prompt of 1,000 + 3,020n tokens."""
    records = [claude_prompt("r0", None)]
    for n in range(calls):
        tokens = 1000 + 3020 * n
        cached = max(0, tokens - 3020)
        records += [
            claude_reply(f"a{n}", f"r{n}", tokens, calls=f"t{n}", tool=tool, model=model, cached=cached),
            claude_result(f"r{n + 1}", f"a{n}", f"t{n}", f"{n:04} words " * 900),
        ]
    return records


def chat_run(calls: int = 12) -> list[Json]:
    """OpenAI Chat messages with no usage and no model."""
    messages: list[Json] = [{"role": "user", "content": "Find the fault."}]
    for n in range(calls):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "grep", "arguments": f'{{"n": {n}}}'}}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": f"{n:04} words " * 900},
        ]
    return messages
