"""Input cost as a share of not pruning, on generated agent runs against the scripted provider.

Every bill comes from the provider's records, at its documented prices. The first part is by kind of work
(`cost_by_work.py`). The rest of this is about the second, beside other pruners, where no cache entry expires.

A peer's tuned setting is the cheapest of its grid on other seeds than those reported, among the settings
that protect about as much as we do: a median of 7,200 tokens or more after the newest result that a fire
clears. `--tune` prints the grids. Exits 1 when a target is missed.

On GPT-5.6 and 6.1 the worker sets no cache marker, so a peer's edit loses the system prompt's entry too. On
Claude the worker marks its system prompt. Sonnet 5 has GPT-5.6's prices, so it shows what that gives a peer.

Columns: the true cost; the cost that we reported; the dearest single run; the runs in which nothing was
cleared; and the tokens after the newest cleared result, over all fires. The peers keep no state in a worker,
so their figures hold for any number of workers. The provider counts 4 bytes as a token, so no text is denser
than that. Nothing here measures whether a task still succeeds.
"""

import argparse
import gc
import statistics
import sys
from typing import NamedTuple

from tests.benchmarks import cost_by_work
from tests.benchmarks.agent_runs import generate
from tests.benchmarks.billing import MODELS, Fleet, counts
from tests.benchmarks.cost_peers import PEERS, in_words, protected_by, schedule_of
from tests.benchmarks.cost_tuning import print_grids

SEEDS, TUNING_SEEDS = range(6), range(100, 108)
DEFAULT_MODELS = ("gpt-5.5", "gpt-5.6-sol", "claude-sonnet-5")  # the other two would add half as long again
ONE, SIXTEEN = "otel_prune, 1 worker", "otel_prune, 16 workers"

PROTECTED = 8000
FAIR_PROTECTION = 0.9 * PROTECTED
FLEET_EXTRA = 0.055
REPORTED_WITHIN = 0.03
DEAREST = {ONE: 1.13, SIXTEEN: 1.20}
# No peer may be cheaper, but for one known loss: on a prefix cache, `ClearToolResults` wins by about 0.02.
# It keeps a number of results, so at some fires it protects under half of what we do.
PEER_MAY_WIN_BY = {("gpt-5.5", "ClearToolResults, tuned"): 0.03}

# What `--tune` chose. Opus 5.5 has no entry, since it refuses every edit that a peer makes.
TUNED = {
    "gpt-5.5": {
        "ClearToolResults": {"max_tokens": 1, "keep_pairs": 10, "min_clear_tokens": 8000},
        "ToolOutputTrimmer": {"recent_turns": 2, "max_output_chars": 2000, "preview_chars": 0},
        "ContextEditingMiddleware": {"trigger": 40_000, "keep": 10, "clear_at_least": 16_000, "stages": 6},
    },
    "gpt-5.6-sol": {
        "ClearToolResults": {"max_tokens": 1, "keep_pairs": 12, "min_clear_tokens": 16_000},
        "ToolOutputTrimmer": {"recent_turns": 3, "max_output_chars": 8000, "preview_chars": 0},
        "ContextEditingMiddleware": {"trigger": 50_000, "keep": 10, "clear_at_least": 16_000},
    },
    "gpt-6.1-sol": {
        "ClearToolResults": {"max_tokens": 1, "keep_pairs": 9, "min_clear_tokens": 24_000},
        "ToolOutputTrimmer": {"recent_turns": 3, "max_output_chars": 8000, "preview_chars": 0},
        "ContextEditingMiddleware": {"trigger": 30_000, "keep": 10, "clear_at_least": 8000},
    },
}
TUNED["claude-sonnet-5"] = TUNED["gpt-5.6-sol"]


class Score(NamedTuple):
    cost: float
    dearest: float
    untouched: int  # runs in which nothing was cleared
    protected: list[int]  # at each fire
    reported: float | None = None


def score(model, runs, sent, protected):
    """The score of the provider's counts for each run."""
    whole = [counts(run, model) for run in runs]
    paid, unpruned = [*map(model.price, sent)], [*map(model.price, whole)]
    return Score(
        cost=sum(paid) / sum(unpruned),
        dearest=max(a / b for a, b in zip(paid, unpruned, strict=True)),
        untouched=sum(not fires for fires in protected),
        protected=[tokens for fires in protected for tokens in fires],
    )


