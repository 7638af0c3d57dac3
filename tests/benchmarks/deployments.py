"""A kind of work on a fleet of workers, run through a real SDK and billed from the provider's own records.

The plan of each conversation is drawn first, so a plain run and an attached one do the same work. Only
refetches and compactions by size depend on what is sent.
"""

import math
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from unittest import mock

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import Reply, ScriptedProvider, filler
from otel_prune.testing._provider import tokens
from tests.benchmarks.agent_runs import Run, Step
from tests.benchmarks.billing import Call, Model, history_type, text_of

LOG_START, LOG_BYTES_PER_TOKEN = "LOG ", 2.2
CALL_SECONDS = 5
PAUSE_SECONDS = 2 * 3600  # longer than any default cache lasts
SUMMARY_TOKENS, STEPS_AFTER_COMPACTING = 800, 4


@dataclass(frozen=True)
class Work:
    """What the people, the model and the host do. A pair is a range to draw from."""

    conversations: int = 1
    turns: tuple[int, int] = (1, 1)  # a person's messages in each
    rounds: tuple[int, int] = (40, 40)  # of tool calls, in each turn
    opening: int = 3000  # the tokens of the system prompt and the tools
    result: int = 1000  # the median result's tokens
    logs: float = 0  # the share of results that are dense text
    pauses: float = 0  # the chance that a person answers after the cache has expired
    refetches: float = 0  # the chance at each step that the model first asks for a cleared result again
    keeps_turns: int | None = None  # the host drops older ones
    summarises_after: int | None = None  # turns; the host then keeps a summary and the last of them
    compacts_at: int | None = None  # the prompt's tokens, as usage gives them


@dataclass(frozen=True)
class Deployment:
    model: Model
    work: Work
    workers: int = 1  # they share nothing
    stickiness: float = 0  # the chance that a call goes to the worker of the one before
    restarts_after: int | None = None  # calls of the fleet; every worker is then a new process
    seed: int = 0


class Result(NamedTuple):
    """Input costs in token units. The first two are the provider's bills, and the rest are our reports."""

    plain: float
    attached: float
    pruned: float
    unpruned: float
    compacted: float
    fires: int
    refetches: int
    compacts: bool  # whether the host would have, without us

    @property
    def cost(self):
        return self.attached / self.plain

    @property
    def overstated(self):
        """The reported saving less the true one, as a share of the plain bill.

        For a host that compacts, it is the low end of the range that must have been made.
        """
        reported = (self.compacted if self.compacts else self.unpruned) - self.pruned
        return reported / self.plain - (1 - self.cost)

    @property
    def understated(self):
        """The true saving less the high end of the reported one, as a share of the plain bill."""
        return 1 - self.cost - (self.unpruned - self.pruned) / self.plain


def compare(deployment):
    """Run a deployment plain and attached."""
    plain = _plain(deployment.model, deployment.work, deployment.seed)
    attached = _Trial(deployment, is_attached=True).run()
    outcomes = attached.outcomes
    return Result(
        plain=deployment.model.price(plain.calls),
        attached=deployment.model.price(attached.calls),
        pruned=sum(outcome.pruned_units for outcome in outcomes),
        unpruned=sum(outcome.unpruned_units for outcome in outcomes),
        compacted=sum(outcome.compacted_units for outcome in outcomes),
        fires=sum(outcome.evaluation.decision == "fire" for outcome in outcomes),
        refetches=len(attached.calls) - len(plain.calls),
        compacts=plain.compactions > 0,
    )


@cache
def _plain(model, work, seed):
    return _Trial(Deployment(model, work, seed=seed), is_attached=False).run()


def plan(work, seed):
    """The conversations of this work. They share their system prompt and their tool, as an agent's do."""
    dice = random.Random(f"plan {seed}")

    def text(least, most):
        return filler(dice.randint(least, most), dice.getrandbits(32))

    def result():
        size = min(15_000, max(30, round(dice.lognormvariate(math.log(work.result), 0.8))))
        if dice.random() < work.logs:
            size = round(size * LOG_BYTES_PER_TOKEN / tokens.BYTES_PER_TOKEN)
            return LOG_START + text(size, size)
        return text(size, size)

    def steps():
        for _ in range(dice.randint(*work.turns)):
            for _ in range(dice.randint(*work.rounds)):
                calls = [("read", {"input": text(8, 40)}) for _ in range(dice.choice((1,) * 9 + (2,)))]
                yield Step(Reply("", calls, text(10, 120)), [result() for _ in calls], None)
            yield Step(Reply(text(50, 300), (), text(10, 120)), [], text(10, 80))

    system, tools = filler(work.opening - 200, seed), {"read": filler(200)}
    return [Run(seed, system, tools, text(20, 200), list(steps())) for _ in range(work.conversations)]


