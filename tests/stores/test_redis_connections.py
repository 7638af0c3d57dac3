"""The store's connections to a real Redis: through a failover, and from many threads at once."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_prune import PruneConfig, Pruner
from tests.stores.conftest import Server

pytestmark = pytest.mark.usefixtures("patient")
HELLO = [{"role": "user", "content": "Hello."}]


def call(pruner, name):
    pruner.session(conversation_id=name).prepare(HELLO, model="gpt-5.5")


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
def test_state_is_shared_again_at_the_first_call_after_a_failover(
    server, tmp_path, monkeypatch, caplog, serves_stale_data
):
    # A managed Redis moves its name to the new primary. Here the name leads to another port.
    primary, resolve = server, socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, port, *more: resolve(host, primary.port if port == server.port else port, *more),
    )
    pruner = server.pruner()
    call(pruner, "before")
    assert len(server.state_keys()) == 1

    primary = Server(tmp_path)
    primary.start()
    try:
        server.client.config_set("replica-serve-stale-data", serves_stale_data)
        server.client.replicaof("127.0.0.1", primary.port)
        call(pruner, "after")
        assert len(primary.state_keys()) == 1
    finally:
        primary.stop()
    assert caplog.messages == []


def test_a_redis_that_keeps_refusing_is_not_dialled_at_every_call(server, monkeypatch, caplog):
    monkeypatch.setattr("otel_prune.stores.redis.RETRY_AFTER_SECONDS", 1000)
    server.client.config_set("maxmemory", 1)
    pruner, before = server.pruner(), server.client.info()["total_connections_received"]
    for number in range(10):
        call(pruner, f"task-{number}")
    assert server.client.info()["total_connections_received"] - before == 2
    assert len(caplog.messages) == 1


@pytest.mark.parametrize(("options", "connections"), [("", 150), ("?max_connections=5", 5)])
def test_150_threads_at_once_are_no_outage(server, caplog, options, connections):
    pruner = Pruner(PruneConfig(store=server.url + options))
    server.client.client_pause(60_000, all=False)  # each write holds its connection
    with ThreadPoolExecutor(150) as threads:
        calls = [threads.submit(call, pruner, f"task-{number}") for number in range(150)]
        while server.client.info()["blocked_clients"] < connections and not any(c.done() for c in calls):
            threading.Event().wait(0.01)
        server.client.client_unpause()
    assert [each.exception() for each in calls] == [None] * 150
    assert (len(server.state_keys()), caplog.messages) == (150, [])
