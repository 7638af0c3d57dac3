"""Entering a response in the ledger of its conversation, and in the record of its endpoint."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from otel_prune.core import cache
from otel_prune.core.plan import Plan
from otel_prune.providers import server_clearing
from otel_prune.providers.addresses import omits_zeros
from otel_prune.providers.overflows import ExpectedSize, prompt_size
from otel_prune.providers.prices import Tariff
from otel_prune.providers.server_clearing import Applied
from otel_prune.providers.usage import Usage
from otel_prune.records.conversation import Conversation
from otel_prune.records.ledger import DEFAULT_RATE, LastRequest, Ledger, Measurement
from otel_prune.records.request import Digests
from otel_prune.records.steps import CAUTIOUS_RATE, LEAST_RATE, MOST_RATE, SIZE_ERROR

# A fire that read less than this share of what we expected has missed. The rest allows for our estimates.
_HIT_SHARE = 0.7
_COARSEST_STEP = 1024  # a prefix cache hits in steps of up to this many tokens
_FRAMING = 64  # the tokens that follow the last marker of a prompt that is cached whole
# How far a measured prompt may be from our figure for it, since we may not see all of its parts.
_MEASURED_ERROR = 0.1


@dataclass(slots=True)
class Answer:
    """What a response showed, read against its conversation. The bill is worked out from this."""

    usage: Usage
    tariff: Tariff
    size: int  # of the prompt as the model first read it
    omitted: int  # the tokens that we left out, or in shadow mode would have
    by_worker: int  # those that the worker's own edit took from it
    cached: cache.Cached
    surviving_read: int  # what the documented cache gives a pruned request that clears more than the last
    assumes_cache: bool  # the usage says nothing of a cache that is most likely there
    first_pass: Usage  # the usage of the prompt as it was sent: as reported, or under the documented cache
    last: LastRequest | None  # the one before it, to any model, if this worker saw that
    last_digests: Digests | None
    is_edited: bool = False  # it leaves out other results than the request before did
    may_be_edited: bool = False  # pruning may be why it did not read all of the request before
    is_in_doubt: bool = False  # that may be so, but a person's pause or a trim would look the same
    is_cached: bool = False  # the unpruned request would have found that one in the cache


def record_usage(
    plan: Plan,
    usage: Usage,
    tariff: Tariff,
    applied: Applied,
    conversation: Conversation,
    *,
    is_literal: bool,
) -> Answer:
    """Learn from a response. `applied` is what the provider says it cleared.

    With `is_literal`, a figure that the usage lacks is zero, and not one that a gateway left out.
    """
    ledger, endpoint, info = conversation.ledger, plan.endpoint, plan.copy.request.info
    is_active, by_server = conversation.mode == "active", applied.tokens if plan.server_edit else None
    by_worker, cleared = 0 if plan.server_edit else applied.tokens, _rows(plan, ledger)
    is_overtaken = plan.length < ledger.measured

    left_out = by_server if by_server is not None else ledger.savings(0, cleared) if is_active else 0
    expected = _whole_size(plan, ledger) - by_worker - left_out
    if not is_overtaken:
        usage = _without_overlap(plan, ledger, usage, expected)
    may_hide_cache = not (usage.reports_cache or is_literal or omits_zeros(info.base_url)) and (
        tariff.is_self_hosted or plan.markers.asks_for_cache
    )
    kind = tariff.cache
    if may_hide_cache and not (kind.matches_prefix or kind.has_breakpoints) and usage.context < expected / 4:
        usage = replace(usage, context=0, sent=0)  # Anthropic's `input_tokens`, without the cache's figures
    size = usage.sent or max(1, min(expected, usage.context) if usage.is_sum else expected)

    before = ledger if ledger.last_requests or not plan.copy.predecessor else plan.copy.predecessor.ledger
    last, last_digests = (
        (None, None) if plan.copy.gap else (next(iter(before.last_requests), None), before.last_digests)
    )
    ours = cache.previous_request(ledger, plan.model, plan.copy.conversation.history.seen)
    if plan.length and not is_overtaken:
        # What hosted tools added to the prompt stays in it, as a part of the reply.
        output = usage.output + max(0, usage.context - usage.sent)
        preamble, sent_without = plan.copy.request.preamble, cleared if is_active else 0
        sent = Measurement(plan.length, size + by_worker, sent_without, by_server, preamble, output)
        # Growth is the difference of two sizes, so both must be known.
        ledger.measure(sent) if usage.sent and not ledger.was_estimated else ledger.estimate(sent)
        ledger.was_estimated = not usage.sent
    omitted = ledger.savings(0, cleared) if by_server is None else by_server
    if not is_active:
        omitted = min(omitted, size + by_worker - 1)
    if plan.length and not is_overtaken:
        ledger.note_answered(
            LastRequest(plan.model, plan.length, cleared, omitted, int(plan.at)),
            plan.sent_changes,
            plan.copy.request.preamble.digests,
        )
    if plan.server_uses and applied.uses:
        endpoint.uses_counted, ledger.keep_margin = server_clearing.corrected(plan.server_uses, applied.uses)

    cached = _cached_before(plan, ledger, ours, omitted)
    if usage.cache_read > cached.opening + _COARSEST_STEP and cached.whole:  # it has outlived its promise
        cached = cached._replace(expired=False)
    elif last_digests not in (None, plan.copy.request.preamble.digests):
        cached = cached._replace(expired=True)
    surviving = _surviving_read(plan, conversation, cached, tariff, usage.output)
    assumes_cache = may_hide_cache and not endpoint.reports_cache
    answer = Answer(
        usage, tariff, size, omitted, by_worker, cached, surviving, assumes_cache, usage, last, last_digests
    )
    _learn_of_the_cache(plan, answer, is_active=is_active, is_overtaken=is_overtaken)
    return answer


def record_overflow(plan: Plan, error: str, size: int | None, conversation: Conversation) -> None:
    """Note that a request was too long, and learn from its size if the usage or the error gives that."""
    ledger, request = conversation.ledger, plan.copy.request
    ledger.overflows += 1
    # With clearing on the server, nothing says whether the size is from before or after it.
    if plan.server_edit or not ledger.measured < plan.length <= conversation.history.length:
        return
    cleared = _rows(plan, ledger) if conversation.mode == "active" else 0
    known, omitted = ledger.base + ledger.tokens[-1], ledger.savings(0, cleared)
    rest = ledger.history.sizes[plan.length] - ledger.history.sizes[ledger.measured]
    rest += 0 if ledger.measured else request.preamble.outer
    expected = ExpectedSize(
        least=known * (1 - _MEASURED_ERROR) + rest * LEAST_RATE - omitted,
        likely=max(1, known + rest * ledger.rate - omitted),
        most=known * (1 + _MEASURED_ERROR) + rest * MOST_RATE - omitted,
    )
    if tokens := size or prompt_size(error, expected):
        ledger.measure_overflow(Measurement(plan.length, tokens, cleared, None, request.preamble))


def _rows(plan: Plan, ledger: Ledger) -> int:
    """The results that a request left out. Its history may have been read anew since, with fewer rows."""
    return min(plan.cleared, ledger.history.rows_before(plan.length))


def _whole_size(plan: Plan, ledger: Ledger) -> int:
    """The ledger's estimate of the request's tokens with nothing cleared."""
    base = ledger.base if ledger.measured else round(plan.copy.request.preamble.outer * CAUTIOUS_RATE)
    return base + ledger.tokens_before(min(plan.length, ledger.history.length))


def _without_overlap(plan: Plan, ledger: Ledger, usage: Usage, expected: int) -> Usage:
    """See through a gateway that reports Anthropic's usage with the cached tokens in `input_tokens` too.

    One such report looks like a real one with a long uncached tail, so it is judged against the one before.
    """
    endpoint, (last_smaller, last_read) = plan.endpoint, ledger.last_overlap
    if usage.uncached < usage.cache_read:
        endpoint.overlaps = False
    if usage.overlap is None or endpoint.overlaps is False:
        return usage
    smaller, slack = usage.context - usage.overlap, max(_FRAMING, min(last_read / 2, 2 * _COARSEST_STEP))
    fits_better = ledger.measured and abs(smaller - expected) < abs(usage.context - expected) / 3
    # It is proven once the cache holds the last prompt in the size that it had if its figures overlapped.
    if (
        last_smaller
        and usage.cache_read > last_read
        and -_FRAMING <= last_smaller - usage.cache_read <= slack
    ):
        omitted = ledger.last_requests[0].omitted if plan.copy.conversation.mode == "active" else 0
        if not endpoint.overlaps and ledger.base + ledger.tokens[-1] - omitted > last_smaller:
            ledger.rewind(ledger.measured - 1)  # its messages are measured again with this request's
            ledger.forget_totals()
        endpoint.overlaps = True
    ledger.last_overlap = smaller if usage.overlap else 0, usage.cache_read
    # If the figures overlap, the uncached rest is this. A prompt that is cached whole leaves next to none.
    is_cached_whole = usage.cache_write and usage.uncached - usage.overlap <= _FRAMING
    if endpoint.overlaps or is_cached_whole or fits_better:
        return replace(usage, context=smaller, sent=smaller, uncached=usage.uncached - usage.overlap)
    return usage


def _cached_before(plan: Plan, ledger: Ledger, ours: LastRequest | None, omitted: int) -> cache.Cached:
    """What the request before this one left in the cache. `ours` is the last one that we had usage for."""
    previous, seen, cleared = ours, plan.copy.conversation.history.seen, _rows(plan, ledger)
    if plan.copy.gap:  # another worker has kept the cache warm, for all we know
        before = min(plan.cleared_before, cleared)
        then = max(0, omitted - ledger.savings(before, cleared)) if before else 0
        previous = LastRequest(plan.model, seen, plan.cleared_before, then, int(plan.at))
    elif ours and ours.length > plan.length:  # a later request's usage came first
        previous = ours._replace(length=seen, cleared=cleared, omitted=omitted)
    elif ours and not plan.server_edit:  # what its results held may have been a guess
        previous = ours._replace(omitted=ledger.savings(0, min(ours.cleared, len(ledger.history.excess) - 1)))
    if previous and plan.copy.drops_ending and plan.tariff.cache.matches_prefix:
        previous = previous._replace(length=plan.copy.request.turn_start)  # a result may precede the change
    if previous is None or not ledger.requests.lengths:
        return cache.Cached()
    expired = cache.has_expired(previous.at, plan.endpoint, plan.markers, plan.at)
    return cache.left_by(previous, ledger, expired=expired, was_missed=plan.copy.gap is not None)


def _surviving_read(
    plan: Plan, conversation: Conversation, cached: cache.Cached, tariff: Tariff, output: int
) -> int:
    ledger, place = conversation.ledger, plan.surviving_place
    read = cache.expected_read(ledger, cached, place, tariff)
    if not (read and place and conversation.fires.is_scheduled):
        return read
    # Tokens that no message explains may be the reasoning of the replies that follow the edit.
    unexplained = max(0, ledger.base - round(plan.copy.request.preamble.outer * DEFAULT_RATE))
    return max(0, read - min(unexplained, output * ledger.history.turns(place, plan.length)))


def _learn_of_the_cache(plan: Plan, answer: Answer, *, is_active: bool, is_overtaken: bool) -> None:
    """Learn whether the endpoint caches such a request's history, and what a fire leaves of it."""
    endpoint, cached, asks = plan.endpoint, answer.cached, plan.markers.may_be_cached
    is_fire = is_active and plan.cleared > cached.cleared
    if is_active:
        read = cached.pruned if plan.cleared == cached.cleared else answer.surviving_read
    else:
        read = cached.opening if answer.by_worker else cached.whole
    answer.first_pass = usage = _first_pass(answer, read)

    is_exact = plan.server_edit and not plan.copy.gap
    answer.is_edited = is_edited = (
        answer.omitted != cached.omitted if is_exact else plan.cleared != cached.cleared
    )
    is_unlike_others = _others_could_fire(plan, answer) and _fits_other_fires(plan, answer)
    answer.may_be_edited = answer.by_worker > 0 or (
        is_active and (is_edited or is_unlike_others or is_overtaken)
    )
    answer.is_in_doubt = is_unlike_others and not is_edited and _fits_a_pause_or_trim(plan, answer)

    if usage.cache_write:
        endpoint.writes_long = usage.long_cache_write * 2 > usage.cache_write
    # A first request may be all opening, and a hit on it is then the only sign of a cache.
    hit_opening = cached.pruned == cached.opening and usage.cache_read >= cached.opening * _HIT_SHARE > 0
    if not answer.may_be_edited and cached.was_hit(usage):
        endpoint.note_hit(asks, is_sure=True)
    elif _shows_a_cache(plan, answer) if answer.may_be_edited else hit_opening:
        endpoint.note_hit(asks, is_sure=False)
    elif _is_telling_miss(answer):
        endpoint.note_miss(asks)
    answer.is_cached = endpoint.caches(asks) and not cached.expired
    if answer.is_cached and is_fire and is_edited and not answer.by_worker:
        has_missed = usage.cache_read < answer.surviving_read * _HIT_SHARE
        endpoint.missed_fire_read = usage.cache_read if has_missed else None


