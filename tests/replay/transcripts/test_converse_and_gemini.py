"""What workers save of their runs through boto3 and google-genai, made with both in shadow mode."""

import json
from functools import cache

import pytest

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.problems import UnknownFormError
from tests.conftest import Telemetry
from tests.integrations import hosts
from tests.replay.samples import as_lines, problems_in, read, replayed
from tests.replay.test_repeats import calls_counted
from tests.replay.transcripts import cloud_runs

CALLS = 13
# How google-genai's objects become JSON: as the SDK dumps them, with and without empty fields, and as sent.
DUMPS = {
    "snake case": {"exclude_none": True},
    "with nulls": {},
    "camel case": {"by_alias": True, "exclude_none": True},
}
RUNS = [("converse", None, None), *(("gemini", "gemini-2.5-pro", way) for way in DUMPS)]
RUNS.append(("gemini", "gemini-3-pro-preview", "snake case"))
every_run = pytest.mark.parametrize("saved", RUNS, ids=lambda run: " ".join(filter(None, run)), indirect=True)


@cache
def shadowed(api, model):
    telemetry = Telemetry()
    task = hosts.Task(
        hosts.reading(CALLS, thinking=True), telemetry.pruner(mode="shadow", policy="threshold"), model=model
    )
    return getattr(cloud_runs, api)(task), task.provider.requests, hosts.fires(telemetry)


class Saved:
    def __init__(self, api, model=None, way=None):
        run, self.received, self.fires = shadowed(api, model)
        text = json.dumps(run, default=lambda value: value.model_dump(mode="json", **DUMPS[way]))
        self.history, self.exchanges = json.loads(text)
        self.truth = [{"prompt_tokens": [each.prompt_tokens for each in self.received], "fires": self.fires}]
        assert len(self.fires) >= 2


@pytest.fixture
def saved(request):
    return Saved(*request.param)


@every_run
def test_a_log_with_responses_gives_the_providers_tokens_and_shadow_modes_fires(saved):
    log = [{"request": request, "response": response} for request, response in saved.exchanges]
    assert replayed(as_lines(log)) == saved.truth
    assert replayed(as_lines(record for exchange in saved.exchanges for record in exchange)) == saved.truth
    cached = [read_usage(call.usage).cache_read for call in read(*log)[0].own_calls()]
    assert cached == [each.cache_read_tokens for each in saved.received]
    assert any(cached)


@every_run
def test_the_bodies_on_the_wire_read_the_same(saved):
    pairs = zip(saved.received, saved.exchanges, strict=True)
    log = [
        {"modelId": request.get("modelId"), "request": received.body, "response": response}
        for received, (request, response) in pairs
    ]
    assert replayed(as_lines(log)) == saved.truth


@every_run
def test_an_array_has_no_usage_so_its_calls_are_estimated(saved):
    (found,) = replayed(json.dumps(saved.history), signed_reasoning="ignore")
    assert found["prompt_tokens"] == [None] * CALLS
    assert found["fires"][0] == pytest.approx(saved.fires[0], abs=1)


def test_converse_replies_that_keep_their_usage_give_it():
    saved = Saved("converse")
    for reply, (_, response) in zip(saved.history[1::2], saved.exchanges, strict=True):
        reply["metadata"] = {"usage": response["usage"]}
    assert (
        replayed(json.dumps({"modelId": cloud_runs.CONVERSE_MODEL, "messages": saved.history})) == saved.truth
    )


def test_claudes_signed_thinking_is_taken_to_bind_when_the_model_is_not_named():
    (found,) = replayed(json.dumps(Saved("converse").history), signed_reasoning="skip")
    assert found["fires"] == []


def test_retried_bodies_whose_cache_point_moves_are_one_run():
    bodies = [request for request, _ in Saved("converse").exchanges for _ in range(2)]
    (conversation,) = read(*bodies)
    assert [call.model for call in conversation.own_calls()] == [cloud_runs.CONVERSE_MODEL] * (CALLS - 1)


def test_a_streamed_reply_that_gemini_keeps_in_pieces_is_one_call():
    pieces = [{"role": "model", "parts": [{"text": text}]} for text in ("Hel", "lo")]
    (conversation,) = read([{"parts": [{"text": "Hi"}]}, *pieces])
    assert len(conversation.own_calls()) == 1


def test_gemini_histories_without_call_ids_count_once_when_one_file_holds_the_other():
    history = Saved("gemini", "gemini-2.5-pro", "camel case").history
    twin = [*history[:3], {"role": "model", "parts": [{"text": "Enough."}]}]
    assert calls_counted([history[:5]], [history[:9]], [history[:7]], [twin]) == [[2], [2], [], [2]]


def invocation(request, response):
    """A record of Bedrock's model invocation log, by its documented fields."""
    body = {key: value for key, value in request.items() if key != "modelId"}
    return {
        "schemaType": "ModelInvocationLog",
        "modelId": request["modelId"],
        "input": {"inputBodyJson": body},
        "output": {"outputBodyJson": response},
    }


def test_bedrocks_own_log_is_read_and_a_request_that_it_kept_elsewhere_is_named():
    saved = Saved("converse")
    log = [invocation(*exchange) for exchange in saved.exchanges]
    throttled = {"schemaType": "ModelInvocationLog", "errorCode": "ThrottlingException"}
    assert replayed(as_lines([throttled, *log])) == saved.truth
    (cause,) = problems_in(log[0], log[1] | {"input": {"inputBodyS3Path": "s3://logs/1.json.gz"}})
    assert cause.startswith("1 call left out: Bedrock's log does not hold the request")


def test_other_messages_with_parts_are_not_taken_for_geminis():
    with pytest.raises(UnknownFormError):
        read([{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}])
