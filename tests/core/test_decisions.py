import asyncio
import dataclasses
import itertools

import pytest

from otel_prune import PruneConfig, Pruner, ToolResult
from otel_prune.testing import filler
from tests.histories import ROUNDS, Worker, changed, chat_round, count_tokens, say


def worker(form="chat", name="task", **options):
    fields = {key: options.pop(key) for key in list(options) if key in PruneConfig.model_fields}
    return Worker(Pruner(PruneConfig(**fields), **options).session(name), form)


@pytest.mark.parametrize("name", ["task", None])
@pytest.mark.parametrize("form", ROUNDS)
@pytest.mark.parametrize(("tokens", "skips"), [(5000, 3), (10_000, 2)])
def test_a_long_task_with_one_user_message_fires_at_every_call(form, name, tokens, skips):
    task = worker(form, name)
    task.run(*[tokens] * 11)
    assert task.decisions == ["skip"] * skips + ["fire"] * (12 - skips)
    assert task.requests[-1].evaluation.estimated_savings == pytest.approx(tokens, rel=0.01)


def test_the_first_call_has_no_boundary():
    evaluation = worker().call().evaluation
    assert (evaluation.reason, evaluation.estimate_source) == ("no_candidates", "no_data")
    assert evaluation.protected_start_index is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        evaluation.reason = None


def test_in_a_chat_of_short_turns_old_results_go_and_their_summaries_stay():
    chat = worker("items")
    chat.run(3000, 3000)
    for turn in range(15):
        chat.chat(filler(100, turn), filler(100, -turn))
    assert chat.cleared == []
    for turn in range(30):
        request = chat.chat(filler(100, turn), filler(100, -turn))
    assert chat.cleared == [2, 4]
    assert request.messages[2] == ToolResult("call_1", "ran read", None)


def test_after_a_fire_each_request_extends_the_one_before():
    task = worker()
    task.run(5000, 5000, 5000)
    for turn in range(5):
        task.chat("Yes.", f"And {turn}?")
    assert task.decisions.count("fire") == 1
    for earlier, later in itertools.pairwise(task.requests[3:]):
        assert later.messages[: len(earlier.messages)] == earlier.messages


def test_usage_of_the_pruned_request_does_not_make_the_boundary_oscillate():
    task = worker()
    task.run(*[5000] * 6, *[300] * 200)
    starts = [request.evaluation.protected_start_index for request in task.requests[1:]]
    assert starts == sorted(starts)
    assert max(count_tokens(request.messages) for request in task.requests) < 20_000
    really_omitted = count_tokens(task.history) - count_tokens(task.requests[-1].messages)
    assert task.requests[-1].evaluation.omitted_tokens == pytest.approx(really_omitted, rel=0.03)


def test_light_results_fire_every_few_calls():
    task = worker()
    task.run(*[1000] * 30)
    assert [call for call, decision in enumerate(task.decisions) if decision == "fire"] == [13, 18, 23, 28]


def parallel(*sizes):
    rounds = [chat_round(f"p{number}", filler(size, number)) for number, size in enumerate(sizes)]
    calls = [call for asked, _ in rounds for call in asked["tool_calls"]]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *(result for _, result in rounds)]


@pytest.mark.parametrize("sizes", [[30_000], [3000] * 5])
def test_new_results_are_sent_whole_however_large_and_however_often(sizes):
    task = worker(min_savings=0)
    task.run(5000)
    task.history += parallel(*sizes)
    for _ in range(3):
        task.call()
        assert task.cleared == [2]


@pytest.mark.parametrize("form", ["items", "responses"])
def test_parallel_calls_listed_beside_their_results_are_sent_whole(form):
    task = worker(form)
    task.call()
    task.add(100)
    task.session.prepare(task.history).record({"prompt_tokens": 130, "completion_tokens": 60})
    for _ in range(4):
        task.add(9000)
    assert task.call().evaluation.missed_calls == 0
    assert task.cleared == []


def test_a_result_that_a_failed_call_carried_is_still_unseen():
    task = worker()
    task.run(100)
    task.add(9000)
    task.session.prepare(task.history)
    task.history.append(say("user", filler(9000)))
    task.call()
    assert task.cleared == []


def test_the_boundary_may_fall_among_parallel_results():
    task = worker()
    task.call()
    task.history += parallel(5000, 5000, 5000)
    task.call()
    request = task.chat("Read them.", "Good.")
    assert task.cleared == [2]
    assert [message.get("tool_call_id") for message in request.messages] == [
        None,
        None,
        "p0",
        "p1",
        "p2",
        None,
        None,
    ]


