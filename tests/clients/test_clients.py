import asyncio
import copy
import functools
import json

import anthropic
import httpx2
import openai
import pydantic
import pytest

from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.clients.reading import metered
from tests.histories import Worker, chat_round, say
from tests.loops import Loop, chat_loop, reads_for_ever

HELLO = {"model": "gpt-5.5", "messages": [say("user", "Hello.")]}


@pytest.fixture
def provider():
    return ScriptedProvider(reads_for_ever)


def behind(provider, gate):
    """An HTTP client whose requests reach the provider unless `gate` answers them first."""
    inner = provider.http_client()
    return httpx2.Client(transport=httpx2.MockTransport(lambda request: gate(request) or inner.send(request)))


def refusal(message, status=400):
    return httpx2.Response(
        status, json={"error": {"message": message}}, headers={"retry-after-ms": "1"} if status > 422 else {}
    )


def test_the_client_passed_in_is_untouched(telemetry, provider):
    plain = provider.openai()
    attached = telemetry.pruner().attach(plain)
    chat_loop(plain).run(4)
    assert type(attached) is type(plain)
    assert not telemetry.spans()


def test_attach_names_what_it_takes(telemetry):
    with pytest.raises(TypeError, match=r"openai or anthropic.*bedrock-runtime.*genai.*LangChain.*, not str"):
        telemetry.pruner().attach("client")


def test_a_copy_keeps_credentials_that_come_from_a_provider(telemetry, provider):
    def credentials(**_):
        return anthropic.AccessToken(token="dummy", expires_at=None)

    plain = anthropic.Anthropic(
        credentials=credentials, base_url="http://127.0.0.1:9", http_client=provider.http_client()
    )
    Loop("anthropic", telemetry.pruner().attach(plain).with_options(timeout=5).messages.create).run(1)
    assert provider.requests[0].headers["authorization"] == "Bearer dummy"


def test_attaching_twice_gives_one_evaluation_a_call(telemetry, provider):
    chat_loop(telemetry.pruner().attach(telemetry.pruner().attach(provider.openai()))).run(5)
    assert (len(telemetry.evaluations), telemetry.count("prune.context")) == (5, 5)


@pytest.mark.parametrize("around", [[], [say("system", "Be brief.")]])
def test_a_sessions_request_is_not_evaluated_again_by_an_attached_client(telemetry, provider, around):
    pruner = telemetry.pruner(policy="threshold")
    client, session = pruner.attach(provider.openai()), pruner.session("task")

    def send(messages, model):
        request = session.prepare(messages, model=model)
        response = client.chat.completions.create(messages=[*around, *request.messages, *around], model=model)
        request.record(response.usage)
        return response

    Loop("chat", send).run(6)
    assert telemetry.outcomes == ["no_candidates"] * 3 + ["fire"] * 3
    assert telemetry.count("prune.context") == 6


def test_the_anthropic_sdks_own_spans_are_beside_ours_and_share_no_usage_name(telemetry, provider):
    client = provider.anthropic(open_telemetry={"tracer_provider": telemetry.tracer_provider})
    Loop("anthropic", telemetry.pruner().attach(client).messages.create).run(5)
    with_usage = [
        s.name for s in telemetry.spans() if any(key.startswith("gen_ai.usage") for key in s.attributes)
    ]
    assert len(with_usage) == len(telemetry.evaluations) == 5
    assert not any(name.startswith("prune") for name in with_usage)


def test_a_named_conversation_reaches_the_spans(telemetry, provider):
    pruner = telemetry.pruner()
    client = pruner.attach(provider.openai())
    with pruner.conversation("ticket-42"):
        client.chat.completions.create(**HELLO)
    client.chat.completions.create(**HELLO)
    assert [span.get("gen_ai.conversation.id") for span in telemetry.evaluations] == ["ticket-42", None]


@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_the_sdks_retries_are_one_evaluation(telemetry, provider, api):
    failures = iter([refusal("busy", 503), refusal("busy", 429)])
    options = {"http_client": behind(provider, lambda _: next(failures, None)), "max_retries": 2}
    client = telemetry.pruner().attach(
        (provider.openai() if api == "chat" else provider.anthropic()).copy(**options)
    )
    Loop(api, client.chat.completions.create if api == "chat" else client.messages.create).run(1)
    assert next(failures, None) is None
    assert (len(telemetry.evaluations), telemetry.count("prune.context")) == (1, 1)


def test_counting_tokens_is_no_evaluation(telemetry, provider):
    client = telemetry.pruner().attach(provider.anthropic())
    assert client.messages.count_tokens(model="claude-opus-5", messages=HELLO["messages"]).input_tokens > 0
    assert not telemetry.spans()


