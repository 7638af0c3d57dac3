import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import redis
from openai.types.chat import ChatCompletion

from otel_prune import PruneConfig, Pruner
from otel_prune.stores import redis as redis_store
from otel_prune.stores.encoding import VERSION
from otel_prune.testing import ScriptedProvider, filler
from tests.histories import ROUNDS, Worker, say
from tests.loops import Loop, chat_loop, reads_for_ever
from tests.tools import find_tool, free_port

STORED = Path(__file__).with_name("format-1.json")


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port)

    def start(self):
        command = [find_tool("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        assert any("Ready to accept" in line for line in self.process.stdout)

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def pruner(self, **settings):
        return Pruner(PruneConfig(store=self.url, **settings))


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def patient(monkeypatch):
    """A busy test machine must not look like an outage."""
    monkeypatch.setattr(redis_store, "TIMEOUT_SECONDS", 30)


def test_two_processes_send_what_one_would_though_one_is_killed(server):
    shared, alone = ScriptedProvider(reads_for_ever), ScriptedProvider(reads_for_ever)
    with shared.serve() as url:

        def start():
            command = [sys.executable, "-m", "tests.stores.redis_worker", f"{url}/v1"]
            environment = os.environ | {"OTEL_PRUNE_STORE": f"{server.url}?socket_timeout=30"}
            options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
            return subprocess.Popen(command, cwd=Path(__file__).parents[2], **options)

        def send(**request):
            worker = workers[len(shared.requests) % 2]
            print(
                json.dumps(request, default=lambda message: message.to_dict()), file=worker.stdin, flush=True
            )
            return ChatCompletion.model_validate_json(worker.stdout.readline())

        workers = [start(), start()]
        try:
            loop = Loop("chat", send, tokens=1700).run(20)
            workers[0].kill()
            workers[0].communicate()
            workers[0] = start()
            loop.run(20)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
    chat_loop(Pruner().attach(alone.openai()), tokens=1700).run(40)
    assert [request.body for request in shared.requests] == [request.body for request in alone.requests]
    assert alone.requests[-1].prompt_tokens < 15_000


def test_stored_state_is_small_versioned_expiring_and_free_of_text(server, patient):
    task = Worker(server.pruner().session("s3cr3t-id"), opening="s3cr3t")
    task.run(*["s3cr3t" + filler(1000)] * 200, tool="s3cr3t", arguments={"key": "s3cr3t"})
    (key,) = server.client.keys()
    value = server.client.get(key)
    assert json.loads(value.partition(b"\n")[0])["version"] == VERSION
    assert 0 < server.client.ttl(key) <= 24 * 3600
    assert len(value) < 20_000
    assert b"s3cr3t" not in key + value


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
    (key,) = server.client.keys()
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
            loop = await Loop("chat", streamed if stream else completions.create).arun(5)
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
