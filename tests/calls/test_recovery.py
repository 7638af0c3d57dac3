"""The way back from a refused request: what is sent next, what is learnt, and what it may cost."""

import json

import anthropic
import httpx2
import openai
import pytest

from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.clients.cloud_loops import BINDING_CLAUDE, converse_loop
from tests.clients.reading import assert_records_exactly
from tests.gateway import CHANGES, Gateway
from tests.histories import ROUNDS, say
from tests.loops import Loop, reads_for_ever, thinks_and_reads

SMALL = {"policy": "threshold", "protected_tokens": 400, "min_savings": 200}
NEVER_FIRES = {"policy": "threshold", "min_savings": 10**6}


class Task:
    """Calls through a gateway, each with one more result. The model takes cache markers."""

    def __init__(
        self, telemetry, refuses=(), *, settings=SMALL, tokens=250, stream=False, retries=0, **gateway
    ):
        self.provider = ScriptedProvider(reads_for_ever)
        self.gateway = Gateway(self.provider, refuses, **{"status": 500, "words": "No."} | gateway)
        self.pruner = telemetry.pruner(**settings)
        self.client = self.pruner.attach(self.provider.openai(max_retries=retries))
        self.tokens, self.stream, self.history = tokens, stream, [say("user", "Read.")]

    def run(self, calls):
        """Returns the requests that these calls made."""
        start = len(self.gateway.passages)
        for _ in range(calls):
            create = self.client.chat.completions.create
            response = create(model="gpt-5.6-sol", messages=self.history, stream=self.stream)
            self.chunks = list(response) if self.stream else None
            self.history += ROUNDS["chat"](
                f"call_{len(self.history)}", filler(self.tokens, len(self.history))
            )
        return self.gateway.passages[start:]

    def fail(self, calls):
        """Returns how many requests these calls made."""
        start = len(self.gateway.passages)
        for _ in range(calls):
            with pytest.raises(openai.APIError):
                self.run(1)
        return len(self.gateway.passages) - start


@pytest.mark.parametrize("change", ["markers", "usage option", "placeholders"])
def test_a_server_that_always_refuses_is_seldom_asked_but_not_never(telemetry, caplog, change):
    task = Task(telemetry, [change], stream=True)
    assert len(task.run(14)) <= 14 + 5
    assert ["refused" in line for line in caplog.messages].count(True) == 1
    task.gateway.refuses = ()
    assert task.run(20)[-1].changes == {"markers", "usage option", "placeholders"}


@pytest.mark.parametrize("words", ["No.", "You exceeded your quota.", "The prompt is too long."])
@pytest.mark.parametrize("status", [400, 403, 404, 424, 500, 502])
def test_a_refused_marker_costs_neither_the_call_nor_the_saving(telemetry, status, words):
    task = Task(telemetry, ["markers"], status=status, words=words, stream=True)
    assert task.run(9)[-1].changes == {"usage option", "placeholders"}


@pytest.mark.parametrize(
    ("words", "refusals"), [("Unknown parameter: prompt_cache_breakpoint", 1), ("No.", 2)]
)
def test_a_refusal_that_names_the_change_needs_no_second(telemetry, words, refusals):
    task = Task(telemetry, ["markers"], words=words)
    task.run(12)
    assert task.gateway.refusals == refusals
    assert len(telemetry.outcomes) == telemetry.count("prune.context") == 12


def test_a_response_that_is_created_and_then_fails_is_a_refusal(telemetry):
    provider = ScriptedProvider(reads_for_ever)

    def gateway(request):
        if b"breakpoint" not in request.content:
            return provider.http_client().send(request)
        error = {"code": "server_error", "message": "No."}
        events = [
            {"type": "response.created", "response": {"id": "1", "error": None}},
            {"type": "response.failed", "response": {"id": "1", "error": error}},
        ]
        content = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)

    plain = provider.openai(http_client=httpx2.Client(transport=httpx2.MockTransport(gateway)))
    create = telemetry.pruner(**SMALL).attach(plain).responses.create

    def send(**request):
        return list(create(**request, stream=True))[-1].response

    Loop("responses", send, tokens=250, model="gpt-5.6-sol").run(8)
    assert b"cleared to save" in provider.requests[-1].content


