"""Will it pay? Input cost as a share of not pruning, for each kind of work, with default settings.

Every bill is from the provider's own records. Sixteen workers share nothing, and take calls at random.
"""

from typing import NamedTuple

from tests.benchmarks.billing import MODELS
from tests.benchmarks.deployments import Deployment, Work, compare

COLUMNS = {  # a model and its workers
    "GPT-5.5": ("gpt-5.5", 1),
    "GPT-5.6": ("gpt-5.6-sol", 1),
    "Sonnet 5": ("claude-sonnet-5", 1),
    "Opus 5.5": ("claude-opus-5-5", 1),
    "GPT-5.6, 16 workers": ("gpt-5.6-sol", 16),
}
NO_LOSS = 1.01
# No worker knows when a summary will end a history, so two such chats cost from 0.97 to 1.04, by the seed.
EVEN_ODDS = 1.05
MAY_OVERSTATE = 0.03


class Kind(NamedTuple):
    work: Work
    at_most: float  # in any column


CHAT = {"rounds": (1, 3), "result": 1500}
KINDS = {
    "long tasks": Kind(Work(conversations=2, rounds=(60, 80)), 0.85),
    "short tasks": Kind(Work(conversations=12, rounds=(4, 18)), NO_LOSS),
    "short chats": Kind(Work(conversations=10, turns=(2, 6), **CHAT), NO_LOSS),
    "long chats": Kind(Work(conversations=2, turns=(22, 28), **CHAT), 0.85),
    "long chats with pauses": Kind(Work(conversations=2, turns=(22, 28), pauses=0.3, **CHAT), 0.85),
    "a host that trims": Kind(Work(conversations=2, turns=(22, 28), keeps_turns=7, **CHAT), NO_LOSS),
    "a host that summarises": Kind(
        Work(conversations=2, turns=(22, 28), summarises_after=6, **CHAT), EVEN_ODDS
    ),
    "a host that compacts": Kind(Work(rounds=(140, 140), compacts_at=100_000), 0.85),
}


def missed_targets(kind, result):
    if result.cost > kind.at_most:
        yield f"costs {result.cost:.3f}, which is over {kind.at_most}"
    if result.overstated > MAY_OVERSTATE:
        yield f"overstates its saving by {result.overstated:.3f}"


def measure():
    """Print the table, and return the missed targets in words."""
    print(f"\n{'By kind of work':26}at most", *COLUMNS, sep="  ")
    missed = []
    for name, kind in KINDS.items():
        cells = []
        for column, (model, workers) in COLUMNS.items():
            result = compare(Deployment(MODELS[model], kind.work, workers))
            cells.append(f"{result.cost:{len(column)}.2f}")
            missed += (f"{name} on {column}: {miss}" for miss in missed_targets(kind, result))
        print(f"  {name:24}{kind.at_most:7.2f}", *cells, sep="  ", flush=True)
    return missed
