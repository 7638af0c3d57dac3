from otel_prune.tools.replay.conversation import Json
from tests.replay.samples import outline, read

TASK = {"role": "user", "content": "Fix it"}


def trajectory(*messages: Json) -> Json:
    info = {"config": {"model": {"model_name": "openai/gpt-5"}}}
    return {"trajectory_format": "mini-swe-agent-1.1", "info": info, "messages": messages}


def answered(role: str, tokens: int) -> Json:
    response = {"model": "gpt-5-mini", "usage": {"prompt_tokens": tokens}}
    return {"role": role, "content": "text", "extra": {"response": response}}


def test_usage_comes_from_extra_which_was_never_sent() -> None:
    (conversation,) = read(trajectory(TASK, answered("assistant", 100), {"role": "exit", "content": "diff"}))
    assert outline(conversation) == [(1, 100)]
    assert conversation.own_calls()[0].model == "gpt-5-mini"
    assert conversation.branches[0].messages == [TASK, {"role": "assistant", "content": "text"}]


def test_a_reply_that_was_dropped_as_malformed_was_still_a_call() -> None:
    (conversation,) = read(trajectory(TASK, answered("user", 100), answered("assistant", 120)))
    assert outline(conversation) == [(1, 100), (2, 120)]


def test_a_responses_api_object_gives_its_usage_and_its_items() -> None:
    call = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    response = {"object": "response", "output": [call], "usage": {"input_tokens": 100}}
    (conversation,) = read(trajectory(TASK, response, output | {"extra": {}}))
    assert outline(conversation) == [(1, 100)]
    assert conversation.own_calls()[0].model == "openai/gpt-5"
    assert conversation.branches[0].messages == [TASK, call, output]


def test_a_bare_list_is_known_by_its_extras() -> None:
    (conversation,) = read([TASK, answered("assistant", 100)])
    assert outline(conversation) == [(1, 100)]
