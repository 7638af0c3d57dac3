"""Whatever goes wrong, the call succeeds. The scripted provider refuses any request that is not valid."""

import asyncio
import contextlib
import gc
import logging
import multiprocessing
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter

from otel_prune import PruneConfig, Pruner
from otel_prune.formats.anthropic import ANTHROPIC
from otel_prune.stores.encoding import encode
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.clients.test_clients import behind
from tests.histories import ROUNDS, Worker, changed, say
from tests.loops import chat_loop, reads_for_ever
from tests.tools import free_port

MARKER = "s3cr3t-marker"
EVERY_CHANCE = {"policy": "threshold"}
FIRING = ["no_candidates"] * 3 + ["fire"] * 3


def explode(*arguments, **_):
    raise RuntimeError(f"cannot handle {arguments}")


class BrokenExporter(SpanExporter):
    export = explode


class BrokenProcessor(SpanProcessor):
    on_start = on_end = explode


def our_warnings(caplog):
    return [
        record.getMessage()
        for record in caplog.records
        if record.name == "otel_prune" and record.levelno > logging.DEBUG
    ]


def six_calls(pruner):
    provider = ScriptedProvider(reads_for_ever)
    chat_loop(pruner.attach(provider.openai())).run(6)
    return provider.requests[-1].prompt_tokens


@pytest.mark.parametrize("processor", [SimpleSpanProcessor(BrokenExporter()), BrokenProcessor()])
def test_tracing_that_raises_stops_neither_the_call_nor_the_metrics(telemetry, caplog, processor):
    telemetry.tracer_provider.add_span_processor(processor)
    assert six_calls(telemetry.pruner(**EVERY_CHANCE)) < 11_000
    assert telemetry.total("prune.evaluations") == telemetry.count("prune.context") == 6
    assert len(our_warnings(caplog)) <= 1


def test_a_collector_that_is_down(telemetry):
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{free_port()}/v1/traces", timeout=0.2)
    telemetry.tracer_provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1))
    assert six_calls(telemetry.pruner(**EVERY_CHANCE)) < 11_000
    telemetry.tracer_provider.shutdown()


@pytest.mark.parametrize(
    ("hook", "outcomes"),
    [
        ({"observers": [types.SimpleNamespace(on_evaluation=explode, on_outcome=explode)]}, FIRING),
        ({"summarize": explode}, FIRING),
        ({"keep": explode}, ["no_candidates"] + ["error"] * 5),
        ({"token_estimator": explode}, ["error"] * 6),
        ({"savings_estimator": explode}, ["no_candidates"] * 3 + ["error"] * 3),
        ({"savings_estimator": lambda *_: "lots"}, ["no_candidates"] * 3 + ["error"] * 3),
    ],
    ids=["observer", "summarize", "keep", "tokens", "savings", "malformed savings"],
)
def test_a_hook_that_raises_is_logged_once(telemetry, caplog, hook, outcomes):
    assert (six_calls(telemetry.pruner(**EVERY_CHANCE, **hook)) < 11_000) == (outcomes == FIRING)
    assert telemetry.outcomes == outcomes
    assert len(our_warnings(caplog)) == 1


def test_after_an_error_earlier_clears_still_apply():
    task = Worker(Pruner(keep=lambda tool, arguments: tool == "odd" and explode()).session())
    task.run(5000, 5000, 5000)
    assert task.run(5000, tool="odd").evaluation.reason == "error"
    assert task.cleared == [2]
    task.run(5000, 5000, 5000)
    assert task.cleared == [2, 4, 6, 10]


