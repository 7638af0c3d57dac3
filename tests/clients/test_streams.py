"""The caller gets the stream that it would have got, and we record what the provider counted."""

import asyncio
import gzip
import json
import pickle

import httpx2
import openai
import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import ToolMessage

from otel_prune.testing import Reply, ScriptedProvider
from tests.clients.cloud_loops import GEMINI
from tests.clients.reading import logged, named
from tests.clients.test_langchain_model import model_of
from tests.gateway import Gateway
from tests.integrations import hosts
from tests.integrations.hosts import GPT, OPENING, Task, read, reading
from tests.loops import Loop

HELLO = {"model": GPT, "messages": [{"role": "user", "content": OPENING}], "stream": True}
USAGE = {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 102}


def chat_server(sends_usage, *, on_every_chunk=False, model="gpt-5.5", **labels):
    """A provider that streams as vLLM does, with no `"usage": null`. `sends_usage` is given the request."""

    def answer(request):
        body, chunk = json.loads(request.content), {"id": "c", "model": model, "created": 0, **labels}
        if not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
            return httpx2.Response(
                200, json=chunk | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
            )
        chunk["object"], running = "chat.completion.chunk", {"usage": USAGE} if on_every_chunk else {}
        deltas = [({"role": "assistant", "content": "Hi"}, None), ({"content": "."}, None), ({}, "stop")]
        events = [
            chunk | running | {"choices": [{"index": 0, "delta": delta, "finish_reason": end}]}
            for delta, end in deltas
        ]
        events += [chunk | {"choices": [], "usage": USAGE}] * bool(sends_usage(body))
        text = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]"))
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})

    provider, transport = ScriptedProvider([]), httpx2.MockTransport(answer)
    provider.http_client = lambda: httpx2.Client(transport=transport)
    provider.async_http_client = lambda: httpx2.AsyncClient(transport=transport)
    return provider


def if_asked(body):
    return "stream_options" in body or "usage" in body


def sdk_chunks(provider, attach, **options):
    create = attach(provider.openai()).chat.completions.create
    return lambda: [chunk.to_dict() for chunk in create(**HELLO, **options)]


def langchain_chunks(provider, attach, **options):
    model = attach(model_of(provider))
    return lambda: [(chunk.text, chunk.usage_metadata) for chunk in model.stream(OPENING, **options)]


either_host = pytest.mark.parametrize("chunks", [sdk_chunks, langchain_chunks])


@either_host
@pytest.mark.parametrize("mode", ["active", "shadow"])
@pytest.mark.parametrize(
    "extra_body", [None, {"stream_options": {"include_usage": True}}, {"usage": {"include": True}}], ids=str
)
def test_a_caller_gets_a_usage_chunk_only_if_it_asked(telemetry, caplog, chunks, extra_body, mode):
    provider = chat_server(if_asked)
    plain = chunks(provider, lambda client: client, extra_body=extra_body)()
    ours = chunks(provider, telemetry.pruner(mode=mode).attach, extra_body=extra_body)
    assert [ours() for _ in range(4)] == [plain] * 4
    # One stream goes unasked, to find out whether this server sends the chunk anyway.
    assert (telemetry.count("prune.context"), logged(caplog)) == (4 if extra_body else 3, [])


@either_host
def test_a_chunk_that_the_server_sends_unasked_is_always_the_callers(telemetry, chunks):
    provider = chat_server(lambda body: True)
    plain, ours = chunks(provider, lambda client: client)(), chunks(provider, telemetry.pruner().attach)
    assert [ours() for _ in range(3)] == [plain] * 3
    assert telemetry.total("prune.context") == 300


@pytest.mark.parametrize(
    "framework", [hosts.langchain, hosts.langgraph, hosts.pydantic_ai, hosts.openai_agents]
)
@pytest.mark.parametrize("mode", ["active", "shadow"])
def test_running_figures_on_every_chunk_are_not_added_up(telemetry, framework, mode):
    provider = chat_server(if_asked, on_every_chunk=True)
    hosts.run(framework, Task(provider, telemetry.pruner(mode=mode), stream=True))
    assert telemetry.total("prune.context") == 100


