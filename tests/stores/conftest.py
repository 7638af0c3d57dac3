import subprocess

import pytest
import redis

from otel_prune import PruneConfig, Pruner
from otel_prune.stores import redis as redis_store
from tests.tools import find_tool, free_port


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

    def state_keys(self):
        return [key for key in self.client.keys() if key.count(b":") == 1]  # noqa: SIM118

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
