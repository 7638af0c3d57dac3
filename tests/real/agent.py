"""An agent on an attached client, with what otel_prune reported beside what the server saw."""

import json
from dataclasses import dataclass
from itertools import cycle

import httpx2

from otel_prune import Outcome, PruneConfig, Pruner
from tests.real.apis import CHAT

# The model cannot call a tool, so the agent writes each call. The model says as much as a call takes,
# which keeps the output tokens in its usage true to the history.
_TOKENS_OF_A_TOOL_CALL = 28


@dataclass(frozen=True)
class Call:
    """Every figure is the server's own count. What otel_prune says is in `outcome`."""

    number: int
    prompt: int
    prefilled: int
    omitted: int
    fired: bool  # it left out a result that the call before did not
    tail: int  # what follows the newest result that was left out
    outcome: Outcome | None

    @property
    def cached(self):
        return self.prompt - self.prefilled


class Agent:
    def __init__(self, server, api, *, model="tiny", stream=False, workers=1, **settings):
        self.server, self.api = server, api
        self.results = []
        self.calls = []
        self.evaluations = []
        self.refusals = []  # the server's errors, with those that a retry hid from the caller
        self._options = {"model": model, "stream": stream, api.reply_limit: _TOKENS_OF_A_TOOL_CALL}
        if stream and api.name == "chat":  # or one call goes without, to show whether usage comes unasked
            self._options["stream_options"] = {"include_usage": True}
        self._cleared = set()
        self.sent = None  # the results as the last request carried them
        self._outcome = None
        # A connection kept open would race with the server's short idle timeout.
        http = httpx2.Client(
            event_hooks={"response": [self._on_response]},
            limits=httpx2.Limits(max_keepalive_connections=0),
            trust_env=False,
        )
        client = api.client(server.url, api_key="dummy", max_retries=0, timeout=600, http_client=http)
        pruners = [Pruner(PruneConfig(**settings), observers=[self]) for _ in range(workers)]
        self._endpoints = cycle([api.endpoint(pruner.attach(client)) for pruner in pruners])

    def work(self, results):
        """Make a call with the history so far, then one after each result."""
        self.call()
        for result in results:
            self.call(result)
        return self

    def call(self, *new_results):
        self.results += new_results
        self._outcome, prefilled_before = None, self.server.prefilled()
        reply = next(self._endpoints).create(**self.api.request(self.results), **self._options)
        if self._options["stream"]:
            list(reply)

        cleared = {page for page, result in enumerate(self.results) if self.sent[page] != result}
        whole, prompt = self.size(self.results), self.size(self.sent)
        call = Call(
            number=len(self.calls) + 1,
            prompt=prompt,
            prefilled=self.server.prefilled() - prefilled_before,
            omitted=whole - prompt,
            fired=bool(cleared - self._cleared),
            tail=whole - self.size(self.results[: max(cleared) + 1]) if cleared else whole,
            outcome=self._outcome,
        )
        self._cleared = cleared
        self.calls.append(call)
        return call

    def size(self, results):
        """The server counts only Chat requests, but it makes the same prompt of all three APIs."""
        return self.server.count(CHAT.request(results))

    def report(self):
        """The figures, for a failure's message."""
        lines = ["call  prompt  cached  omitted  reported    tail  decision"]
        for call in self.calls:
            evaluation = call.outcome.evaluation
            lines.append(
                f"{call.number:4}{call.prompt:8}{call.cached:8}{call.omitted:9}"
                f"{call.outcome.omitted_tokens:10}{call.tail:8}  {evaluation.reason or 'fire'}"
            )
        if self.refusals:
            last = self.evaluations[-1]
            lines += [f"refused: {refusal['message']}" for refusal in self.refusals]
            lines.append(
                f"last decision: {last.reason or 'fire'}, estimating {last.estimated_savings} to clear "
                f"and {last.tail_tokens} protected"
            )
        return "\n".join(lines)

    def on_evaluation(self, evaluation, duration):
        self.evaluations.append(evaluation)

    def on_outcome(self, outcome):
        self._outcome = outcome

    def _on_response(self, response):
        # A result that bears a cache marker is a list of one block.
        results = self.api.results(json.loads(response.request.content))
        self.sent = [result if isinstance(result, str) else result[0]["text"] for result in results]
        if response.is_error:
            self.refusals.append(json.loads(response.read())["error"])
