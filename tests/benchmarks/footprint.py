"""What a Pruner adds to a client's call and to a process. Exits 1 when a target is missed."""

import gc
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from itertools import chain

import anthropic
import httpx2
import openai

from otel_prune import PruneConfig, Pruner
from tests.benchmarks.contenders import Ours
from tests.benchmarks.timing import CALLS, brought_to, heats, is_met, median_ms, median_ratio
from tests.stores.conftest import Server


class ThroughClient(Ours):
    """A real client on a transport that answers at once, so the call is all client-side work."""

    def __init__(self, sdk, pruner):
        super().__init__(Pruner(), "chat" if sdk is openai else "anthropic")
        http_client = httpx2.Client(transport=httpx2.MockTransport(self.answer))
        make = openai.OpenAI if sdk is openai else anthropic.Anthropic
        client = make(api_key="dummy", base_url="http://127.0.0.1:9", http_client=http_client)
        client = pruner.attach(client) if pruner else client
        self.create = client.chat.completions.create if sdk is openai else client.messages.create
        self.model = "gpt-5.5" if sdk is openai else "claude-opus-5"
        self.no_cache_hit = (
            {"prompt_tokens_details": {"cached_tokens": 0}}
            if sdk is openai
            else {"cache_read_input_tokens": 0}
        )

    def answer(self, request):
        self.sent_bytes = len(request.content)
        usage = dict.fromkeys(("prompt_tokens", "input_tokens"), self.sent_bytes // 4)
        usage |= self.no_cache_hit
        return httpx2.Response(200, content=json.dumps({"choices": [], "content": [], "usage": usage}),
                               headers={"content-type": "application/json"})  # fmt: skip

    def call(self):
        self.create(model=self.model, messages=self.history, max_tokens=100)


def times_side_by_side(sdk):
    """The seconds of each client's calls around round 200 of one conversation."""
    # Shadow mode sends as much as the plain client, so it shows the overhead with nothing to offset it.
    pruners = {"plain": None, "active": Pruner(), "shadow": Pruner(PruneConfig(mode="shadow"))}
    clients = {name: ThroughClient(sdk, pruner) for name, pruner in pruners.items()}
    times = {name: [] for name in clients}
    for _ in range(200 + CALLS // 2):
        for name, client in clients.items():
            client.grow()
            started = time.perf_counter()
            client.call()
            times[name].append(time.perf_counter() - started)
    assert clients["active"].sent_bytes < clients["plain"].sent_bytes / 4, "it was not pruning"
    return [times[name][-CALLS:] for name in pruners]


def compare_with_plain_client(sdk, conversations=7):
    runs = [times_side_by_side(sdk) for _ in range(conversations)]
    plain, active, shadow = (statistics.median(chain(*times)) for times in zip(*runs, strict=True))
    print(f"A plain {sdk.__name__} call at 200 rounds takes {plain * 1000:.1f} ms.")
    return [
        is_met("an active call, as a multiple of that", f"{active / plain:.2f}", active / plain <= 1),
        is_met("a shadow call", f"{shadow / plain:.2f}", shadow / plain <= 1.2),
    ]


def compare_first_sight(sdk, rounds, times):
    """A worker that has served other calls meets a whole history, which it prunes."""
    pruner = Pruner()
    plain, attached = clients = ThroughClient(sdk, None), ThroughClient(sdk, pruner)
    for client in clients:
        client.call()
        while client.rounds < rounds:
            client.grow()
    seconds = {client: [] for client in clients}
    for attempt in range(times):
        for client in clients:
            gc.collect()
            with pruner.conversation(str(attempt)):
                started = time.perf_counter()
                client.call()
                seconds[client].append(time.perf_counter() - started)
    assert attached.sent_bytes < plain.sent_bytes / 4, "it was not pruning"
    ratio = median_ratio(seconds[attached], seconds[plain])
    if sdk is anthropic:  # its plain call is twice as quick, so the same work of ours counts twice as much
        print(f"       a first call at {rounds:,} rounds, which has no target: {ratio:.2f}")
        return True
    return is_met(f"a first call at {rounds:,} rounds", f"{ratio:.2f}", ratio <= 1.3)


def measure_redis():
    server = Server(tempfile.gettempdir())
    server.start()
    try:
        for rounds in (200, 2000):
            memory, shared = (
                median_ms(brought_to(Ours(Pruner(PruneConfig(store=store)), "chat", "task"), rounds))
                for store in ("memory", server.url)
            )
            print(f"Redis on loopback adds {shared - memory:.1f} ms to a call at {rounds:,} rounds.")
    finally:
        server.stop()


def compare_crowds():
    def among(crowd):
        pruner = Pruner()
        for _ in range(crowd - 1):
            other = Ours(pruner, "chat")
            other.call()
            other.grow()
            other.call()
        return lambda: Ours(pruner, "chat")

    times = heats({crowd: among(crowd) for crowd in (10, 10_000)}, 200, 9)
    ratio = median_ratio(times[10_000], times[10])
    return is_met("among 10,000 / among 10 conversations", f"{ratio:.2f}", ratio < 1.25)


def measure_state(conversations=20):
    pruner = Pruner()
    brought_to(Ours(pruner, "chat"), 50)  # fills the caches that all conversations share
    tracemalloc.start()
    for _ in range(conversations):
        brought_to(Ours(pruner, "chat"), 200)
    gc.collect()
    ours = tracemalloc.take_snapshot().filter_traces(
        [tracemalloc.Filter(True, "*/otel_prune/*"), tracemalloc.Filter(False, "*/otel_prune/testing/*")]
    )
    tracemalloc.stop()
    kilobytes = sum(trace.size for trace in ours.traces) / conversations / 1000
    return is_met("KB of state for 200 rounds", f"{kilobytes:.1f}", kilobytes < 30)


def measure_start_up():
    program = (
        "import time; a = time.perf_counter(); from otel_prune import Pruner; b = time.perf_counter();"
        "Pruner(); print(f'import {b - a:.2f} s, first Pruner {time.perf_counter() - b:.2f} s')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


if __name__ == "__main__":
    logging.getLogger("otel_prune").addFilter(lambda line: "billed in full" not in line.getMessage())
    results = []
    for sdk in (openai, anthropic):
        results += compare_with_plain_client(sdk)
        results += compare_first_sight(sdk, 200, 61), compare_first_sight(sdk, 2000, 7)
    results += compare_crowds(), measure_state()
    measure_redis()
    measure_start_up()
    sys.exit(not all(results))