def _others_could_fire(plan: Plan, answer: Answer) -> bool:
    """Whether a worker that knew this history's tokens could have found enough to clear."""
    if (config := plan.others_settings) is None or plan.cleared:
        return config is not None
    history = plan.copy.conversation.history
    rate = answer.size / max(1, history.sizes[-1] + plan.copy.request.preamble.outer)
    boundary = bisect_right(history.sizes, history.sizes[-1] - config.protected_tokens / rate)
    return history.excess[history.rows_before(boundary - 1)] * rate * (1 + SIZE_ERROR) >= config.min_savings


def _fits_other_fires(plan: Plan, answer: Answer) -> bool:
    """Whether a miss is as it might be if the worker before had cleared other results than this one."""
    usage, cached, tariff = answer.first_pass, answer.cached, answer.tariff
    if usage.cache_read:
        new = max(0, usage.context - cached.pruned)
        return usage.context - usage.cache_read > new * 1.5 + _COARSEST_STEP
    # No fire takes the instructions out of the cache, where they have an entry of their own.
    preamble = plan.copy.request.preamble
    has_entry = tariff.cache.matches_prefix or any(at <= preamble.messages for at in plan.markers.workers)
    return not (has_entry and tariff.caches(round(preamble.size * CAUTIOUS_RATE * _HIT_SHARE)))


