"""Workers that know only HTTP, pruned by the callback that the proxy's config file names."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from otel_prune.testing import filler
from tests.hosts.litellm_proxy.conftest import CALLS, config
from tests.integrations.hosts import CLAUDE, CLEARED, FIRST_FIRE, fires, pages
from tests.tools import find_tool

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
FIRES_AT_FOURTH = ["no_candidates"] * 3 + ["fire"]


class Worker:
    """It makes up the model's turns itself, so that it need not parse three kinds of stream."""

    def __init__(self, proxy, opening, api="chat", model="claude", key="sk-alice", headers=None, **body):
        self.url, self.api = proxy.url + PATHS[api], api
        self.headers = {"authorization": f"Bearer {key}", **(headers or {})}
        self.body = {"model": model, **({"max_tokens": 99} if api == "messages" else {}), **body}
        self.history = [{"role": "user", "content": opening}]

    def run(self, calls):
        for _ in range(calls):
            body = {"input" if self.api == "responses" else "messages": self.history, **self.body}
            self.response = httpx.post(self.url, json=body, headers=self.headers, timeout=60)
            assert self.response.is_success, self.response.text
            self.history += self._turn(f"call_{len(self.history)}", filler(5000, len(self.history)))
        return self

    def _turn(self, id, page):
        if self.api == "responses":
            return [
                {"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"},
                {"type": "function_call_output", "call_id": id, "output": page},
            ]
        if self.api == "messages":
            return [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": id, "name": "read", "input": {}}],
                },
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": page}]},
            ]
        call = {"id": id, "type": "function", "function": {"name": "read", "arguments": "{}"}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id, "content": page},
        ]


@pytest.fixture
def opening(request):
    """One proxy serves every test, and each test is a conversation of its own."""
    return request.node.name


def are_new_to_us(proxy):
    """For each call: whether we had no usage for its history."""
    return [span["estimate_source"] in ("size", "no_data") for span in proxy.evaluations]


def assert_records_exactly(proxy):
    assert proxy.tokens("recorded") == sum(request.prompt_tokens for request in proxy.requests)


def test_a_node_worker_is_pruned_through_the_long_task(proxy):
    command = [find_tool("node"), Path(__file__).with_name("worker.mjs"), proxy.url, "sk-alice"]
    stored = subprocess.check_output(command, input=json.dumps(pages(CALLS)), text=True)

    assert json.loads(stored) == pages(CALLS)
    assert len(proxy.evaluations) == CALLS
    assert fires(proxy) == pytest.approx(list(range(FIRST_FIRE, CALLS + 1, 3)), abs=1)
    assert max(request.prompt_tokens for request in proxy.requests) < 15_000
    assert_records_exactly(proxy)
    names = ("gen_ai.conversation.id", "gen_ai.agent.name", "gen_ai.request.model")
    assert {tuple(map(span.get, names)) for span in proxy.evaluations} == {("book", "reader", CLAUDE)}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("model", ["gpt", "claude", "gemini"])
@pytest.mark.parametrize("api", PATHS)
def test_every_route_is_pruned_and_recorded(proxy, opening, api, model, stream):
    worker = Worker(proxy, opening, api, model, stream=stream).run(4)

    assert proxy.outcomes == FIRES_AT_FOURTH
    assert [CLEARED in request.content for request in proxy.requests] == [False, False, False, True]
    assert_records_exactly(proxy)
    if api == "chat" and stream:
        assert "prompt_tokens" not in worker.response.text  # it did not ask for usage


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_binding_claude_is_cleared_on_the_server(proxy, opening, api, stream):
    Worker(proxy, opening, api, "binding", stream=stream).run(4)
    last = proxy.requests[-1]
    assert (last.cleared_tool_uses, CLEARED in last.content) == (1, False)
    assert proxy.tokens("omitted") == last.cleared_tokens


@pytest.mark.parametrize("headers", [{}, {"x-litellm-session-id": "shared"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("api", PATHS)
def test_one_keys_state_never_serves_another(proxy, opening, api, headers):
    alice = Worker(proxy, opening, api, headers=headers).run(4)
    bob = Worker(proxy, opening, api, key="sk-bob", headers=headers)
    bob.history = list(alice.history)

    bob.run(1)
    alice.run(1)
    assert are_new_to_us(proxy)[-3:] == [False, True, False]


def test_a_caller_can_name_itself_in_the_body(proxy, opening):
    Worker(proxy, opening, metadata={"session_id": "poem", "agent_name": "critic"}).run(1)
    [span] = proxy.evaluations
    assert (span["gen_ai.conversation.id"], span["gen_ai.agent.name"]) == ("poem", "critic")


@pytest.mark.parametrize("api", PATHS)
def test_the_tenant_is_the_keys_team_whatever_the_caller_says(proxy, opening, api):
    claimed = {"user_api_key_team_alias": "critics"}
    for key in ("sk-alice", "sk-bob"):
        Worker(proxy, opening, api, key=key, metadata=claimed, litellm_metadata=claimed).run(1)
    assert [span.get("tenant") for span in proxy.evaluations] == [None, "poets"]


def test_a_trace_id_for_each_call_does_not_split_the_conversation(proxy, opening):
    worker = Worker(proxy, opening)
    for call in range(4):
        worker.headers["x-litellm-trace-id"] = f"trace-number-{call}"
        worker.run(1)
    assert proxy.outcomes == FIRES_AT_FOURTH


def test_a_caller_that_copies_anothers_metadata_still_has_its_own_state(proxy, opening):
    alice = Worker(proxy, opening).run(4)
    copied = {"user_api_key_hash": hashlib.sha256(b"sk-alice").hexdigest()}
    bob = Worker(proxy, opening, key="sk-bob", metadata=copied, litellm_metadata=copied)
    bob.history = list(alice.history)
    bob.run(1)
    assert are_new_to_us(proxy)[-2:] == [False, True]


def test_an_overflow_is_sent_again_shorter(proxy, opening):
    worker = Worker(proxy, opening)
    worker.history += worker._turn("short", filler(2000))  # too little for a fire
    worker.run(2)
    proxy.provider.fail(400, "prompt is too long: 12100 tokens > 11000 maximum")
    worker.run(1)
    assert [(r.status, CLEARED in r.content) for r in proxy.requests[2:]] == [(400, False), (200, True)]


def test_the_docs_name_this_callback():
    page = (Path(__file__).parents[3] / "docs/attach.md").read_text()
    shown = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert shown["litellm_settings"] == config("")["litellm_settings"]
