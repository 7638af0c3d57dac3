import functools
import io
import json
from types import SimpleNamespace

import boto3
import pytest
from botocore.config import Config
from botocore.eventstream import EventStream

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.clients.cloud_loops import BINDING_CLAUDE, CLAUDE, POINT, converse_loop
from tests.clients.reading import (
    CALLS,
    assert_reads_like_every_host,
    assert_records_exactly,
    assert_untouched,
    logged,
    named,
    untouched,
    wire,
)
from tests.integrations.hosts import CLEARED, EAGER, fires, pages, reading

HELLO = {"modelId": CLAUDE, "messages": [{"role": "user", "content": [{"text": "Hello."}]}]}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def aws(service, url):
    return boto3.Session("dummy", "dummy", region_name="us-east-1").client(service, endpoint_url=url)


@either_way
def test_it_reads_like_every_host(telemetry, caplog, stream):
    provider = reading(CALLS)
    stored = converse_loop(
        telemetry.pruner(policy="threshold").attach(provider.bedrock(), agent="reader"), stream=stream
    )
    assert_reads_like_every_host(telemetry, provider, stored, caplog)
    assert named(telemetry, "gen_ai.provider.name") == {"aws.bedrock"}
    assert named(telemetry, "gen_ai.request.model") == {CLAUDE}
    assert named(telemetry, "gen_ai.agent.name") == {"reader"}


def test_the_client_passed_in_is_untouched_and_attaching_twice_evaluates_once(telemetry, caplog):
    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    client = provider.bedrock()
    twice = pruner.attach(pruner.attach(client))
    converse_loop(client)
    assert (telemetry.evaluations, CLEARED in wire(provider)[-1]) == ([], False)
    converse_loop(twice)
    assert (len(telemetry.evaluations), CLEARED in wire(provider)[-1]) == (4, True)
    assert (type(twice), logged(caplog)) == (type(client), [])


@either_way
@untouched
def test_a_request_that_is_not_pruned_is_the_callers_byte_for_byte(telemetry, settings, mode, stream):
    plain, watched = reading(5), reading(5)
    converse_loop(plain.bedrock(), point=POINT, stream=stream)
    converse_loop(telemetry.pruner(**EAGER, **settings).attach(watched.bedrock()), point=POINT, stream=stream)
    assert_untouched(telemetry, watched, plain, mode)


@either_way
def test_an_overflow_is_retried_once(telemetry, stream):
    provider = reading(10, context_window=14_000)
    history = [{"role": "user", "content": [{"text": "Read."}]}]
    client = provider.bedrock()
    with pytest.raises(client.exceptions.ValidationException, match="too long"):
        converse_loop(client, history=history)
    pruner = telemetry.pruner(min_savings=100_000)
    assert converse_loop(pruner.attach(client), history=history, stream=stream) == pages(10)
    assert [request.status for request in provider.requests[8:]] == [400, 400, 200, 200]


def test_a_rate_limit_is_not_taken_for_an_overflow(telemetry):
    provider = reading(6)
    provider.fail(429, "Too many tokens, please wait before trying again.", after=4, times=None)
    client = provider.bedrock(config=Config(retries={"total_max_attempts": 1}))
    with pytest.raises(client.exceptions.ThrottlingException):
        converse_loop(telemetry.pruner(**EAGER).attach(client))
    assert [request.status for request in provider.requests] == [200] * 4 + [429]


def test_our_cache_points_keep_the_cleared_part_cached(telemetry):
    provider, point = reading(18, cache="documented"), {"cachePoint": {"type": "default", "ttl": "1h"}}
    system = [{"text": filler(5000)}]
    converse_loop(telemetry.pruner(policy="threshold").attach(provider.bedrock()), point=point, system=system)
    first, *later = (provider.requests[call - 1] for call in fires(telemetry))
    assert {request.status for request in provider.requests} == {200}
    assert 5000 < first.cache_read_tokens < later[0].cache_read_tokens < later[1].cache_read_tokens
    blocks = [block for message in later[-1].body["messages"] for block in message["content"]]
    assert [block for block in blocks if "cachePoint" in block] == [point] * 3
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize(("point", "outer", "total"), [(None, 0, 0), (POINT, 3, 4), (POINT, 2, 4)])
def test_a_cache_point_is_added_only_where_the_worker_caches_and_has_a_slot_free(point, outer, total):
    provider = reading(6, cache="documented")
    client = Pruner(PruneConfig(**EAGER)).attach(provider.bedrock())
    converse_loop(client, point=point, system=[{"text": filler(5000)}, *[{"text": "More."}, POINT] * outer])
    assert [request.status for request in provider.requests] == [200] * 6
    assert wire(provider)[-1].count(b"cachePoint") == total


