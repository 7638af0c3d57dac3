"""Why a request missed the prompt cache, and what that cost. It goes by fingerprints, times and usage."""

from otel_prune.base.reports import CacheMiss, LongCache, MissCause
from otel_prune.billing.bill import Side, units_of
from otel_prune.core.cache import has_expired
from otel_prune.core.plan import Plan
from otel_prune.core.recording import Answer
from otel_prune.records.ledger import Ledger
from otel_prune.records.request import FINGERPRINT_BYTES
from otel_prune.records.steps import CAUTIOUS_RATE

# Less than this many tokens is no miss: a prefix cache hits in steps, and a marker may stand before the end.
_SLACK, _PREFIX_SLACK = 256, 1024
_SHORTEST_LIFETIME = 300  # in seconds. No prefix cache is promised for longer


def cache_miss(plan: Plan, answer: Answer, ledger: Ledger) -> CacheMiss | None:
    """The miss of the request as it was sent, if its usage shows one. New tokens are no miss."""
    copy, usage, tariff = plan.copy, answer.first_pass, answer.tariff
    is_compacted = copy.conversation.history.floor >= copy.request.turn_start  # or it is a first call
    if is_compacted or answer.assumes_cache or not answer.usage.sent or tariff.read >= 1:
        return None
    if not (answer.last or copy.predecessor or copy.gap or copy.request.turns_from(0)):
        return None  # its one turn may be the worker's own, as in "I have read the document"
    old, doubt = _sent_before(plan, answer, ledger)
    tokens = old - usage.cache_read
    if not tariff.caches(old) or tokens <= doubt + (_PREFIX_SLACK if tariff.cache.matches_prefix else _SLACK):
        return None
    cause = _cause(plan, answer)
    if not plan.endpoint.reports_cache and cause != "not_cached":
        return None
    paid, hit = (units_of(usage, Side(usage.context, read), tariff) for read in (usage.cache_read, old))
    return CacheMiss(cause, tokens, tariff.usd(paid - hit, usage.context), paid - hit)


def long_cache(plan: Plan, answer: Answer, miss: CacheMiss | None) -> LongCache | None:
    """What the longer-lived kind of entry would have changed, for a request that wrote the shorter kind."""
    usage, tariff, kind = answer.first_pass, answer.tariff, answer.tariff.cache
    if not usage.cache_write or usage.long_cache_write or kind.long_lifetime <= kind.lifetime:
        return None
    saved, written = 0.0, usage.cache_write
    if miss and miss.cause == "expired" and answer.last and plan.at - answer.last.at <= kind.long_lifetime:
        # A fire would have rewritten its part all the same.
        is_fire = plan.copy.conversation.mode == "active" and plan.cleared > answer.cached.cleared
        saved, written = (0.0, written) if is_fire else (miss.units, max(0, written - miss.tokens))
    return LongCache(saved, written * (tariff.long_write - tariff.write))


def _sent_before(plan: Plan, answer: Answer, ledger: Ledger) -> tuple[int, int]:
    """The tokens of this prompt that the request before it held too, and how far off that may be."""
    request, cached, size = plan.copy.request, answer.cached, answer.size
    is_followed = answer.last is not None and cached.whole > 0 and not plan.copy.changes_history
    seen = cached.length if is_followed else request.turn_start
    new = ledger.tokens_before(plan.length) - ledger.tokens_before(min(seen, plan.length))
    if is_followed:
        omitted = answer.omitted if plan.copy.conversation.mode == "active" else 0
        return min(size - new, cached.whole - omitted), 0
    if plan.copy.predecessor and not plan.copy.gap:  # such as a summary
        known, prints = plan.copy.predecessor.history.fingerprints, request.fingerprints
        old = {known[at : at + FINGERPRINT_BYTES] for at in range(0, len(known), FINGERPRINT_BYTES)}
        for index in range(seen):
            if prints[index * FINGERPRINT_BYTES : (index + 1) * FINGERPRINT_BYTES] not in old:
                new += ledger.tokens_before(index + 1) - ledger.tokens_before(index)
    # The new messages go by their size, and may be twice as dense. That matters only if much was read.
    old_size = request.preamble.outer + ledger.history.sizes[min(seen, ledger.history.length)]
    if plan.copy.conversation.mode == "active":
        old_size -= ledger.history.excess[min(plan.cleared, len(ledger.history.excess) - 1)]
    return size - new, new if answer.first_pass.cache_read > old_size * CAUTIOUS_RATE / 2 else 0


def _cause(plan: Plan, answer: Answer) -> MissCause:
    """The first of the causes that would each have been enough. An earlier one makes the later ones free."""
    last, endpoint, markers, kind = answer.last, plan.endpoint, plan.markers, answer.tariff.cache
    if not (kind.matches_prefix or answer.first_pass.cache_write or endpoint.caches(markers.may_be_cached)):
        return "not_cached"
    if last and last.model != plan.model and answer.cached.expired:
        return "model_changed"
    if last and answer.cached.expired and has_expired(last.at, endpoint, markers, plan.at):
        return "expired"
    if plan.copy.changes_history:  # a compaction often moves the instructions too
        return "history_changed"
    if before := answer.last_digests:
        digests = plan.copy.request.preamble.digests
        if digests != before:
            return "instructions_changed" if digests.tools == before.tools else "tools_changed"
    if answer.by_worker:
        return "history_changed"
    is_fire = plan.copy.conversation.mode == "active" and answer.is_edited
    if plan.copy.drops_ending and not (kind.matches_prefix or (is_fire and answer.is_cached)):
        return "history_changed"  # the marker was on what is gone
    if is_fire:
        return "fire"
    has_paused = last and kind.matches_prefix and plan.at - last.at > _SHORTEST_LIFETIME
    return "expired" if has_paused else "unknown"
