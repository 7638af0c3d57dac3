"""What a failed request tells us. No other module reads an error's status or its body."""

import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from otel_prune.formats.content import fields
from otel_prune.providers import overflows

# What we may have changed in a request. Results are left out by placeholders, or by the server's edit.
Change = Literal["markers", "usage option", "placeholders", "server edit"]
EDITS: tuple[Change, ...] = ("placeholders", "server edit")

_INVALID = (400, 413, 422)
# A throttle, an overload (529 is Anthropic's) or a timeout (the 520s and 590s are proxies').
_FINAL = (408, 429, 503, 504, 522, 524, 529, 598, 599)
_RETRY_TIMES = ("retry-after", "retry-after-ms")
# An error's types and codes say the same, which is all that one inside a stream has.
_INVALID_CODE = re.compile(r"invalid|validation|bad_?request|unsupported|unknown_parameter", re.IGNORECASE)
_FINAL_CODE = re.compile(
    r"rate_?limit|throttl|resource_exhausted|overload|unavailable|slow_down|time_?out|deadline", re.IGNORECASE
)
_POLICY_CODE = re.compile(
    r"policy|safety|content_?filter|moderation|guardrail|prohibited|invalid_prompt", re.IGNORECASE
)
# Claude and LiteLLM's proxy have no code for it.
_POLICY_WORDS = re.compile(r"blocked by content\s+filtering|litellm\.ContentPolicyViolationError")
# The base classes with which Python and the HTTP libraries say that no answer came, or was read.
_NO_ANSWER = frozenset(
    {
        "TimeoutError",
        "ConnectionError",
        "TransportError",
        "HTTPClientError",
        "ClientConnectionError",
        "StreamError",
        "ProtocolError",
    }
)
_ERROR_EVENTS = ("error", "response.error", "response.failed")
_ANSWERS = ("choices", "output", "content")
_CODE_FIELDS = ("type", "code", "Code", "error_code", "error_type", "status")
_INNER_ERRORS = ("error", "errors", "innererror", "inner_error", "detail", "details", "metadata")
_ECHOES = ("input", "failed_generation")  # fields of an error that quote the conversation
_MOST_CHARACTERS, _MOST_DEPTH = 10_000, 8

_STALE_THINKING = "bound to a different conversation"
_NAMES: dict[Change, str] = {
    "markers": r"cache_control|prompt_cache_breakpoint|cache ?point",
    "usage option": r"stream_options|include_usage",
    "placeholders": _STALE_THINKING,
    "server edit": r"context[-_]management|clear_tool_uses|invalid beta flag",
}


class Refusal(NamedTuple):
    """What a failed request's error says."""

    status: int | None  # None inside a stream, or from a framework that hides it
    text: str
    is_invalid: bool  # the server rejects the request's form, and not what it asks for
    is_final: bool  # it is no answer that another request may follow
    says_overflow: bool  # the prompt is too long
    named_changes: frozenset[Change]

    @property
    def says_stale_thinking(self) -> bool:
        return _STALE_THINKING in self.text

    @property
    def is_retried_by_sdks(self) -> bool:
        return self.status is not None and (self.status == 409 or self.status >= 500)


class NoAnswerError(Exception):
    """Stands for a 200 with neither an answer nor an error, such as a firewall's page. No caller sees it."""


def failure_in(event: object) -> object:
    """The error, if this body or event of OpenAI's or Anthropic's stream is one."""
    named = fields(event)
    is_error = named.get("error") or named.get("type") in _ERROR_EVENTS or named.get("object") == "error"
    return (fields(fields(named.get("response")).get("error")) or named) if is_error else None


def is_unfinished(response: object) -> bool:
    """Whether this is a background response of OpenAI's, whose answer and usage are yet to come."""
    return fields(response).get("status") in ("queued", "in_progress")


def failure_in_place_of_answer(response: object) -> object:
    """The failure, if a gateway has refused with this whole response and a 200."""
    named = fields(response)
    if any(map(named.get, _ANSWERS)) or is_unfinished(named):
        return None
    # An object that we cannot read may be an answer in a form that an upgrade has brought.
    is_text = not named and isinstance(response, str | dict)
    lacks_answer = is_text or any(key in named and named[key] is None for key in _ANSWERS)
    return failure_in(named) or (NoAnswerError() if lacks_answer else None)


