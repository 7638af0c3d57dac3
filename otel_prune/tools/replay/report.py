"""Everything that a replay found. It holds figures and names, and no message."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import nlargest

from otel_prune import PruneConfig
from otel_prune.tools.replay.assumptions import Assumptions
from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.misses import Misses
from otel_prune.tools.replay.problems import Problem
from otel_prune.tools.replay.prompts import Prompts
from otel_prune.tools.replay.sweep import SWEPT, Trial, cheapest
from otel_prune.tools.replay.timeline import Timeline

LARGEST_CHARTED = 100
LOSERS_CHARTED = 50


@dataclass(slots=True, eq=False)
class Replayed:
    """One conversation."""

    file: str
    thread: str
    part: int
    models: list[str]
    figures: Figures
    prompt_parts: Counter[str]
    misses: Misses
    timeline: Timeline | None = None


@dataclass(slots=True)
class ReplayReport:
    config: PruneConfig
    trials: list[Trial] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)
    """Where each setting came from."""
    conversations: list[Replayed] = field(default_factory=list)
    total: Figures = field(default_factory=Figures)
    assumptions: Assumptions = field(default_factory=Assumptions)
    tool_tokens: Counter[str] = field(default_factory=Counter)
    prompts: Prompts = field(default_factory=Prompts)
    misses: Misses = field(default_factory=Misses)
    problems: list[Problem] = field(default_factory=list)
    other_files: int = 0
    """JSON files in the folders that hold no agent run."""
    unread_files: int = 0
    """JSON files in the folders whose form replay does not read."""
    repeated_calls: int = 0
    midway_conversations: int = 0
    """Those whose first calls are not on record."""
    _charted: list[Replayed] = field(default_factory=list)

    def add(self, conversation: Replayed) -> None:
        self.conversations.append(conversation)
        self.total.absorb(conversation.figures)
        self.misses.absorb(conversation.misses)
        if conversation.timeline:
            self._charted.append(conversation)
            if len(self._charted) > 4 * (LARGEST_CHARTED + LOSERS_CHARTED):
                self.trim_charts()

    def trim_charts(self) -> None:
        """Keeps the timelines of the largest conversations, and of the worst priced and unpriced losers."""
        kept = set(nlargest(LARGEST_CHARTED, self._charted, key=lambda each: each.figures.tokens.unpruned))
        losers = [each for each in self._charted if each.figures.outcome == "loss"]
        for is_priced in (True, False):
            alike = (each for each in losers if bool(each.figures.usd) == is_priced)
            kept.update(nlargest(LOSERS_CHARTED, alike, key=lambda each: each.figures.cost.difference))
        for each in set(self._charted) - kept:
            each.timeline = None
        self._charted = [each for each in self._charted if each in kept]

    def absorb(self, other: "ReplayReport") -> None:
        for conversation in other.conversations:
            self.add(conversation)
        self.assumptions.absorb(other.assumptions)
        self.prompts.absorb(other.prompts)
        self.midway_conversations += other.midway_conversations
        self.tool_tokens.update(other.tool_tokens)

    @property
    def is_complete(self) -> bool:
        return bool(self.conversations) and not any(problem.is_error for problem in self.problems)

    def worst_first(self) -> list[Replayed]:
        """By dollars lost. One with no price comes between the priced losses and the priced savings."""

        def loss(conversation: Replayed) -> tuple[float, float]:
            figures = conversation.figures
            return (figures.usd.difference, 0) if figures.usd else (0, figures.units.difference)

        return sorted(self.conversations, key=loss, reverse=True)

    @property
    def best(self) -> Trial:
        """The cheapest measured settings that protect no less than the user's own."""
        return cheapest(self.trials, self.config, self.config.protected_tokens)

    def recommended(self) -> dict[str, int | str]:
        """`best` as manifest keys. Empty if it saves nothing."""
        names = SWEPT if self.best.figures.outcome == "saving" else ()
        return {f"prune_{name}": getattr(self.best.config, name) for name in names}
