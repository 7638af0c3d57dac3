"""Requests that stand in a relation to another: a compaction, a token, and a background response."""

import json

import httpx2
import pytest

from otel_prune.testing import ScriptedProvider, filler
from tests.clients.reading import logged
from tests.histories import ROUNDS, count_tokens, say
from tests.loops import reads_for_ever

SMALL = {"policy": "threshold", "protected_tokens": 1000, "min_savings": 500}


def history_of(api, rounds):
    return [say("user", "Read."), *(m for n in range(rounds) for m in ROUNDS[api](f"c{n}", filler(700, n)))]


class Claude:
    """A client whose server keeps each body, and answers with usage alone."""

    def __init__(self, pruner):
        self.bodies, http = [], httpx2.Client(transport=httpx2.MockTransport(self.answer))
        self.create = pruner.attach(ScriptedProvider([]).anthropic(http_client=http)).beta.messages.create

    def answer(self, request):
        self.bodies.append(body := json.loads(request.content))
        usage = {"input_tokens": count_tokens(body["messages"]), "output_tokens": 5}
        if "compaction" in body:  # its usage is all in `iterations`
            usage = {"input_tokens": 0, "output_tokens": 0, "iterations": [{"type": "compaction", **usage}]}
        return httpx2.Response(200, json={"model": body["model"], "content": [], "usage": usage})

    def send(self, messages, model, **more):
        self.create(model=model, max_tokens=9, cache_control={"type": "ephemeral"}, messages=messages, **more)
        return self.bodies[-1]


@pytest.mark.parametrize("model", ["claude-opus-5", "claude-opus-5-5"])
def test_a_compaction_request_gets_no_edit_and_is_in_the_bill(telemetry, model):
    claude = Claude(telemetry.pruner(**SMALL))
    for rounds in range(6):
        claude.send(history := history_of("anthropic", rounds), model)
    billed = telemetry.total("prune.tokens", kind="uncached")
    sent = claude.send(history, model, compaction={"type": "summarize"})
    assert (sent["messages"], "context_management" in sent) == (history, False)
    assert telemetry.total("prune.tokens", kind="uncached") == billed + count_tokens(history)
    following = claude.send(history := history_of("anthropic", 6), model)
    assert following["messages"] != history


@pytest.mark.parametrize("appended", [[], [say("assistant", "So far")]], ids=["same", "appended"])
@pytest.mark.parametrize(
    "token", [{"fallback_credit_token": "t"}, {"resumption": {"type": "enabled", "token": "t"}}], ids=str
)
@pytest.mark.parametrize(
    ("model", "fallback"),
    [("claude-fable-5-1", "claude-opus-5"), ("claude-opus-5", "claude-opus-5-5"), ("claude-opus-5",) * 2],
)
def test_a_token_goes_with_the_changes_of_the_request_that_earned_it(
    telemetry, model, fallback, token, appended
):
    claude = Claude(telemetry.pruner(**SMALL | {"policy": "auto"}))
    for rounds in range(9):
        earned = claude.send(history := history_of("anthropic", rounds), model)
        sent = claude.send([*history, *appended], fallback, **token)
        assert sent == earned | token | {"model": fallback, "messages": [*earned["messages"], *appended]}
    assert earned["messages"] != history


@pytest.mark.parametrize("is_raw", [False, True], ids=["parsed", "raw"])
def test_a_background_response_is_recorded_when_it_is_retrieved(telemetry, caplog, is_raw):
    provider, finished = ScriptedProvider(reads_for_ever), {}

    def answer(request):
        if request.method == "GET":
            return httpx2.Response(200, json=finished[request.url.path.rpartition("/")[2]].pop())
        body = provider.http_client().send(request).json()
        waiting = body | {"status": "queued", "output": [], "usage": None}
        finished[body["id"]] = [body, body, waiting]
        return httpx2.Response(200, json=waiting)

    plain = provider.openai(http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    responses = telemetry.pruner(**SMALL).attach(plain).responses
    for rounds in range(6):
        queued = responses.create(model="gpt-5.5", input=history_of("responses", rounds), background=True)
        for _ in range(3):
            (responses.with_raw_response if is_raw else responses).retrieve(queued.id)
    assert (b"cleared to save" in provider.requests[-1].content, logged(caplog)) == (True, [])
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)