class _Trial:
    """One run of a deployment, against an empty cache."""

    def __init__(self, deployment, is_attached):
        self.deployment, self.work, self.is_attached = deployment, deployment.work, is_attached
        self.form = history_type(deployment.model.name)
        self.calls, self.outcomes, self.compactions = [], [], 0
        self.now = time.time()
        self.people, self.balancer, self.whims = (random.Random(f"{n} {deployment.seed}") for n in range(3))
        self.workers, self.worker = {}, 0

    def run(self):
        self.provider = ScriptedProvider(lambda turn: self.form.scripted(self.step.reply))
        # It fails nothing. This is how a script can see the request that it answers.
        self.provider.fail(500, times=None, when=self._read_request)
        with self.form.connect(self.provider, max_retries=0) as self.client, self._clock_and_tokenizer():
            for conversation in plan(self.work, self.deployment.seed):
                self._converse(conversation)
        return self

    def on_evaluation(self, evaluation, duration):
        pass

    def on_outcome(self, outcome):
        self.outcomes.append(outcome)

    @contextmanager
    def _clock_and_tokenizer(self):
        """Give the Pruners the provider's clock, and have the provider count logs as dense text."""
        count = tokens.text_tokens

        def text_tokens(text):
            return math.ceil(len(text) / LOG_BYTES_PER_TOKEN) if text.startswith(LOG_START) else count(text)

        with mock.patch("time.time", lambda: self.now), mock.patch.object(tokens, "text_tokens", text_tokens):
            yield

    def _converse(self, conversation):
        self.history, self.held = self.form(conversation), []  # the steps that the history holds
        for step in conversation.steps:
            self._take(step, may_refetch=self.whims.random() < self.work.refetches)
            if self.step is not step:
                self._take(step, may_refetch=False)
            self._tidy()
            if step.user and self.people.random() < self.work.pauses:
                self._wait(PAUSE_SECONDS)

    def _take(self, step, may_refetch):
        self.step, self.may_refetch = step, may_refetch
        # `post` takes the path of `create` through the SDK and our hook, less its slow walk over the types.
        body = {"model": self.deployment.model.name, **self.history.body}
        response = self._next_worker().post(self.form.path, body=body, cast_to=self.form.response_type)
        self.calls += map(Call.of, self.provider.requests)
        self.provider.requests.clear()
        for use in self.form.tool_uses(response):
            use.id += f"_{len(self.calls)}"  # the provider numbers them by turn, so they repeat after a trim
        self.history.extend(response, self.step)
        self.held.append(self.step)
        self._wait(CALL_SECONDS)

    def _read_request(self, request):
        """Have the model ask again for a result that this request lacks, if it is minded to."""
        if not self.may_refetch:
            return
        asked = [pair for step in self.held for pair in zip(step.reply.calls, step.results, strict=True)]
        sent = [text_of(result) for result in self.form.results(request.body)]
        sent[: request.cleared_tool_uses] = [None] * request.cleared_tool_uses  # by Anthropic's server
        if lacking := [(call, result) for call, result in asked if result not in sent]:
            call, result = self.whims.choice(lacking)
            self.step = Step(Reply("", [call], "I need that again."), [result], None)

    def _next_worker(self):
        if not self.is_attached:
            return self.client
        deployment = self.deployment
        if deployment.restarts_after and len(self.calls) % deployment.restarts_after == 0:
            self.workers.clear()
        if self.balancer.random() >= deployment.stickiness:
            self.worker = self.balancer.randrange(deployment.workers)
        if self.worker not in self.workers:
            pruner = Pruner(PruneConfig(mode="active"), observers=[self])
            self.workers[self.worker] = pruner.attach(self.client)
        return self.workers[self.worker]

    def _tidy(self):
        """What the host does to its history between two calls."""
        work, held = self.work, self.held
        answers = [number for number, step in enumerate(held) if step.user]  # each ends a turn
        if work.compacts_at and sum(self.calls[-1]) >= work.compacts_at:
            self.compactions += 1
            self._shorten(STEPS_AFTER_COMPACTING, filler(SUMMARY_TOKENS, len(self.calls)))
        elif work.summarises_after and len(answers) >= work.summarises_after:
            self._shorten(len(held) - answers[-2] - 1, filler(SUMMARY_TOKENS, len(self.calls)))
        elif work.keeps_turns and len(answers) > work.keeps_turns:
            self._shorten(len(held) - answers[0] - 1, held[answers[0]].user)

    def _shorten(self, kept_steps, opening):
        self.history.shorten(kept_steps, opening)
        self.held = self.held[-kept_steps:]

    def _wait(self, seconds):
        self.now += seconds
        self.provider.advance(seconds)
