"""Failures that must reach the caller as they are, with nothing done twice."""

import httpx2
import openai
import pytest

from otel_prune.testing import ScriptedProvider, filler
from tests.calls.test_recovery import NEVER_FIRES, SMALL, Task
from tests.gateway import NEVER_RESENT, Gateway
from tests.histories import ROUNDS, say
from tests.loops import Loop, reads_for_ever

OURS = {"markers", "placeholders"}
BEFORE_THE_FIRST_FIRE = 3
FINAL = [
    *({"status": status, "words": "The prompt is too long for cache_control."} for status in NEVER_RESENT),
    {"status": 500, "headers": {"retry-after": "30"}},
    {"status": 400, "headers": {"retry-after-ms": "10"}},
    {"status": 400, "headers": {"x-should-retry": "false"}},
    {"status": 403, "code": "misalignment_policy_violation"},
    *(
        {"status": 400, "code": code}
        for code in ("content_policy_violation", "cyber_policy", "content_filter")
    ),
    {"status": 400, "code": "rate_limit_exceeded"},
    {"status": 400, "words": "Output blocked by content filtering policy"},
]


def always(body):
    return True


@pytest.mark.parametrize("failure", FINAL, ids=str)
def test_nothing_follows_a_throttle_a_timeout_a_word_on_retrying_or_a_block(telemetry, failure):
    task = Task(telemetry, ["placeholders"], **failure)
    task.run(BEFORE_THE_FIRST_FIRE)
    assert task.fail(1) == 1
    assert task.gateway.passages[-1].changes == OURS


@pytest.mark.parametrize("refused", ["markers", "placeholders"])
def test_an_endpoint_that_answers_an_untried_change_so_does_not_fail_for_ever(telemetry, refused):
    task, failures = Task(telemetry, [refused], status=503), []
    for call in range(20):
        try:
            task.run(1)
        except openai.InternalServerError:
            failures.append(call)
    assert 1 <= len(failures) <= 5
    assert all(call + 1 not in failures for call in failures)
    assert task.gateway.passages[-1].changes == (set() if refused == "placeholders" else {"placeholders"})


def test_a_block_over_an_old_result_is_not_got_round_by_clearing_it(telemetry):
    task = Task(telemetry, settings=NEVER_FIRES, tokens=3000, status=400)
    task.run(6)
    task.gateway.refuses = lambda body: task.history[2] in body["messages"]
    for task.gateway.code in ("content_policy_violation", None):
        assert task.fail(1) == 1


@pytest.mark.parametrize("status", [401, 402, 403, 404, 500, 502, 503, 524])
@pytest.mark.usefixtures("no_waiting")
def test_a_pruned_call_makes_as_many_requests_as_a_plain_one_and_others_are_untouched(telemetry, status):
    task = Task(telemetry, retries=2, status=status)
    task.run(6)
    task.gateway.refuses = always
    assert task.fail(3) == 3 * (3 if status >= 500 else 1)
    task.gateway.refuses = ()
    assert [passage.changes for passage in task.run(2)] == [OURS, OURS]


def test_one_conversations_refused_edit_pauses_no_other(telemetry):
    task = Task(telemetry, status=400)
    task.run(6)
    other = task.history
    task.history = [say("user", "Odd.")]
    task.gateway.refuses = lambda body: "Odd." in str(body) and "cleared to save" in str(body)
    assert task.run(12)[-1].changes == set()
    task.history = other
    assert "placeholders" in task.run(1)[-1].changes


@pytest.mark.parametrize("status", [400, 502])
def test_an_idempotency_key_never_covers_two_bodies(telemetry, status):
    task = Task(telemetry, ["placeholders"], status=status)
    task.run(BEFORE_THE_FIRST_FIRE)
    client, sent = task.client, len(task.gateway.passages)
    task.client = client.with_options(default_headers={"Idempotency-Key": "one"})
    assert task.fail(2) == 2
    assert len({passage.content for passage in task.gateway.passages[sent:]}) == 1
    client.chat.completions.create(
        model="gpt-5.6-sol", messages=task.history, extra_headers={"Idempotency-Key": "two"}
    )


