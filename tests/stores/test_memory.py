import time

import pytest

from otel_prune import Pruner
from otel_prune.stores import memory
from otel_prune.testing import filler
from tests.histories import Worker, chat_round, say


def store_of(pruner):
    return pruner._pipeline._directory._memory


def test_state_is_bounded_in_count_and_idle_time(monkeypatch):
    monkeypatch.setattr(memory, "MAX_CONVERSATIONS", 50)
    store = store_of(pruner := Pruner())
    for number in range(300):
        Worker(pruner.session(), opening=filler(5, number) + str(number)).run(10, 10)
    assert len(store._entries) == 50
    assert len(store._by_prefix) <= 50 * 6
    later = time.monotonic() + memory.MAX_IDLE_SECONDS + 1
    monkeypatch.setattr(memory.time, "monotonic", lambda: later)
    Worker(pruner.session()).call()
    assert (len(store._entries), len(store._by_prefix)) == (1, 1)


def test_a_sliding_window_is_bounded_in_size(monkeypatch):
    monkeypatch.setattr(memory, "MAX_MESSAGES_SEEN_ONCE", 500)
    store = store_of(pruner := Pruner())
    rounds = [message for number in range(100) for message in chat_round(f"call_{number}", "output")]
    for start in range(0, 100, 2):
        Worker(pruner.session()).call([say("user", "Go."), *rounds[start : start + 100]])
    assert sum(entry.conversation.history.length for entry in store._entries.values()) <= 500


@pytest.mark.parametrize("rounds", [0, 1], ids=["one-shot calls", "short tasks"])
def test_a_crowd_does_not_push_out_an_agent_with_clears(monkeypatch, rounds):
    monkeypatch.setattr(memory, "MAX_CONVERSATIONS", 50)
    agent = Worker((pruner := Pruner()).session())
    agent.run(5000, 5000, 5000)
    for number in range(200):
        Worker(pruner.session(), opening=f"Classify {number}.").run(*[10] * rounds)
    assert agent.run(10).evaluation.omitted_tokens > 4900
