"""CPU time and peak memory of `otel-prune replay` on transcripts of growing size. Needs Linux or macOS.

python tests/benchmarks/replay_scale.py [--megabytes 50 200] [--shapes long many] [--sweep]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

Records = Iterator[dict[str, Any]]

MODEL = "claude-sonnet-4-5"
TIME = "2026-05-01T10:00:00Z"


def claude_code(session: str, calls: int | None, result_chars: int) -> Records:
    """A tool loop in Claude Code's form, which never compacts."""
    shared = {"sessionId": session, "isSidechain": False, "cwd": "/home/user/project", "version": "2.1.0"}
    parent = None

    def record(uuid: str, message: dict[str, Any]) -> dict[str, Any]:
        nonlocal parent
        links = {"uuid": f"{session}-{uuid}", "parentUuid": parent, "timestamp": TIME}
        parent = links["uuid"]
        return {"type": message["role"], **shared, **links, "message": message}

    yield record("task", {"role": "user", "content": "Find the fault."})
    for n in count() if calls is None else range(calls):
        call_id = f"toolu_{session}_{n}"
        growth = result_chars // 4 + 40
        usage = {"input_tokens": growth, "cache_read_input_tokens": 9000 + n * growth, "output_tokens": 30}
        call = {"type": "tool_use", "id": call_id, "name": "Read", "input": {"file_path": f"src/{n}.py"}}
        reply = {"id": f"msg_{session}_{n}", "model": MODEL, "content": [call], "usage": usage}
        yield record(f"call-{n}", {"role": "assistant", **reply})
        result = {"type": "tool_result", "tool_use_id": call_id, "content": page(n, result_chars)}
        yield record(f"result-{n}", {"role": "user", "content": [result]})


def chat_messages() -> Records:
    """OpenAI Chat messages, one a line, with no usage."""
    yield {"role": "user", "content": "Find the fault."}
    for n in count():
        call = {"id": f"c{n}", "type": "function", "function": {"name": "read", "arguments": f'{{"n": {n}}}'}}
        yield {"role": "assistant", "content": None, "tool_calls": [call]}
        yield {"role": "tool", "tool_call_id": f"c{n}", "content": page(n)}


