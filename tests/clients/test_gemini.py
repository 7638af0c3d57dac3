import asyncio
import gc
from types import SimpleNamespace

import httpx2
import pytest
from google import genai
from google.genai import errors, types

from otel_prune import Pruner
from otel_prune.testing import Reply, ScriptedProvider
from tests.clients.cloud_loops import GEMINI, gemini_loop, gemini_results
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
from tests.gateway import Gateway
from tests.integrations.hosts import CLEARED, EAGER, OPENING, RELUCTANT, fires, pages, read, reading

AUTOMATIC = {"tools": [read], "automatic_function_calling": {"maximum_remote_calls": 99}}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def chat(client, stream, history=None):
    *earlier, last = history or [types.UserContent(OPENING)]
    session = client.chats.create(model=GEMINI, config=AUTOMATIC, history=earlier)
    list(session.send_message_stream(last.parts)) if stream else session.send_message(last.parts)
    return gemini_results(session.get_history())


def automatic_async(client, stream, history=None):
    async def run(models, **request):
        if not stream:
            return await models.generate_content(**request)
        return [chunk async for chunk in await models.generate_content_stream(**request)][-1]

    last = asyncio.run(run(client.aio.models, model=GEMINI, contents=history or OPENING, config=AUTOMATIC))
    return gemini_results(last.automatic_function_calling_history or ())


@pytest.mark.parametrize(("run", "stream"), [(chat, True), (automatic_async, False)])
def test_each_call_of_automatic_function_calling_reads_like_every_host(telemetry, caplog, run, stream):
    provider = reading(CALLS)
    stored = run(telemetry.pruner(policy="threshold").attach(provider.gemini()), stream)
    assert_reads_like_every_host(telemetry, provider, stored, caplog)
    assert named(telemetry, "gen_ai.provider.name") == {"gcp.gemini"}


@pytest.mark.parametrize(("vertexai", "provider_name"), [(False, "gcp.gemini"), (True, "gcp.vertex_ai")])
def test_a_loop_whose_results_have_no_ids_is_pruned(telemetry, vertexai, provider_name):
    provider = reading(5, thinking=True)
    client = telemetry.pruner(**EAGER).attach(provider.gemini(vertexai=vertexai))
    assert gemini_loop(client, model=f"{'publishers/google/' * vertexai}models/{GEMINI}") == pages(5)
    assert (fires(telemetry), wire(provider)[-1].count(CLEARED)) == ([3, 4, 5], 3)
    assert named(telemetry, "gen_ai.provider.name") == {provider_name}
    assert named(telemetry, "gen_ai.request.model") == {GEMINI}


def test_the_client_passed_in_is_untouched_and_attaching_twice_evaluates_once(telemetry, caplog):
    provider, pruner = reading(4), telemetry.pruner(**EAGER)
    client = provider.gemini()
    twice = pruner.attach(pruner.attach(client))
    gemini_loop(client)
    automatic_async(client, stream=False)
    assert (telemetry.evaluations, CLEARED in b"".join(wire(provider))) == ([], False)
    gemini_loop(twice)
    assert (len(telemetry.evaluations), CLEARED in wire(provider)[-1]) == (4, True)
    assert (isinstance(twice, genai.Client), logged(caplog)) == (True, [])


def test_the_async_half_can_be_attached_alone(telemetry):
    aio = telemetry.pruner(**EAGER).attach((client := reading(4).gemini()).aio)
    asyncio.run(aio.chats.create(model=GEMINI, config=AUTOMATIC).send_message(OPENING))
    assert (fires(telemetry), aio is client.aio) == ([3, 4], False)


@pytest.mark.parametrize("survivor", ["original", "attached"])
def test_collecting_one_client_does_not_close_the_other(survivor):
    with reading(2).serve() as url:
        clients = {"original": genai.Client(api_key="dummy", vertexai=False, http_options={"base_url": url})}
        clients["attached"] = Pruner().attach(clients["original"])
        client = clients[survivor]
        clients.clear()
        gc.collect()
        with client:
            assert gemini_loop(client) == pages(2)


@either_way
@untouched
def test_a_request_that_is_not_pruned_is_the_callers_byte_for_byte(telemetry, settings, mode, stream):
    plain, watched = reading(4), reading(4)
    gemini_loop(plain.gemini(), stream=stream)
    gemini_loop(telemetry.pruner(**EAGER, **settings).attach(watched.gemini()), stream=stream)
    assert_untouched(telemetry, watched, plain, mode)


