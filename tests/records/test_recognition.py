import copy
import dataclasses
import itertools

import pytest

from otel_prune import Pruner
from otel_prune.testing import filler
from tests.histories import ROUNDS, Worker, changed, count_tokens, say

SIZES = [3000, 6000, 500, 5000, 2000, 7000] * 3


@pytest.fixture(params=["task", None])
def session(request):
    return Pruner().session(request.param)


def undisturbed(form="chat"):
    task = Worker(Pruner().session(), form)
    task.run(*SIZES)
    return task


def with_changing_system_prompt(history, call):
    return [say("system", f"It is {call} o'clock." + " Hurry." * call), *history]


def with_reminder(history, call):
    return [*history, say("user", f"Reminder {call}")]


def with_two_reminders(history, call):
    return [*history, say("system", f"Step {call}"), say("user", f"Reminder {call}")]


def with_prefill(history, call):
    return [*history, say("assistant", f"Step {call}:")]


def _last_as_blocks(history):
    *earlier, last = copy.deepcopy(history)
    if isinstance(last["content"], str):
        last["content"] = [{"type": "text", "text": last["content"]}]
    return earlier, last


def with_reminder_in_the_last_message(history, call):
    earlier, last = _last_as_blocks(history)
    last["content"].append({"type": "text", "text": f"Reminder {call}"})
    return [*earlier, last]