def page(n: int, chars: int = 4000) -> str:
    return f"{n:07} lines of a file\n" * (chars // 24)


def prompt_tokens(n: int, chars: int = 4000) -> int:
    return 9000 + n * (chars // 4 + 40)


def pydantic_ai_messages() -> Records:
    yield {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Find the fault."}]}
    for n in count():
        tool = {"tool_name": "read", "tool_call_id": f"c{n}"}
        usage = {
            "input_tokens": prompt_tokens(n),
            "cache_read_tokens": prompt_tokens(n - 1),
            "output_tokens": 30,
        }
        facts = {"usage": usage, "model_name": MODEL, "provider_response_id": f"r{n}", "timestamp": TIME}
        yield {"kind": "response", "parts": [{"part_kind": "tool-call", **tool, "args": {"n": n}}], **facts}
        yield {"kind": "request", "parts": [{"part_kind": "tool-return", **tool, "content": page(n)}]}


def langchain_messages() -> Records:
    def dumped(name: str, **fields: Any) -> dict[str, Any]:
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", name],
            "kwargs": fields,
        }

    yield dumped("HumanMessage", content="Find the fault.")
    for n in count():
        details = {"cache_read": prompt_tokens(n - 1)}
        yield dumped(
            "AIMessage",
            tool_calls=[{"name": "read", "args": {"n": n}, "id": f"c{n}"}],
            response_metadata={"model_name": MODEL, "id": f"r{n}"},
            usage_metadata={
                "input_tokens": prompt_tokens(n),
                "output_tokens": 30,
                "input_token_details": details,
            },
        )
        yield dumped("ToolMessage", content=page(n), tool_call_id=f"c{n}")


def converse_messages() -> Records:
    yield {"role": "user", "content": [{"text": "Find the fault."}]}
    for n in count():
        call = {"toolUseId": f"c{n}", "name": "read", "input": {"n": n}}
        yield {"role": "assistant", "content": [{"toolUse": call}]}
        yield {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": f"c{n}", "content": [{"text": page(n)}]}}],
        }


def gemini_contents(task: int = 0, chars: int = 4000) -> Records:
    yield {"role": "user", "parts": [{"text": f"Find fault {task}."}]}
    for n in count():
        yield {"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"n": n}}}]}
        result = {"name": "read", "response": {"output": page(n, chars)}}
        yield {"role": "user", "parts": [{"functionResponse": result}]}


def request_log(calls: int, chars: int) -> Records:
    """Gemini's requests and responses. Each request holds its whole history."""
    for task in count():
        contents = list(islice(gemini_contents(task, chars), 2 * calls))
        for n in range(calls):
            usage = {"promptTokenCount": prompt_tokens(n, chars), "candidatesTokenCount": 30}
            response = {
                "responseId": f"r{task}-{n}",
                "modelVersion": "gemini-2.5-pro",
                "usageMetadata": usage,
            }
            yield {"request": {"contents": contents[: 2 * n + 1]}, "response": response}


def trace(calls: int, chars: int) -> Records:
    """One export a line. Each span holds its whole history."""
    for task in count():
        messages: list[Any] = [
            {"role": "user", "parts": [{"type": "text", "content": f"Find fault {task}."}]}
        ]
        for n in range(calls):
            attributes = {
                "gen_ai.operation.name": {"stringValue": "chat"},
                "gen_ai.request.model": {"stringValue": MODEL},
                "gen_ai.response.id": {"stringValue": f"r{task}-{n}"},
                "gen_ai.usage.input_tokens": {"intValue": str(prompt_tokens(n, chars))},
                "gen_ai.input.messages": {"stringValue": json.dumps(messages)},
            }
            span = {
                "traceId": f"{task + 1:032x}",
                "spanId": f"{n + 1:016x}",
                "startTimeUnixNano": str((1_777_000_000 + n) * 10**9),
                "attributes": [{"key": key, "value": value} for key, value in attributes.items()],
            }
            yield {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
            call = {"type": "tool_call", "id": f"c{n}", "name": "read", "arguments": {"n": n}}
            result = {"type": "tool_call_response", "id": f"c{n}", "response": page(n, chars)}
            messages += [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]


SHAPES: dict[str, Callable[[], Records]] = {
    "long": lambda: claude_code("one", None, 4000),
    "dense": lambda: claude_code("one", None, 480),
    "many": lambda: (record for n in count() for record in claude_code(f"s{n}", 20, 4000)),
    "chat": chat_messages,
    "gzip": lambda: claude_code("one", None, 4000),
    "pydantic-ai": pydantic_ai_messages,
    "langchain": langchain_messages,
    "converse": converse_messages,
    "gemini": gemini_contents,
    "requests": lambda: request_log(100, 480),
    "trace": lambda: trace(100, 480),
}
ARRAYS = ("pydantic-ai", "langchain", "converse", "gemini")


def write(path: Path, shape: str, size: int) -> None:
    records = SHAPES[shape]()
    opening, separator, ending = ("[", ",", "]") if shape in ARRAYS else ("", "\n", "\n")
    with gzip.open(path, "wt", 1) if shape == "gzip" else path.open("w") as file:
        size -= file.write(opening + json.dumps(next(records)))
        while size > 0:
            size -= file.write(separator + json.dumps(next(records)))
        file.write(ending)


def measure(transcript: Path, options: list[str]) -> tuple[dict[str, Any], float, float]:
    """The report, the seconds of CPU time and the peak megabytes."""
    program = "from otel_prune.tools.cli import main; main()"
    command = [sys.executable, "-c", program, "replay", "--json", *options]
    output = transcript.with_suffix(".report")
    with output.open("wb") as stdout:
        process = subprocess.Popen([*command, str(transcript)], stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    if status:
        sys.exit("replay failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads(output.read_bytes()), seconds, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[200])
    parser.add_argument("--shapes", choices=SHAPES, nargs="+", default=list(SHAPES))
    parser.add_argument("--sweep", action="store_true")
    arguments = parser.parse_args()
    print("shape          MB  conversations    calls    fires  seconds  peak MB")
    with tempfile.TemporaryDirectory() as folder:
        transcript = Path(folder, "run.jsonl")
        for shape in arguments.shapes:
            for megabytes in arguments.megabytes:
                write(transcript, shape, megabytes * 10**6)
                report, seconds, peak = measure(transcript, ["--sweep"] * arguments.sweep)
                total = report["total"]
                calls = total["calls"] + total["estimated_calls"]
                print(
                    f"{shape:11}{megabytes:6}{len(report['conversations']):15,}"
                    f"{calls:9,}{total['fires']:9,}{seconds:9.1f}{peak:9.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
