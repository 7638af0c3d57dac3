"""What must hold in any conversation, by the server's own count."""

from itertools import pairwise

from otel_prune import PruneConfig

LEAST_TAIL = 0.95 * PruneConfig().protected_tokens


def assert_omitted_tokens_are_true(agent):
    assert any(call.omitted for call in agent.calls), f"nothing was left out\n{agent.report()}"
    wrong = [
        f"call {call.number} reported {call.outcome.omitted_tokens} for {call.omitted}"
        for call in agent.calls
        if abs(call.outcome.omitted_tokens - call.omitted) > 0.05 * call.omitted
    ]
    assert not wrong, f"omitted tokens are over 5% out: {'; '.join(wrong)}\n{agent.report()}"


def assert_every_fire_spared_the_tail(agent):
    fires = [call for call in agent.calls if call.fired]
    assert fires, f"nothing fired\n{agent.report()}"
    short = [f"{call.tail} at call {call.number}" for call in fires if call.tail < LEAST_TAIL]
    assert not short, f"under {LEAST_TAIL:.0f} tokens were protected: {'; '.join(short)}\n{agent.report()}"


def assert_skips_read_the_whole_previous_prompt(agent):
    quiet = [
        (before, call) for before, call in pairwise(agent.calls) if call.outcome.evaluation.decision == "skip"
    ]
    assert any(call.omitted for _, call in quiet), f"no skip followed a fire\n{agent.report()}"
    missed = [
        f"{call.cached} of {before.prompt} at call {call.number}"
        for before, call in quiet
        if call.cached < before.prompt
    ]
    assert not missed, f"the cache held only {'; '.join(missed)}\n{agent.report()}"
