"""Files as people really save them, folders, pipes and the limits."""

import copy
import gzip
import json
import lzma
import os
import re
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import pytest

from otel_prune.tools.replay import records
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.sources import short_names
from tests.replay.conftest import Replay, ReplayJson
from tests.replay.samples import as_lines, chat_run, claude_prompt, claude_reply, claude_run, save
from tests.replay.transcripts import test_atif as atif
from tests.replay.transcripts import test_codex as codex
from tests.replay.transcripts import test_mini_swe_agent as mini

RUN = as_lines(claude_run(6))
RUN_TOKENS = 51_300

WAYS_TO_SAVE: dict[str, Callable[[str], bytes]] = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip in parts": lambda text: gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
    "no last line break": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("text", [RUN, json.dumps(chat_run(6), indent=2)], ids=["lines", "document"])
def test_how_a_file_was_saved_changes_nothing(replay_json: ReplayJson, text: str, way: str) -> None:
    assert replay_json("-", stdin=WAYS_TO_SAVE[way](text)) == replay_json("-", stdin=text)


@pytest.mark.parametrize(
    "text",
    [json.dumps(claude_run(6)), "\n".join(json.dumps(record, indent=2) for record in claude_run(6))],
    ids=["as one array", "pretty-printed"],
)
def test_records_that_went_through_jq_read_the_same(replay_json: ReplayJson, text: str) -> None:
    assert replay_json(stdin=text) == replay_json(stdin=RUN)


@pytest.mark.parametrize("spelling", [r"\1.0", r'"\1"'])
def test_usage_saved_as_decimals_or_text_reads_the_same(replay_json: ReplayJson, spelling: str) -> None:
    assert replay_json(stdin=re.sub(r'(?<=tokens": )(\d+)', spelling, RUN)) == replay_json(stdin=RUN)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([*chat_run(1), {"role": "ai", "content": "Done"}], "entry 4 has the unknown role 'ai'"),
        (atif.trajectory(atif.agent(9), {"source": "Agent"}), "step 2 of main has no `source`"),
    ],
    ids=["messages", "ATIF"],
)
def test_an_unknown_speaker_is_named_and_not_guessed(replay: Replay, document: object, cause: str) -> None:
    result = replay(stdin=json.dumps(document))
    assert result.exit_code == 1
    assert cause in result.stderr


def test_a_folder_without_transcripts_is_a_failure(replay: Replay) -> None:
    result = replay(".", "--sweep", "--html", "report.html")
    assert (result.exit_code, Path("report.html").exists()) == (1, False)
    assert "found no conversation" in result.stderr


def test_unicode_line_separators_and_lone_surrogates_are_only_text(
    replay_json: ReplayJson, threshold
) -> None:
    report = replay_json(stdin=RUN.replace("words", "w\u2028\x85\\ud83d").replace("Read", "\\udc00"))
    assert (report["total"]["input_tokens"], report["total"]["fires"]) == (RUN_TOKENS, 1)


def test_a_file_still_being_written_gives_its_figures_and_a_warning(replay: Replay) -> None:
    result = replay("--json", stdin=RUN.encode() + '{"type": "user", "text": "日'.encode()[:-1])
    assert result.exit_code == 0
    assert json.loads(result.stdout)["total"]["input_tokens"] == RUN_TOKENS
    assert result.stderr.startswith("warning: <stdin>, line 14: the last line is incomplete")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"type": oops}', "not valid JSON (expecting value at column 10)"),
        ("7", "the record is not a JSON object"),
        ('{"type": "assistant", "message": "hello"}', "`message` is not a JSON object"),
        ("9" * 5000, "not valid JSON (a number is too long)"),
    ],
    ids=["syntax", "number", "message", "long number"],
)
def test_a_damaged_line_is_named_and_the_rest_replayed(
    replay_json: ReplayJson, line: str, cause: str
) -> None:
    report = replay_json(stdin=RUN.replace("\n", f"\n{line}\n", 1), exit_code=1)
    assert report["problems"] == [{"file": "<stdin>", "line": 2, "cause": f"{cause}; left out"}]
    assert report["total"]["input_tokens"] == RUN_TOKENS


