"""Results that the agent could not get back, or that would save nothing."""

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import filler
from tests.histories import Worker, changed, count_tokens, say

FORMS = ["chat", "responses", "anthropic"]
REFUSAL = "The user doesn't want to proceed with this tool use. The user said: never drop that table. "


def is_cleared(output, form="chat", settings=None, **call):
    task = Worker(Pruner(PruneConfig(**settings or {})).session(), form)
    task.run(output, **call)
    task.run(5000, 5000, 5000, 5000)
    assert 4 in task.cleared
    return 2 in task.cleared


@pytest.mark.parametrize("form", FORMS)
def test_a_result_under_a_hundred_tokens_stays(form):
    assert not is_cleared("Error: permission denied for /etc/shadow. Do not try again with sudo.", form)
    assert not is_cleared(95, form)
    assert is_cleared(110, form)


def test_our_own_items_keep_their_summary_so_their_small_results_go():
    assert is_cleared(30, "items")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("output", "call"),
    [
        (3000, {"tool": "AskUserQuestion"}),
        (3000, {"tool": "mcp__desk__ask_user"}),
        (3000, {"tool": "mcp_desk_ask_user"}),
        (3000, {"tool": "askHuman"}),
        (f"<tool_use_error>{REFUSAL}{filler(3000)}", {"tool": "Bash"}),
        (3000, {"tool": "exit_plan_mode"}),
        (3000, {"tool": "Skill"}),
        (3000, {"tool": "read_file", "arguments": {"path": "/skills/pdf/SKILL.md"}}),
        (REFUSAL + filler(3000), {"tool": "Bash"}),
    ],
    ids=range(9),
)
def test_a_persons_words_stay_at_any_length_unless_that_is_turned_off(form, output, call):
    assert not is_cleared(output, form, **call)
    assert is_cleared(output, form, {"keep_human": False}, **call)


@pytest.mark.parametrize(
    "tool", ["search_questions", "find_question", "list_skills_matrix", "humanize", "ask_database"]
)
def test_a_tool_with_a_similar_name_is_cleared(tool):
    assert is_cleared(3000, tool=tool)


def test_a_browsers_state_outlives_its_text_and_screenshot():
    state = {
        "type": "browser_state",
        "tabs": [{"tab_id": "1", "url": "https://example.test", "active": True}],
    }
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 9000}}
    task = Worker(Pruner().session(), "anthropic")
    task.run([{"type": "text", "text": filler(2000)}, image, state], tool="navigate")
    (result,) = task.run(5000, 5000, 5000).messages[2]["content"]
    assert result["content"] == [{"type": "text", "text": "[navigate output cleared to save context]"}, state]


@pytest.mark.parametrize(
    ("form", "caller"),
    [
        ("anthropic", {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}),
        ("responses", {"type": "program", "caller_id": "program_1"}),
    ],
)
def test_results_that_went_to_a_program_weigh_nothing_and_stay(telemetry, form, caller):
    task = Worker(telemetry.pruner().session(), form)
    for call in range(12):
        request = task.session.prepare(task.history, model="claude-sonnet-5")
        request.record({"prompt_tokens": 300 + 20 * call})
        assert changed(task.history, request.messages) == []
        task.add(20_000)
        call_message = task.history[-2]
        (call_message["content"][0] if form == "anthropic" else call_message)["caller"] = caller
    assert max(span["tail_tokens"] for span in telemetry.evaluations) < 600
    assert telemetry.total("prune.tokens", kind="omitted") == 0


def test_a_call_made_directly_is_cleared_as_any_other():
    task = Worker(Pruner().session(), "anthropic")
    task.call()
    task.add(5000)
    task.history[-2]["content"][0]["caller"] = {"type": "direct"}
    task.run(5000, 5000, 5000)
    assert 2 in task.cleared


@pytest.mark.parametrize("sparse", [4, 4.5])
def test_dense_logs_do_not_make_the_next_result_look_longer_than_it_is(sparse):
    """Logs take two bytes a token here."""

    def tokens(messages):
        logs = [m["content"] for m in messages if (m["content"] or "").startswith("LOG")]
        code = [m["content"] for m in messages if (m["content"] or "").startswith("def")]
        return round(len("".join(logs)) / 2 + len("".join(code)) / sparse) + 20 * len(messages)

    task = Worker(Pruner(PruneConfig(min_savings=500)).session())
    for output in ["LOG" + "1" * 2400] * 12 + ["def" + "x" * 12_000] * 3:
        request = task.session.prepare(task.history)
        request.record({"prompt_tokens": tokens(request.messages)})
        if request.evaluation.decision == "fire":
            assert tokens(task.history[request.evaluation.protected_start_index :]) >= 0.95 * 8000
        task.add(output)
    assert len(changed(task.history[:-2], request.messages)) >= 9


def test_a_tool_that_answers_unchanged_is_a_refetch_each_time(telemetry):
    task = Worker(telemetry.pruner().session())
    task.run(5000, arguments={"path": "a.py"})
    task.run(5000, 5000, 5000)
    task.run(*["File unchanged since you last read it."] * 2, arguments={"path": "a.py"})
    assert telemetry.total("prune.refetch") == 2


def test_a_long_conversation_with_no_results_to_see_is_logged_once(caplog):
    task = Worker(Pruner().session())
    for step in range(20):
        task.history += [say("assistant", "Code: read()"), say("user", "Observation: " + filler(2000, step))]
        task.call()
    assert count_tokens(task.history) > 40_000
    assert ["no tool results" in line for line in caplog.messages] == [True]
