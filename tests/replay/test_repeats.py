"""A response that several files record counts once."""

import gzip
from pathlib import Path

import pytest

from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.reader import Reader
from otel_prune.tools.replay.sources import find_sources
from tests.replay.samples import as_lines, chat_run, claude_prompt, claude_reply, claude_run, save
from tests.replay.transcripts import test_codex as codex


def calls_counted(*files):
    """For each file, the calls of each of its conversations."""
    for number, records in enumerate(files):
        save(Path(f"runs/{number}.jsonl"), records)
    sources, _ = find_sources([Path("runs")])
    reader = Reader(sources)
    return [
        [len(each.own_calls()) for each in reader.read(source, FileProblems(source.name), lambda _: None)]
        for source in sources
    ]


def test_a_resumed_session_counts_only_its_new_calls():
    assert calls_counted(claude_run(3), claude_run(5)) == [[3], [2]]


def test_a_file_that_a_fuller_one_repeats_counts_nothing():
    assert calls_counted(claude_run(5), claude_run(3)) == [[5], []]


def test_a_side_question_counts_only_its_own_call():
    aside = [*claude_run(3), claude_prompt("q", "r3"), claude_reply("answer", "q", 9000)]
    aside = [record | {"isSidechain": True, "agentId": "aside_question-1"} for record in aside]
    assert calls_counted(claude_run(5), aside) == [[5], [1]]


def test_a_copy_that_lost_its_usage_is_still_known():
    assert calls_counted([claude_reply("a", None, 10)], [claude_reply("a", None, 0)]) == [[1], []]


def test_an_id_that_a_server_reused_is_another_response():
    assert calls_counted([claude_reply("a", None, 10)], [claude_reply("a", None, 11)]) == [[1], [1]]


def test_requests_saved_a_file_each_count_each_response_once():
    assert calls_counted(*([{"messages": chat_run(n)}] for n in (1, 2, 4))) == [[1], [1], [2]]


def test_runs_that_only_open_with_the_same_words_both_count():
    greeting = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "How can I help?"}]
    other = [*greeting, {"role": "user", "content": "Another task"}, *chat_run(2)[1:]]
    assert calls_counted([greeting + chat_run(2)], [other]) == [[3], [3]]


def test_a_rollout_and_its_archived_copy_count_once():
    rollout = [codex.HEADER, codex.PROMPT, codex.CALL, codex.FIRST, codex.OUTPUT, codex.SECOND]
    assert calls_counted(rollout, rollout) == [[2], []]


@pytest.mark.parametrize("name", ["agent-k.jsonl.gz", "agent-k.jsonl.GZ"])
def test_a_sub_agents_packed_file_stands_for_its_progress_records(name):
    replies = [claude_reply(uuid, None, 10, isSidechain=True, agentId="k") for uuid in "xy"]
    Path("runs").mkdir()
    Path("runs", name).write_bytes(gzip.compress(as_lines(replies).encode()))
    progress = {"type": "progress", "data": {"agentId": "k", "message": replies[0]}}
    assert calls_counted([*claude_run(1), progress]) == [[1], [2]]
