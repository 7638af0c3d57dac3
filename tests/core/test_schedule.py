"""Workers that have not seen all of a conversation's calls agree on what to send."""

import copy
import json
import random
import time
from itertools import pairwise

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import ScriptedProvider, filler
from tests.conftest import Telemetry
from tests.histories import ROUNDS, Worker, changed, chat_round, count_tokens, say
from tests.loops import Loop, reads_for_ever

MARKER = {"type": "ephemeral"}
SET_UPS = [
    ("chat", "gpt-5.5"),
    ("chat", "gpt-5.6-sol"),
    ("responses", "gpt-6.1-sol"),
    ("anthropic", "claude-sonnet-5"),
    ("anthropic", "claude-opus-5-5"),
]
SMALL = {"protected_tokens": 600, "min_savings": 300}


class Wire:
    """An attached client whose server counts so many bytes a token, and keeps the last request."""

    def __init__(self, api, model, bytes_a_token, **settings):
        self.api, self.model, self.bytes_a_token, self.decisions = api, model, bytes_a_token, []
        provider = ScriptedProvider([])
        plain = provider.anthropic() if api == "anthropic" else provider.openai()
        client = Pruner(PruneConfig(**settings), observers=[self]).attach(
            plain.with_options(http_client=httpx2.Client(transport=httpx2.MockTransport(self.answer)))
        )
        resource = {"chat": lambda: client.chat.completions, "responses": lambda: client.responses}
        self.create = resource.get(api, lambda: client.messages)().create
        self.send([say("user", "Say hello.")])

    def answer(self, request):
        self.sent = request.content
        tokens = round(len(request.content) / self.bytes_a_token)
        usage = {"input_tokens": tokens, "output_tokens": 9, "cache_read_input_tokens": 0}
        return httpx2.Response(200, json={"model": self.model, "content": [], "usage": usage})

    def send(self, history):
        request = {"input" if self.api == "responses" else "messages": history}
        if self.api == "anthropic":
            request |= {"max_tokens": 9, "cache_control": MARKER}
        self.create(model=self.model, **request)
        return self.sent

    def on_evaluation(self, evaluation, duration):
        self.decisions.append(evaluation.decision)

    def on_outcome(self, outcome):
        pass