@pytest.mark.parametrize("style", ["create", "raw", "parse", "stream"])
def test_an_error_that_comes_with_a_200_is_a_refusal(telemetry, style):
    task = Task(telemetry, status=200, code="invalid_value")
    task.run(6)
    task.gateway.refuses = ["markers"]
    chat, request = task.client.chat.completions, {"model": "gpt-5.6-sol", "messages": task.history}
    send = {
        "create": lambda: chat.create(**request),
        "raw": lambda: chat.with_raw_response.create(**request).parse(),
        "parse": lambda: chat.parse(**request),
        "stream": lambda: next(chat.create(**request, stream=True)),
    }[style]
    assert send().choices
    assert task.gateway.refusals


AZURE_OPENING = 'data: {"id": "", "object": "", "choices": [], "prompt_filter_results": []}\n\n'
NO_ANSWERS = {
    "a firewall's page": (False, "text/html", "<html>Request rejected</html>"),
    "no choices": (False, "application/json", '{"id": "1", "choices": null}'),
    "vLLM's error": (False, "application/json", '{"object": "error", "message": "No.", "code": 400}'),
    "a page for a stream": (True, "text/html", "<html>Request rejected</html>"),
    "an empty stream": (True, "text/event-stream", ""),
    "an error event in plain words": (True, "text/event-stream", "event: error\ndata: No.\n\n"),
    "an error after an empty chunk": (
        True,
        "text/event-stream",
        AZURE_OPENING + 'data: {"error": "No."}\n\n',
    ),
}


def client_behind(provider, refuses, kind, content):
    def gateway(request):
        if refuses(request):
            return httpx2.Response(200, headers={"content-type": kind}, content=iter([content.encode()]))
        return provider.http_client().send(request)

    return provider.openai(http_client=httpx2.Client(transport=httpx2.MockTransport(gateway)))


@pytest.mark.parametrize("name", NO_ANSWERS)
def test_a_200_without_an_answer_is_a_refusal(telemetry, name):
    stream, *answer = NO_ANSWERS[name]
    task = Task(telemetry, stream=stream)
    plain = client_behind(task.provider, lambda request: b"breakpoint" in request.content, *answer)
    task.client = task.pruner.attach(plain)
    assert len(task.run(9)) == len(telemetry.outcomes) == 9
    assert b"cleared to save" in task.provider.requests[-1].content


@pytest.mark.parametrize("name", NO_ANSWERS)
def test_a_200_without_an_answer_to_the_callers_own_request_reaches_it_as_it_came(telemetry, name):
    stream, *answer = NO_ANSWERS[name]
    plain = client_behind(ScriptedProvider(reads_for_ever), lambda request: True, *answer)

    def outcome(client):
        try:
            response = client.chat.completions.create(model="gpt-5.5", messages=[], stream=stream)
            return list(response) if stream else response
        except Exception as error:
            return type(error), str(error)

    assert outcome(telemetry.pruner().attach(plain)) == outcome(plain)


def test_the_callers_own_error_with_a_200_reaches_it_as_it_came(telemetry):
    task = Task(telemetry, lambda body: True, status=200)
    response = task.client.chat.completions.create(model="gpt-5.6-sol", messages=task.history)
    assert response.error["message"] == "No."
    assert len(task.gateway.passages) == 1


def test_one_unrelated_400_does_not_end_markers(telemetry, caplog):
    task = Task(telemetry)
    task.provider.fail(400, "Something else.", when=lambda request: b"breakpoint" in request.content)
    marked = ["markers" in passage.changes for passage in task.run(8)]
    assert marked[marked.index(True) :][:4] == [True, False, True, True]
    assert caplog.messages == []


def test_a_request_that_went_out_whole_is_reported_and_recorded_so(telemetry):
    task = Task(telemetry, ["placeholders"])
    task.run(10)
    first = telemetry.outcomes.index("fire")
    assert telemetry.outcomes[first : first + 2] == ["fire", "refused"]
    assert telemetry.outcomes[-3:] == ["refused"] * 3
    assert telemetry.evaluations[-1]["omitted_tokens"] == telemetry.total("prune.tokens", kind="omitted") == 0
    assert telemetry.total("prune.context") == sum(
        request.prompt_tokens for request in task.provider.requests
    )
    costs = [telemetry.total("prune.cost", scenario=scenario) for scenario in ("pruned", "unpruned")]
    assert costs[0] == pytest.approx(costs[1])