@pytest.mark.parametrize("mode", ["active", "shadow"])
def test_nor_are_they_in_a_stream_whose_caller_asks_for_them(telemetry, mode):
    model = telemetry.pruner(mode=mode).attach(model_of(chat_server(if_asked, on_every_chunk=True)))
    list(model.stream(OPENING, stream_usage=True))
    assert telemetry.total("prune.context") == 100


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("host", [None, hosts.langchain, hosts.pydantic_ai, hosts.openai_agents])
def test_the_model_and_tier_that_a_response_names_are_reported(telemetry, monkeypatch, host, stream):
    reports = []
    monkeypatch.setattr("otel_prune.calls.recovery.Recovery.record", lambda _, report: reports.append(report))
    provider = chat_server(lambda body: True, model="gpt-5.6-sol", service_tier="flex")
    task = Task(provider, telemetry.pruner(), stream=stream, model="prod-chat")
    hosts.run(host, task) if host else hosts.sdk_loop(task, task.pruner.attach(task.client()))
    assert {(report.model, report.service_tier) for report in reports} == {("gpt-5.6-sol", "flex")}


def test_a_refusal_after_a_responses_preamble_is_resent(telemetry):
    provider, events = reading(12), [{"type": "response.created", "response": {"id": "refused"}}]
    events += [{"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}]
    hosts.sdk_loop(Task(provider, None, "responses"), provider.openai())
    refusals, served = (
        [httpx2.Response(200, text="".join(f"data: {json.dumps(e)}\n\n" for e in events))],
        provider.http_client(),
    )
    transport = httpx2.MockTransport(lambda request: refusals.pop() if refusals else served.send(request))
    client = telemetry.pruner().attach(provider.openai(http_client=httpx2.Client(transport=transport)))
    stream = list(client.responses.create(model=GPT, input=provider.requests[-1].body["input"], stream=True))
    assert "response.failed" not in [event.type for event in stream]
    assert stream[-1].type == "response.completed"
    assert hosts.CLEARED in provider.requests[-1].content


def test_the_responses_helper_takes_the_response_that_follows_a_refused_one(telemetry):
    gateway = Gateway(provider := reading(4), status=400, in_stream=True)
    client = telemetry.pruner(**hosts.EAGER).attach(provider.openai())

    def send(**request):
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    loop = Loop("responses", send).run(2)
    assert (loop.call().id != "resp_refused", gateway.refusals) == (True, 1)


def test_a_langchain_stream_goes_on_after_a_refusal_inside_it(telemetry):
    gateway = Gateway(provider := reading(4), status=400, in_stream=True)
    model = telemetry.pruner(**hosts.EAGER).attach(hosts.langchain_model(Task(provider, None, "responses")))
    history = [("user", OPENING)]
    for page in range(3):
        first, *others = model.stream(history)
        reply = sum(others, first)
        history += [reply, ToolMessage(read(page), tool_call_id=reply.tool_calls[0]["id"])]
    assert (reply.tool_calls[0]["args"], gateway.refusals) == ({"page": 2}, 1)


def test_a_refusal_that_stands_is_raised_by_reading_as_without_us(telemetry):
    gateway = Gateway(provider := reading(1), lambda body: True, in_stream=True, words="No luck")
    stream = telemetry.pruner().attach(provider.openai()).chat.completions.create(**HELLO)
    with pytest.raises(openai.APIError, match="No luck"):
        next(stream)
    assert [passage.changes for passage in gateway.passages] == [set()]


def test_a_timeout_before_the_first_event_is_raised_by_reading_and_gets_no_second_request(telemetry):
    def silence():
        raise httpx2.ReadTimeout("late")
        yield

    sent = []
    transport = httpx2.MockTransport(
        lambda request: sent.append(1) or httpx2.Response(200, content=silence())
    )
    client = telemetry.pruner().attach(reading(1).openai(http_client=httpx2.Client(transport=transport)))
    stream = client.chat.completions.create(**HELLO)
    with pytest.raises(openai.APITimeoutError):
        next(stream)
    assert sent == [1]


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A stream that tells how much of it has been read, and whether it was closed."""

    def __init__(self, *chunks):
        self.unread, self.is_closed = [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks], False

    def __iter__(self):
        while self.unread:
            yield self.unread.pop(0)

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self.is_closed = True

    async def aclose(self):
        self.close()


def serving(*bodies):
    waiting, provider = list(bodies), ScriptedProvider([])
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, stream=waiting.pop(0)))
    provider.http_client = lambda: httpx2.Client(transport=transport)
    provider.async_http_client = lambda: httpx2.AsyncClient(transport=transport)
    return provider


@pytest.mark.parametrize("mode", ["active", "shadow"])
def test_a_stream_is_handed_back_unread_and_no_event_waits_for_the_next(telemetry, mode):
    body = Body(*({"type": kind, "response": {}} for kind in ("response.created", "response.in_progress")))
    client = telemetry.pruner(mode=mode).attach(serving(body).async_openai())

    async def unread():
        stream = await client.responses.create(model=GPT, input=OPENING, stream=True)
        return [len(body.unread)] + [len(body.unread) async for _ in stream]

    assert asyncio.run(unread()) == [2, 1, 0]


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_closing_a_stream_that_was_sent_again_closes_both(telemetry, is_async):
    chunk = {"choices": [{"index": 0, "delta": {"content": "Hi."}}]}
    refused, served = Body({"error": {"message": "Unknown parameter: stream_options"}}), Body(chunk, chunk)
    (silent := Body(chunk)).unread.append(b"data: [DONE]\n\n")
    provider, attach = serving(silent, refused, served), telemetry.pruner().attach
    list(attach(provider.openai()).chat.completions.create(**HELLO))

    async def read_one():
        async with await attach(provider.async_openai()).chat.completions.create(**HELLO) as stream:
            return (await anext(stream)).choices, stream

    if is_async:
        choices, stream = asyncio.run(read_one())
    else:
        with attach(provider.openai()).chat.completions.create(**HELLO) as stream:
            choices = next(stream).choices
    assert (choices[0].delta.content, refused.is_closed, served.is_closed) == ("Hi.", True, True)


def test_openai_itself_is_asked_for_usage_from_the_first_stream(telemetry):
    plain = chat_server(if_asked).openai(base_url="https://api.openai.com/v1")  # over a mock transport
    assert all(chunk.choices for chunk in telemetry.pruner().attach(plain).chat.completions.create(**HELLO))
    assert telemetry.total("prune.context") == 100


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("way", ["iter_raw", "iter_bytes"])
def test_a_raw_stream_can_be_read_in_any_way(telemetry, way, is_compressed):
    text = b'data: {"choices": [{"delta": {"content": "Hi."}}]}\n\n' * 3
    body, headers = (gzip.compress(text), {"content-encoding": "gzip"}) if is_compressed else (text, {})
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter([body]), headers=headers))

    def pieces(attach):
        client = attach(reading(1).openai(http_client=httpx2.Client(transport=transport)))
        with client.chat.completions.with_streaming_response.create(**HELLO) as response:
            return list(getattr(response.http_response, way)(40))

    assert pieces(telemetry.pruner().attach) == pieces(lambda client: client)


async def drained(stream):
    return [chunk async for chunk in stream]


CHAINS = {
    "model": lambda model: model,
    "bound": lambda model: model.bind_tools([read]).with_config(tags=["t"]),
    "with fallbacks": lambda model: model.with_fallbacks([model]),
    "piped": lambda model: model | str | len,
}


@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_langchain_stream_keeps_the_name_under_which_it_was_made(telemetry, chain, method):
    pruner = telemetry.pruner()
    runnable = CHAINS[chain](pruner.attach(model_of(ScriptedProvider([Reply("Hi.")]))))
    with pruner.conversation("made"):
        stream = getattr(runnable, method)(OPENING)
    with pruner.conversation("read"):
        assert list(stream) if method == "stream" else asyncio.run(drained(stream))
    assert named(telemetry, "gen_ai.conversation.id") == {"made"}


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("way", ["models", "chats"])
def test_a_gemini_stream_keeps_its_name_through_every_call_that_it_makes(telemetry, way, is_async):
    pruner = telemetry.pruner()
    client, request = pruner.attach(reading(3).gemini()), {"model": GEMINI, "config": {"tools": [read]}}

    async def main(client):
        with pruner.conversation("made"):
            if way == "models":
                stream = client.models.generate_content_stream(contents=OPENING, **request)
            else:
                stream = client.chats.create(**request).send_message_stream(OPENING)
            stream = await stream if is_async else stream
        return await drained(stream) if is_async else list(stream)

    assert asyncio.run(main(client.aio if is_async else client))
    assert [span.get("gen_ai.conversation.id") for span in telemetry.evaluations] == ["made"] * 3


@pytest.mark.parametrize("build", [lambda model: model, lambda model: model.bind(stop=["."]).with_retry()])
def test_an_attached_langchain_model_pickles_as_the_plain_one(telemetry, build):
    plain = FakeListChatModel(responses=["Hi."])
    stored = pickle.dumps(build(telemetry.pruner().attach(plain)))
    assert (type(pickle.loads(stored)), b"otel_prune" in stored) == (type(build(plain)), False)
    assert pickle.loads(stored).invoke(OPENING).text == "Hi."