@pytest.mark.parametrize("always", [False, True], ids=["once", "always"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda n: None,
        lambda n: 0,
        lambda n: -n,
        str,
        lambda n: 2 * n,
        lambda n: 1,
        lambda n: 40_000_000,
        lambda n: 10**30,
    ],
    ids=["missing", "zero", "negative", "string", "doubled", "tiny", "huge", "absurd"],
)
def test_bad_usage(telemetry, caplog, corrupt, always):
    provider = ScriptedProvider(reads_for_ever)

    def gate(request):
        response = provider.http_client().send(request)
        body = response.json()
        if always or len(provider.requests) == 5:
            body["usage"]["prompt_tokens"] = corrupt(body["usage"]["prompt_tokens"])
        return httpx2.Response(response.status_code, json=body)

    chat_loop(
        telemetry.pruner(**EVERY_CHANCE).attach(provider.openai().copy(http_client=behind(provider, gate)))
    ).run(12)
    assert len(telemetry.outcomes) == 12 and all("no usage" in text for text in our_warnings(caplog))
    if not always:
        assert all(10_000 < request.prompt_tokens < 11_000 for request in provider.requests[2:])
        assert telemetry.evaluations[-1]["omitted_tokens"] == pytest.approx(9 * 4990, rel=0.02)


def nested(depth):
    content = "x"
    for _ in range(depth):
        content = [{"type": "tool_result", "content": content}]
    return content


def circular():
    content = [{"type": "text", "text": "x"}]
    content.append(content)
    return content


@pytest.mark.parametrize("form", ROUNDS)
@pytest.mark.parametrize(
    ("make", "is_cleared"),
    [
        (lambda: "x" * 50_000_000, True),
        (lambda: "\ud800" * 9000, True),
        (lambda: None, False),
        (lambda: nested(5000), None),
        (circular, None),
    ],
    ids=["50 MB", "lone surrogates", "null", "deep", "circular"],
)
def test_an_extreme_result(form, make, is_cleared):
    task = Worker(Pruner().session(), form)
    for call, output in enumerate([make(), filler(5000), filler(5000), filler(5000), filler(5000)]):
        task.session.prepare(task.history).record({"prompt_tokens": 100 + 5000 * call})
        task.add(output)
    request = task.session.prepare(task.history)
    assert request.evaluation.reason != "error"
    assert request.messages[4] is not task.history[4]
    assert is_cleared in (None, request.messages[2] is not task.history[2])


def test_a_generator_inside_a_message_is_not_used_up():
    parts = iter([{"type": "text", "text": "Hi"}])
    Pruner().session().prepare([{"role": "user", "content": parts}], tools=[{"enum": parts}], system=parts)
    assert list(parts)


def sizes_for(number):
    return [9000, 9000, 300 + number] if number % 2 else [300 + number, 300, 300]


def assert_as_if_alone(number, history, sent):
    assert changed(history, sent) == ([2] if number % 2 else [])


def test_32_threads_share_one_pruner(telemetry):
    pruner = telemetry.pruner(**EVERY_CHANCE)

    def work(number):
        name = f"task-{number}" if number % 4 < 2 else None
        task = Worker(pruner.session(name))
        task.run(*sizes_for(number), call_id="bash:0")
        sent = task.requests[-1].messages
        # Unnamed tasks with the same history share one record, so a race may put a fire off.
        if name or changed(task.history, sent):
            assert_as_if_alone(number, task.history, sent)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(work, range(256)))
    finally:
        sys.setswitchinterval(interval)
    assert telemetry.total("prune.evaluations") == telemetry.count("prune.context") == 256 * 4
    assert "error" not in telemetry.outcomes


def test_500_tasks_share_one_attached_client(telemetry):
    provider = ScriptedProvider(reads_for_ever, cache=None)
    client = telemetry.pruner(**EVERY_CHANCE).attach(provider.async_openai())

    async def work(number):
        history = [say("user", "The same opening.")]
        for size in [*sizes_for(number), None]:
            await asyncio.sleep(0)
            raw = await client.chat.completions.with_raw_response.create(model="gpt-5.5", messages=history)
            if size:
                history += ROUNDS["chat"]("bash:0", filler(size, number))
        assert_as_if_alone(
            number, history, httpx2.Response(200, content=raw.http_request.content).json()["messages"]
        )

    async def main():
        await asyncio.gather(*map(work, range(500)))

    asyncio.run(main())
    assert telemetry.total("prune.evaluations") == telemetry.count("prune.context") == 2000
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)