def test_a_refused_edit_comes_back_when_the_whole_history_no_longer_fits(telemetry):
    task = Task(telemetry, ["placeholders"])
    task.run(9)
    task.gateway.refuses, task.gateway.status = lambda body: len(json.dumps(body)) > 9000, 413
    assert [passage.is_refused for passage in task.run(3)] == [True, False, False, False]


@pytest.mark.parametrize("error", [httpx2.ReadTimeout, httpx2.ConnectError, httpx2.RemoteProtocolError])
def test_a_request_with_no_answer_gets_no_extra_request(telemetry, error):
    def refuses(body):
        if "breakpoint" in str(body):
            sent.append(body)
            raise error("No answer.")

    task, sent = Task(telemetry, refuses), []
    with pytest.raises(openai.APIConnectionError):
        task.run(8)
    assert len(sent) == 1


def test_a_timeout_that_the_caller_is_handling_does_not_hide_a_refusal(telemetry):
    task = Task(telemetry, ["markers"])
    try:
        raise TimeoutError
    except TimeoutError:
        task.run(8)
    assert task.gateway.refusals


@pytest.mark.usefixtures("no_waiting")
def test_the_sdks_retries_are_not_multiplied(telemetry):
    task = Task(telemetry, retries=2)
    task.run(3)
    task.gateway.refuses = lambda body: True
    assert task.fail(1) == 3 + 2


def test_the_callers_own_request_keeps_the_retries_that_ours_did_not_use(telemetry):
    task = Task(telemetry, ["placeholders"], status=400, retries=2)
    task.provider.fail(503, when=lambda request: task.gateway.refusals)
    task.run(6)
    assert 503 in [request.status for request in task.provider.requests]


def test_the_caller_gets_the_error_of_its_own_request(telemetry):
    task = Task(telemetry, status=(ours := 422))
    task.run(6)
    task.gateway.refuses = CHANGES
    task.provider.fail(404, "No such model.", times=None)
    with pytest.raises(openai.NotFoundError, match="No such model") as raised:
        task.run(1)
    assert task.gateway.refusals
    assert getattr(raised.value.__context__, "status_code", None) != ours