def test_a_failed_call_raises_as_without_us_and_records_nothing(telemetry, provider):
    client = telemetry.pruner().attach(provider.openai())
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(model="gpt-5.5", messages=chat_round("a", "orphan")[1:])
    assert (len(provider.requests), len(telemetry.evaluations), telemetry.count("prune.context")) == (1, 1, 0)


def test_usage_is_recorded_when_parse_fails_after_the_call(telemetry):
    class Answer(pydantic.BaseModel):
        number: int

    client = telemetry.pruner().attach(ScriptedProvider([Reply("not JSON")]).openai())
    with pytest.raises(pydantic.ValidationError):
        client.chat.completions.parse(**HELLO, response_format=Answer)
    assert telemetry.count("prune.context") == 1


@pytest.mark.parametrize("options", [{}, {"stream_options": {"include_usage": True}}])
def test_a_stream_has_the_chunks_that_the_caller_asked_for(telemetry, provider, options):
    def chunks(client):
        stream = client.chat.completions.create(**HELLO, stream=True, **options)
        assert type(stream) is openai.Stream
        return [chunk.to_dict() for chunk in stream]

    plain, ours = ScriptedProvider(reads_for_ever).openai(), telemetry.pruner().attach(provider.openai())
    assert [chunks(ours), chunks(ours)] == [chunks(plain), chunks(plain)]
    assert telemetry.count("prune.context") == len(metered(provider)) > 0


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_stream_is_read_however_its_bytes_are_split(telemetry, provider, newline):
    def byte_by_byte(request):
        body = provider.http_client().send(request).read().replace(b"\n", newline)
        return httpx2.Response(200, content=(body[i : i + 1] for i in range(len(body))))

    client = telemetry.pruner().attach(provider.openai().copy(http_client=behind(provider, byte_by_byte)))
    for _ in range(2):
        assert all(chunk.choices for chunk in client.chat.completions.create(**HELLO, stream=True))
    assert telemetry.total("prune.context") == provider.requests[1].prompt_tokens


def test_a_server_that_refuses_the_usage_option_is_asked_once(telemetry, provider):
    refused = []

    def gate(request):
        if "stream_options" in json.loads(request.content):
            refused.append(request)
            return refusal("Unknown field: stream_options", 422)
        return None

    client = telemetry.pruner().attach(provider.openai().copy(http_client=behind(provider, gate)))
    for _ in range(3):
        assert list(client.chat.completions.create(**HELLO, stream=True))
    assert (len(refused), len(telemetry.evaluations), telemetry.count("prune.context")) == (1, 3, 0)


def test_a_stream_closed_early_from_another_task_is_as_without_us(telemetry, provider, caplog):
    async def main():
        client = telemetry.pruner().attach(provider.async_openai())
        stream = await client.chat.completions.create(**HELLO, stream=True)
        await anext(stream)
        await asyncio.create_task(stream.close())
        return stream.response.is_closed

    assert asyncio.run(main())
    assert (telemetry.count("prune.context"), caplog.records) == (0, [])


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_lost_state_costs_no_refusal(telemetry, api):
    provider = ScriptedProvider(reads_for_ever, context_window=30_000)

    def fresh_worker():
        if api == "anthropic":
            return telemetry.pruner().attach(provider.anthropic()).messages.create
        client = telemetry.pruner().attach(provider.openai())
        return client.chat.completions.create if api == "chat" else client.responses.create

    loop = Loop(api, fresh_worker()).run(10)
    loop.send = fresh_worker()
    loop.run(3)
    assert [request.status for request in provider.requests[10:]] == [200, 200, 200]
    assert {span["estimate_source"] for span in telemetry.evaluations[10:]} == {"size"}


def test_an_overflow_that_pruning_cannot_mend_is_raised_without_a_retry(telemetry):
    provider = ScriptedProvider(reads_for_ever, context_window=100)
    with pytest.raises(openai.BadRequestError):
        chat_loop(telemetry.pruner().attach(provider.openai()), opening=filler(500)).run(1)
    assert (len(provider.requests), len(telemetry.evaluations)) == (1, 1)


@pytest.mark.parametrize("container", [tuple, iter])
@pytest.mark.parametrize("mode", ["active", "shadow", "off"])
def test_messages_may_be_any_iterable(telemetry, provider, container, mode):
    create = telemetry.pruner(mode=mode).attach(provider.anthropic()).messages.create
    Loop("anthropic", lambda messages, **rest: create(messages=container(messages), **rest)).run(5)
    assert len(provider.requests[-1].body["messages"]) == 9
    assert (provider.requests[-1].prompt_tokens < 11_000) == (mode == "active")


