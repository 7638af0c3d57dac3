"""What is reported when a conversation's calls do not all reach one Pruner in order."""

import random
from functools import partial

import pytest

from otel_prune import Pruner
from otel_prune.testing import ScriptedProvider, filler
from tests.conftest import Telemetry
from tests.histories import chat_round, count_tokens, say
from tests.loops import Loop, reads_for_ever
from tests.stores.conftest import patient, server  # noqa: F401

MODELS = ["gpt-5.5", "gpt-5.6-sol"]


def units(provider):
    """The bill, from the provider's own records."""
    return sum(
        r.prompt_tokens - 0.9 * r.cache_read_tokens + 0.25 * r.cache_write_tokens for r in provider.requests
    )


def true_and_reported(play, **settings):
    """Each is the pruned cost as a share of not pruning."""
    telemetry, paid = Telemetry(), {}
    for mode in ("off", "active"):
        provider = ScriptedProvider(reads_for_ever, cache="documented")
        play(provider.openai(), lambda mode=mode: telemetry.pruner(mode=mode, **settings))
        paid[mode] = units(provider)
    pruned, unpruned = (telemetry.total("prune.cost", scenario=name) for name in ("pruned", "unpruned"))
    return paid["active"] / paid["off"], pruned / unpruned, telemetry