@pytest.mark.parametrize(
    ("status", "words", "code", "headers"),
    [
        (413, "", None, {}),
        (400, "Zu viel.", "context_length_exceeded", {}),
        (424, "maximum context length exceeded", None, {}),
        (400, "prompt is too long", None, {"x-should-retry": "false"}),  # as Anthropic sends it
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_an_error_that_says_the_prompt_is_too_long_is_mended(telemetry, status, words, code, headers, stream):
    task = Task(telemetry, settings=NEVER_FIRES, tokens=1500, stream=stream)
    task.provider.fail(
        status, words, code=code, headers=headers, times=None, when=lambda sent: sent.prompt_tokens > 14_000
    )
    task.run(12)
    assert [request.status for request in task.provider.requests] == [200] * 10 + [status, 200, 200]
    assert telemetry.outcomes[-3:] == ["below_min_savings", "fire", "below_min_savings"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_a_full_window_cut_off_is_the_callers_and_the_next_call_fits(telemetry, stream):
    provider = ScriptedProvider(reads_for_ever)

    def cut_off(request):
        response = provider.http_client().send(request)
        content = response.read()
        if provider.requests[-1].prompt_tokens > 14_000:
            content = content.replace(
                b'"stop_reason": "tool_use"', b'"stop_reason": "model_context_window_exceeded"'
            )
        return httpx2.Response(200, headers=response.headers, content=content)

    http_client = httpx2.Client(transport=httpx2.MockTransport(cut_off))
    client = telemetry.pruner(**NEVER_FIRES).attach(provider.anthropic(http_client=http_client))
    reasons = []

    def send(**request):
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)
        reasons.append(message.stop_reason)
        return message

    Loop("anthropic", send, tokens=1500).run(13)
    assert (reasons.count("model_context_window_exceeded"), len(provider.requests)) == (1, 13)
    assert [request.prompt_tokens > 14_000 for request in provider.requests].count(True) == 1
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)


@pytest.mark.parametrize("setting", ["server", "skip"])
@pytest.mark.parametrize("way", ["same worker", "another worker"])
def test_a_pruned_conversation_can_move_to_a_model_that_binds_thinking(telemetry, caplog, setting, way):
    provider = ScriptedProvider(thinks_and_reads)

    def create():
        return (
            telemetry.pruner(**SMALL, signed_reasoning=setting).attach(provider.anthropic()).messages.create
        )

    loop = Loop("anthropic", create(), tokens=250).run(25)
    loop.arguments["model"] = "claude-opus-5-5"
    if way == "another worker":
        loop.send = create()
    loop.run(6)
    assert [request.status for request in provider.requests[25:]] == [400] + [200] * 6
    assert provider.requests[-1].content.count(b'"signature"') == 5
    assert sum("thinking is left out" in line for line in caplog.messages) == 1


def test_workers_that_share_nothing_settle_on_the_thinking_to_leave_out(telemetry):
    provider = ScriptedProvider(thinks_and_reads)
    workers = [telemetry.pruner(**SMALL).attach(provider.anthropic()).messages.create for _ in range(2)]
    loop = Loop("anthropic", workers[0], tokens=250).run(8)
    loop.arguments["model"] = "claude-opus-5-5"
    for call in range(14):
        loop.send = workers[call % 2]
        loop.run(1)
    assert [request.status for request in provider.requests[-8:]] == [200] * 8


def test_it_can_move_on_bedrock_too(telemetry):
    calls = [Reply(calls=[("read", {"page": turn})], thinking=f"Page {turn}.") for turn in range(8)]
    provider = ScriptedProvider([*calls[:5], Reply("Done.", thinking="Done."), *calls[5:]])
    client = telemetry.pruner(**SMALL).attach(provider.bedrock())
    history = [{"role": "user", "content": [{"text": "Read."}]}]
    converse_loop(client, history=history)
    converse_loop(client, history=history, model=BINDING_CLAUDE)
    assert [request.status for request in provider.requests[-2:]] == [400, 200]


def test_thinking_that_we_cannot_have_made_stale_is_the_callers_error(telemetry):
    provider = ScriptedProvider(thinks_and_reads)
    create = telemetry.pruner().attach(provider.anthropic()).messages.create
    loop = Loop("anthropic", create, tokens=250, model="claude-opus-5-5").run(3)
    loop.history[0] = say("user", "Read another book.")
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        loop.run(1)


@pytest.mark.parametrize("opening", ["Read the book.", "Read on."])
def test_thinking_that_a_sliding_window_has_made_stale_is_the_hosts_to_mend(telemetry, opening):
    provider = ScriptedProvider(thinks_and_reads)
    create = telemetry.pruner().attach(provider.anthropic()).messages.create
    loop = Loop("anthropic", create, model="claude-opus-5-5").run(6)
    loop.history[:3] = [say("user", opening)]
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        loop.run(1)
    assert all(request.content.count(b'"signature"') == 5 for request in provider.requests[6:])


def test_a_host_that_drops_old_thinking_can_still_move_a_pruned_conversation(telemetry):
    provider = ScriptedProvider(thinks_and_reads)
    loop = Loop("anthropic", telemetry.pruner().attach(provider.anthropic()).messages.create).run(6)
    for message in loop.history[1:-2:2]:
        message["content"] = message["content"][1:]
    loop.arguments["model"] = "claude-opus-5-5"
    loop.run(1)
    assert [request.status for request in provider.requests[6:]] == [400, 200]


@pytest.mark.parametrize("settings", [{"mode": "shadow"}, {"holdout": 0.999}], ids=["shadow", "held out"])
def test_an_untouched_stream_is_asked_for_its_usage_and_its_prompt_is_the_same(telemetry, settings):
    task = Task(telemetry, settings=SMALL | settings, stream=True)
    with task.pruner.conversation("task"):
        task.run(7)
    assert [passage.changes for passage in task.gateway.passages] == [set()] + [{"usage option"}] * 6
    assert task.provider.requests[-1].body["messages"] == task.history[:-2]
    assert all(chunk.choices and not chunk.usage for chunk in task.chunks)
    assert "fire" in telemetry.outcomes
    assert_records_exactly(telemetry, task.provider)
