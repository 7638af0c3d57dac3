"""What differs between the `openai` and `anthropic` SDKs, which otherwise share one design."""

import base64
import copy
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import as_list
from otel_prune.formats.content import fields, parts
from otel_prune.providers.refusals import failure_in_place_of_answer
from otel_prune.providers.usage import usage_in
from otel_prune.records.request import CallInfo

_PREAMBLE = ("ping", "response.created", "response.in_progress")
_MOST_VALUES = 5_000_000  # a body with more contains itself, and the SDK will say so


def report_in(response: object) -> Report:
    """The report in a whole response of OpenAI's or Anthropic's, parsed or not."""
    named = fields(response)
    report = Report(usage_in(named), named.get("context_management"))
    report.failure = None if report.usage else failure_in_place_of_answer(response)
    add_labels(named, report)
    return report


def http_of(response: object) -> Any:
    """The HTTP response inside a stream or a raw response. None for one that the SDK has parsed."""
    named = fields(response)
    http = named.get("http_response", named.get("response"))
    return http if "usage" not in named and hasattr(http, "iter_bytes") else None


def add_labels(response: object, report: Report) -> None:
    """Add the model, tier and stop reason that a response or a part of one names."""
    get = fields(response).get
    choice = fields(next(iter(parts(get("choices"))), None))
    report.model = get("model") or report.model
    report.service_tier = get("service_tier") or report.service_tier
    report.stop_reason = get("stop_reason") or choice.get("finish_reason") or report.stop_reason


def is_preamble(event: object) -> bool:
    """Whether a refusal may still follow. A background response's first event is awaited for its id."""
    get = fields(event).get
    is_empty = not any(map(get, ("type", "choices", "usage")))  # as Azure's first chunk is
    return is_empty or (get("type") in _PREAMBLE and not fields(get("response")).get("background"))


class Body:
    """A request's options as the JSON that they become: `extra_body` wins, and omitted fields are None."""

    def __init__(self, options: Any) -> None:
        self.options = options
        self.extra = options.extra_json or {}

    def get(self, key: str) -> Any:
        value = self.extra[key] if key in self.extra else self.options.json_data.get(key)
        return None if type(value).__name__ in ("Omit", "NotGiven") else value

    def with_field(self, key: str, value: object) -> "Body":
        part = "extra_json" if key in self.extra else "json_data"
        return self.with_option(part, {**getattr(self.options, part), key: value})

    def with_option(self, name: str, value: object) -> "Body":
        options = copy.copy(self.options)
        setattr(options, name, value)
        return Body(options)

    def with_iterators_read(self) -> "Body":
        """This body, or a copy with lists in place of its iterators, which could be sent only once."""
        pending = [self.options.json_data, self.extra]
        for value in pending:  # which grows as we go
            if (kind := type(value)) is str:
                continue
            if kind is dict:
                pending += value.values()
            elif kind is list or kind is tuple:
                pending += value
            elif hasattr(kind, "__next__"):
                body = self.with_option("json_data", _read_out(self.options.json_data))
                return body.with_option("extra_json", _read_out(self.options.extra_json))
            if len(pending) > _MOST_VALUES:
                break
        return self


def _read_out(value: Any) -> Any:
    if type(value) is dict:
        return {name: _read_out(part) for name, part in value.items()}
    if isinstance(value, io.IOBase):  # the SDK takes a file for an image's or a document's data
        data = value.read()
        return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
    items = as_list(value) if isinstance(value, (tuple, Iterator)) else value
    return [*map(_read_out, items)] if isinstance(items, list) else items


class LlmRequest(NamedTuple):
    """An LLM call among an SDK's requests."""

    messages_key: str
    messages: object
    call: CallInfo
    streams_usage_on_request: bool = False


class Dialect(NamedTuple):
    package: str
    paths: tuple[str, ...]  # of its LLM calls
    target: Callable[[object, str, Body], LlmRequest]
    read_event: Callable[[object, Report], None]  # adds what an event of a stream says
    reads_iterators_late: bool = False  # they reach its `request` unread