@pytest.mark.parametrize(("status", "requests"), [(424, 1), (500, 1), (400, 3)])
@pytest.mark.parametrize(
    ("api", "arguments"),
    [
        (
            "responses",
            {"tools": [{"type": "mcp", "server_label": "mail", "server_url": "http://127.0.0.1:9"}]},
        ),
        ("chat", {"web_search_options": {}}),
        ("anthropic", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
    ],
)
def test_a_request_with_a_hosted_tool_is_sent_again_only_if_it_was_invalid(
    telemetry, api, arguments, status, requests
):
    provider = ScriptedProvider(reads_for_ever)
    gateway = Gateway(provider, (), status=status, words="No.")
    attach = telemetry.pruner(**SMALL).attach
    if api == "anthropic":
        create = attach(provider.anthropic(max_retries=0)).messages.create
        loop = Loop(api, create, tokens=250, cache_control={"type": "ephemeral"})
    else:
        client = attach(provider.openai(max_retries=0))
        create = (client.chat.completions if api == "chat" else client.responses).create
        loop = Loop(api, create, tokens=250, model="gpt-5.6-sol")
    loop.run(BEFORE_THE_FIRST_FIRE)
    loop.arguments |= arguments
    gateway.refuses = always
    with pytest.raises(Exception, match=r"No\."):
        loop.run(1)
    assert gateway.passages[BEFORE_THE_FIRST_FIRE].changes == OURS
    assert gateway.refusals == requests


@pytest.mark.parametrize("error", [httpx2.ReadTimeout, httpx2.ConnectError])
def test_an_untried_change_that_got_no_answer_is_left_out_of_the_next_request(telemetry, error):
    def refuses(body):
        if "cleared to save" in str(body):
            raise error("No answer.")

    task = Task(telemetry, refuses)
    task.run(BEFORE_THE_FIRST_FIRE)
    task.fail(1)
    assert task.run(1)[-1].changes == set()


def test_a_fault_of_ours_in_reading_a_failure_leaves_it_to_the_caller(telemetry, monkeypatch):
    monkeypatch.setattr("otel_prune.calls.recovery.read_refusal", lambda failure: 1 / 0)
    task = Task(telemetry, always)
    assert task.fail(1) == telemetry.total("prune.errors") == 1


def test_iterators_are_read_once_and_sent_each_time(telemetry):
    provider = ScriptedProvider(reads_for_ever)
    gateway = Gateway(provider, ["markers"], status=400, words="No.", own_markers=1)
    create, history = telemetry.pruner(**SMALL).attach(provider.anthropic()).messages.create, []
    for turn in range(5):
        create(
            model="claude-opus-5",
            max_tokens=99,
            cache_control={"type": "ephemeral"},
            system=iter([{"type": "text", "text": "Be brief."}]),
            tools=iter([{"name": "read", "input_schema": {"type": "object"}}]),
            messages=[
                say("user", "Read."),
                *({**each, "content": iter(each["content"])} for each in history),
            ],
        )
        history += ROUNDS["anthropic"](f"call_{turn}", filler(250, turn))
    last = provider.requests[-1]
    assert (gateway.refusals > 0, b"cleared to save" in last.content) == (True, True)
    assert (len(last.body["system"]), len(last.body["tools"])) == (1, 1)


def test_each_idempotency_key_keeps_its_own_body(telemetry):
    task = Task(telemetry, status=502)
    task.run(BEFORE_THE_FIRST_FIRE)
    task.gateway.refuses, client = always, task.client
    for key in "ABAB":
        task.client = client.with_options(default_headers={"Idempotency-Key": key})
        task.fail(1)
    assert [passage.changes for passage in task.gateway.passages[-4:]] == [OURS, set(), OURS, set()]


def test_a_change_that_was_accepted_once_does_not_fail_for_ever_where_nothing_may_be_resent(telemetry):
    task, failures = Task(telemetry, status=400, headers={"x-should-retry": "false"}), 0
    task.run(6)
    task.gateway.refuses = ["placeholders"]
    for _ in range(16):
        try:
            task.run(1)
        except openai.BadRequestError:
            failures += 1
    assert 1 <= failures <= 5


def test_a_pause_ends_although_every_whole_request_fails(telemetry):
    task = Task(telemetry, ["placeholders"], status=401)
    task.run(BEFORE_THE_FIRST_FIRE + 3)
    task.gateway.status, task.gateway.refuses = 429, lambda body: "cleared to save" not in str(body)
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        task.fail(20)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (402, "This request exceeds your remaining budget."),
        (500, "Request exceeded the maximum execution time"),
        (401, "Request token has exceeded its lifetime"),
        (400, "litellm.ContentPolicyViolationError: blocked"),
    ],
)
def test_a_request_that_exceeds_something_else_is_no_overflow(telemetry, status, words):
    task = Task(telemetry, status=status, words=words)
    task.run(6)
    task.gateway.refuses = always
    assert task.fail(1) == 1


@pytest.mark.parametrize("field", ["system", "tools", "messages"])
def test_an_iterator_that_raises_fails_the_call_as_without_us(telemetry, field):
    def broken():
        yield from ()
        raise KeyError(field)

    provider = ScriptedProvider(reads_for_ever)
    request = {"model": "claude-opus-5", "max_tokens": 99, "messages": [say("user", "Read.")]}
    with pytest.raises(KeyError, match=field):
        telemetry.pruner().attach(provider.anthropic()).messages.create(**request | {field: broken()})
    assert provider.requests == []


def test_a_stream_that_was_cut_short_does_not_make_us_hide_the_servers_usage(telemetry):
    text = b'data: {"choices": [{"index": 0, "delta": {"content": "a"}}]}\n\n'
    end = b'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}\n\ndata: [DONE]\n\n'
    bodies = iter([text, text + end, text + b"data: [DONE]\n\n", text + end])
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=iter([next(bodies)])))
    plain = openai.OpenAI(
        api_key="k", base_url="http://127.0.0.1:9/v1", http_client=httpx2.Client(transport=transport)
    )
    create = telemetry.pruner().attach(plain).chat.completions.create
    streams = (create(model="m", messages=[say("user", "Hi")], stream=True) for _ in range(4))
    assert [any(chunk.usage for chunk in stream) for stream in streams] == [False, True, False, True]
