"""Errors as providers and servers word them, by their public reports."""

import botocore.exceptions
import httpx2
import openai
import pytest

from otel_prune.providers.overflows import ExpectedSize, prompt_size
from otel_prune.providers.refusals import read_refusal


def error(message, status=400, **fields):
    body = {"message": message, **fields}
    response = httpx2.Response(status, request=httpx2.Request("POST", "http://127.0.0.1:9"))
    return openai.APIStatusError(f"Error code: {status} - {body}", response=response, body=body)


def is_overflow(failure):
    return read_refusal(failure).says_overflow


def about(tokens):
    """What we know of a request that no usage has measured."""
    return ExpectedSize(tokens / 4, tokens, tokens * 3.5)


@pytest.mark.parametrize(
    ("message", "size"),
    [
        ("prompt is too long: 200133 tokens > 200000 maximum", 200_133),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", 188_240),
        (
            "This model's maximum context length is 128000 tokens. However, your messages resulted in "
            "130,532 tokens. Please reduce the length of the messages.",
            130_532,
        ),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 9500 tokens "
            "(8500 in the messages, 1000 in the completion).",
            8500,
        ),
        (
            "Input tokens exceed the configured limit of 272000 tokens. "
            "Your messages resulted in 280001 tokens.",
            280_001,
        ),
        ("Your input exceeds the context window of this model. Please adjust your input.", None),
        (
            "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
            1_196_265,
        ),
        ("Invalid request: Your request exceeded model token limit: 262144 (requested: 291351)", 291_351),
        ("Invalid request: Your request exceeded model token limit: 131072", None),
        ("Range of input length should be [1, 129024]", None),
        ("Please reduce the length of the messages or completion.", None),
        ("Input is too long for requested model.", None),
        ("This model's maximum prompt length is 131072 but the request contains 537812 tokens.", 537_812),
        (
            "Prompt contains 40123 tokens and 0 draft tokens, "
            "too large for model with 32768 maximum context length",
            40_123,
        ),
        ("request (4200 tokens) exceeds the available context size (4096 tokens), try increasing it", 4200),
        ("The input (140000 tokens) is longer than the model's context length (131072 tokens).", 140_000),
        (
            "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. "
            "Given: 4000 `inputs` tokens and 512 `max_new_tokens`",
            4000,
        ),
        ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 5012", 5012),
        ("invalid params, context window exceeds limit", None),
        ("Prompt exceeds max length", None),
        ("prompt token count of 140123 exceeds the limit of 128000", 140_123),
        ("The decoder prompt (length 9000) is longer than the maximum model length of 8192.", 9000),
        ("tokens to keep from the initial prompt is greater than the context length", None),
        ("Request Entity Too Large", None),
        ("The conversation is too long, please start a new one.", None),
        ("Prompt is too long: 210000 tokens > 200000 maximum. Try removing files or images.", 210_000),
        (
            "The decoder prompt (length 40000) is longer than the maximum model length of 32768. "
            "For image inputs, the number of image tokens depends on the number of images.",
            40_000,
        ),
        ("Total tokens of image and text exceed max message tokens.", None),
        ("Prompt length (40000) + max_tokens (1000) exceeds the model limit 32768", 40_000),
        ("The context window is full", None),
        ("Context length exceeded. See https://example.com/docs/rate-limits", None),
        ("[2026/12/26] context length exceeded, code 1261", None),
        ("context window exceeds limit (2013), error code 100400", None),
        ("输入长度超过最大上下文长度", None),
    ],
)
def test_an_overflow_is_known_by_its_topic_and_gives_its_size(message, size):
    refusal = read_refusal(error(message))
    assert refusal.says_overflow
    assert prompt_size(refusal.text, about(size or 130_000)) == size


@pytest.mark.parametrize(
    "extra",
    [
        "Upgrade for 1,000,000 tokens of context.",
        "Try a model with 1048576 tokens.",
        "(model claude-sonnet-5-20260630)",
        "Model version 20260630.",
        "[code 400301]",
        "(2013)",
        "Request 98765432 at 1798524000.",
    ],
)
def test_no_other_number_is_taken_for_the_size(extra):
    assert (
        prompt_size(f"prompt is too long: 300123 tokens > 200000 maximum. {extra}", about(310_000)) == 300_123
    )
    assert prompt_size(f"The maximum context length is 200000 tokens. {extra}", about(310_000)) is None


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens for this model",
        "max_tokens is too large: 50000. This model supports at most 16384 completion tokens.",
        "Invalid 'tools': array too long. Expected an array with maximum length 128.",
        "Invalid 'messages[3].tool_calls[0].id': string too long. Expected a string with maximum length 40.",
        "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum: 5316852 bytes > 5242880 bytes",
        "Your credit balance is too low to access the API.",
        "Too many tokens, please wait before trying again.",
        "You have reached your daily token limit.",
        "Monthly usage limit of 1000000 tokens exceeded",
        "Maximum output length is 8192 tokens",
        "prompt_cache_breakpoint: the prefix must be more than 1024 tokens",
        "messages: text content blocks must be non-empty",
        "temperature: range: 0..1",
        "`max_tokens` must be greater than `thinking.budget_tokens`.",
        "Invalid schema for function 'read': 'context_length' is not of type 'object'.",
        "A maximum of 4 blocks with cache_control may be provided. Found 5.",
    ],
)
def test_another_bad_request_is_none(message):
    assert not is_overflow(error(message))


def test_a_bare_413_is_one():
    assert is_overflow(error("", 413))


@pytest.mark.parametrize(
    ("event", "is_throttle"),
    [
        ({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, True),
        ({"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}, True),
        ({"error": {"code": 429, "message": "Slow down"}}, True),
        (botocore.exceptions.EventStreamError({"Error": {"Code": "throttlingException"}}, "Converse"), True),
        ({"error": {"type": "server_error", "message": "Rate limit or quota"}}, False),
    ],
)
def test_a_throttle_in_a_stream_is_known_by_its_code(event, is_throttle):
    assert read_refusal(event).is_final == is_throttle


@pytest.mark.parametrize("kind", ["EndpointConnectionError", "ReadTimeoutError", "ConnectionClosedError"])
def test_botocores_failure_to_get_an_answer_is_final(kind):
    assert read_refusal(getattr(botocore.exceptions, kind)(endpoint_url="http://127.0.0.1:9")).is_final


def test_an_errors_code_counts_and_its_echo_of_the_conversation_does_not():
    assert is_overflow(error("Bad request", code="context_length_exceeded"))
    assert not is_overflow(error("Field required", input="What if the context length is exceeded?"))


@pytest.mark.parametrize(
    ("status", "code", "message", "expected"),
    [
        (429, "ThrottlingException", "Too many tokens, please wait before trying again.", False),
        (400, "ValidationException", "Input is too long for requested model.", True),
    ],
)
def test_botocores_errors_are_read_by_their_status(status, code, message, expected):
    response = {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}
    assert is_overflow(botocore.exceptions.ClientError(response, "Converse")) == expected
