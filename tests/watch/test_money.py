"""Where the money goes: the range of a saving, cache misses, and the advice on them."""

from dataclasses import replace

import pytest
from rich.text import Text

from otel_prune import Pruner
from otel_prune.base import advice
from otel_prune.base.reports import CacheMiss, LongCache
from otel_prune.testing import ScriptedProvider
from otel_prune.tools.watch import screen
from tests.loops import Loop, reads_for_ever
from tests.telemetry.reports import FIRE, OUTCOME
from tests.watch.watching import Worker

CALL = replace(FIRE, task_group=None, refetch_count=0)
UNPRICED = {"pruned_cost": None, "unpruned_cost": None, "compacted_cost": None}


def outcome(call=CALL, **fields):
    return replace(OUTCOME, evaluation=call, **fields)


def shown(watch, *outcomes):
    """The summary's words once these are reported."""
    worker = Worker()
    for each in outcomes:
        worker.report(each)
    worker.send(watch.port)
    return " ".join(watch.summary().split())


def test_a_saving_is_a_range_where_compacting_would_have_made_it_less(watch):
    local = outcome(replace(CALL, model="local"), compacted_units=15_000, **UNPRICED)
    text = shown(watch, outcome(unpruned_cost=0.1, compacted_cost=0.05), local)
    assert " from -$0.01 -20% " in text
    assert " to $0.04 40% unpriced from 3.0k units 20% to 9.0k units 43% " in text
    assert "a host that compacts" in text


def test_ends_that_read_the_same_are_one_figure(watch):
    text = shown(watch, outcome(unpruned_cost=0.1, compacted_cost=0.0999))
    assert " 43% $0.04 40% " in text
    assert "from" not in text
    assert "compacts" not in text


def test_a_short_window_never_shows_one_end_of_a_range(watch):
    shown(watch, *(outcome(replace(CALL, agent=f"a{n}"), compacted_cost=0.08) for n in range(9)))
    for height in range(16, 34):
        lines = screen.live(watch.tally.seen(), Text("top"), [], 80, height)
        text = "\n".join(line.plain for line in lines)
        assert text.count("from $") == text.count("to $") > 0
        assert max(line.cell_len for line in lines) <= 80


def test_the_misses_of_a_real_client_are_those_on_the_providers_bill(watch):
    worker, provider = Worker(), ScriptedProvider(reads_for_ever)
    client = Pruner(**worker.providers).attach(provider.anthropic(), agent="unmarked")
    Loop("anthropic", client.messages.create, tokens=1500).run(6)
    worker.send(watch.port)

    [miss] = watch.figures()["active", "unmarked"].misses
    sent_before = sum(request.prompt_tokens for request in provider.requests[:-1])
    assert (miss.cause, miss.tokens) == ("not_cached", pytest.approx(sent_before, rel=0.02))
    assert miss.share == pytest.approx(0.9 * miss.tokens / sum(r.prompt_tokens for r in provider.requests))
    assert advice.CACHE_MISSES["not_cached"].do in watch.summary()


@pytest.mark.parametrize("cause", advice.CACHE_MISSES)
def test_each_cause_has_its_tokens_its_cost_and_its_advice(watch, cause):
    missed = outcome(cache_miss=CacheMiss(cause, 4000, 0.015, 3000))
    means, do = advice.CACHE_MISSES[cause]
    assert f"{cause} triage active 8.0k $0.03 25% {means} {do}" in shown(watch, missed, missed)


def test_misses_are_kept_apart_by_mode_and_price_and_share_their_advice(watch):
    text = shown(
        watch,
        outcome(cache_miss=CacheMiss("fire", 1000, 0.006, 900)),
        outcome(replace(CALL, mode="holdout"), cache_miss=CacheMiss("tools_changed", 9000, 0.021, 8100)),
        outcome(
            replace(CALL, model="local"), cache_miss=CacheMiss("tools_changed", 5000, None, 3000), **UNPRICED
        ),
    )
    assert (
        "tools_changed triage holdout 9.0k $0.02 20% tools_changed triage active 5.0k 3.0k units 25% "
        f"{' '.join(advice.CACHE_MISSES['tools_changed'])} fire triage active 1.0k $0.0060 10%"
    ) in text


@pytest.mark.parametrize(("added", "pays"), [(2999, True), (3000, False)])
def test_the_longer_cache_is_advised_only_where_it_would_pay(watch, added, pays):
    expired = outcome(cache_miss=CacheMiss("expired", 4000, 0.015, 3000), long_cache=LongCache(3000, 0))
    text = shown(watch, expired, outcome(long_cache=LongCache(0, added)))
    assert (advice.LONG_CACHE.do in text, advice.CACHE_MISSES["expired"].do in text) == (pays, not pays)


@pytest.mark.parametrize(
    ("call", "calls", "cost", "kinds"),
    [
        (CALL, 100, 0.12, ["active"]),
        (replace(CALL, mode="shadow"), 100, 0.12, ["shadow"]),
        (replace(CALL, refetch_count=1), 100, 0.12, ["refetches"]),
        (replace(CALL, mode="holdout"), 100, 0.12, []),
        (CALL, 10, 0.12, []),
        (CALL, 100, 0.107, []),
    ],
)
def test_a_lasting_loss_gets_the_tables_advice(watch, call, calls, cost, kinds):
    text = shown(watch, *[outcome(call, pruned_cost=cost)] * calls)
    assert [kind for kind, each in advice.LOSSES.items() if f"for triage. {' '.join(each)}" in text] == kinds
