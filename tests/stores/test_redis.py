import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
import trio
from openai.types.chat import ChatCompletion

from otel_prune import PruneConfig, Pruner
from otel_prune.stores import redis as redis_store
from otel_prune.stores.encoding import VERSION
from otel_prune.testing import ScriptedProvider, filler
from tests.histories import ROUNDS, Worker, say
from tests.loops import Loop, chat_loop, reads_for_ever

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).with_name("format-1.json")


@pytest.fixture
def release(tmp_path):
    """The source of the first release, which wrote format 1."""
    archive = subprocess.run(["git", "archive", "b391815", "otel_prune"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history to take the earlier release from")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return tmp_path


@pytest.mark.parametrize("is_upgrading", [False, True], ids=["one release", "a rolling upgrade"])
def test_two_processes_send_what_one_would_though_one_is_killed(server, request, is_upgrading):
    other_source = request.getfixturevalue("release") if is_upgrading else ROOT
    shared, alone = ScriptedProvider(reads_for_ever), ScriptedProvider(reads_for_ever)
    with shared.serve() as url:

        def start(source):
            command = [sys.executable, Path(__file__).with_name("redis_worker.py"), f"{url}/v1"]
            environment = os.environ | {"OTEL_PRUNE_STORE": f"{server.url}?socket_timeout=30"}
            environment["OTEL_PRUNE_POLICY"] = "threshold"  # the release's default
            environment["PYTHONPATH"] = str(source)
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
            return subprocess.Popen(command, **options)

        def send(**request):
            worker = workers[len(shared.requests) % 2]
            print(
                json.dumps(request, default=lambda message: message.to_dict()), file=worker.stdin, flush=True
            )
            return ChatCompletion.model_validate_json(worker.stdout.readline())

        workers = [start(ROOT), start(other_source)]
        try:
            loop = Loop("chat", send, tokens=1700).run(20)
            workers[0].kill()
            workers[0].communicate()
            workers[0] = start(ROOT)
            loop.run(20)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
    chat_loop(Pruner(PruneConfig(policy="threshold")).attach(alone.openai()), tokens=1700).run(40)
    assert [request.body for request in shared.requests] == [request.body for request in alone.requests]
    assert alone.requests[-1].prompt_tokens < 15_000


def test_stored_state_is_small_versioned_expiring_and_free_of_text(server, patient):
    task = Worker(server.pruner().session("s3cr3t-id"), opening="s3cr3t")
    task.run(*["s3cr3t" + filler(1000)] * 200, tool="s3cr3t", arguments={"key": "s3cr3t"})
    (key,) = server.state_keys()
    value = server.client.get(key)
    assert json.loads(value.partition(b"\n")[0])["version"] == VERSION
    assert len(value) < 20_000
    for each in server.client.scan_iter():
        assert 0 < server.client.ttl(each) <= 24 * 3600
        assert b"s3cr3t" not in each + server.client.get(each)


def play_the_stored_task(pruner, form):
    task = Worker(pruner.session(f"stored-{form}"), form)
    for number in range(6):
        task.add(f"{number}" * 20_000)
    return task


@pytest.mark.parametrize("form", ROUNDS)
def test_state_stored_in_format_1_is_picked_up_whole(server, patient, form):
    """format-1.json is what Redis held after the calls of this task up to its fifth result."""
    for key, value in json.loads(STORED.read_text()).items():
        server.client.set(key, bytes.fromhex(value))
    task = play_the_stored_task(server.pruner(), form)
    evaluation = task.call().evaluation
    assert (evaluation.decision, evaluation.candidate_count, task.cleared) == ("fire", 1, [2, 4, 6, 8])
    assert evaluation.omitted_tokens == pytest.approx(20_000, rel=0.01)


@pytest.mark.parametrize(
    ("value", "is_left"), [(b"junk", False), (b"[1]\n", False), (b'{"version": 99}\n', True)]
)
def test_state_that_cannot_be_read_does_not_stop_a_call(server, patient, caplog, value, is_left):
    task = Worker(server.pruner().session("task"))
    task.call()
    (key,) = server.state_keys()
    server.client.set(key, value)
    task.run(5000, 5000, 5000)
    assert (task.cleared, len(caplog.records)) == ([2], 1)
    assert (server.client.get(key) == value) == is_left


def test_shadow_state_is_not_taken_for_real_clears(server, patient):
    task = Worker(server.pruner(mode="shadow").session("task"))
    task.run(5000, 5000, 5000)
    task.session = server.pruner().session("task")
    assert task.run(10).evaluation.estimate_source == "no_data"


@pytest.mark.parametrize("fault", ["stopped", "hanging"])
def test_calls_go_on_through_an_outage_and_redis_is_used_again_after_it(server, caplog, monkeypatch, fault):
    monkeypatch.setattr(redis_store, "RETRY_AFTER_SECONDS", 3600)
    monkeypatch.setattr(redis_store, "TIMEOUT_SECONDS", 1)
    task = Worker(server.pruner().session("task"))
    task.run(5000, 5000, 5000)

    server.stop() if fault == "stopped" else server.process.send_signal(signal.SIGSTOP)
    commands, execute = [], redis.Redis.execute_command
    monkeypatch.setattr(
        redis.Redis, "execute_command", lambda *a, **k: commands.append(a[1]) or execute(*a, **k)
    )
    task.run(*[5000] * 5)
    assert task.decisions[3:] == ["fire"] * 6
    assert commands == ["GET"], "only one call waited for the timeout"

    server.start() if fault == "stopped" else server.process.send_signal(signal.SIGCONT)
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 3601)
    task.run(5000)
    task.session = server.pruner().session("task")
    assert task.run(5000).evaluation.candidate_count == 1
    assert ["Redis is unavailable" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize("stream", [False, True])
def test_an_event_loops_thread_never_talks_to_redis(server, patient, monkeypatch, stream):
    threads, execute = [], redis.Redis.execute_command
    monkeypatch.setattr(
        redis.Redis,
        "execute_command",
        lambda *a, **k: threads.append(threading.current_thread()) or execute(*a, **k),
    )
    provider, pruner = ScriptedProvider(reads_for_ever), server.pruner()
    completions = pruner.attach(provider.async_openai()).chat.completions

    async def streamed(**request):
        async with completions.stream(**request) as events:
            return await events.get_final_completion()

    async def main():
        with pruner.conversation("task"):
            loop = await Loop("chat", streamed if stream else completions.create).arun(4)
        await (await pruner.session("task").aprepare(loop.history)).arecord({"prompt_tokens": 10_000})

    asyncio.run(main())
    assert provider.requests[-1].prompt_tokens < 11_000
    assert threads and threading.main_thread() not in threads


def test_a_system_message_that_grows_is_followed_as_it_is_in_memory(server, patient):
    omitted = []
    for pruner in (server.pruner(), Pruner()):
        task = Worker(pruner.session("notes"))
        task.run(1000)
        task.history.append(notes := say("system", "Notes."))
        for call in range(20):
            notes["content"] += filler(1000, call)
            task.run(1000)
        omitted.append(task.requests[-1].evaluation.omitted_tokens)
    assert omitted[0] == omitted[1] > 0


def rewrite_stored(server, change):
    (key,) = server.state_keys()
    line, _, body = server.client.get(key).partition(b"\n")
    change(header := json.loads(line))
    server.client.set(key, json.dumps(header).encode() + b"\n" + body)


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header["values"].pop("status.long_cache"),
        lambda header: header["values"].update({"status.from_the_future": 1}),
        lambda header: header["columns"].update({"from_the_future": 0}),
    ],
    ids=["an absent value", "an unknown value", "an unknown column"],
)
def test_state_with_fewer_or_more_fields_opens(server, patient, caplog, change):
    task = Worker(server.pruner().session("task"))
    task.run(5000, 5000, 5000)
    rewrite_stored(server, change)
    task.session = server.pruner().session("task")
    assert task.run(10).evaluation.omitted_tokens > 4900
    assert not caplog.records


