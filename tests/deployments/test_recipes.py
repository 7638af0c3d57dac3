"""The recipes of docs/deploying.md, as printed there, under the real servers."""

import json
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import genai_prices
import pytest
from celery import Celery

from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.examples import ROOT, blocks
from tests.stores.conftest import server  # noqa: F401
from tests.tools import free_port

PAGE = ROOT / "docs/deploying.md"
AGENT, CELERY, ONE_CALL, _ = blocks(PAGE, "python")
COMMANDS = {line.split()[0]: line for block in blocks(PAGE, "sh") for line in block.splitlines()}
POOL = """
if __name__ == "__main__":
    from multiprocessing import Pool
    with Pool(2) as pool:
        pool.map(reply, [[{"role": "user", "content": f"Read {number}."}] for number in range(6)])
        pool.close()
        pool.join()
"""
PATIENT = """
from otel_prune.telemetry import exits, flushing
exits.EXIT_SECONDS = 20  # busy machines
flushing.PAUSE_SECONDS = 3600  # nothing goes early, so what arrives was sent by an exit hook
"""


class Deployment:
    """A folder with the recipe's files, and the provider and collector that its processes talk to."""

    def __init__(self, folder, collector):
        self.folder, self.collector = folder, collector
        self.provider = ScriptedProvider(lambda turn: Reply(calls=[("read", {"page": turn})]))
        self.variables = os.environ | collector.variables | {"OPENAI_API_KEY": "dummy"}
        self.write_agent()
        shutil.copy(Path(__file__).with_name("web.py"), folder)

    def write_agent(self, more=""):
        (self.folder / "agent.py").write_text(PATIENT + AGENT + more)

    @contextmanager
    def running(self, command, *more, **options):
        with (self.folder / "log").open("w") as log:
            words = [sys.executable, "-m", *shlex.split(command), *more]
            process = subprocess.Popen(
                words, cwd=self.folder, env=self.variables, stdout=log, stderr=log, process_group=0, **options
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(self.log())

    @contextmanager
    def serving(self, command):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            address = (
                ["--bind", f"fd://{fd}", "--no-control-socket"]
                if command.startswith("gunicorn")
                else ["--fd", str(fd)]
            )
            with self.running(command, *address, pass_fds=[fd]) as process:
                listener.close()
                yield process

    def next_turn(self, chat):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("GET", f"/{chat}")
            response = connection.getresponse()
            assert response.status == 200
            return int(response.read())

    def log(self):
        return (self.folder / "log").read_text()

    def assert_all_arrived(self):
        requests = self.provider.requests
        assert sum(self.collector.calls()) == len(requests) > 0
        assert self.collector.total("prune.cost", scenario="pruned") == pytest.approx(
            bill(requests), rel=1e-9
        )


def bill(requests):
    """The input cost, from the provider's own records."""
    usages = [
        genai_prices.Usage(
            input_tokens=each.prompt_tokens,
            cache_read_tokens=each.cache_read_tokens,
            cache_write_tokens=each.cache_write_tokens,
        )
        for each in requests
    ]
    return sum(float(genai_prices.calc_price(usage, "gpt-5.6").input_price) for usage in usages)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def deployment(tmp_path, collector):
    deployment = Deployment(tmp_path, collector)
    with deployment.provider.serve() as url:
        deployment.variables["OPENAI_BASE_URL"] = f"{url}/v1"
        yield deployment


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (COMMANDS["gunicorn"], 0),
        ("gunicorn --workers 2 --threads 2 web:wsgi", 0),
        ("gunicorn --workers 2 --worker-class gevent web:wsgi", 0),
        ("gunicorn --workers 2 --preload --worker-class gevent web:wsgi", 0),
        ("gunicorn --workers 2 --worker-class uvicorn.workers.UvicornWorker web:asgi", 0),
        ("gunicorn --workers 2 --preload --worker-class uvicorn.workers.UvicornWorker web:asgi", 0),
        (COMMANDS["uvicorn"], 0),
        ("uvicorn web:asgi", -signal.SIGTERM),
    ],
)
def test_a_server_that_gets_sigterm_under_load_exports_every_call(deployment, command, status):
    answered, stopping = [], threading.Event()

    def chat(name):
        try:
            while True:
                answered.append(deployment.next_turn(name))
        except ConnectionError:
            assert stopping.is_set()

    with deployment.serving(command) as process, ThreadPoolExecutor() as threads:
        chats = [threads.submit(chat, name) for name in "abcd"]
        wait_until(lambda: len(answered) >= 20 or any(each.done() for each in chats))
        stopping.set()
        process.terminate()
        assert process.wait(120) == status
    assert [each.exception() for each in chats] == [None] * 4
    assert len(answered) == len(deployment.provider.requests)  # no call was cut short
    assert len(deployment.collector.calls()) == len(set(answered))
    deployment.assert_all_arrived()