def test_messages_in_extra_body_are_the_ones_pruned(telemetry, provider):
    create = telemetry.pruner(policy="threshold").attach(provider.openai()).chat.completions.create

    def send(messages, model):
        dicts = [m if isinstance(m, dict) else m.to_dict() for m in messages]
        return create(model=model, messages=[], extra_body={"messages": dicts})

    Loop("chat", send).run(5)
    assert provider.requests[-1].prompt_tokens < 11_000


def test_history_on_openais_server_is_skipped(telemetry, provider):
    client = telemetry.pruner().attach(provider.openai())
    first = client.responses.create(model="gpt-5.5", input="Hello.")
    output = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Hi."}
    client.responses.create(model="gpt-5.5", input=[output], previous_response_id=first.id)
    assert telemetry.outcomes == ["no_candidates", "server_side_history"]
    assert provider.requests[0].body["input"] == "Hello."
    assert telemetry.count("prune.context") == 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("options", "outcomes"),
    [({"thread": False}, ["no_candidates"] * 3 + ["fire"] * 3), ({}, ["server_side_history"] * 6)],
)
def test_the_tool_runner_is_pruned_when_it_holds_the_history(telemetry, options, outcomes, stream):
    @anthropic.beta_tool
    def read(page: int) -> str:
        """Read a page."""
        return filler(5000, page)

    client = telemetry.pruner().attach(
        ScriptedProvider([reads_for_ever(turn) for turn in range(5)]).anthropic()
    )
    client.beta.messages.tool_runner(
        model="claude-opus-5",
        max_tokens=99,
        messages=HELLO["messages"],
        tools=[read],
        stream=stream,
        **options,
    ).until_done()
    assert telemetry.outcomes == outcomes


def test_one_model_of_a_gateway_may_refuse_the_usage_option(telemetry, provider):
    def gate(request):
        body = json.loads(request.content)
        return (
            refusal("Bad request.", 422) if body["model"] == "strict" and "stream_options" in body else None
        )

    client = telemetry.pruner().attach(provider.openai().copy(http_client=behind(provider, gate)))
    for model in ("gpt-5.5", "strict") * 3:
        assert list(client.chat.completions.create(**HELLO | {"model": model}, stream=True))
    assert telemetry.count("prune.context") == 2


def test_an_overflow_reported_inside_a_stream_makes_the_next_call_prune(telemetry, provider):
    failed = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}
    events = ({"type": "response.output_text.delta", "delta": "Well"}, failed)
    failures = iter([httpx2.Response(200, content="".join(f"data: {json.dumps(e)}\n\n" for e in events))])
    client = provider.openai().copy(http_client=behind(provider, lambda _: next(failures, None)))
    task = Worker(None, "responses")
    for _ in range(5):
        task.add(5000)
    client = telemetry.pruner().attach(client)
    for _ in range(2):
        list(client.responses.create(model="gpt-5.5", input=task.history, stream=True))
    assert telemetry.outcomes == ["below_payback", "fire"]


def test_a_subclass_with_a_constructor_of_its_own_can_be_attached(telemetry, provider):
    class House(openai.OpenAI):
        def __init__(self):
            super().__init__(
                api_key="x", base_url="http://127.0.0.1:9/v1", http_client=provider.http_client()
            )

    plain = House()
    chat_loop(plain).run(1)
    chat_loop(telemetry.pruner().attach(plain)).run(4)
    chat_loop(plain).run(1)
    assert telemetry.outcomes == ["no_candidates"] * 3 + ["fire"]


def test_wrappers_that_the_attached_copy_will_lack_are_warned_of(telemetry, provider, caplog):
    client = provider.openai()
    client.chat.completions.create = functools.partial(client.chat.completions.create)
    telemetry.pruner().attach(client)
    assert "Attach first, then wrap" in caplog.text


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_a_shallow_copy_sends_with_its_own_key_and_address(telemetry, provider, sdk):
    def send(client):
        resource = client.chat.completions if sdk == "openai" else client.messages
        resource.create(**HELLO, max_tokens=9)

    sent = []
    send(
        attached := telemetry.pruner().attach(
            getattr(provider, sdk)(http_client=behind(provider, sent.append))
        )
    )
    twin = copy.copy(attached)
    twin.api_key, twin.base_url = "tenant-key", str(attached.base_url).replace(":9", ":10")
    send(twin)
    send(attached)
    keys = ["tenant-key" in str(dict(request.headers)) for request in sent]
    assert (keys, [request.url.port for request in sent]) == ([False, True, False], [9, 10, 9])
    assert len(telemetry.evaluations) == 3
