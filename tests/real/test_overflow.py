"""Prompts that the server refuses as too long."""

import logging
import re
from contextlib import suppress

import pytest

from tests.real import checks, texts
from tests.real.agent import Agent
from tests.real.server import serve

WINDOW = 16_384


@pytest.fixture
def server():
    with serve(WINDOW) as server:
        yield server


def call_that_must_succeed(agent, *new_results):
    with suppress(agent.api.sdk.BadRequestError):
        return agent.call(*new_results)
    pytest.fail(f"the refusal of call {len(agent.calls) + 1} reached the caller\n{agent.report()}")


def assert_refused_once_and_right_since(agent):
    assert len(agent.refusals) == 1, f"expected one refusal in the whole task\n{agent.report()}"
    checks.assert_omitted_tokens_are_true(agent)
    checks.assert_every_fire_spared_the_tail(agent)


@pytest.mark.parametrize("policy", ["threshold", "payback"])
def test_133_tokens_too_long_with_4073_to_clear_is_cleared_and_resent(server, api, policy):
    agent = Agent(server, api, policy=policy)
    placeholder = len(server.tokenize("[read output cleared to save context]"))
    old = server.shorten(texts.logs(10_000, 0), 4073 + placeholder)
    agent.work([old, server.shorten(texts.logs(16_000, 1), 7000)])
    room = WINDOW - agent.size([*agent.results, ""])

    call = call_that_must_succeed(agent, server.shorten(texts.logs(16_000, 2), room + 133))

    assert agent.refusals[0]["n_prompt_tokens"] - WINDOW == pytest.approx(133, abs=5)
    assert call.omitted == pytest.approx(4073, abs=15), agent.report()
    call_that_must_succeed(agent, texts.logs(1000, 3))
    assert_refused_once_and_right_since(agent)


@pytest.mark.parametrize("text", [texts.records, texts.japanese], ids=["json", "japanese"])
def test_a_resumed_history_of_twice_the_window_fits_on_the_retry(server, api, text):
    agent, history = Agent(server, api, policy="threshold"), []
    while agent.size(history) < 2 * WINDOW:
        history.append(text(3000, len(history)))

    call_that_must_succeed(agent, *history)

    for seed in range(100, 103):
        call_that_must_succeed(agent, text(3000, seed))
    assert_refused_once_and_right_since(agent)


@pytest.mark.parametrize(
    ("settings", "older", "newest"),
    [
        pytest.param({}, 0, 40_000, id="nothing_to_clear"),
        pytest.param({}, 2, 40_000, id="too_little_to_clear"),
        pytest.param({"keep_tools": ["read"]}, 2, 30_000, id="all_kept"),
    ],
)
def test_what_cannot_fit_raises_the_servers_error_and_the_log_says_why(
    server, api, caplog, settings, older, newest
):
    agent = Agent(server, api, **settings).work([texts.logs(3000, seed) for seed in range(older)])
    caplog.clear()

    with pytest.raises(api.sdk.BadRequestError) as raised:
        agent.call(texts.logs(newest, older))

    assert raised.value.response.json()["error"] == agent.refusals[0]  # of the caller's own request
    assert agent.refusals[0]["type"] == "exceed_context_size_error"
    sizes = [refusal["n_prompt_tokens"] for refusal in agent.refusals]
    assert sizes == sorted(set(sizes), reverse=True), f"a retry was no shorter\n{agent.report()}"
    warnings = [
        message
        for logger, level, message in caplog.record_tuples
        if logger.startswith("otel_prune") and level >= logging.WARNING
    ]
    assert any(re.search(r"too long|\bfit\b|context window", warning) for warning in warnings), (
        f"no warning says that the prompt is too long: {warnings}\n{agent.report()}"
    )
    assert "finished request" not in "".join(warnings), "the log quotes a tool's result"
