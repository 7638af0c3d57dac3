"""One call of one model through LiteLLM."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from otel_prune.calls.call import Call, Report
from otel_prune.calls.pipeline import Host, as_list
from otel_prune.calls.recovery import Recovery
from otel_prune.clients.hooks import Invocation
from otel_prune.clients.model_call import Description, ModelCall
from otel_prune.clients.streams import Watcher, passing_for
from otel_prune.core.plan import Changes, merged
from otel_prune.integrations._litellm import reports
from otel_prune.integrations._litellm.markers import markers_of
from otel_prune.integrations._litellm.request import ApiRequest

_failed: ContextVar["LiteLLMCall | None"] = ContextVar("otel_prune.litellm_failed", default=None)


class LiteLLMCall(ModelCall):
    """LiteLLM may translate a call into another API and dispatch it again. `translated` makes that one."""

    def __init__(self, host: Host, request: ApiRequest) -> None:
        super().__init__(host, request.invocation)
        self._request = self._answered = request  # the second is the one nearest to the provider
        self._is_answered = False
        self._report: Report | None = None
        self._earlier = self._take_failed()

    def prepare(self) -> None:
        if self._earlier:
            with self.guarded("preparing a request"):
                self.recovery, self._earlier = Recovery(self.host.pipeline, self._earlier), None
        else:
            super().prepare()

    def describe(self) -> Description:
        request = self._request
        messages = as_list(history := request.history)
        if messages is not history and not isinstance(history, tuple):  # an iterator is now used up
            self.invocation = self.invocation.with_arguments(**{request.api.history: messages})
            self._request = request = ApiRequest(request.api, self.invocation)
        call = request.describe()
        markers = None if call.fallbacks else markers_of(request, call.model or "")
        return Description(messages, call._replace(markers=markers), request.streams_no_usage)

    def edited(self, changes: Changes) -> Invocation:
        given = self._request.given
        # LiteLLM adds the beta header that an addition needs.
        arguments = {name: merged(given.get(name), value) for name, value in changes.additions.items()}
        if changes.messages is not None:
            arguments[self._request.api.history] = changes.messages
        return self.invocation.with_arguments(**arguments)

    def without_retries(self, invocation: Invocation) -> Invocation:
        return invocation.with_arguments(num_retries=0, max_retries=0)

    def next_invocation(self) -> Invocation:
        self._answered, self._is_answered, self._report = self._request, False, None
        return super().next_invocation()

    def translated(self, request: ApiRequest, *, is_async: bool) -> Callable[[], Any] | None:
        """What is to make a call that is this one again, in an API that the provider has."""
        if request.api is self._request.api or request.target.model != self._request.target.model:
            return None
        self._answered = request
        return partial(self.send_once, request.invocation, is_async=is_async)

    async def _send_loop(self) -> Any:
        try:
            return await super()._send_loop()
        finally:
            if self.failure and self.call and self._request.given.get("litellm_trace_id"):
                _failed.set(self)

    def watched(self, response: Any) -> Any:
        if self.asks_for_usage and hasattr(response, "send_stream_usage"):
            response.send_stream_usage = False  # the caller expects no chunk of usage
            response.stream_options = self._request.given.get("stream_options")
        was_answered, self._is_answered = self._is_answered, True
        is_served = reports.was_served(self._request if was_answered else self._answered, response)
        if was_answered or self.refusal or not is_served:
            return response
        if hasattr(response, "__next__") or hasattr(response, "__anext__"):
            self.stream = Watcher(self, reports.reader_for(self._answered, response, self.host), response)
            return passing_for(response, self.stream)
        self._report = reports.whole_report(self._answered, response)
        return response

    def report_of(self, response: Any) -> Report | None:
        return self._report

    def _take_failed(self) -> Call | None:
        """The call that a Router now tries again, whose evaluation still holds."""
        if (failed := _failed.get()) is None:
            return None
        _failed.set(None)
        is_same = failed.host.pipeline is self.host.pipeline and self._request.repeats(failed._request)
        return (
            failed.recovery.planned if is_same and failed.recovery and failed.recovery.call.is_open else None
        )