def score_ours(model, runs, workers):
    fleet = Fleet(model, workers)
    sent, protected = zip(*map(fleet.serve, runs), strict=True)
    return score(model, runs, sent, protected)._replace(reported=fleet.pruned_cost / fleet.unpruned_cost)


def score_peer(model, runs, peer, settings):
    """A peer's score, or None if the provider refuses its edits."""
    sent, protected = [], []
    for run in runs:
        schedule = schedule_of(peer, settings, run)
        if (calls := counts(run, model, schedule)) is None:
            return None
        sent.append(calls)
        protected.append(protected_by(schedule, run))
    return score(model, runs, sent, protected)


def missed_targets(model, scores):
    """What one model's scores miss, in words."""
    one = scores[ONE]
    for name in (ONE, SIXTEEN):
        ours = scores[name]
        if ours.cost >= 1:
            yield f"{name} saves nothing"
        if ours.dearest > DEAREST[name]:
            yield f"{name} has a run dearer than {DEAREST[name]}"
        if abs(ours.reported - ours.cost) > REPORTED_WITHIN:
            yield f"{name} reports a cost more than {REPORTED_WITHIN} from the true one"
        if min(ours.protected, default=PROTECTED) < FAIR_PROTECTION:
            yield f"{name} protects under {FAIR_PROTECTION:,.0f} tokens"
    if scores[SIXTEEN].cost > one.cost + FLEET_EXTRA:
        yield f"{SIXTEEN} adds more than {FLEET_EXTRA}"
    for name, lead in cheaper_peers(scores).items():
        if lead > PEER_MAY_WIN_BY.get((model.name, name), 0):
            yield f"{name} is cheaper by {lead:.3f}"


def cheaper_peers(scores):
    """By how much each peer that beats one worker of ours does so."""
    peers = {name: peer for name, peer in scores.items() if peer and name not in (ONE, SIXTEEN)}
    return {name: lead for name, peer in peers.items() if (lead := scores[ONE].cost - peer.cost) > 0}


def print_heading(model):
    title = f"{model.name}: read {model.read}, write {model.write}"
    print(f"\n{title:44}  cost reported dearest  untouched  protects: least median")


def print_row(name, scored, note=""):
    if scored is None:
        print(f"  {name:41} refused: signed thinking follows the edited result", flush=True)
        return
    reported = "" if scored.reported is None else f"{scored.reported:.3f}"
    tails = scored.protected or [0]
    print(
        f"  {name:41} {scored.cost:6.3f} {reported:>8} {scored.dearest:7.2f} {scored.untouched:10}"
        f" {min(tails):16,} {statistics.median(tails):6,.0f}  {note}".rstrip(),
        flush=True,
    )


def measure(model, runs):
    """Print one model's table, and return its scores."""
    print_heading(model)
    scores = {}
    for name, workers in ((ONE, 1), (SIXTEEN, 16)):
        scores[name] = score_ours(model, runs, workers)
        print_row(name, scores[name])
    for peer in PEERS:
        choices = {"defaults": PEERS[peer].defaults, "tuned": TUNED.get(model.name, {}).get(peer)}
        for label, settings in choices.items():
            if settings is not None:
                name = f"{peer}, {label}"
                scores[name] = score_peer(model, runs, peer, settings)
                print_row(name, scores[name], in_words(settings))
    for name, lead in cheaper_peers(scores).items():
        print(f"  Cheaper than otel_prune, by {lead:.3f}: {name}")
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", choices=MODELS, action="append", help="in place of the default three; repeatable"
    )
    parser.add_argument("--tune", action="store_true", help="rank the peers' grids on the tuning seeds")
    parser.add_argument("--only", choices=("peers", "work"), help="one of the two parts")
    options = parser.parse_args()
    models = [MODELS[name] for name in options.model or (MODELS if options.tune else DEFAULT_MODELS)]
    runs = [generate(seed) for seed in (TUNING_SEEDS if options.tune else SEEDS)]
    gc.freeze()  # or the collector walks three frameworks' modules again and again
    print("Input cost as a share of not pruning")
    if options.tune:
        return print_grids(models, runs, FAIR_PROTECTION)
    missed = cost_by_work.measure() if options.only != "peers" else []
    if options.only != "work":
        print(f"\nBeside other pruners: {len(runs)} runs, {sum(len(run.steps) for run in runs)} calls")
        missed += (f"{m.name}: {miss}" for m in models for miss in missed_targets(m, measure(m, runs)))
    print("\nMissed:\n  " + "\n  ".join(missed) if missed else "\nAll cost targets met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