def _fits_a_pause_or_trim(plan: Plan, answer: Answer) -> bool:
    """Whether a request answers a person, and read none of its history."""
    request = plan.copy.request
    answers_a_tool = any(map(request.form.results, request.messages[request.turn_end :]))
    return not answers_a_tool and answer.first_pass.cache_read <= answer.cached.opening + _COARSEST_STEP


def _first_pass(answer: Answer, documented_read: int) -> Usage:
    usage, tariff, size = answer.usage, answer.tariff, answer.size
    if not answer.assumes_cache and (usage.first_pass or usage.sent == usage.billed):
        return usage.first_pass or usage
    read = 0 if answer.cached.expired else min(documented_read, size)
    if not answer.assumes_cache:
        read = min(read, usage.cache_read)
    elif not tariff.caches(read):
        read = 0
    is_written = usage.cache_write or (answer.assumes_cache and tariff.write > 1 and tariff.caches(size))
    write = size - read if is_written else 0
    long_write = write * usage.long_cache_write // (usage.cache_write or 1)
    return replace(
        usage,
        context=size,
        sent=size,
        uncached=size - read - write,
        cache_read=read,
        cache_write=write,
        long_cache_write=long_write,
    )


def _shows_a_cache(plan: Plan, answer: Answer) -> bool:
    """Whether the usage of an edited request shows that its history is being cached."""
    usage = answer.first_pass
    if answer.tariff.cache.matches_prefix:
        return usage.cache_read > 0
    if plan.copy.drops_ending:  # what is written may end where no later request does
        return False
    return usage.cache_write > usage.uncached or usage.cache_read > answer.cached.opening + usage.uncached


def _is_telling_miss(answer: Answer) -> bool:
    usage, cached, kind, edited = answer.first_pass, answer.cached, answer.tariff.cache, answer.may_be_edited
    untouched = not usage.cache_read and not usage.cache_write
    if not kind.matches_prefix and not usage.cache_write and usage.uncached >= kind.least_cached:
        return untouched or edited or not cached.expired  # such a cache reports its writes
    if cached.expired:
        return False
    if untouched:
        return (answer.surviving_read if edited else cached.pruned) >= kind.least_cached
    return not edited and cached.pruned - cached.opening >= kind.least_cached