def spread(model, worker_of):
    def play(client, make_pruner):
        workers = {number: make_pruner().attach(client) for number in {*map(worker_of, range(60))}}

        def send(**request):
            return workers[worker_of(len(request["messages"]) // 2)].chat.completions.create(**request)

        Loop("chat", send, opening=filler(2000), tokens=1000, model=model).run(60)

    return play


@pytest.mark.parametrize("model", MODELS)
def test_restarts_cost_little_and_are_reported_truly(model):
    true, reported, telemetry = true_and_reported(spread(model, lambda call: call // 10))
    assert true < true_and_reported(spread(model, lambda call: 0))[0] + 0.05
    assert reported == pytest.approx(true, abs=0.03)
    assert telemetry.total("prune.missed_calls") == 0


def test_branches_with_one_name_and_one_opening_keep_their_clears_through_redis(server, patient):  # noqa: F811
    def play(client, make_pruner, workers=3):
        pruners = [make_pruner() for _ in range(workers)]
        clients = [pruner.attach(client) for pruner in pruners]
        branches = [Loop("chat", None, opening=filler(2000), tokens=1200 + n) for n in range(4)]
        for call in range(4 * 20):
            branch, worker = branches[call % 4], call % workers
            branch.send = clients[worker].chat.completions.create
            with pruners[worker].conversation("ticket"):
                branch.run(1)

    true, reported, telemetry = true_and_reported(play, store=server.url)
    assert true == pytest.approx(true_and_reported(partial(play, workers=1))[0], abs=1e-4)
    assert reported == pytest.approx(true, abs=0.02)
    assert telemetry.total("prune.missed_calls") == 0


@pytest.mark.parametrize("policy", ["threshold", "payback"])
def test_usage_that_comes_just_after_the_next_prepare_is_recorded_as_if_on_time(policy):
    def play(client, make_pruner):
        session, waiting = make_pruner().session(), []

        def send(messages, model):
            request = session.prepare(messages, model=model)
            for earlier, usage in waiting[-1:]:
                earlier.record(usage)
            response = client.chat.completions.create(messages=request.messages, model=model)
            waiting.append((request, response.usage))
            return response

        Loop("chat", send, opening=filler(2000), tokens=1500).run(40)
        waiting[-1][0].record(waiting[-1][1])

    true, reported, telemetry = true_and_reported(play, policy=policy)
    assert true < 0.99 and reported == pytest.approx(true, abs=0.01)
    assert telemetry.total("prune.missed_calls") == 0


def test_the_reasoning_of_missed_calls_is_not_claimed_as_a_saving():
    sessions, history = [Pruner().session() for _ in range(4)], [say("user", "Go on.")]
    for call in range(40):
        request = sessions[call % 4].prepare(history)
        request.record(
            {"prompt_tokens": count_tokens(request.messages) + 800 * call, "completion_tokens": 820}
        )
        left_out = count_tokens(history) - count_tokens(request.messages)
        history += chat_round(f"call_{call}", filler(2000, call))
    assert 0.85 * left_out < request.evaluation.omitted_tokens <= left_out


def test_shadow_workers_that_share_no_state_predict_about_their_loss():
    true, _, _ = true_and_reported(spread("gpt-5.6-sol", lambda call: call % 2), min_savings=12_000)
    telemetry, provider = Telemetry(), ScriptedProvider(reads_for_ever, cache="documented")
    play = spread("gpt-5.6-sol", lambda call: call % 2)
    play(provider.openai(), lambda: telemetry.pruner(mode="shadow", min_savings=12_000))
    pruned, unpruned = (telemetry.total("prune.cost", scenario=name) for name in ("pruned", "unpruned"))
    assert true - 0.03 < pruned / unpruned < true * 1.4


def test_young_branches_that_move_between_workers_miss_no_calls(telemetry, server, patient):  # noqa: F811
    pruners, choose = [telemetry.pruner(store=server.url) for _ in range(4)], random.Random(1).choice
    branches = [[say("user", "Go.")] for _ in range(4)]
    for call in range(6):
        for number, history in enumerate(branches):
            request = choose(pruners).session("ticket").prepare(history)
            request.record({"prompt_tokens": count_tokens(request.messages)})
            history += chat_round(f"call_{number}_{call}", filler(2500, call))
    assert telemetry.total("prune.missed_calls") == 0


def test_workers_that_all_keep_nothing_know_that_a_miss_is_not_each_others():
    paid = {}
    for mode in ("off", "active"):
        provider, telemetry = ScriptedProvider(reads_for_ever), Telemetry()
        loop = Loop("chat", None, tokens=2000, model="gpt-5.6-sol")
        for call in range(24):
            loop.send = (
                telemetry.pruner(mode=mode, store="none").attach(provider.openai()).chat.completions.create
            )
            provider.advance(7200 if call % 10 == 0 else 0)
            loop.run(1)
        paid[mode] = units(provider)
    assert 0.9 < telemetry.total("prune.units", scenario="unpruned") / paid["off"] <= 1


def test_workers_follow_a_summary_through_redis_as_one_worker_does(server, patient):  # noqa: F811
    def play(client, make_pruner, workers=3):
        pruners = [make_pruner() for _ in range(workers)]
        loop = Loop("chat", None, tokens=2000, model="gpt-5.6-sol")
        for call in range(30):
            if call in (14, 22):
                loop.history[:17] = [say("user", f"A summary at call {call}.")]
            loop.send = pruners[call % workers].attach(client).chat.completions.create
            with pruners[call % workers].conversation("ticket"):
                loop.run(1)

    true, reported, telemetry = true_and_reported(play, store=server.url)
    assert true == pytest.approx(true_and_reported(partial(play, workers=1))[0], abs=1e-4)
    assert reported == pytest.approx(true, abs=0.02)
    causes = [span.attributes.get("cache_miss") for span in telemetry.spans("prune.post_request")]
    assert [causes[14], causes[22]] == ["history_changed"] * 2


@pytest.mark.parametrize("model", MODELS)
def test_calls_that_another_worker_sent_switched_off_make_no_saving(server, patient, model):  # noqa: F811
    def play(mode):
        provider, telemetry = ScriptedProvider(reads_for_ever), Telemetry()
        on, off = (telemetry.pruner(mode=each, store=server.url) for each in (mode, "off"))
        loop = Loop("chat", None, tokens=2000, model=model)
        for call in range(20):
            loop.send = (off if call in (15, 16) else on).attach(provider.openai()).chat.completions.create
            with on.conversation("ticket"):
                loop.run(1)
        del provider.requests[15:17]
        return units(provider), telemetry

    reported = play("active")[1].total("prune.units", scenario="unpruned")
    assert reported == pytest.approx(play("off")[0], rel=0.02)


def test_a_reminder_inside_the_last_result_does_not_make_the_unpruned_side_dearer():
    def play(client, make_pruner):
        create = make_pruner().attach(client).chat.completions.create

        def send(messages, **request):
            texts = messages[-1]["content"], f"It is call {len(messages)}."
            last = messages[-1] | {"content": [{"type": "text", "text": text} for text in texts]}
            return create(messages=[*messages[:-1], last], **request)

        Loop("chat", send, tokens=3000).run(20)

    true, reported, _ = true_and_reported(play)
    assert reported == pytest.approx(true, abs=0.01)
