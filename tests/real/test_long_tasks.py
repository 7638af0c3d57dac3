"""Tasks that fit the window. Each is run once for each API, and then judged by every test."""

import pytest

from tests.real import checks, texts
from tests.real.agent import Agent
from tests.real.server import serve


def mixed(server, api):
    return Agent(server, api, policy="threshold").work(texts.mixed(14))


def logs_then_python(server, api):
    """The logs teach a rate of tokens a byte that makes the Python look twice its size."""
    logs = [texts.logs(5200, seed) for seed in range(5)]
    return Agent(server, api, policy="threshold").work(
        [*logs, texts.python(12_000, 0), texts.python(2000, 1), texts.python(2000, 2)]
    )


def resumed_and_streamed(server, api):
    """No usage has shown the size of any one of the first results."""
    agent = Agent(server, api, stream=True, policy="threshold")
    pages = [texts.japanese(4500, seed) for seed in range(12)]
    agent.results = pages[:9]
    return agent.work([*pages[9:], texts.records(3000, 0), texts.python(1000, 0), texts.logs(1000, 0)])


@pytest.fixture(scope="module", params=[mixed, logs_then_python, resumed_and_streamed])
def agent(request, api):
    with serve(40_960) as server:
        return request.param(server, api)


def test_outcomes_have_the_servers_prompt_and_cache_figures(agent):
    reported = [(call.outcome.prompt_tokens, call.outcome.cache_read_tokens) for call in agent.calls]
    assert reported == [(call.prompt, call.cached) for call in agent.calls]


def test_omitted_tokens_are_within_5_percent(agent):
    checks.assert_omitted_tokens_are_true(agent)


def test_the_tail_is_95_percent_of_the_budget_at_every_fire(agent):
    checks.assert_every_fire_spared_the_tail(agent)


def test_between_fires_the_cache_holds_the_whole_previous_prompt(agent):
    checks.assert_skips_read_the_whole_previous_prompt(agent)