@pytest.mark.parametrize(("tail", "cleared"), [(7999, [2]), (8000, [2]), (8001, [2, 4])])
def test_nothing_that_touches_the_protected_region_changes(tail, cleared):
    tokens = [10, 10, 5000, 10, 5000, tail - 10, 10]
    task = worker(token_estimator=lambda messages, index: sum(tokens[:index]))
    task.add(5000)
    task.add(5000)
    assert task.chat("A long answer.", "Go on.").evaluation.estimate_source == "custom"
    assert task.cleared == cleared


def test_a_savings_estimator_decides_but_is_not_in_the_bill():
    asked = []
    task = worker(savings_estimator=lambda messages, indexes: asked.append(indexes) or 99_999)
    evaluation = task.run(500, 9000).evaluation
    assert (asked, evaluation.estimated_savings) == ([[2]], 99_999)
    assert evaluation.omitted_tokens == pytest.approx(490, abs=10)


def test_a_result_that_its_placeholder_would_not_shorten_stays():
    task = worker(min_savings=0)
    task.run("ok", "x" * 40_000, 9000)
    assert task.cleared == [4]


@pytest.mark.parametrize("form", ROUNDS)
def test_keep_tools_and_keep_spare_their_results(form):
    task = worker(
        form, keep_tools=["mem*"], keep=lambda tool, arguments: arguments["path"].endswith("SKILL.md")
    )
    task.run(5000, tool="memory")
    task.run(5000, arguments={"path": "skills/pdf/SKILL.md"})
    task.run(5000, 9000)
    assert task.cleared == [6]


def test_a_result_without_its_call_is_kept_when_a_keep_rule_might_apply():
    for rules, cleared in (({}, [2]), ({"keep_tools": ["memory"]}, [])):
        task = worker(**rules)
        task.call()
        task.add(5000)
        task.history[-1]["tool_call_id"] = "unknown"
        task.call()
        task.run(9000)
        assert task.cleared == cleared


def test_the_placeholder_names_the_tool_even_when_ids_repeat():
    task = worker()
    task.run(5000, tool="grep", call_id="bash:0")
    request = task.run(5000, 9000, tool="cat", call_id="bash:0")
    assert [request.messages[index]["content"] for index in task.cleared] == [
        "[grep output cleared to save context]",
        "[cat output cleared to save context]",
    ]


@pytest.mark.parametrize("form", ["chat", "responses", "anthropic"])
def test_summarize_replaces_the_placeholder(form):
    task = worker(
        form, summarize=lambda tool, arguments, content: f"{tool} {arguments['path']}: {len(content)}"
    )
    assert "read call_1: 20000" in str(task.run(5000, 9000, 100).messages[2])


def test_a_summary_longer_than_the_result_is_not_used():
    task = worker(min_savings=0, summarize=lambda tool, arguments, content: content + "!")
    task.run(5000, 9000)
    assert task.cleared == []


def test_shadow_mode_changes_nothing_and_reports_what_active_mode_does():
    active, shadow = worker(), worker(mode="shadow")
    sizes = [300, 2500, 7000, 900, 12_000, 40] * 6
    active.run(*sizes)
    shadow.run(*sizes)
    assert shadow.cleared == []
    assert shadow.decisions == active.decisions
    left_out = count_tokens(active.history) - count_tokens(active.requests[-1].messages)
    assert shadow.requests[-1].evaluation.omitted_tokens == pytest.approx(left_out, rel=0.02)


def test_off_mode_changes_and_reports_nothing(telemetry):
    task = Worker(telemetry.pruner(mode="off").session())
    assert task.run(9000, 9000, 9000).evaluation.mode == "off"
    assert (task.cleared, telemetry.spans(), telemetry.metrics()) == ([], [], {})


def test_the_request_is_a_list_of_its_own():
    task = worker()
    task.call().messages.append("scribble")
    assert len(task.history) == 1


def test_the_async_forms_decide_as_the_sync_ones():
    async def run(session):
        history = [say("user", "Go.")]
        for number in range(4):
            request = await session.aprepare(history)
            await request.arecord({"prompt_tokens": count_tokens(request.messages)})
            sent, history = history, history + chat_round(f"c{number}", filler(5000, number))
        lost = Pruner().session()
        await (await lost.aprepare(sent)).arecord_overflow()
        return changed(sent, request.messages), changed(sent, (await lost.aprepare(sent)).messages)

    assert asyncio.run(run(Pruner().session("task"))) == ([2], [2])
