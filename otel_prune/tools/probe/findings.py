"""What the probe's calls show. Each check rests on the wire and on usage."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from otel_prune import Outcome
from otel_prune.providers.server_clearing import applied_edits
from otel_prune.providers.usage import read_usage
from otel_prune.tools.probe.endpoint import CallError, Exchange
from otel_prune.tools.probe.run import Observations, Probe, SentCall
from otel_prune.tools.probe.task import Json

Result = Literal["ok", "problem", "could_not_tell", "not_needed"]

_MARKER_FIELDS = ('"cache_control"', '"prompt_cache_breakpoint"')
_HIT = 0.75  # of the request before. Caches keep whole blocks, so a hit may fall short of it
_PAST_THE_OPENING = 200  # tokens: more than a cache's rounding, and less than one result of the kept tool
_TOLERANCE = 0.03  # of the whole task's cost, or of a prompt's size
_MOST_BYTES_A_TOKEN = 8
_NO_MARKERS = {"cache_markers": False}
_NO_SERVER_CLEARING = {"signed_reasoning": "skip"}


class Finding(NamedTuple):
    result: Result
    text: str
    settings: Json | None = None  # what to set because of it


class Costs(NamedTuple):
    """The pruned task's input cost, as a share of the whole task's."""

    measured: float  # from the usage of the two runs
    reported: float  # by active mode, which models the whole run
    predicted: float  # by shadow mode, which models the pruned run
    whole_usd: float | None
    pruned_usd: float | None


class Findings:
    """The result of each check, and the settings that they call for."""

    def __init__(self, probe: Probe, seen: Observations) -> None:
        self._probe, self._seen = probe, seen
        self._whole, self._pruned = _outcomes(seen.whole), _outcomes(seen.pruned)
        self._fires = [each for each in self._pruned if each.evaluation.decision == "fire"]
        self._hits = [
            after.cache_read_tokens >= _HIT * before.prompt_tokens for before, after in pairwise(self._whole)
        ]
        usages = [read_usage(call.served.response) for call in seen.whole]
        self._reports_cache = any(usage and usage.reports_cache for usage in usages)
        checks: dict[str, Callable[[], Finding]] = {
            "stream": self._stream,
            "cache": self._cache,
            "pruning": self._pruning,
            "markers": self._markers,
            "cache_after_fire": self._cache_after_fire,
            "server_clearing": self._server_clearing,
            "cost": self._cost,
        }
        usage, unknown = self._usage(), Finding("could_not_tell", "This needs true usage.")
        self.costs = self._costs() if usage.result == "ok" else None
        self.by_check = {"usage": usage} | {
            name: check() if usage.result == "ok" else unknown for name, check in checks.items()
        }
        self.settings = {
            name: value for each in self.by_check.values() for name, value in (each.settings or {}).items()
        }

    def _usage(self) -> Finding:
        if any(not call.outcome for call in (*self._seen.whole, *self._seen.pruned)):
            return Finding(
                "problem",
                "A response did not say how many tokens its prompt had. Without usage an attached client "
                "prunes by size alone, and reports no cost. Have the server or gateway pass it on.",
            )
        for call, outcome in zip(self._seen.whole, self._whole, strict=True):
            if outcome.prompt_tokens * _MOST_BYTES_A_TOKEN < (size := len(json.dumps(call.request))):
                return Finding(
                    "problem",
                    f"A prompt of {size:,} bytes was counted as {outcome.prompt_tokens:,} tokens. Either "
                    "the server cuts prompts short, or its usage leaves out the cached part.",
                )
        return Finding("ok", "Every response says how many tokens its prompt had.")

    def _stream(self) -> Finding:
        call, plain = self._seen.streamed, self._whole[-1]
        if not isinstance(call, SentCall):
            return _failure("The streamed call", call)
        if not call.outcome:
            return Finding(
                "problem",
                "A stream carries no usage, so streamed calls are pruned by size alone, and report no cost. "
                "Have the server or gateway send it, or do not stream.",
            )
        tokens = call.outcome.prompt_tokens
        if abs(tokens - plain.prompt_tokens) > _TOLERANCE * plain.prompt_tokens:
            return Finding(
                "problem",
                f"One prompt counts {tokens:,} tokens streamed and {plain.prompt_tokens:,} unstreamed, "
                "so the figures of one kind of call are wrong.",
            )
        if all(self._hits) and not call.outcome.cache_read_tokens:
            return Finding(
                "could_not_tell",
                "A stream carries usage, but showed no cache read for a prompt that had just been sent. "
                "Either the cache missed once, or streams lack its figures.",
            )
        return Finding("ok", "A stream carries the same usage.")

    def _cache(self) -> Finding:
        if not self._reports_cache:
            return Finding(
                "problem",
                "The responses hold no cache figures, so costs rest on an assumed cache. Have the gateway "
                "pass them on. vLLM needs --enable-prompt-tokens-details, SGLang --enable-cache-report.",
            )
        if not any(self._hits):
            return Finding(
                "problem",
                "No call read the one before it from the cache. Either there is no cache, "
                "or a gateway spreads the calls, drops their markers or reports zeros.",
            )
        return Finding(
            "ok", f"{sum(self._hits)} of {len(self._hits)} calls read the one before from the cache."
        )

    def _pruning(self) -> Finding:
        if error := self._seen.pruned_error:
            return _failure(f"Call {len(self._seen.pruned) + 1} of the pruned run", error)
        if refused := self._sent_whole_after_all():
            return Finding(
                "problem", f"The endpoint refused a pruned request ({refused[0]}), and served it whole."
            )
        reasons = {call.evaluation.reason for call in self._seen.pruned}
        if not self._fires and "signed_reasoning" in reasons:
            why = "This model binds its thinking to the history, so only Anthropic's server can prune for it."
            if self._probe.config.signed_reasoning == "skip":
                return Finding("not_needed", f'{why} With signed_reasoning "skip", it is left alone.')
            return Finding("problem", f"{why} That needs the Messages API.")
        if not self._fires:
            return Finding("could_not_tell", f"Nothing was cleared: {', '.join(sorted(map(str, reasons)))}.")
        whole, pruned = self._whole[-1].prompt_tokens, self._pruned[-1].prompt_tokens
        if not self._has_shrunk():
            return Finding(
                "problem", f"Every call succeeded, but the last prompt still had {pruned:,} tokens."
            )
        return Finding(
            "ok", f"Every call succeeded. The last prompt had {pruned:,} tokens in place of {whole:,}."
        )

    def _markers(self) -> Finding:
        served, refused = self._served_and_refused(_has_our_markers)
        if refused and self._sent_whole_after_all():
            return Finding("could_not_tell", "The request was refused without them too.")
        if refused and not served:
            text = f"The endpoint refuses our cache markers ({refused[0]}). The call was sent again without."
            return Finding("problem", text, _NO_MARKERS)
        if refused:
            text = f"Some requests with our cache markers were served, and some refused ({refused[0]})."
            return Finding("could_not_tell", text)
        if served:
            return Finding("ok", "The endpoint accepts our cache markers.")
        if not self._probe.config.cache_markers:
            return Finding("not_needed", "cache_markers is false.")
        return Finding("not_needed", "We add none for this model.") if self._fires else self._without_fires()

    def _cache_after_fire(self) -> Finding:
        """Whether a later fire read more than the task's opening, as our markers or a prefix cache allow."""
        if len(self._fires) < 2 or not self._has_shrunk():
            return self._without_fires()
        if not any(self._hits):
            return Finding("could_not_tell", "No cache reads are reported.")
        is_marked = bool(self._served_and_refused(_has_our_markers)[0])
        opening, read = self._pruned[0].prompt_tokens, max(f.cache_read_tokens for f in self._fires[1:])
        if read >= opening + _PAST_THE_OPENING:
            what = "what our markers wrote" if is_marked else "the part that was already cleared"
            return Finding(
                "ok", f"A later fire read {what}: {read:,} tokens, of which {opening:,} open the task."
            )
        tariff = self._probe.tariff(
            str(self._seen.whole[0].served.response.get("model") or self._probe.model)
        )
        if not is_marked and not tariff.cache.matches_prefix:
            return Finding("not_needed", "Without markers, each fire rewrites the history, as we expect.")
        missed = f"Later fires read {read:,} tokens at most, and the task's opening alone has {opening:,}."
        if not all(self._hits):
            return Finding("could_not_tell", f"{missed} But the cache also misses with nothing pruned.")
        if is_marked:
            return Finding(
                "problem", f"Our markers write nothing that a fire can read. {missed}", _NO_MARKERS
            )
        cache = {"read": round(tariff.read, 4), "write": round(tariff.write, 4), "match": "breakpoint"}
        return Finding(
            "problem", f"We expect any unchanged prefix to stay cached. {missed}", {"cache": cache}
        )

    def _server_clearing(self) -> Finding:
        served, refused = self._served_and_refused(_has_our_edit)
        if refused:
            text = f"The endpoint refuses to clear on the server ({refused[0]}), so this model is not pruned."
            return Finding("problem", text, _NO_SERVER_CLEARING)
        if not served:
            return Finding("not_needed", "We clear on the client.") if self._fires else self._without_fires()
        counts = list(self._planned_and_cleared())
        if not any(cleared for _, cleared in counts):
            if self._has_shrunk():
                return Finding(
                    "problem",
                    "The server clears, but its responses lack applied_edits. So we cannot check what it "
                    "cleared, and report no saving. Have the gateway pass context_management on.",
                )
            return Finding("problem", "The server takes our edit and clears nothing.", _NO_SERVER_CLEARING)
        planned, cleared = max(counts, key=lambda pair: (pair[1] > pair[0], abs(pair[1] - pair[0]), pair[0]))
        if planned == cleared:
            return Finding(
                "ok", f"At every call the server cleared as many results as we planned, {planned} in all."
            )
        differs = f"The server counts `keep` differently: it cleared {cleared} where we planned {planned}"
        if cleared > planned:
            return Finding("problem", f"{differs}, so protected results can be lost.", _NO_SERVER_CLEARING)
        return Finding("problem", f"{differs}. That loses nothing, but saves less than shadow mode says.")

    def _cost(self) -> Finding:
        if not (costs := self.costs):
            if self._fires and not self._reports_cache:
                return Finding("could_not_tell", "Without cache figures, the real cost is unknown.")
            return self._without_fires()
        dollars = f" (${costs.pruned_usd:.3f} against ${costs.whole_usd:.3f})" if costs.whole_usd else ""
        text = (
            f"By its usage, the pruned run's input cost {costs.measured:.2f} times the whole one's{dollars}. "
            f"We would have reported {costs.reported:.2f}, and shadow mode {costs.predicted:.2f}."
        )
        if costs.reported < costs.measured * (1 - _TOLERANCE):
            return Finding("problem", f"{text} Our figure flatters pruning here: measure with a holdout.")
        return Finding("ok", f"{text} The task is made to fire often, not to save.")

    def _costs(self) -> Costs | None:
        whole, pruned = self._whole, self._pruned
        if not (self._fires and self._reports_cache and len(whole) == len(pruned)):
            return None
        sent_whole, sent_pruned = sum(o.unpruned_units for o in whole), sum(o.pruned_units for o in pruned)
        modelled_whole, modelled_pruned = (
            sum(o.unpruned_units for o in pruned),
            sum(o.pruned_units for o in whole),
        )
        if not (sent_whole and modelled_whole):  # `cache` can make every token free
            return None
        return Costs(
            measured=sent_pruned / sent_whole,
            reported=sent_pruned / modelled_whole,
            predicted=modelled_pruned / sent_whole,
            whole_usd=sum(o.unpruned_cost or 0 for o in whole) or None,
            pruned_usd=sum(o.pruned_cost or 0 for o in pruned) or None,
        )

    def _sent_whole_after_all(self) -> list[str]:
        """The refusal of each call that was served only with no change of ours."""
        return self._served_and_refused(_has_any_change)[1]

    def _has_shrunk(self) -> bool:
        last = len(self._pruned) - 1
        return self._pruned[last].prompt_tokens < (1 - _TOLERANCE) * self._whole[last].prompt_tokens

    def _without_fires(self) -> Finding:
        if self._pruning().result == "not_needed":
            return Finding("not_needed", "This model is left alone.")
        return Finding("could_not_tell", "Too little was pruned.")

    def _served_and_refused(self, has_change: Callable[[SentCall, Json], bool]) -> tuple[int, list[str]]:
        """How many calls were served with a change of ours, and the answer to each that had to go without."""
        served, refusals = 0, list[Exchange]()
        for call in self._seen.pruned:
            changed = [each for each in call.exchanges if has_change(call, each.request)]
            if has_change(call, call.served.request):
                served += 1
            elif changed:
                refusals.append(changed[-1])
        # A server's error says nothing of a change that the server took at another call.
        refusals = [each for each in refusals if each.status < 500 or not served]
        quote = self._probe.endpoint.quote
        return served, [f"{e.status}: {quote(e.error)}" if e.error else str(e.status) for e in refusals]

    def _planned_and_cleared(self) -> Iterator[tuple[int, int]]:
        evaluations = (call.evaluation for call in self._seen.pruned)
        plans = accumulate(each.candidate_count * (each.decision == "fire") for each in evaluations)
        for planned, call in zip(plans, self._seen.pruned, strict=True):
            if _has_our_edit(call, call.served.request):
                yield planned, applied_edits(call.served.response.get("context_management")).uses


def _outcomes(calls: Sequence[SentCall]) -> list[Outcome]:
    return [call.outcome for call in calls if call.outcome]


def _has_our_markers(call: SentCall, sent: Json) -> bool:
    before, after = json.dumps(call.request), json.dumps(sent)
    return any(after.count(field) > before.count(field) for field in _MARKER_FIELDS)


def _has_our_edit(call: SentCall, sent: Json) -> bool:
    return "context_management" in sent


def _has_any_change(call: SentCall, sent: Json) -> bool:
    return _has_our_edit(call, sent) or any(sent.get(name) != value for name, value in call.request.items())


def _failure(what: str, error: CallError | None) -> Finding:
    """The finding for a failed call. A rate limit, a timeout or an outage says nothing of the request."""
    return Finding("problem" if error and error.is_invalid else "could_not_tell", f"{what} failed: {error}.")
