import pytest

from tests.replay.samples import chat_run, outline, read

CHAT = chat_run(2)


@pytest.mark.parametrize(
    "records", [[CHAT], CHAT, [{"messages": CHAT}]], ids=["array", "one a line", "request body"]
)
def test_each_assistant_message_is_a_call_without_usage(records: list[object]) -> None:
    (conversation,) = read(*records)
    assert outline(conversation) == [(1, None), (3, None)]
    assert conversation.branches[0].messages == CHAT


@pytest.mark.parametrize("records", [[CHAT, CHAT], [[CHAT, CHAT]], [{"messages": CHAT}] * 2])
def test_several_arrays_are_several_runs(records: list[object]) -> None:
    assert [each.thread for each in read(*records)] == ["main", "run 2"]


def test_the_items_of_one_response_are_one_call_to_the_requests_model() -> None:
    items = [
        {"role": "user", "content": "Go"},
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "ok"},
        {"role": "assistant", "content": "Done"},
    ]
    (conversation,) = read({"model": "gpt-5", "input": items})
    assert outline(conversation) == [(1, None), (4, None)]
    assert conversation.own_calls()[0].model == "gpt-5"


def test_a_saved_anthropic_response_brings_its_usage() -> None:
    reply = {"role": "assistant", "content": [{"type": "text", "text": "Hi"}]}
    (conversation,) = read([CHAT[0], reply | {"model": "claude-haiku-4-5", "usage": {"input_tokens": 9}}])
    assert outline(conversation) == [(1, 9)]
    assert conversation.branches[0].messages[1] == reply


def test_a_log_of_successive_requests_is_one_run_for_each_conversation() -> None:
    ours, theirs = chat_run(3), [{"role": "user", "content": "Another task"}, *chat_run(3)[1:]]
    log = [{"model": f"m{end}", "messages": run[:end]} for end in (1, 3, 5, 7) for run in (ours, theirs)]
    conversations = read(*log)
    assert [each.branches[0].messages for each in conversations] == [ours, theirs]
    assert [call.model for call in conversations[0].own_calls()] == ["m1", "m3", "m5"]