@either_way
@pytest.mark.parametrize("run", [chat, automatic_async])
def test_an_overflow_is_retried_once(telemetry, run, stream):
    provider, history = reading(4, context_window=5000), [types.UserContent(OPENING)]
    with pytest.raises(errors.ClientError, match="exceeds"):
        gemini_loop(provider.gemini(), history=history)
    run(telemetry.pruner(**RELUCTANT).attach(provider.gemini()), stream, history)
    assert [request.status for request in provider.requests[3:]] == [400, 400, 200]
    assert gemini_results(history) == pages(4)


@either_way
def test_any_other_error_reaches_the_caller(telemetry, stream):
    provider = reading(5)
    provider.fail(400, "No such thing.", after=3, times=None)
    with pytest.raises(errors.ClientError, match="No such thing"):
        gemini_loop(telemetry.pruner(**EAGER).attach(provider.gemini()), stream=stream)
    assert len(provider.requests) <= 6  # the 4th call gets at most two more


def test_a_stream_sends_nothing_until_it_is_read_and_may_be_left(telemetry, caplog):
    provider = ScriptedProvider([Reply("One two three four five six seven eight nine ten.")])
    client = telemetry.pruner().attach(provider.gemini())
    stream = client.models.generate_content_stream(model=GEMINI, contents="Count.")
    assert provider.requests == telemetry.evaluations == []
    assert next(stream).text
    stream.close()
    assert (len(telemetry.evaluations), logged(caplog)) == (1, [])


def test_a_raw_response_is_recorded(telemetry):
    provider = ScriptedProvider([Reply("Hi.")])
    client = telemetry.pruner().attach(provider.gemini())
    config = types.GenerateContentConfig(should_return_http_response=True)
    assert (
        "Hi."
        in client.models.generate_content(model=GEMINI, contents="Hi", config=config).sdk_http_response.body
    )
    assert_records_exactly(telemetry, provider)


def test_history_that_the_server_holds_says_why_it_is_skipped(telemetry, caplog):
    answer = {"id": "i", "status": "completed", "usageMetadata": {"promptTokenCount": 9}}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer))
    options = {
        "base_url": "http://127.0.0.1:9",
        "httpx_client": httpx2.Client(transport=transport),
        "httpx_async_client": httpx2.AsyncClient(transport=transport),
    }
    client = telemetry.pruner().attach(genai.Client(api_key="dummy", vertexai=False, http_options=options))
    client.models.generate_content(model=GEMINI, contents="Hi", config={"cached_content": "cachedContents/c"})
    assert client.interactions.create(model=GEMINI, input="Hi", previous_interaction_id="h").id == "i"
    asyncio.run(client.aio.interactions.create(model=GEMINI, input="Hi"))
    assert telemetry.outcomes == ["server_side_history", "server_side_history", "unsupported_request"]
    assert ["unsupported_request" in message for message in logged(caplog)] == [False, True]


def test_a_session_takes_gemini_contents_and_responses(telemetry):
    provider, session = reading(5), telemetry.pruner(**EAGER).session()
    client = provider.gemini()

    def generate_content(contents, **request):
        prepared = session.prepare(contents, model=request["model"])
        prepared.record(response := client.models.generate_content(contents=prepared.messages, **request))
        return response

    assert gemini_loop(SimpleNamespace(models=SimpleNamespace(generate_content=generate_content))) == pages(5)
    assert fires(telemetry) == [3, 4, 5]
    assert_records_exactly(telemetry, provider)


@pytest.mark.parametrize(
    ("tool", "headers", "requests"),
    [({}, {}, 2), ({"code_execution": {}}, {}, 1), ({}, {"Idempotency-Key": "one"}, 1)],
    ids=["neither", "a hosted tool beside a declared one", "a key on the client"],
)
def test_an_untried_change_is_sent_again_only_where_that_is_harmless(telemetry, tool, headers, requests):
    gateway = Gateway(provider := reading(4), lambda body: False, status=500, words="No.")
    plain, history = provider.gemini(), [types.UserContent(OPENING)]
    plain._api_client._http_options.headers.update(headers)
    generate = telemetry.pruner(**EAGER).attach(plain).models.generate_content
    config = {"tools": [types.Tool(function_declarations=[{"name": "read"}], **tool)]}
    for page in range(2):
        reply = generate(model=GEMINI, contents=history, config=config).candidates[0].content
        result = types.Part.from_function_response(name="read", response={"result": read(page)})
        history += [reply, types.UserContent([result])]
    gateway.refuses = lambda body: True
    with pytest.raises(errors.ServerError):
        generate(model=GEMINI, contents=history, config=config)
    assert gateway.refusals == requests