def test_an_idle_uvicorn_exports_its_earlier_calls_as_it_stops(deployment):
    with deployment.serving("uvicorn web:asgi") as process:
        deployment.next_turn("a")
        process.terminate()
        assert process.wait(120) == -signal.SIGTERM
    deployment.assert_all_arrived()


def test_a_pool_exports_every_call(deployment):
    deployment.write_agent(POOL)
    with deployment.running("agent") as process:
        assert process.wait(120) == 0
    assert len(deployment.provider.requests) == 6
    deployment.assert_all_arrived()


def test_four_workers_that_share_only_the_history_lower_the_bill(deployment):
    with deployment.serving(COMMANDS["gunicorn"]) as process, ThreadPoolExecutor() as threads:
        workers = list(threads.map(lambda chat: [deployment.next_turn(chat) for _ in range(30)], "ab"))
        process.terminate()
        process.wait(120)
    assert all(len(set(of_chat)) > 1 for of_chat in workers)
    deployment.assert_all_arrived()

    plain = ScriptedProvider([])
    client = plain.openai()
    with closing(sqlite3.connect(deployment.folder / "chats.db")) as database:
        for chat in ("/a", "/b"):
            rows = database.execute("select message from messages where chat = ? order by rowid", [chat])
            history = [{"role": "user", "content": f"Read {chat}."}, *(json.loads(row) for (row,) in rows)]
            for end in range(1, 60, 2):
                client.chat.completions.create(model="gpt-5.6", messages=history[:end])
    assert len(plain.requests) == len(deployment.provider.requests)
    assert plain.requests[-1].cache_read_tokens > 0.9 * plain.requests[-1].prompt_tokens
    share = bill(deployment.provider.requests) / bill(plain.requests)
    print(f"The bill is {share:.2f} of the unpruned one.")
    assert share < 1


def test_celery_exports_every_call_of_children_that_are_replaced_or_stopped(deployment, server):  # noqa: F811
    deployment.write_agent(CELERY)
    deployment.variables["CELERY_BROKER_URL"] = server.url
    with Celery(broker=server.url, set_as_current=False) as sender:
        for number in range(40):
            sender.send_task("reply", [[{"role": "user", "content": filler(2000, number % 3)}]])
    with deployment.running(COMMANDS["celery"], "--max-tasks-per-child", "3", "--without-mingle") as process:
        wait_until(lambda: len(deployment.provider.requests) >= 8 or process.poll() is not None)
        process.terminate()
        assert process.wait(120) == 0
    assert len(deployment.collector.calls()) >= 3
    deployment.assert_all_arrived()


def test_a_process_that_makes_one_call_prunes_it_and_is_counted(deployment):
    deployment.write_agent(ONE_CALL.replace("timeout=2", "timeout=20"))
    # SIGKILL stands for being frozen: no exit code of ours runs.
    invoke = "import agent, json, os, sys; agent.handler(json.load(sys.stdin), None); os.kill(os.getpid(), 9)"
    history = [{"role": "user", "content": "Read it."}]
    for page in range(5):
        call = {"id": f"call_{page}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        history += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": filler(5000, page)},
        ]
    for messages in (history[:-2], history):
        event = json.dumps({"messages": messages}).encode()
        command = [sys.executable, "-c", invoke]
        result = subprocess.run(command, input=event, cwd=deployment.folder, env=deployment.variables)
        assert result.returncode == -signal.SIGKILL
    assert deployment.provider.requests[0].prompt_tokens < 4 * 5000
    assert deployment.collector.calls() == [1, 1]
    deployment.assert_all_arrived()


@pytest.mark.parametrize("preload", ["", "--preload"])
def test_the_prometheus_exporter_under_gunicorn_points_to_otlp(deployment, preload):
    deployment.variables |= {
        "OTEL_METRICS_EXPORTER": "prometheus",
        "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
        "OTEL_EXPORTER_PROMETHEUS_PORT": str(free_port()),
    }
    with deployment.serving(f"gunicorn --workers 2 {preload} web:wsgi") as process:
        if preload:
            deployment.next_turn("a")
        else:
            assert process.wait(120) != 0
    assert "Push over OTLP instead" in deployment.log()