def test_a_call_cancelled_in_mid_stream_does_not_harm_its_conversation(telemetry, caplog):
    provider = ScriptedProvider(reads_for_ever)
    client = telemetry.pruner(**EVERY_CHANCE).attach(provider.async_openai())

    async def main():
        loop, reading = await chat_loop(client).arun(3), asyncio.Event()

        async def read():
            async for _ in await client.chat.completions.create(
                model="gpt-5.5", messages=loop.history, stream=True
            ):
                reading.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(read())
        await reading.wait()
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        await loop.arun(2)

    asyncio.run(main())
    assert telemetry.outcomes[3:] == ["fire", "no_candidates", "fire"]
    assert (telemetry.count("prune.context"), caplog.records) == (5, [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_after_attach_goes_on_even_if_a_lock_was_held():
    provider, pruner = ScriptedProvider(reads_for_ever), Pruner(PruneConfig(**EVERY_CHANCE))
    loop = chat_loop(pruner.attach(provider.openai())).run(4)

    def child():
        loop.run(2)
        sys.exit(provider.requests[-1].prompt_tokens > 11_000)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with pruner._pipeline._directory._memory._lock.current:
        process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_goes_on_while_another_thread_searches_its_request_for_markers(monkeypatch):
    client = Pruner().attach(ScriptedProvider(reads_for_ever).anthropic())
    is_searching, has_forked = threading.Event(), threading.Event()

    def markers(message):
        if not is_searching.is_set():
            is_searching.set()
            has_forked.wait(60)
        return []

    def call():
        client.messages.create(model="claude-sonnet-5", max_tokens=9, messages=[say("user", "Go.")])

    monkeypatch.setitem(vars(ANTHROPIC), "markers", markers)
    process = multiprocessing.get_context("fork").Process(target=call, daemon=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(call)
        assert is_searching.wait(60)
        process.start()
        has_forked.set()
    process.join(20)
    assert process.exitcode == 0


def reachable_text(root):
    seen, pending = set(), [root]
    while pending:
        value = pending.pop()
        if id(value) not in seen and not isinstance(value, (type, types.ModuleType, types.FunctionType)):
            seen.add(id(value))
            if isinstance(value, (str, bytes, bytearray)):
                yield str(value)
            pending += gc.get_referents(value)


def test_no_message_text_reaches_telemetry_logs_or_state(telemetry, caplog):
    caplog.set_level(logging.DEBUG, "otel_prune")
    pruner = telemetry.pruner(
        summarize=lambda tool, arguments, content: (
            explode(content) if arguments["turn"] % 2 else content[:30]
        ),
        keep=lambda tool, arguments: arguments["turn"] == 4 and explode(arguments),
    )
    provider = ScriptedProvider(
        lambda turn: Reply(MARKER, [(f"{MARKER}_tool", {"turn": turn, "key": MARKER})])
    )
    loop = chat_loop(pruner.attach(provider.openai()), opening=MARKER)
    for _ in range(8):
        loop.run(1).history[-1]["content"] = MARKER + filler(5000)
    assert {"fire", "error"} <= set(telemetry.outcomes) and len(our_warnings(caplog)) == 2

    stored = [encode(entry.conversation) for entry in pruner._pipeline._directory._memory._entries.values()]
    exported = [span.to_json() for span in telemetry.spans()] + [
        m.to_json() for m in telemetry.metrics().values()
    ]
    assert MARKER not in str(
        [stored, exported, caplog.text, list(reachable_text(pruner._pipeline._directory))]
    )
    assert not any(MARKER in text for text in reachable_text(pruner._pipeline._planner._clearing))


@pytest.mark.parametrize(
    ("hook", "broken", "stage"),
    [
        ({"summarize": explode}, None, "summarize"),
        (
            {"observers": [types.SimpleNamespace(on_evaluation=explode, on_outcome=explode)]},
            None,
            "an observer",
        ),
        ({}, "otel_prune.calls.pipeline.record_usage", "recording usage"),
        ({}, "otel_prune.records.request.fingerprints_of", "preparing a request"),
    ],
)
def test_every_failure_is_logged_once_and_counted(telemetry, caplog, monkeypatch, hook, broken, stage):
    if broken:
        monkeypatch.setattr(broken, explode)
    six_calls(telemetry.pruner(**EVERY_CHANCE, **hook))
    assert telemetry.total("prune.errors", stage=stage) >= 6
    assert len(our_warnings(caplog)) == 1