@pytest.mark.parametrize(
    "values",
    [{"status.last_calls": [[1]]}, {"anchor": 10**6}, {"status.floor": 99}, {"status.seen": "x"}],
    ids=str,
)
def test_state_with_a_corrupt_value_is_replaced(server, patient, caplog, values):
    task = Worker(server.pruner().session("task"))
    task.run(5000, 5000, 5000)
    rewrite_stored(server, lambda header: header["values"].update(values))
    task.session = server.pruner().session("task")
    task.run(5000, 5000)
    assert [request.evaluation.reason for request in task.requests[-2:]] == ["no_candidates", None]
    assert ["replacing state" in message for message in caplog.messages].count(True) == 1


@pytest.mark.parametrize(
    "setting", [("maxmemory", 1), ("min-replicas-to-write", 1)], ids=["full", "read-only"]
)
def test_a_redis_that_takes_no_writes_is_warned_of_once_and_still_read(
    server, patient, caplog, monkeypatch, setting
):
    monkeypatch.setattr(redis_store, "RETRY_AFTER_SECONDS", 0)
    task = Worker(server.pruner().session("task"))
    task.run(5000, 5000, 5000)
    server.client.config_set(*setting)
    task.session = server.pruner(policy="threshold").session("task")
    task.run(5000, 5000, 5000)
    assert task.decisions[3:] == ["fire"] * 4
    assert ["Redis refused" in record.getMessage() for record in caplog.records] == [True]


def test_a_url_that_asks_for_text_works(server, patient, caplog):
    task = Worker(server.pruner().session("task"))
    task.run(5000, 5000, 5000)
    task.session = Pruner(PruneConfig(store=f"{server.url}?decode_responses=True")).session("task")
    assert (task.run(5000).evaluation.candidate_count, caplog.records) == (1, [])


async def an_async_call(pruner):
    request = await pruner.session("task").aprepare([say("user", "Hello.")])
    await request.arecord({"prompt_tokens": 10})


def test_a_full_default_executor_holds_no_call_up(server, patient):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        released = threading.Event()
        blocker = asyncio.create_task(asyncio.to_thread(released.wait, 60))
        await asyncio.sleep(0)
        await an_async_call(server.pruner())
        released.set()
        assert await blocker

    asyncio.run(main())
    assert server.client.keys()


def test_trio_can_use_redis(server, patient):
    trio.run(an_async_call, server.pruner())
    assert server.client.keys()


def test_a_call_after_the_main_thread_has_ended(server):
    program = f"""
import asyncio, threading
from otel_prune import PruneConfig, Pruner

session = Pruner(PruneConfig(store="{server.url}?socket_timeout=30")).session("task")

def work():
    threading.main_thread().join()
    print(asyncio.run(session.aprepare([{{"role": "user", "content": "Hello."}}])).evaluation.reason)

threading.Thread(target=work).start()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("no_candidates\n", "")
    assert server.client.keys()
