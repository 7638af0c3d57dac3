from typing import Any

import pytest

from otel_prune.tools.replay.conversation import Json
from tests.replay.samples import outline, read

USER = {"source": "user", "message": "Go"}


def trajectory(*steps: Json, **fields: Any) -> Json:
    return {"schema_version": "ATIF-v1.7", "agent": {"model_name": "gpt-5"}, "steps": steps, **fields}


def agent(tokens: int | None, **fields: Any) -> Json:
    return {"source": "agent", "message": "On it", "metrics": {"prompt_tokens": tokens}, **fields}


def tool_step(*results: Json) -> Json:
    calls = [{"tool_call_id": name, "function_name": "bash", "arguments": {"n": name}} for name in "ab"]
    return agent(100, tool_calls=calls, observation={"results": results})


def test_metrics_describe_the_request_before_the_steps_own_message() -> None:
    step = tool_step({"source_call_id": "b", "content": "B"}, {"source_call_id": "a", "content": "A"})
    (conversation,) = read(trajectory(USER, step, agent(200, model_name="other")))
    assert outline(conversation) == [(1, 100), (4, 200)]
    assert [call.model for call in conversation.own_calls()] == ["gpt-5", "other"]
    assert conversation.branches[0].messages[2] == {"role": "tool", "tool_call_id": "b", "content": "B"}


def test_one_result_for_several_calls_is_still_a_tool_result() -> None:
    (conversation,) = read(trajectory(USER, tool_step({"content": "screen"})))
    assert conversation.branches[0].messages[2:] == [
        {"role": "tool", "tool_call_id": "a", "content": "screen"}
    ]


def test_an_observation_without_a_call_is_a_user_message() -> None:
    (conversation,) = read(trajectory(USER, agent(100, observation={"results": [{"content": "screen"}]})))
    assert conversation.branches[0].messages[2] == {"role": "user", "content": "screen"}


@pytest.mark.parametrize(
    ("metrics", "prompt"),
    [({"cache_creation_tokens": 30}, 130), ({"extra": {"cache_creation_input_tokens": 30}}, 100)],
)
def test_cache_writes_are_in_the_prompt_exactly_once(metrics: Json, prompt: int) -> None:
    (conversation,) = read(trajectory(USER, agent(None, metrics={"prompt_tokens": 100, **metrics})))
    assert outline(conversation) == [(1, prompt)]


@pytest.mark.parametrize(
    "marker",
    [
        {"message": "This session is being continued from before."},
        {
            "message": "Summarised",
            "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
        },
    ],
)
def test_a_compaction_starts_the_next_part(marker: Json) -> None:
    first, second = read(trajectory(USER, agent(100), {"source": "system", **marker}, agent(50)))
    assert (outline(first), outline(second)) == ([(1, 100)], [(1, 50)])


def test_copied_and_unmetered_steps_are_history_and_no_calls() -> None:
    (conversation,) = read(trajectory(USER, agent(90, is_copied_context=True), agent(None), agent(100)))
    assert outline(conversation) == [(3, 100)]


def test_a_step_that_sums_several_calls_keeps_their_number_and_total() -> None:
    (conversation,) = read(trajectory(USER, agent(100, llm_call_count=3)))
    assert outline(conversation) == [(1, 33), (1, 33), (1, 34)]


def test_without_any_metrics_each_model_step_is_a_call() -> None:
    (conversation,) = read(trajectory(USER, agent(None), agent(None, llm_call_count=0), agent(None)))
    assert outline(conversation) == [(1, None), (3, None)]


def test_listed_and_embedded_sub_agents_follow_the_main_thread() -> None:
    listed = trajectory(USER, agent(10), parent_trajectory_ref={"session_id": "1"})
    main = trajectory(USER, agent(100), subagent_trajectories=[trajectory(USER, agent(20))])
    assert [(each.thread, outline(each)) for each in read([listed, main])] == [
        ("main", [(1, 100)]),
        ("sub-agent 1", [(1, 20)]),
        ("sub-agent 2", [(1, 10)]),
    ]