def histories_of(form, steps, reminds=False):
    """The history at each call. A reminder follows the newest message, and is gone at the next call."""
    history, histories = [say("user", "Fix the bug.", form)], []
    for number, (kind, tokens) in enumerate(steps):
        if kind == "chat":
            history += [say("assistant", filler(tokens, number), form), say("user", "Go on.", form)]
        elif kind == "refusal":
            history += ROUNDS[form](f"c{number}", "The user rejected this call. " * 20, "bash")
        else:
            history += ROUNDS[form](f"c{number}", filler(tokens, number), kind)
        reminder = [say("user", filler(tokens // 2, -number), form)] if reminds else []
        histories.append(history + reminder)
    return histories


def cleared_in(sent):
    """The results that a request leaves out, or that it has Anthropic's server leave out."""
    body = json.loads(sent)
    if edits := body.get("context_management", {}).get("edits"):
        blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
        names = {block["id"]: block["name"] for block in blocks if block["type"] == "tool_use"}
        uses = [
            block["tool_use_id"]
            for block in blocks
            if block["type"] == "tool_result"
            and len(block["content"]) > 46
            and names[block["tool_use_id"]] not in edits[0].get("exclude_tools", ())
        ]
        return uses[: len(uses) - edits[0]["keep"]["value"]]
    messages = body.get("messages") or body["input"]
    return [index for index, message in enumerate(messages) if "output cleared" in json.dumps(message)]


def marked_in(sent):
    body = json.loads(sent)
    texts = map(json.dumps, body.get("messages") or body["input"])
    return [index for index, text in enumerate(texts) if "cache_control" in text or "breakpoint" in text]


STEP = st.tuples(
    st.sampled_from(["read"] * 6 + ["bash"] * 4 + ["chat", "ask_user", "refusal"]),
    st.sampled_from([5, 70, 90, 150, 400, 900]),
)


@settings(max_examples=25)
@given(
    set_up=st.sampled_from(SET_UPS),
    policy=st.sampled_from(["auto", "auto", "threshold", "payback"]),
    steps=st.lists(STEP, min_size=12, max_size=24),
    reminds=st.booleans(),
    dice=st.randoms(use_true_random=False),
)
def test_workers_with_different_pasts_send_the_same_bytes_and_each_request_extends_the_last(
    set_up, policy, steps, reminds, dice
):
    (api, model), options = set_up, SMALL | {"policy": policy}
    histories = histories_of(api, [("read", 200), *steps], reminds)[1:]
    steady, patchy = Wire(api, model, 2, **options), Wire(api, model, 6, **options)
    # The second has seen the task's start, and a branch that went another way.
    for history in histories_of(api, [("read", 200), ("read", 777), ("bash", 555)])[: dice.randrange(4)]:
        patchy.send(history)

    requests = [steady.send(history) for history in histories]
    for call in sorted(dice.sample(range(2, len(histories)), 5)):
        assert patchy.send(copy.deepcopy(histories[call])) == requests[call]
        assert patchy.decisions[-1] == steady.decisions[call + 1]
    for (before, request), decision in zip(pairwise(requests), steady.decisions[2:], strict=True):
        old, new = cleared_in(before), cleared_in(request)
        assert new[: len(old)] == old
        assert (new != old) == (decision == "fire")
        assert decision == "fire" or marked_in(request) == marked_in(before)


PINNED = [
    ("read" if n % 3 else "bash", tokens) for n, tokens in enumerate([900, 5200, 60, 2400, 300, 7100] * 5)
]


@pytest.mark.parametrize(
    ("api", "model", "policy", "fires", "markers"),
    [
        (
            "chat",
            "gpt-5.5",
            "threshold",
            {7: 2, 11: 5, 13: 7, 17: 10, 19: 12, 23: 15, 25: 17, 29: 20, 31: 22},
            [],
        ),
        ("chat", "gpt-5.6-sol", "auto", {13: 7, 19: 12, 25: 17, 31: 22}, [42, 54]),
        ("responses", "gpt-6.1-sol", "payback", {13: 7, 25: 17}, [18, 42]),
        ("anthropic", "claude-sonnet-5", "auto", {13: 7, 19: 12, 25: 17, 31: 22}, [43, 55]),
        ("anthropic", "claude-opus-5-5", "auto", {13: 8, 25: 20}, [17, 41]),
    ],
)
def test_the_schedule_is_pinned(api, model, policy, fires, markers):
    """To change it is to cost every running conversation a cache miss. Each fire: call, results cleared."""
    worker = Wire(api, model, 4, policy=policy, store="none")
    requests = [worker.send(history) for history in histories_of(api, PINNED)]
    fired = [call for call, decision in enumerate(worker.decisions[1:]) if decision == "fire"]
    assert {call + 2: len(cleared_in(requests[call])) for call in fired} == fires
    assert marked_in(requests[-1]) == markers


def test_the_clock_does_not_enter(monkeypatch):
    """DeepSeek's prices change with the hour, and a cache that one worker saw expire may be warm."""
    histories, now = histories_of("chat", PINNED[:24])[1:], time.time()
    sent = []
    for pause in (0, 7 * 3600):
        worker = Wire("chat", "deepseek-v4-flash", 4)
        for call, history in enumerate(histories):
            monkeypatch.setattr(time, "time", lambda at=now + call * pause: at)
            worker.send(history)
        sent.append((worker.sent, worker.decisions))
    assert sent[0] == sent[1]


def warmed(**settings):
    pruner = Pruner(PruneConfig(**settings))
    Worker(pruner.session(), opening="Say hello.").call()
    return pruner


@pytest.mark.parametrize("form", ROUNDS)
@pytest.mark.parametrize("mode", ["active", "shadow"])
def test_a_worker_that_has_had_usage_prunes_a_history_at_first_sight(form, mode):
    history = histories_of(form, [("read", 5000)] * 70)[-1]
    request = warmed(mode=mode).session().prepare(history, model="gpt-5.5")
    assert request.evaluation.estimate_source == "size"
    assert request.evaluation.omitted_tokens > 300_000
    assert (count_tokens(request.messages) < 50_000) == (mode == "active")


def test_a_session_that_has_had_no_usage_sends_it_whole_and_reports_the_next_call_as_a_fire():
    task = Worker(Pruner().session(), model="gpt-5.5")
    task.history = histories_of("chat", [("read", 5000)] * 12)[-1]
    assert (task.call().evaluation.estimate_source, task.cleared) == ("no_data", [])
    evaluation = task.run(10).evaluation
    assert (evaluation.decision, evaluation.candidate_count) == ("fire", len(task.cleared))
    assert task.call().evaluation.decision == "skip"


def test_workers_that_keep_nothing_prune_from_their_first_call(caplog):
    histories = histories_of("chat", [("read", 5000)] * 12)
    fresh = [Pruner(PruneConfig(store="none")).session().prepare(history) for history in histories]
    lasting = Pruner(PruneConfig(store="none")).session()
    assert [request.messages for request in fresh] == [lasting.prepare(h).messages for h in histories]
    assert [request.evaluation.decision for request in fresh[:3]] == ["skip", "skip", "fire"]
    assert not caplog.records


def test_a_host_that_strips_old_reasoning_does_not_set_workers_apart():
    histories, early = histories_of("chat", [("read", 1000)] * 40), warmed().session()
    for history in histories[2:-2:2]:
        thinking = [{**m, "reasoning_content": filler(3000)} if "tool_calls" in m else m for m in history]
        early.prepare(thinking, model="gpt-5.5")
    late = warmed().session()
    assert (
        early.prepare(histories[-1], model="gpt-5.5").messages
        == late.prepare(histories[-1], model="gpt-5.5").messages
    )


def test_a_new_task_that_opens_like_a_resumed_one_is_followed():
    pruner = warmed()
    pruner.session().prepare(histories_of("chat", [("read", 3000)] * 9)[-1])
    task = Worker(pruner.session())
    assert task.run(4000, 4000, 4000).evaluation.estimate_source == "interpolated"


def test_the_users_estimators_decide_the_schedule_too():
    def dense(messages, index):
        return 4 * count_tokens(messages[:index])

    history = histories_of("chat", [("read", 1000)] * 12)[-1]
    config = PruneConfig(store="none", policy="threshold", min_savings=0)
    request = Pruner(config, token_estimator=dense).session().prepare(history)
    assert (len(changed(history, request.messages)), request.evaluation.estimate_source) == (10, "custom")


@pytest.mark.parametrize("kind", ["tool_search_output", "program", "program_output", "mcp_list_tools"])
def test_what_a_hosted_tool_adds_to_a_reply_is_no_missed_call(kind):
    task = Worker(Pruner().session(), "responses")
    task.call()
    for number in range(4):
        task.history += [{"type": "reasoning", "id": f"r{number}"}, {"type": kind, "id": f"h{number}"}]
        evaluation = task.run(5000).evaluation
        assert (evaluation.missed_calls, evaluation.estimate_source) == (0, "interpolated")


def bill(provider):
    return sum(
        r.prompt_tokens - 0.9 * r.cache_read_tokens + 0.25 * r.cache_write_tokens for r in provider.requests
    )


@pytest.mark.parametrize(("model", "workers"), [("gpt-5.5", 8), ("gpt-5.6-sol", 8), ("gpt-5.6-sol", 1)])
def test_a_fleet_that_shares_nothing_saves_money_and_reports_it_truly(model, workers, caplog):
    paid, reported = {}, {}
    for mode in ("shadow", "active"):
        telemetry, provider, choose = Telemetry(), ScriptedProvider(reads_for_ever), random.Random(1).choice
        pruners = [telemetry.pruner(mode=mode) for _ in range(workers)]
        for pruner in pruners:
            pruner.session().prepare(chat_round("errand", "ok")).record({"prompt_tokens": 9})
        creates = [pruner.attach(provider.openai()).chat.completions.create for pruner in pruners]

        def send(choose=choose, creates=creates, **request):
            return choose(creates)(**request)

        Loop("chat", send, opening=filler(2000), tokens=2500, model=model).run(24 if workers == 1 else 40)
        paid[mode] = bill(provider)
        pruned, unpruned = (telemetry.total("prune.cost", scenario=name) for name in ("pruned", "unpruned"))
        reported[mode] = pruned / unpruned
    share = paid["active"] / paid["shadow"]
    assert share < (1 if workers == 1 else 0.85)
    assert reported == pytest.approx({"shadow": share, "active": share}, abs=0.03)
    assert (telemetry.total("prune.missed_calls") > 0) == (workers > 1)
    assert not caplog.records


def test_a_failing_estimator_brings_no_cleared_result_back(caplog):
    def savings(messages, indexes):
        if 16 in indexes:
            raise RuntimeError("the tokenizer is down")
        return 5000 * len(indexes)

    session = Pruner(PruneConfig(store="none", policy="threshold"), savings_estimator=savings).session()
    before, history = histories_of("chat", [("read", 5000)] * 10)[-2:]
    cleared, request = changed(before, session.prepare(before).messages), session.prepare(history)
    assert changed(history, request.messages) == cleared != []
    assert request.evaluation.reason == "error"
    assert ["an estimator" in message for message in caplog.messages] == [True]


def test_a_marker_that_moves_off_the_opening_does_not_set_workers_apart():
    """The host marks the person's last message, and leaves no slot for a marker of ours."""

    def marked(history):
        people = [index for index, message in enumerate(history) if isinstance(message["content"], str)]
        block = {"type": "text", "text": history[people[-1]]["content"], "cache_control": MARKER}
        return [say("user", [block]) if index == people[-1] else m for index, m in enumerate(history)]

    histories = histories_of("anthropic", [("read", 400)] * 30 + [("chat", 5), ("read", 400)])[1:]
    opening = say("user", filler(30_000))
    histories = [marked([opening, *history[1:]]) for history in histories]
    steady, late = (Wire("anthropic", "claude-sonnet-5", 4, **SMALL, cache_markers=False) for _ in range(2))
    assert [steady.send(history) for history in histories][-1] == late.send(histories[-1])


def test_a_prefill_is_no_call():
    histories = histories_of("chat", [("read", 5000)] * 3)
    prefilled = [*histories[1], say("assistant", filler(9000))]
    session = Pruner(PruneConfig(store="none", policy="threshold")).session()
    assert session.prepare(prefilled).messages == prefilled


def test_a_call_that_gains_a_result_is_decided_again():
    calls = [*chat_round("a", filler(5000, 1)), *chat_round("b", filler(5000, 2))]
    last, extra = chat_round("c", filler(200, 3)), chat_round("d", filler(5000, 4))
    last[0]["tool_calls"] += extra[0]["tool_calls"]
    history = [say("user", "Fix the bug."), *calls, *last]
    early, late = (Pruner(PruneConfig(store="none", policy="threshold")).session() for _ in range(2))
    assert early.prepare(history).messages == history
    grown = [*history, extra[1]]
    assert early.prepare(grown).messages == late.prepare(grown).messages != grown


def test_a_request_that_ends_with_a_system_message_keeps_our_markers():
    history, worker = histories_of("chat", PINNED)[-1], Wire("chat", "gpt-5.6-sol", 4, store="none")
    assert (
        marked_in(worker.send([*history, say("system", "Be brief.")]))
        == marked_in(worker.send(history))
        != []
    )


@pytest.mark.parametrize(("api", "model"), SET_UPS)
def test_an_attached_client_prunes_from_its_processs_first_call(api, model):
    history, provider = histories_of(api, PINNED)[-1], ScriptedProvider(reads_for_ever)
    client = Pruner().attach(provider.anthropic() if api == "anthropic" else provider.openai())
    if api == "anthropic":
        client.messages.create(model=model, max_tokens=9, cache_control=MARKER, messages=history)
    else:
        create = (client.chat.completions if api == "chat" else client.responses).create
        create(model=model, **{"messages" if api == "chat" else "input": history})
    assert cleared_in(provider.requests[0].content) == cleared_in(Wire(api, model, 4).send(history)) != []


def test_an_attached_client_prunes_although_no_usage_ever_comes():
    sent = []

    def answer(request):
        sent.append(request.content)
        return httpx2.Response(200, json={"choices": [{"message": {"content": "Hi."}}]})

    plain = ScriptedProvider([]).openai(http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    create = Pruner().attach(plain).chat.completions.create
    for history in [[say("user", "Fix the bug.")], *histories_of("chat", [("read", 5000)] * 3)]:
        create(model="gpt-5.5", messages=history)
    assert [len(cleared_in(content)) for content in sent] == [0, 0, 0, 1]


@pytest.mark.parametrize("opening", [[{"type": "reasoning", "id": "r"}], []], ids=["reasoning", "bare"])
def test_parallel_calls_that_are_listed_beside_their_results_are_all_unread(opening):
    history = histories_of("responses", [("read", 3000)] * 8)[-1]
    session = warmed(policy="threshold").session()
    if not opening:  # only the size of the reply can tell, so the worker must have seen that call
        session.prepare(history).record({"prompt_tokens": 12_000, "completion_tokens": 6 * 14})
    parallel = [item for n in range(6) for item in ROUNDS["responses"](f"p{n}", filler(3000, n))]
    grown = [*history, *opening, *parallel]
    assert len(history) - 3 < max(changed(grown, session.prepare(grown).messages)) < len(history)
