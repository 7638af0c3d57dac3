from typing import Any

import pytest

from otel_prune.tools.replay.conversation import Json
from tests.replay.samples import outline, read


def line(kind: str, **payload: Any) -> Json:
    return {"timestamp": "2026-05-01T10:00:00Z", "type": kind, "payload": payload}


def usage(tokens: int, total: int) -> Json:
    last = {"input_tokens": tokens, "cached_input_tokens": tokens // 2, "output_tokens": 5}
    info = {"last_token_usage": last, "total_token_usage": {"input_tokens": total}}
    return line("event_msg", type="token_count", info=info)


def turn(millisecond: int) -> Json:
    return line("event_msg", type="task_started", turn_id=uuid7(millisecond))


def uuid7(millisecond: int) -> str:
    return f"019d6d29-{millisecond:04x}-7000-8000-000000000000"


def later(*records: Json) -> list[Json]:
    return [record | {"timestamp": "2026-05-01T10:00:09Z"} for record in records]


HEADER = line("session_meta", id="parent")
MODEL = line("turn_context", model="gpt-5")
PROMPT = line("response_item", type="message", role="user", content=[{"type": "input_text", "text": "Go"}])
ANSWER = line("response_item", type="message", role="assistant", content=[])
CALL = line("response_item", type="custom_tool_call", call_id="c", name="apply_patch", input="*** not JSON")
OUTPUT = line("response_item", type="custom_tool_call_output", call_id="c", output="ok")
FIRST, SECOND = usage(100, 100), usage(200, 300)


@pytest.mark.parametrize(
    "records",
    [
        pytest.param([CALL, FIRST, OUTPUT, ANSWER, SECOND], id="before the tool output"),
        pytest.param([CALL, OUTPUT, FIRST, ANSWER, SECOND], id="after the tool output"),
        pytest.param([FIRST, CALL, OUTPUT, SECOND, ANSWER], id="before the response"),
        pytest.param([CALL, FIRST, OUTPUT, FIRST, ANSWER, SECOND, SECOND], id="repeated"),
    ],
)
def test_usage_finds_its_call_wherever_the_version_writes_it(records: list[Json]) -> None:
    no_info = line("event_msg", type="token_count", info=None)
    (conversation,) = read(HEADER, MODEL, PROMPT, no_info, *records)
    assert outline(conversation) == [(1, 100), (3, 200)]
    call = conversation.own_calls()[0]
    assert (call.model, call.at) == ("gpt-5", 1777629600)
    assert call.usage and call.usage["input_tokens_details"]["cached_tokens"] == 50


def test_a_compaction_starts_the_next_part_from_its_replacement_history() -> None:
    compacted = line("compacted", message="", replacement_history=[PROMPT["payload"], ANSWER["payload"]])
    first, second = read(HEADER, PROMPT, ANSWER, FIRST, compacted, usage(0, 101), PROMPT, ANSWER, SECOND)
    assert (outline(first), outline(second)) == ([(1, 100)], [(3, 200)])


def test_an_interrupted_response_is_not_given_the_next_usage() -> None:
    (conversation,) = read(HEADER, PROMPT, CALL, OUTPUT, PROMPT, ANSWER, FIRST)
    assert outline(conversation) == [(4, 100)]


def test_a_rolled_back_turn_is_counted_and_leaves_the_history() -> None:
    rollback = line("event_msg", type="thread_rolled_back", num_turns=1)
    kept, dropped = [turn(1), PROMPT, ANSWER, FIRST], [turn(2), PROMPT, ANSWER, SECOND]
    (conversation,) = read(HEADER, *kept, *dropped, rollback, turn(3), PROMPT, ANSWER, usage(210, 510))
    assert outline(conversation) == [(1, 100), (3, 200), (3, 210)]


COPY, OWN = [HEADER, PROMPT, ANSWER, FIRST], [PROMPT, ANSWER, SECOND]


@pytest.mark.parametrize(
    "records",
    [
        pytest.param(
            [
                record | {"ordinal": ordinal}
                for ordinal, record in enumerate(
                    [line("session_meta", id="child", subagent_history_start_ordinal=5), *COPY, *OWN]
                )
            ],
            id="by ordinal",
        ),
        pytest.param(
            [line("session_meta", id=uuid7(5), forked_from_id="parent"), turn(1), *COPY, turn(6), *OWN],
            id="by turn id",
        ),
        pytest.param([line("session_meta", id="child"), *COPY, *later(*OWN)], id="by time"),
    ],
)
def test_a_fork_inherits_its_parents_history_and_not_its_calls(records: list[Json]) -> None:
    (conversation,) = read(*records)
    assert outline(conversation) == [(3, 200)]


def test_a_sub_agent_that_copied_nothing_keeps_its_first_call() -> None:
    header = line("session_meta", id="child", source={"subagent": "review"})
    (conversation,) = read(header, PROMPT, *later(ANSWER, FIRST))
    assert (conversation.thread, outline(conversation)) == ("sub-agent", [(1, 100)])


def test_joined_rollouts_are_separate_conversations() -> None:
    first, second = read(HEADER, PROMPT, ANSWER, FIRST, line("session_meta", id="2"), PROMPT, ANSWER, FIRST)
    assert outline(first) == outline(second) == [(1, 100)]


def test_an_early_rollout_without_envelopes_or_usage_has_a_call_for_each_response() -> None:
    header = {"id": "1", "timestamp": "2025-07-01T10:00:00Z", "instructions": None}
    items = [record["payload"] for record in (PROMPT, CALL, OUTPUT, ANSWER)]
    (conversation,) = read(header, {"record_type": "state"}, *items)
    assert outline(conversation) == [(1, None), (3, None)]
