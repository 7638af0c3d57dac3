import gzip
import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import httpx2
import openai
import pytest

from otel_prune.providers.usage import read_usage
from tests.replay.samples import read_bytes


@pytest.mark.parametrize("policy", ["threshold", "payback"])
def test_the_referee_finds_every_target_met(recordings, policy):
    result = subprocess.run(
        [sys.executable, recordings / "referee.py", "--policy", policy], capture_output=True, text=True
    )
    assert result.stdout.endswith("all targets met\n"), result.stdout + result.stderr


def test_an_attached_client_gives_one_span_for_each_recorded_call(recordings, telemetry):
    def answer(request):
        sent = json.loads(request.content)["messages"]
        history = record["messages"][: call["history_len"]]
        left_out = sum(
            tokens
            for ours, theirs, tokens in zip(history, sent, record["tokens"], strict=False)
            if ours != theirs
        )
        usage = {
            "prompt_tokens": max(1, call["input_tokens"] - left_out),
            "completion_tokens": call["output_tokens"],
        }
        return httpx2.Response(200, json={"choices": [], "usage": usage})

    http_client = httpx2.Client(transport=httpx2.MockTransport(answer))
    client = telemetry.pruner().attach(
        openai.OpenAI(api_key="x", base_url="http://127.0.0.1:9", http_client=http_client)
    )
    for path in sorted((recordings / "conversations").glob("*.json.gz")):
        record, known = json.loads(gzip.decompress(path.read_bytes())), len(telemetry.evaluations)
        del record["calls"][80:]  # the SDK is slow with the longest histories
        for call in record["calls"]:
            client.chat.completions.create(
                model="recorded", messages=record["messages"][: call["history_len"]]
            )
        spans = telemetry.evaluations[known:]
        assert [span["history_len"] for span in spans] == [call["history_len"] for call in record["calls"]]
        assert [span["estimate_source"] for span in spans].count("no_data") == 1
    assert set(telemetry.outcomes) == {"fire", "no_candidates", "below_min_savings", "below_payback"}


def replay_json(*paths):
    command = [sys.executable, "-c", "from otel_prune.tools.cli import main; main()", "replay", "--json"]
    return json.loads(subprocess.run([*command, *paths], capture_output=True, check=True).stdout)


def missed_by_usage(conversation):
    """The tokens that two prompts in a row can share and the second did not read: at least, and at most.

    A cache hits in steps, and holds no short prompt. After a compaction usage cannot tell what is new.
    """
    usages = list(filter(None, (read_usage(call.usage) for call in conversation.own_calls())))
    shared = [(min(before.context, after.context), after) for before, after in pairwise(usages)]
    gaps = [(size, max(0, size - usage.cache_read)) for size, usage in shared]
    first = usages[0].context - usages[0].cache_read if usages and conversation.part > 1 else 0
    least = sum(gap for size, gap in gaps if size >= 4096 and gap > 1024)
    return least, first + sum(gap for _, gap in gaps if gap > 256)


def test_the_causes_add_up_to_the_misses_in_the_usage(recordings):
    folders = [folder for name in ("transcripts", "transcripts-gz") if (folder := recordings / name).is_dir()]
    report, total = replay_json(*folders), 0
    read = {
        file: read_bytes(Path(file).read_bytes())[0] for file in {c["file"] for c in report["conversations"]}
    }
    for each in report["conversations"]:
        (recorded,) = (c for c in read[each["file"]] if (c.thread, c.part) == (each["thread"], each["part"]))
        least, most = missed_by_usage(recorded)
        # Where a prompt shrank, usage alone takes its new messages for old ones.
        named = sum(missed["tokens"] for missed in each["cache_misses"].values())
        assert 0.98 * least <= named <= most, each["file"]
        total += least
    named = sum(missed["tokens"] for missed in report["cache_misses"].values())
    assert named == pytest.approx(total, rel=0.02)
    assert {"expired", "not_cached"} < report["cache_misses"].keys()


def test_each_packed_transcript_replays_with_its_recorded_calls_and_tokens(recordings):
    if not (folder := recordings / "transcripts-gz").is_dir():
        pytest.skip("../shared/transcripts-gz is not beside this checkout")
    report = replay_json(folder)
    first = {}
    for each in report["conversations"]:
        file = Path(each["file"]).relative_to(folder).as_posix().removesuffix(".gz")
        first.setdefault(file, {key: each[key] for key in ("calls", "input_tokens")})
    assert first == json.loads((folder / "expected.json").read_text())
