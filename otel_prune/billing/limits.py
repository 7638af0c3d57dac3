"""The limit to the baseline: the largest prompt that a worker would send if nothing were pruned."""

from typing import NamedTuple

# Hosts commonly compact by here whatever the window, and GPT's input costs twice as much above it.
DEFAULT_LIMIT = 272_000


class Limit(NamedTuple):
    """The prompt size past which no saving is claimed."""

    tokens: int = DEFAULT_LIMIT
    is_known: bool = False  # a history must be shortened there, where the default only says that it may be


def limit_of(setting: int | None, *known: int | None) -> Limit:
    """The user's setting, or else the smallest of the known limits and the default."""
    if setting:
        return Limit(setting, True)
    smallest = min(filter(None, known), default=None)
    return Limit(smallest, True) if smallest and smallest <= DEFAULT_LIMIT else Limit()
