"""Runs as workers really save them give a clean file's result, or a message that names the cause."""

import json
from pprint import pformat

import pytest
from anthropic.types import ToolUseBlock

from otel_prune.tools.replay.problems import TranscriptError
from tests.replay.samples import (
    as_lines,
    chat_run,
    outline,
    problems_in,
    read,
    read_bytes,
    refusal_of,
    replayed,
)
from tests.replay.transcripts.test_converse_and_gemini import Saved, shadowed
from tests.replay.transcripts.test_frameworks import langchain_run, pydantic_ai_run, saved_run, truth

CHAT = chat_run(2)
SYSTEM = {"role": "system", "content": "Be brief."}
every_framework = pytest.mark.parametrize("framework", ["langchain", "pydantic-ai"])


@every_framework
@pytest.mark.parametrize(
    "record",
    [
        lambda saved: {"id": 7, "messages": json.dumps(saved)},
        lambda saved: [json.dumps(message) for message in saved],
        lambda saved: json.dumps(json.dumps(saved)),
        lambda saved: {"input": saved[:1], "history": saved},
    ],
    ids=["text in a column", "each as text", "encoded three times", "beside the task"],
)
def test_a_history_is_found(framework, record):
    saved, expected = saved_run(framework)
    assert replayed(json.dumps(record(saved))) == expected


@pytest.mark.parametrize(
    "record",
    [
        lambda sent, got: {"request": json.dumps(sent), "response": json.dumps(got)},
        lambda sent, got: {"request": {"url": "/", "body": sent}, "response": {"body": json.dumps(got)}},
        lambda sent, got: sent | {"response": got},
        lambda sent, got: {"request": sent, "usage": got["usage"]},
        lambda sent, got: {"request": sent, "response": "The reply's text.", "usage": got["usage"]},
    ],
    ids=["as text", "HTTP traffic", "beside the messages", "usage alone", "usage beside the text"],
)
def test_a_logged_response_gives_its_usage(record):
    saved = Saved("converse")
    assert replayed(as_lines(record(*exchange) for exchange in saved.exchanges)) == saved.truth


def test_a_finished_run_that_is_saved_with_its_last_response_keeps_all_its_calls():
    messages = [*CHAT, {"role": "assistant", "content": "Done."}]
    (conversation,) = read({"messages": messages, "response": {"choices": [{}]}})
    assert outline(conversation) == [(1, None), (3, None), (5, None)]


def test_a_converse_exchange_that_was_logged_twice_is_known_by_its_request_id():
    saved = Saved("converse")
    log = [
        {"request": request, "response": response | {"ResponseMetadata": {"RequestId": f"r{number}"}}}
        for number, (request, response) in enumerate(saved.exchanges)
    ]
    assert replayed(as_lines(log * 2)) == saved.truth


def test_a_response_that_cannot_be_read_is_named():
    log = [{"request": sent, "response": str(got)} for sent, got in Saved("converse").exchanges]
    (cause,) = problems_in(*log)
    assert cause.startswith("a logged response is not the provider's JSON")


def test_a_log_with_the_newest_request_first_is_told_to_turn_round():
    log = [{"request": sent, "response": got} for sent, got in Saved("converse").exchanges]
    assert "reverse the lines" in refusal_of(*reversed(log))


@pytest.mark.parametrize(
    "runs",
    [[CHAT, chat_run(3)], [[SYSTEM, *CHAT], [SYSTEM, {"role": "user", "content": "Other"}, *CHAT[1:]]]],
    ids=["the same opening", "the same system message"],
)
def test_runs_that_were_appended_one_message_a_line_are_told_apart(runs):
    conversations = read(*(message for run in runs for message in run))
    assert sum(len(each.own_calls()) for each in conversations) == sum(
        len(each.own_calls()) for each in read(*runs)
    )
    assert [each.branches[0].messages for each in conversations] == [
        each.branches[0].messages for each in read(*runs)
    ]


def test_a_question_that_is_asked_again_does_not_start_another_run():
    (conversation,) = read(*CHAT, CHAT[0], {"role": "assistant", "content": "Done."})
    assert outline(conversation) == [(1, None), (3, None), (6, None)]


def test_pydantic_ais_conversations_are_told_apart_when_their_lines_are_mixed():
    runs = [pydantic_ai_run(api) for api in ("chat", "responses")]
    pairs = zip(*(json.loads(result.all_messages_json()) for result, *_ in runs), strict=True)
    expected = [each for _, *run in runs for each in truth(*run)]
    assert replayed(as_lines(message for pair in pairs for message in pair)) == expected


@every_framework
def test_a_history_that_was_written_again_one_message_a_line_counts_once(framework):
    saved, expected = saved_run(framework)
    assert replayed(as_lines([*saved[:4], *saved])) == expected


def test_arrays_of_each_steps_new_messages_are_not_passed_off_as_nothing_to_save():
    saved, _ = saved_run("langchain")
    (cause,) = problems_in(*(saved[start : start + 2] for start in range(0, len(saved), 2)))
    assert cause.startswith("a history opens with a tool call or its result")


@pytest.mark.parametrize(
    "save",
    [
        lambda: str(CHAT),
        lambda: pformat(CHAT),
        lambda: json.dumps(str(CHAT)),
        lambda: str(pydantic_ai_run("chat")[0].all_messages()),
        lambda: str(pydantic_ai_run("chat")[0].all_messages_json()),
        lambda: json.dumps({"messages": pydantic_ai_run("chat")[0].all_messages_json()}, default=str),
        lambda: json.dumps({"messages": langchain_run("chat")[0]}, default=str),
        lambda: json.dumps(shadowed("gemini", "gemini-2.5-pro")[0][0], default=str),
    ],
)
def test_pythons_own_notation_is_named(save):
    with pytest.raises(TranscriptError, match=r"Python's str\(\) of a value, not JSON"):
        read_bytes(save().encode())


def test_an_sdks_objects_that_were_saved_with_str_are_named():
    block = str(ToolUseBlock(id="c", input={}, name="ls", type="tool_use"))
    for reply in (block, {"role": "assistant", "content": [block]}):
        assert "Python's str() of a value" in refusal_of([CHAT[0], reply])


@pytest.mark.parametrize(
    "records",
    [
        lambda saved: [{"user's chat": saved}],
        lambda saved: [{"calls": [{"messages": saved}]}],
        lambda saved: [{"input": {"messages": saved[:1]}, "output": {"messages": saved}}],
        lambda saved: [{"row": {"transcript": json.dumps(saved)}}],
        lambda saved: [[{"id": 7, "message": message} for message in saved]],
        lambda saved: [{"rows": [{"message": message} for message in saved]}],
    ],
)
def test_a_run_that_lies_deeper_is_refused_with_the_forms_that_are_read_and_no_command(records):
    cause = refusal_of(*records(saved_run("langchain")[0]))
    assert cause.startswith("not in a form that replay reads: a provider's")
    assert "`" not in cause


def test_a_sample_out_of_an_inspect_archive_is_not_taken_for_openais_messages():
    reply = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "c0", "function": "ls", "arguments": {}}],
    }
    assert "such as Inspect's" in refusal_of({"messages": [CHAT[0], reply, CHAT[2]]})
