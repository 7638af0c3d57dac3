"""Sessions that the real Strands and ADK saved. sessions/record.py recorded them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_prune import PruneConfig
from otel_prune.tools.replay.problems import FileProblems
from otel_prune.tools.replay.reader import Reader
from otel_prune.tools.replay.rehearse import rehearse
from otel_prune.tools.replay.sources import find_sources
from tests.replay.samples import as_lines, problems_in, refusal_of, replayed

SESSIONS = Path(__file__).with_name("sessions")
EXPECTED = json.loads((SESSIONS / "expected.json").read_text())


def unpacked(name):
    shutil.unpack_archive(SESSIONS / f"{name}.zip", name)
    return Path(name)


def saved(name, pattern):
    return [json.loads(file.read_text()) for file in sorted(unpacked(name).rglob(pattern))]


def truth(name):
    return [{key: EXPECTED[name][key] for key in ("prompt_tokens", "fires")}]


def figures(*paths):
    (source,), _ = find_sources(paths)
    problems = FileProblems(source.name)
    conversations = Reader([source]).read(source, problems, lambda _: None)
    assert problems.found == []
    calls = [call for each in conversations for call in rehearse(each, PruneConfig(policy="threshold"))]
    return {
        "prompt_tokens": [call.usage.context for call in calls],
        "cached_tokens": [call.usage.cache_read for call in calls],
        "written_tokens": [call.usage.cache_write for call in calls],
        "fires": [n for n, call in enumerate(calls, 1) if call.evaluation.decision == "fire"],
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_a_session_gives_the_providers_tokens_and_shadow_modes_fires(name):
    folder = unpacked(name)
    assert EXPECTED[name]["fires"]
    assert figures(next(folder.glob("*/agents"), folder)) == EXPECTED[name]


def test_strands_message_files_read_the_same_in_any_order_and_from_a_pipe(replay_json):
    files = sorted(unpacked("strands-files").rglob("message_*.json"))
    assert figures(*files) == EXPECTED["strands-files"]
    assert replayed("".join(map(Path.read_text, files))) == truth("strands-files")
    assert replay_json("strands-files")["total"]["calls"] == 12


def test_strands_messages_saved_as_an_array_do_not_count_the_cache_twice():
    records = sorted(saved("strands-files", "message_*.json"), key=lambda record: record["message_id"])
    messages = [record["message"] for record in records]
    assert replayed(json.dumps(messages)) == truth("strands-files")


def test_strands_messages_with_one_missing_give_no_figures():
    assert "not those of one whole session" in refusal_of(*saved("strands-files", "message_*.json")[1:])


def test_an_unknown_speaker_in_a_snapshot_is_named():
    (snapshot,) = saved("strands-snapshot", "*.json")
    snapshot["data"]["messages"][1]["role"] = "bot"
    assert refusal_of(snapshot) == "message 2 has the unknown role 'bot'"


def test_a_window_that_replay_cannot_follow_gives_no_figures():
    (agent,) = saved("strands-window", "agent.json")
    agent["conversation_manager_state"]["removed_message_count"] += 14
    assert "does not show when" in refusal_of(agent, *saved("strands-window", "message_*.json"))


def test_a_snapshot_that_has_lost_its_first_messages_says_so():
    (snapshot,) = saved("strands-snapshot", "*.json")
    snapshot["data"]["conversation_manager_state"]["removed_message_count"] = 4
    assert "their calls are missing" in problems_in(snapshot)[0]


@pytest.mark.parametrize(
    "save",
    [
        lambda one: json.dumps([one]),
        lambda one: json.dumps(one["events"]),
        lambda one: as_lines(one["events"]),
    ],
    ids=["a list of sessions", "its events", "one event a line"],
)
def test_an_adk_session_reads_the_same_as_its_api_gives_it(save):
    (session,) = saved("adk-gemini", "*.json")
    assert replayed(save(session)) == truth("adk-gemini")


def test_an_adk_history_in_geminis_own_cache_is_not_said_to_be_prunable():
    (session,) = saved("adk-gemini", "*.json")
    for event in session["events"]:
        event["cacheMetadata"] = {"cacheName": "cachedContents/1"}
    assert problems_in(session)[0].endswith("the server kept the history, so there is nothing to prune")


def test_an_adk_session_of_endless_agents_is_refused():
    reply = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, "invocationId": "i"}
    events = [reply | {"author": f"agent{n}", "branch": f"b{n}"} for n in range(2000)]
    assert "past the limit" in refusal_of({"events": events})


def test_another_database_is_named(replay):
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE events (actions BLOB)")
    result = replay("other.db")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "an SQLite database without ADK's events" in result.stderr