def read_refusal(failure: object) -> Refusal:
    """Read an exception, or a stream's error event."""
    chain = list(_with_causes(failure))
    bodies = [body for link in chain if (body := _body(link))]
    codes = [*(type(link).__name__ for link in chain), *_codes(bodies)]
    # botocore gives every error in a stream the status 400.
    statuses = [] if "EventStreamError" in codes else [*map(_status, chain)]
    statuses += [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]
    status = next(filter(None, statuses), None)
    text = f"{codes[0]} ; {' ; '.join(_strings(bodies[:1])) or failure}"[:_MOST_CHARACTERS]
    named = frozenset(change for change, name in _NAMES.items() if re.search(name, text, re.IGNORECASE))
    is_blocked = any(map(_POLICY_CODE.search, codes)) or bool(_POLICY_WORDS.search(text))
    is_invalid = not is_blocked and (status in _INVALID if status else any(map(_INVALID_CODE.search, codes)))
    is_too_long = status == 413 or overflows.says_overflow(text)

    headers = {name.lower() for link in chain for name in _headers(link)}
    # Anthropic puts `x-should-retry: false` on its 400s. It speaks of the same request, not of a mended one.
    names_its_cause = is_invalid and (is_too_long or bool(named))
    is_final = (
        is_blocked
        or any(each in _FINAL for each in statuses)  # LiteLLM wraps some in a 500
        or (not is_invalid and "overloaded" in text.lower())  # and drops the type of an error in a stream
        or any(map(_FINAL_CODE.search, codes))
        or any(base.__name__ in _NO_ANSWER for link in chain for base in type(link).__mro__)
        or not headers.isdisjoint(_RETRY_TIMES)
        or ("x-should-retry" in headers and not names_its_cause)
    )
    return Refusal(status, text, is_invalid, is_final, is_too_long and not is_final, named)


def _with_causes(failure: object) -> Iterator[object]:
    """A failure, and the errors that a framework has wrapped in it."""
    for _ in range(_MOST_DEPTH):
        yield failure
        if not isinstance(failure, BaseException):
            return
        # The context may also be an earlier error that the caller is handling. That one was caught elsewhere.
        context, frames = failure.__context__, dict(traceback.walk_tb(failure.__traceback__))
        is_wrapped = context and context.__traceback__ and context.__traceback__.tb_frame in frames
        if (failure := failure.__cause__ or (context if is_wrapped else None)) is None:
            return


def _status(failure: object) -> int | None:
    response = getattr(failure, "response", None)
    if isinstance(response, Mapping):  # botocore
        status = fields(response.get("ResponseMetadata")).get("HTTPStatusCode")
    else:  # google-genai calls it `code`
        status = getattr(failure, "status_code", None) or getattr(failure, "code", None)
    return status if isinstance(status, int) and 300 <= status < 600 else None


def _headers(failure: object) -> Iterable[str]:
    """The names of the response's headers. LiteLLM keeps the provider's apart from its own response's."""
    response = getattr(failure, "response", None)
    if isinstance(response, Mapping):  # botocore
        return fields(fields(response.get("ResponseMetadata")).get("HTTPHeaders"))
    held = getattr(response, "headers", None), getattr(failure, "litellm_response_headers", None)
    return [name for headers in held if isinstance(headers, Mapping) for name in headers]


def _body(failure: object) -> object:
    """What the server said, as the SDK has parsed it."""
    if not isinstance(failure, BaseException):
        return fields(failure)
    response = getattr(failure, "response", None)
    if isinstance(response, Mapping):  # botocore
        return response.get("Error")
    return getattr(failure, "body", None) or getattr(failure, "details", None)


def _codes(value: object, depth: int = _MOST_DEPTH) -> Iterator[str]:
    named = fields(value)
    yield from (str(named[name]) for name in _CODE_FIELDS if name in named)
    for part in value if isinstance(value, list) else map(named.get, (*_INNER_ERRORS, "response")):
        if part and depth:
            yield from _codes(part, depth - 1)


def _strings(value: object, depth: int = _MOST_DEPTH) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth:
        named = fields(value)
        for part in value if isinstance(value, list) else (named[key] for key in named if key not in _ECHOES):
            yield from _strings(part, depth - 1)