def test_a_claude_that_binds_its_thinking_is_not_edited(telemetry):
    provider = reading(5, thinking=True)
    converse_loop(
        telemetry.pruner(**EAGER, signed_reasoning="skip").attach(provider.bedrock()), model=BINDING_CLAUDE
    )
    assert telemetry.outcomes[-1] == "signed_reasoning"
    assert [request.status for request in provider.requests] == [200] * 5


@either_way
def test_such_a_claude_can_be_cleared_on_the_server(telemetry, stream):
    provider, theirs = reading(10, thinking=True), {"anthropic_beta": ["theirs"]}
    client = telemetry.pruner().attach(provider.bedrock())
    converse_loop(client, model=BINDING_CLAUDE, stream=stream, additionalModelRequestFields=theirs)
    last = provider.requests[-1]
    assert [request.status for request in provider.requests] == [200] * 10
    assert (CLEARED in last.content, last.prompt_tokens < 12_000) == (False, True)
    assert last.body["additionalModelRequestFields"]["anthropic_beta"][0] == "theirs"
    assert telemetry.total("prune.tokens", kind="omitted") == pytest.approx(2 * 3 * 1800, rel=0.05)
    assert theirs == {"anthropic_beta": ["theirs"]}


def test_a_stream_is_an_event_stream_that_can_be_resumed_or_closed(telemetry, caplog):
    provider = ScriptedProvider([Reply("Hi there.")])
    expected = list(provider.bedrock().converse_stream(**HELLO)["stream"])
    client = telemetry.pruner().attach(provider.bedrock())
    provider.expire_cache()
    stream = client.converse_stream(**HELLO)["stream"]
    assert isinstance(stream, EventStream)
    assert [next(iter(stream)), *stream] == expected

    left = client.converse_stream(**HELLO)["stream"]
    next(iter(left))
    left.close()
    assert (telemetry.count("prune.context"), logged(caplog)) == (1, [])


def test_invoke_model_says_that_it_is_not_pruned(telemetry, caplog):
    messages = [{"role": "user", "content": "Hello."}]
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": messages})
    with ScriptedProvider([Reply("Hi.")]).serve() as url:
        client = telemetry.pruner().attach(aws("bedrock-runtime", url))
        for given in (body, body.encode(), io.BytesIO(body.encode())):
            response = client.invoke_model(modelId=CLAUDE, body=given)
            assert json.load(response["body"])["content"][0]["text"] == "Hi."
    assert telemetry.outcomes == ["unsupported_request"] * 3
    assert sum("invoke_model" in message for message in logged(caplog)) == 1


def test_a_body_with_no_conversation_is_no_llm_call(telemetry, caplog):
    client = telemetry.pruner().attach(ScriptedProvider([]).bedrock())
    with pytest.raises(client.exceptions.ClientError):
        client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body='{"inputText": "messages"}')
    assert (telemetry.evaluations, logged(caplog)) == ([], [])


def test_another_service_is_refused_by_name():
    with pytest.raises(TypeError, match="for bedrock-runtime, and this one is for sts"):
        Pruner().attach(aws("sts", "http://127.0.0.1:9"))


@pytest.mark.parametrize("name", ["converse", "_make_api_call"])
def test_another_librarys_wrapper_is_kept(telemetry, caplog, name):
    client, seen, pruner = reading(2).bedrock(), [], telemetry.pruner()
    plain = getattr(client, name)
    setattr(client, name, lambda *args, **kwargs: seen.append(name) or plain(*args, **kwargs))
    converse_loop(pruner.attach(pruner.attach(client)))
    assert (len(seen), len(telemetry.evaluations), logged(caplog)) == (2, 2, [])


def test_a_wrapper_that_cannot_be_kept_does_not_go_round_us(telemetry, caplog):
    client = reading(2).bedrock()
    client.converse = functools.partial(client.converse)
    converse_loop(telemetry.pruner().attach(client))
    assert len(telemetry.evaluations) == 2
    assert ["Attach first" in message for message in logged(caplog)] == [True]


def test_a_session_takes_converse_messages_and_responses(telemetry):
    provider, session = reading(5), telemetry.pruner(**EAGER).session()
    client = provider.bedrock()

    def converse(messages, **request):
        prepared = session.prepare(messages, model=request["modelId"])
        prepared.record(response := client.converse(messages=prepared.messages, **request))
        return response

    assert converse_loop(SimpleNamespace(converse=converse)) == pages(5)
    assert fires(telemetry) == [3, 4, 5]
    assert_records_exactly(telemetry, provider)