@pytest.mark.parametrize("opening", ["Session log", '{"type": "user", "mess', 'age": "cut"}}', "[", "{"])
def test_a_damaged_first_line_costs_only_that_line(replay_json: ReplayJson, opening: str) -> None:
    report = replay_json(stdin=f"\n{opening}\n\n{RUN}junk\n", exit_code=1)
    assert [problem["line"] for problem in report["problems"]] == [2, 17]
    assert report["total"]["input_tokens"] == RUN_TOKENS


@pytest.mark.parametrize("key", ["system", "instructions", "tools"])
def test_what_a_request_sends_beside_its_messages_is_paid_for_at_each_call(
    replay_json: ReplayJson, key: str
) -> None:
    bare = replay_json(stdin=json.dumps({"messages": chat_run(6)}))["total"]
    full = replay_json(stdin=json.dumps({"messages": chat_run(6), key: ["x" * 35_000]}))["total"]
    for scenario in ("unpruned", "pruned"):
        added = full["tokens"][scenario] - bare["tokens"][scenario]
        assert added == pytest.approx(10_000 * bare["estimated_calls"], rel=0.01)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "run.json: the file is empty"),
        (b'[\n {"role": "user",\n  "content": }]', "run.json, line 3: not valid JSON"),
        (b'\n{"name": "package"}', "run.json, line 2: not in a form that replay reads"),
        (as_lines([claude_prompt("u", None)]).encode(), "run.json: it records no call to a model"),
        (lzma.compress(b"[]"), "run.json: the file is compressed; use `xz -dc"),
        (gzip.compress(RUN.encode())[:-20], "run.json: the gzip data is damaged or cut short"),
        (RUN.encode() + b"junk\n" * 50, "run.json, line 14: more than 20 records are damaged"),
        (b"[" * 201 + b"]" * 201, "run.json, line 1: nested deeper than the limit of 200 levels"),
        (RUN.encode() + b"[" * 100_000, "run.json, line 14: nested deeper than the limit of 200 levels"),
    ],
    ids=["empty", "syntax", "other JSON", "no call", "xz", "cut gzip", "junk", "deep", "very deep"],
)
def test_a_refusal_names_the_file_line_and_cause(replay: Replay, content: bytes, message: str) -> None:
    Path("run.json").write_bytes(content)
    result = replay("run.json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"error: {message}" in result.stderr


def test_nesting_at_the_limit_is_replayed(replay_json: ReplayJson, threshold) -> None:
    arguments = '{"a": ' * 196 + "1" + "}" * 196
    report = replay_json(stdin=RUN.replace('{"page": "a1"}', arguments))
    assert (report["total"]["calls"], report["total"]["fires"]) == (6, 1)


def test_a_file_or_pipe_over_the_size_limit_is_refused(
    replay: Replay, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    Path("run.jsonl").write_text(RUN)
    assert Path("run.jsonl.gz").write_bytes(gzip.compress(RUN.encode())) < 1000
    errors = replay("run.jsonl", "run.jsonl.gz", "-", stdin=RUN).stderr
    assert "run.jsonl.gz: larger than the limit" in errors
    assert "run.jsonl: larger than the limit" in errors
    assert "<stdin>: larger than the limit" in errors


@pytest.mark.parametrize(
    ("unit", "cause"),
    [
        (b"\n", "mostly empty"),
        (b"{},", "mostly empty"),
        (b" ", "unpacks to more than the limit of 400 times"),
    ],
)
def test_a_gzip_bomb_is_refused_when_little_of_it_has_been_read(unit: bytes, cause: str) -> None:
    bomb = BytesIO(gzip.compress(b"[") + gzip.compress(unit * (10**6 // len(unit))) * 999)
    with pytest.raises(TranscriptError, match=cause):
        list(records.read_records(bomb, FileProblems("bomb"), lambda _: None))
    assert bomb.tell() < len(bomb.getvalue()) / 10


def test_files_of_one_name_get_names_that_tell_them_apart() -> None:
    files = [Path("runs", f"task-0{number}", "agent", "trajectory.json") for number in range(4)]
    names = short_names([*map(str, files), "runs/other.json", "other.json", "runs/alone.json"])
    expected = [*(file.relative_to("runs") for file in files), "runs/other.json", "other.json", "alone.json"]
    assert list(map(Path, names.values())) == list(map(Path, expected))


def test_one_bad_file_does_not_stop_a_folder(replay_json: ReplayJson) -> None:
    save(Path("runs/z/last.jsonl"), claude_run(2, model="claude-haiku-4-5"))
    save(Path("runs/b.jsonl"), claude_run(3))
    Path("runs/a.json").write_text("{")
    report = replay_json("runs", "missing.json", "runs/b.jsonl", exit_code=1)
    assert [(Path(each["file"]).name, each["calls"]) for each in report["conversations"]] == [
        ("b.jsonl", 3),
        ("last.jsonl", 2),
    ]
    assert [Path(each["file"]).name for each in report["problems"]] == ["missing.json", "a.json"]


def test_other_files_in_a_folder_are_no_failure(replay: Replay) -> None:
    save(Path("runs/run.jsonl"), claude_run(2))
    save(Path("runs/settings.json"), [{"theme": "dark"}])
    save(Path("runs/unanswered.jsonl"), [claude_prompt("u", None)])
    Path("runs/notes.txt").write_text("{")
    if hasattr(os, "mkfifo"):
        os.mkfifo("runs/pipe.json")
    result = replay("runs")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "1 JSON file with no agent run" in result.stdout
    assert "1 JSON file in a form that replay does not read" in result.stdout


def test_a_sub_agent_with_a_file_of_its_own_is_counted_once(replay_json: ReplayJson) -> None:
    reply = claude_reply("x", None, 10, isSidechain=True, agentId="k")
    progress = {"type": "progress", "data": {"agentId": "k", "message": reply}}
    save(Path("runs/session.jsonl"), [*claude_run(1), progress])
    assert replay_json("runs")["total"]["input_tokens"] == 1010
    save(Path("runs/session/subagents/agent-k.jsonl"), [reply])
    assert replay_json("runs")["total"]["input_tokens"] == 1010


def with_one_value_replaced(document: Any, wrong: object) -> Iterator[Any]:
    keys = document if isinstance(document, dict) else range(len(document)) if type(document) is list else ()
    for key in keys:
        for value in (wrong, *with_one_value_replaced(document[key], wrong)):
            changed = copy.copy(document)
            changed[key] = value
            yield changed


@pytest.mark.parametrize("wrong", [None, "\ud800", -1, float("inf"), [[]], {"type": {}}], ids=ascii)
def test_a_wrong_type_in_any_field_is_never_a_crash(replay: Replay, wrong: object) -> None:
    samples = [
        claude_run(2),
        [
            codex.HEADER,
            codex.MODEL,
            codex.turn(1),
            codex.PROMPT,
            codex.CALL,
            codex.FIRST,
            codex.OUTPUT,
            codex.SECOND,
        ],
        [
            atif.trajectory(
                atif.USER, atif.tool_step({"source_call_id": "a", "content": "A"}), atif.agent(200)
            )
        ],
        [mini.trajectory(mini.TASK, mini.answered("assistant", 100))],
        [chat_run(2)],
    ]
    for form, sample in enumerate(json.loads(json.dumps(samples))):
        for number, changed in enumerate(with_one_value_replaced(sample, wrong)):
            save(Path(f"runs/{form}-{number}.jsonl"), changed)
    result = replay("runs")
    assert "could not be replayed" not in result.stderr
    assert "Total" in result.stdout
