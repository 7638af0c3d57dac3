"""One LLM call through the `openai` or the `anthropic` SDK.

Both send every call style through the client's `request`, once per call and outside their retries.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from otel_prune.calls.call import Report
from otel_prune.calls.pipeline import Host, as_list
from otel_prune.clients import background
from otel_prune.clients.body_readers import BedrockEventReader, BodyReader, ServerSentEventReader, parsed
from otel_prune.clients.dialect import Body, Dialect, LlmRequest, http_of, report_in
from otel_prune.clients.hooks import Hook, Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.streams import StreamReader, Watcher
from otel_prune.core.plan import Changes, merged
from otel_prune.formats.content import fields
from otel_prune.providers import claude
from otel_prune.providers.refusals import is_unfinished
from otel_prune.providers.side_effects import idempotency_key, runs_tools


class SdkCall(ModelCall):
    def __init__(self, host: Host, invocation: Invocation, dialect: Dialect, target: LlmRequest) -> None:
        super().__init__(host, invocation)
        self._dialect, self._target, self._body = dialect, target, Body(invocation.given["options"])
        self._streams = bool(invocation.given.get("stream"))
        client, options = invocation.instance, self._body.options
        self._info = target.call._replace(
            base_url=str(client.base_url),
            runs_tools=runs_tools(target.call.tools, self._body.get),
            idempotency_key=idempotency_key(options.headers, getattr(client, "_custom_headers", None)),
        )
        self._lacks_usage = self._streams and target.streams_usage_on_request and not _asks(self._body)
        # To take out a chunk that the server sends unasked would take it from the caller.
        self._is_silent = self._lacks_usage and bool(host.pipeline.endpoints.of(self._info).streams_no_usage)
        self._whole: Report | None = None  # of a response that came in one piece

    @classmethod
    def of(cls, invocation: Invocation, host: Host, dialect: Dialect) -> Self | None:
        """None for a request that is no LLM call."""
        options = invocation.given["options"]
        if options.method.lower() != "post" or not isinstance(options.json_data, dict):
            return None
        path, body = options.url.partition("?")[0], Body(options)
        if path not in dialect.paths:
            return None
        may_be_resent = dialect.reads_iterators_late and host.pipeline.config.mode == "active"
        if may_be_resent and (listed := body.with_iterators_read()) is not body:
            body, invocation = listed, invocation.with_arguments(options=listed.options)
        return cls(host, invocation, dialect, dialect.target(invocation.instance, path, body))

    def describe(self) -> Description:
        target, body = self._target, self._body
        if (messages := as_list(target.messages)) is not target.messages:  # an iterator is now used up
            body = body.with_field(target.messages_key, messages)
        if callable(parse := body.options.post_parser) and not self._streams:
            body = body.with_option("post_parser", partial(self._parse, parse))
        self._body, self.invocation = body, self.invocation.with_arguments(options=body.options)
        return Description(messages, self._info, self._is_silent)

    def edited(self, changes: Changes) -> Invocation:
        body = self._body
        if changes.messages is not None:
            body = body.with_field(self._target.messages_key, changes.messages)
        for name, value in changes.additions.items():
            body = body.with_field(name, merged(body.get(name), value))
        if changes.betas:
            own = self.invocation.instance.default_headers
            body = body.with_option(
                "headers", claude.with_betas(body.options.headers or {}, own, changes.betas)
            )
        return self.invocation.with_arguments(options=body.options)

    def without_retries(self, invocation: Invocation) -> Invocation:
        body = Body(invocation.given["options"]).with_option("max_retries", 0)
        return invocation.with_arguments(options=body.options)

    def watched(self, response: Any) -> Any:
        """The SDK's own object, with our watcher inside its HTTP response."""
        if (http := http_of(response)) is None or (http.is_closed and not self._streams):
            self._whole = self._read_whole(parsed(http.content) if http else response)
            return response
        reader: StreamReader
        if "vnd.amazon.eventstream" in http.headers.get("content-type", ""):
            reader = BedrockEventReader(self._dialect)
        elif self._streams:
            reader = ServerSentEventReader(self._dialect, hides_usage=self.asks_for_usage)
        else:
            reader = BodyReader(self._dialect)
        self.stream = Watcher(self, reader, http.aiter_bytes() if self.is_async else http.iter_bytes(), http)
        if not self.is_being_read:
            _tap(http, self.stream, is_async=self.is_async)
        return response

    async def stream_again(self, refusal: object, close: Callable[[], Awaitable[None]]) -> Watcher | None:
        other = await super().stream_again(refusal, close)
        if other and self._target.messages_key == "input":
            _SECOND_RESPONSE_HOOK.install(self.host)
        return other

    def report_of(self, response: Any) -> Report | None:
        return self._whole

    def _read_whole(self, body: object) -> Report | None:
        if is_unfinished(body):
            background.await_usage(fields(body).get("id"), self.record)
            self.accept()
            return None
        self.refusal = (report := report_in(body)).failure
        return None if self.refusal else report

    def record(self, report: Report) -> None:
        is_unasked = self._lacks_usage and not self._is_silent
        if is_unasked and report.is_final and report.failure is None and self.call:
            self.host.pipeline.endpoints.of(self._info).note_unasked_stream(has_usage=bool(report.usage))
            if not report.usage:
                self.call.close()  # the next stream asks, so there is nothing to warn of
        self._pass_on(report)

    def _pass_on(self, report: Report) -> None:
        super().record(report)

    def _parse(self, parse: Any, response: object, *args: Any, **kwargs: Any) -> object:
        self.heard = self._read_whole(response)  # it was billed, even if `.parse()` now fails
        return parse(response, *args, **kwargs)


def _start_afresh(invocation: Invocation, _: Host) -> None:
    """`responses.stream()` raises when a second response follows the one that was refused."""
    if getattr(invocation.given["event"], "type", None) == "response.created":
        invocation.instance._ResponseStreamState__current_snapshot = None


_SECOND_RESPONSE_HOOK = Hook(
    "openai.lib.streaming.responses._responses",
    "ResponseStreamState.accumulate_event",
    _start_afresh,
    ("event",),
)


def _asks(body: Body) -> bool:
    """Whether the caller asks for usage, in OpenAI's way or in a server's own, as OpenRouter's `usage`."""
    options = {**body.extra, **fields(body.get("stream_options"))}
    return any(value and "usage" in name for name, value in options.items())


def _tap(http: Any, watcher: Watcher, *, is_async: bool) -> None:
    """Have the next reading of the body, which always goes through these methods, come from the watcher."""
    decoded, raw = ("aiter_bytes", "aiter_raw") if is_async else ("iter_bytes", "iter_raw")

    async def relayed() -> Any:
        async for chunk in watcher:
            yield chunk

    def read(*args: Any, **kwargs: Any) -> Any:
        vars(http).pop(decoded, None)
        vars(http).pop(raw, None)
        chunks = relayed() if is_async else (chunk for chunk in watcher)
        return getattr(type(http)(200, content=chunks), decoded)(*args, **kwargs)  # it honours `chunk_size`

    # The watcher has decoded bytes, which a caller who reads a compressed body raw does not want.
    vars(http).update(
        dict.fromkeys([decoded] if "content-encoding" in http.headers else [decoded, raw], read)
    )
