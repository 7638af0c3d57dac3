"""A call ends just as it does with the plain client, whether a gateway refuses our changes or fails."""

import random
from functools import cache

import pytest
from botocore.config import Config

from otel_prune.testing import ScriptedProvider, filler
from tests.gateway import CHANGES, INVALID, NEVER_RESENT, OTHER_FAILURES, STATUSES, WORDS, Gateway
from tests.histories import ROUNDS
from tests.loops import reads_for_ever

CALLS, SEEDS = 7, 6
EAGER = {"policy": "threshold", "protected_tokens": 1000, "min_savings": 500}
POINT = {"cachePoint": {"type": "default"}}
TOOLS = {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {"type": "object"}}}}]}
# What any two responses differ in, and what follows from the prompt's size.
VARYING = {"id", "item_id", "call_id", "toolUseId", "response_id", "created", "created_at", "completed_at"}
VARYING |= {"ResponseMetadata", "sdk_http_response", "context_management", "additionalModelResponseFields"}
USAGE = {"usage", "usage_metadata"}


@cache
def history_of(api, turns):
    if api == "converse":
        history = [{"role": "user", "content": [{"text": "Read."}]}]
    elif api == "gemini":
        history = [{"role": "user", "parts": [{"text": "Read."}]}]
    else:
        history = [{"role": "user", "content": "Read."}]
    for turn in range(turns):
        call_id, text = f"call_{turn}", filler(700, turn)
        if api == "converse":
            call = {"toolUse": {"toolUseId": call_id, "name": "read", "input": {}}}
            result = {"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}
            history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        elif api == "gemini":
            call = {"function_call": {"name": "read", "args": {}}}
            result = {"function_response": {"name": "read", "response": {"result": text}}}
            history += [{"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]
        else:
            history += ROUNDS[api](call_id, text)
    return history


def send(api, client, history, *, stream, claude):
    if api == "chat":
        return client.chat.completions.create(model="gpt-5.6-sol", messages=history, stream=stream)
    if api == "responses":
        return client.responses.create(model="gpt-5.6-sol", input=history, stream=stream)
    if api == "anthropic":
        marker = {"type": "ephemeral"}
        return client.messages.create(
            model=claude, max_tokens=99, messages=history, cache_control=marker, stream=stream
        )
    if api == "gemini":
        generate = client.models.generate_content_stream if stream else client.models.generate_content
        return generate(model="gemini-2.5-flash", contents=history)
    *earlier, last = history
    messages = [*earlier, {**last, "content": [*last["content"], POINT]}]
    request = {"modelId": f"us.anthropic.{claude}", "messages": messages, "toolConfig": TOOLS}
    return client.converse_stream(**request)["stream"] if stream else client.converse(**request)


def comparable(value):
    if hasattr(value, "model_dump"):
        return comparable(value.model_dump(exclude_unset=True))
    if isinstance(value, dict):
        kept = {name: part for name, part in value.items() if name not in VARYING}
        return {name: bool(part) if name in USAGE else comparable(part) for name, part in kept.items()}
    return [*map(comparable, value)] if isinstance(value, list) else value


def is_of_the_answer(event):
    """No event is held back, so the caller also sees a Responses stream announce the one that it refuses."""
    return getattr(getattr(event, "response", None), "id", None) != "resp_refused"


def answers(api, client, *, stream, claude):
    responses = (
        send(api, client, history_of(api, turns), stream=stream, claude=claude) for turns in range(CALLS)
    )
    return (
        comparable([*filter(is_of_the_answer, response)] if stream else response) for response in responses
    )


@cache
def gateway_and_client(api):
    provider = ScriptedProvider(reads_for_ever)
    gateway = Gateway(provider, own_markers=api in ("anthropic", "converse"))
    if api == "converse":
        return gateway, provider.bedrock(config=Config(retries={"total_max_attempts": 1}))
    if api == "gemini":
        return gateway, provider.gemini()
    return gateway, (provider.anthropic if api == "anthropic" else provider.openai)(max_retries=0)


@cache
def plain_answers(api, **options):
    gateway, plain = gateway_and_client(api)
    gateway.refuses = ()
    return list(answers(api, plain, **options))


every_way = pytest.mark.parametrize("way", ["whole", "streamed", "refused in the stream"])
every_api = pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "converse", "gemini"])


@every_way
@every_api
def test_every_call_that_succeeds_without_us_succeeds_with_us(telemetry, api, way):
    gateway, plain = gateway_and_client(api)
    refused = set()
    for seed in range(SEEDS):
        draw = random.Random(f"{api} {way} {seed}")
        options = {"stream": way != "whole", "claude": draw.choice(["claude-opus-5", "claude-opus-5-5"])}
        expected = plain_answers(api, **options)
        gateway.refuses = [change for change in CHANGES if draw.random() < 0.5]
        gateway.share, gateway.in_stream = draw.choice([1, 1, 0.5]), way == "refused in the stream"
        # A server that takes a change at one call and refuses it at the next must say that it is invalid.
        gateway.random, gateway.status = draw, STATUSES if gateway.share == 1 else INVALID
        gateway.words = WORDS
        pruner = telemetry.pruner(**EAGER)
        gateway.passages.clear()
        omitted = telemetry.total("prune.tokens", kind="omitted")

        for answer, plain_answer in zip(answers(api, pruner.attach(plain), **options), expected, strict=True):
            assert answer == plain_answer, f"seed {seed}"
            assert len(gateway.passages) <= 3, f"seed {seed}"
            omitted, before = telemetry.total("prune.tokens", kind="omitted"), omitted
            if not gateway.passages[-1].changes & {"placeholders", "server edit"}:
                assert omitted == before, f"seed {seed}: a saving that was not made"
            refused |= {change for p in gateway.passages if p.is_refused for change in p.changes}
            gateway.passages.clear()

    assert "placeholders" in refused and (api == "gemini" or "markers" in refused)
    assert ("server edit" in refused) == (api in ("anthropic", "converse"))
    assert ("usage option" in refused) == (api == "chat" and way != "whole")
    assert telemetry.total("prune.errors") == 0


@every_way
@every_api
def test_once_our_changes_were_accepted_a_failure_reaches_the_caller_as_without_us(telemetry, api, way):
    gateway, plain = gateway_and_client(api)

    def failure(client, turns, options):
        gateway.passages.clear()
        try:
            response = send(api, client, history_of(api, turns), **options)
            ending = comparable(list(response) if options["stream"] else response)  # Responses yields it
        except Exception as error:
            ending = type(error), str(error)
        return ending, len(gateway.passages)

    for seed in range(SEEDS):
        draw = random.Random(f"{api} {way} {seed}")
        options = {"stream": way != "whole", "claude": draw.choice(["claude-opus-5", "claude-opus-5-5"])}
        client, gateway.refuses = telemetry.pruner(**EAGER).attach(plain), ()
        list(answers(api, client, **options))
        ours = gateway.passages[-1].changes
        assert ours & {"placeholders", "server edit"}

        gateway.refuses, gateway.share, gateway.in_stream = (
            lambda body: True,
            1,
            way == "refused in the stream",
        )
        for status in draw.sample((*OTHER_FAILURES, *NEVER_RESENT), 6):
            gateway.status = status
            gateway.words = draw.choice([words for words in WORDS if "too long" not in words])
            assert failure(plain, CALLS, options) == failure(client, CALLS, options), f"seed {seed}"
            assert [passage.changes for passage in gateway.passages] == [ours], f"seed {seed}"
