from typing import Any

from otel_prune.tools.replay.conversation import Json
from tests.replay.samples import claude_prompt as prompt
from tests.replay.samples import claude_reply as reply
from tests.replay.samples import claude_result as result
from tests.replay.samples import outline, read


def progress(record: Json, agent: str) -> Json:
    data = {"type": "agent_progress", "agentId": agent, "message": record}
    return {"type": "progress", "uuid": f"outer-{record['uuid']}", "parentUuid": None, "data": data}


def test_the_lines_of_one_response_are_one_call_and_parallel_results_one_message() -> None:
    (conversation,) = read(
        {"type": "summary", "summary": "A title"},
        prompt("u", None),
        reply("a1", "u", 100, response="m", calls="t1"),
        result("r1", "a1", "t1", toolUseResult="a second copy"),
        reply("a2", "a1", 100, response="m", calls="t2"),
        result("r2", "a2", "t2"),
        reply("b", "r1", 200),
    )
    assert outline(conversation) == [(1, 100), (3, 200)]
    _, calls, results, _ = conversation.branches[0].messages
    assert [block["id"] for block in calls["content"]] == ["t1", "t2"]
    assert [block["tool_use_id"] for block in results["content"]] == ["t1", "t2"]
    assert set(results) == {"role", "content"}


def test_a_line_with_empty_usage_does_not_hide_the_figure_on_another() -> None:
    lines = [reply(f"a{n}", "u", tokens, response="m") for n, tokens in enumerate([0, 100, 0])]
    (conversation,) = read(prompt("u", None), *lines)
    assert outline(conversation) == [(1, 100)]


def test_a_synthetic_reply_and_a_repeated_record_are_no_calls() -> None:
    opening = [prompt("u", None), reply("a", "u", 100)]
    (conversation,) = read(*opening, reply("s", "a", 0, model="<synthetic>"), *opening)
    assert outline(conversation) == [(1, 100)]


def test_a_compaction_starts_the_next_part() -> None:
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "c", "parentUuid": None}
    first, second, third = read(
        prompt("u", None),
        reply("a", "u", 100),
        boundary,
        prompt("s", "c", isCompactSummary=True),
        reply("b", "s", 50),
        prompt("s2", "b", isCompactSummary=True),
        reply("d", "s2", 60),
    )
    assert [(each.part, outline(each)) for each in (first, second, third)] == [
        (1, [(1, 100)]),
        (2, [(1, 50)]),
        (3, [(1, 60)]),
    ]


def test_interleaved_sub_agents_are_told_apart_and_follow_the_main_thread() -> None:
    side: dict[str, Any] = {"isSidechain": True}
    conversations = read(
        prompt("x", None, **side),
        prompt("y", None, **side),
        reply("x1", "x", 10, calls="t", **side),
        reply("y1", "y", 20, **side),
        result("x2", "x1", "t", **side),
        reply("x3", "x2", 11, **side),
        prompt("u", None),
        reply("a", "u", 100),
    )
    assert [(each.thread, outline(each)) for each in conversations] == [
        ("main", [(1, 100)]),
        ("sub-agent 1", [(1, 10), (3, 11)]),
        ("sub-agent 2", [(1, 20)]),
    ]


def test_a_file_that_is_all_sidechain_is_one_conversation() -> None:
    side: dict[str, Any] = {"isSidechain": True, "agentId": "k"}
    (conversation,) = read(prompt("x", None, **side), reply("x1", "x", 10, **side))
    assert outline(conversation) == [(1, 10)]


def test_a_sub_agent_inside_progress_records_names_the_file_that_repeats_it() -> None:
    main, agent = read(
        prompt("u", None),
        reply("a", "u", 100, calls="task"),
        progress(prompt("x", None), "k"),
        progress(reply("x1", None, 10), "k"),
    )
    assert (outline(main), main.also_in) == ([(1, 100)], None)
    assert (outline(agent), agent.also_in) == ([(1, 10)], "agent-k.jsonl")


def test_stream_json_puts_a_sub_agent_under_the_call_that_spawned_it() -> None:
    main, agent = read(
        {"type": "system", "subtype": "init"},
        reply("a", None, 100, calls="task", parent_tool_use_id=None),
        reply("x", None, 10, parent_tool_use_id="task"),
    )
    assert (outline(main), outline(agent)) == ([(0, 100)], [(0, 10)])


def test_a_rewind_keeps_every_call_and_drops_the_abandoned_messages() -> None:
    (conversation,) = read(
        prompt("u", None),
        reply("a", "u", 100),
        prompt("v", "a"),
        reply("b", "v", 200),
        prompt("w", "a"),
        reply("c", "w", 210),
    )
    assert outline(conversation) == [(1, 100), (3, 200), (3, 210)]
    rewound = conversation.branches[1]
    assert rewound.messages[2]["content"][0]["text"] == "prompt w"
    assert [call.inherited for call in rewound.calls] == [True, False]


def test_endless_rewinds_do_not_make_the_work_quadratic() -> None:
    records = [prompt("u0", None)]
    for n in range(500):
        records += [reply(f"a{n}", f"u{n}", 100), prompt(f"u{n + 1}", f"a{n}")]
    for n in range(500):
        records += [prompt(f"v{n}", "a498"), reply(f"b{n}", f"v{n}", 100)]
    (conversation,) = read(*records)
    assert len(conversation.own_calls()) == 1000
    assert sum(len(branch.messages) for branch in conversation.branches) < 30_000


def test_a_cycle_in_parent_ids_is_harmless() -> None:
    (conversation,) = read(prompt("u", "a"), reply("a", "u", 100), prompt("v", "v"), reply("b", "b", 200))
    assert outline(conversation) == [(1, 100), (3, 200)]


def test_joined_session_files_are_separate_conversations() -> None:
    first, second = read(
        prompt("u", None, sessionId="1"),
        reply("a", "u", 100),
        prompt("v", None, sessionId="2"),
        reply("b", "v", 50),
    )
    assert (outline(first), outline(second)) == ([(1, 100)], [(1, 50)])
