import gzip
import json
import subprocess
import sys
from pathlib import Path

import httpx2
import openai
import pytest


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


def test_each_packed_transcript_replays_with_its_recorded_calls_and_tokens(recordings):
    if not (folder := recordings / "transcripts-gz").is_dir():
        pytest.skip("../shared/transcripts-gz is not beside this checkout")
    command = [
        sys.executable,
        "-c",
        "from otel_prune.tools.cli import main; main()",
        "replay",
        "--json",
        folder,
    ]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    first = {}
    for each in report["conversations"]:
        file = Path(each["file"]).relative_to(folder).as_posix().removesuffix(".gz")
        first.setdefault(file, {key: each[key] for key in ("calls", "input_tokens")})
    assert first == json.loads((folder / "expected.json").read_text())