def with_moving_cache_marker(history, call):
    earlier, last = _last_as_blocks(history)
    last["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return [*earlier, last]


def as_fresh_objects(history, call):
    return copy.deepcopy(history)


@pytest.mark.parametrize("form", ["chat", "anthropic"])
@pytest.mark.parametrize(
    "disturb",
    [
        with_changing_system_prompt,
        with_reminder,
        with_two_reminders,
        with_prefill,
        with_reminder_in_the_last_message,
        with_moving_cache_marker,
        as_fresh_objects,
    ],
)
def test_a_conversation_is_followed_through_what_changes_at_every_call(session, form, disturb):
    task = Worker(session, form)
    for call, size in enumerate([*SIZES, None]):
        task.call(disturb(task.history, call))
        if size:
            task.add(size)
    expected = undisturbed(form)
    assert task.decisions == expected.decisions
    omitted = [worker.requests[-1].evaluation.omitted_tokens for worker in (task, expected)]
    assert omitted[0] == pytest.approx(omitted[1], rel=0.02)


def test_conversations_with_one_opening_and_one_call_id_share_nothing():
    pruner = Pruner()
    heavy, light = Worker(pruner.session()), Worker(pruner.session())
    for _ in range(6):
        heavy.run(9000, call_id="bash:0")
        light.run(200, call_id="bash:0")
    assert heavy.cleared == [2, 4, 6, 8, 10]
    assert light.cleared == []
    assert light.requests[-1].evaluation.tail_tokens < 1400


def test_conversations_that_differ_in_one_old_result_share_nothing():
    pruner = Pruner()
    large, small = Worker(pruner.session()), Worker(pruner.session())
    large.run(5000, 9000, 9000)
    small.run("ok", 9000, 9000)
    assert (large.cleared, small.cleared) == ([2, 4], [4])


def test_running_the_same_task_again_reports_its_fires_again():
    pruner = Pruner()
    for _ in range(3):
        task = Worker(pruner.session())
        task.run(*SIZES)
        assert task.decisions == undisturbed().decisions


def test_a_retry_sends_the_same_and_does_not_fire_again(session):
    task = Worker(session)
    task.run(5000, 5000)
    task.add(5000)
    failed, retry = session.prepare(task.history), task.call()
    assert (failed.evaluation.decision, retry.evaluation.decision) == ("fire", "skip")
    assert retry.messages == failed.messages


@pytest.mark.parametrize("calls", range(1, len(SIZES)))
def test_a_rewind_sends_what_was_sent_then(session, calls):
    task = Worker(session)
    task.run(*SIZES)
    rewound = task.history[: 1 + 2 * calls]
    request = session.prepare(rewound)
    assert request.messages == task.requests[calls].messages
    assert request.messages[-1] == rewound[-1]


def test_a_fork_inherits_only_the_shared_part_and_leaves_its_parent_alone():
    pruner = Pruner()
    parent, fork = Worker(pruner.session()), Worker(pruner.session())
    parent.run(*[5000] * 8)
    fork.history = parent.history[:9]
    fork.add(10, call_id="other")
    fork.call()
    assert fork.cleared == [2, 4]
    assert parent.run(5000).evaluation.candidate_count == 1
    assert parent.cleared == [2, 4, 6, 8, 10, 12, 14]


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_compaction_starts_again(session, kept):
    task = Worker(session)
    task.run(*[5000] * 8)
    task.history = [*task.history[:kept], say("user", "Summary so far."), *task.history[-4:]]
    assert task.call().evaluation.estimate_source == "no_data"
    assert task.cleared == []
    assert task.run(5000).evaluation.decision == "fire"


def test_a_side_call_under_the_same_name_does_not_disturb_the_conversation():
    session = Pruner().session("ticket")
    task = Worker(session)
    task.run(5000, 5000, 5000)
    Worker(session, opening="Write a title.").call()
    assert task.run(10).evaluation.omitted_tokens > 4900


def test_names_keep_identical_histories_apart():
    pruner = Pruner()
    task = Worker(pruner.session("a"))
    task.run(5000, 5000, 5000)
    assert pruner.session("b").prepare(task.history).evaluation.estimate_source == "size"
    with pruner.conversation("a"):
        assert changed(task.history, pruner.session().prepare(task.history).messages) == [2]


def test_lost_state_prunes_by_size_after_an_overflow(session):
    task = Worker(session)
    for _ in range(20):
        task.add(5000)
    refused = session.prepare(task.history)
    assert refused.messages == task.history
    refused.record_overflow()
    assert task.call().evaluation.estimate_source == "size"
    assert len(task.cleared) == 18
    assert task.run(5000).evaluation.estimate_source == "interpolated"


def test_usage_that_comes_after_the_next_call_is_still_recorded(session):
    task = Worker(session)
    task.call()
    task.add(5000)
    late = session.prepare(task.history)
    task.add(5000)
    session.prepare(task.history)
    late.record({"prompt_tokens": count_tokens(late.messages) + 1000})
    assert task.run(5000).evaluation.estimated_savings == pytest.approx(6000, rel=0.02)


@pytest.mark.parametrize("form", ["chat", "responses", "anthropic"])
def test_an_old_result_that_the_host_shortens_in_place_is_not_counted_as_saved(session, form):
    task = Worker(session, form)
    task.run(*[2000] * 40)
    result = task.history[10]["content"][0] if form == "anthropic" else task.history[10]
    result["output" if form == "responses" else "content"] = "ok"
    request = task.run(2000, 2000)
    assert 10 not in task.cleared
    left_out = count_tokens(task.history) - count_tokens(request.messages)
    assert request.evaluation.omitted_tokens == pytest.approx(left_out, rel=0.01)


def test_a_message_inserted_early_in_a_long_history_moves_no_clear_onto_another(session):
    task = Worker(session)
    task.run(*[2000] * 40)
    task.history.insert(5, say("user", filler(2000)))
    task.run(2000, 2000)
    assert {task.history[index]["role"] for index in task.cleared} == {"tool"}
    assert len(task.cleared) > 30


def test_forks_of_a_long_history_that_share_its_objects_keep_their_own_state():
    pruner = Pruner()
    parent, fork = Worker(pruner.session()), Worker(pruner.session())
    parent.run(*[5000] * 20)
    fork.history, fork.requests = parent.history[:], parent.requests[:]
    for _ in range(3):
        parent.run(5000)
        fork.run(10)
    assert (len(parent.cleared), len(fork.cleared)) == (21, 18)


def test_sub_agents_with_one_name_and_one_opening_keep_their_own_state():
    session = Pruner().session("thread")
    first, second, alone = Worker(session), Worker(session), Worker(Pruner().session())
    for _ in range(30):
        first.run(1500)
        second.run(1400)
        alone.run(1500)
    assert first.decisions == alone.decisions
    assert second.decisions.count("fire") == 8


def test_an_overflow_is_remembered_although_the_retry_has_a_new_reminder(session):
    task = Worker(session)
    for _ in range(8):
        task.add(5000)
    session.prepare(with_reminder(task.history, 1)).record_overflow()
    assert session.prepare(with_reminder(task.history, 2)).evaluation.decision == "fire"


@pytest.mark.parametrize("turns_kept", [1, 3])
def test_a_host_that_trims_the_reasoning_of_earlier_turns_is_followed(session, turns_kept):
    task = Worker(session, "responses")
    for call, size in enumerate([*SIZES, None]):
        history = copy.deepcopy(task.history)
        for turn in range(call, max(0, call - turns_kept), -1):
            history.insert(2 * turn - 1, {"type": "reasoning", "id": f"r{turn}"})
        request = task.call(history)
        if size:
            task.add(size)
    assert len(changed(history, request.messages)) == len(undisturbed().cleared)
    left_out = count_tokens(history) - count_tokens(request.messages)
    assert request.evaluation.omitted_tokens == pytest.approx(left_out, rel=0.03)


def test_notes_that_grow_in_place_are_not_taken_for_tool_output(session):
    task = Worker(session)
    task.history.append(notes := say("user", "Notes."))
    for call in range(40):
        notes["content"] += filler(1000, call)
        request = task.run(1000)
    left_out = count_tokens(task.history) - count_tokens(request.messages)
    assert request.evaluation.omitted_tokens == pytest.approx(left_out, rel=0.03)
    assert count_tokens(task.history[task.cleared[-1] + 1 :]) >= 8000


def spoil(history, index, form, how):
    """Change an old result of a history in place. Returns a generator that it planted, if any."""
    holder = history[index]["content"][0] if form == "anthropic" else history[index]
    unread = (block for block in [{"type": "text", "text": "Still here."}])
    if how == "message":
        history[index] = say("user", "A note instead.", form)
    elif how == "all content":
        history[index]["output" if form == "responses" else "content"] = unread
    else:
        contents = {"other text": filler(2000, 999), "nothing": None, "generator": unread}
        if form == "items":
            history[index] = dataclasses.replace(holder, content=contents[how])
        else:
            holder["output" if form == "responses" else "content"] = contents[how]
    return unread


@pytest.mark.parametrize("mode", ["active", "shadow"])
@pytest.mark.parametrize("index", [10, 76], ids=["cleared", "protected"])
@pytest.mark.parametrize(
    ("form", "how"),
    [
        *itertools.product(ROUNDS, ["message", "other text", "nothing", "generator"]),
        ("anthropic", "all content"),
    ],
)
def test_an_edit_in_place_is_judged_as_it_is_in_a_history_made_anew(telemetry, form, how, index, mode):
    requests = []
    for is_made_anew in (False, True):
        task = Worker(telemetry.pruner(mode=mode).session(), form)
        task.run(*[2000] * 40)
        task.add(2000)
        if is_made_anew:
            task.history, earlier = copy.deepcopy(task.history), task.history
            assert task.history[0] is not earlier[0]
        unread = spoil(task.history, index, form, how)
        evaluation = (request := task.session.prepare(task.history)).evaluation
        assert evaluation.reason != "error"
        assert len(list(unread)) == 1
        requests.append(
            (changed(task.history, request.messages), dataclasses.replace(evaluation, correlation_id=None))
        )
    assert requests[0] == requests[1]
    assert len(telemetry.evaluations) == 2 * 42


def test_a_rewind_leaves_the_conversation_that_it_branched_from_as_it_was():
    pruner = Pruner()
    parent, branch = Worker(pruner.session()), Worker(pruner.session())
    parent.run(*SIZES[:12])
    branch.history, branch.requests = parent.history[:19], parent.requests[:]
    branch.run(100, 100)
    parent.run(*SIZES[12:])
    assert [request.evaluation.omitted_tokens for request in parent.requests] == [
        request.evaluation.omitted_tokens for request in undisturbed().requests
    ]


@pytest.mark.parametrize("part", ["text", "arguments"])
def test_old_replies_that_are_edited_in_place_are_judged_as_in_a_copy(part):
    evaluations = []
    for is_copied in (False, True):
        task = Worker(Pruner().session())
        for _ in range(30):
            task.add(300, arguments={"text": filler(300)})
            task.history[-2]["content"] = filler(300)
            task.call()
        if is_copied:
            task.history = copy.deepcopy(task.history)
        for reply in task.history[1:-4:2]:
            if part == "text":
                reply["content"] = None
            else:
                reply["tool_calls"][0]["function"]["arguments"] = "{}"
        evaluations.append(dataclasses.replace(task.run(300).evaluation, correlation_id=None))
    assert evaluations[0] == evaluations[1]
    assert count_tokens(task.history[evaluations[0].protected_start_index :]) > 7600
