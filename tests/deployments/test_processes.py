"""A process ends as it would without us, and its calls are exported if anything lets us."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from textwrap import dedent, indent

import pytest

from otel_prune import flush
from otel_prune.telemetry.export import WATCH_SERVER

PROGRAM = """
{first}
import multiprocessing, os, signal, sys, threading, time
from opentelemetry import metrics
from otel_prune import Pruner, export_telemetry, flush, telemetry

pruner = Pruner()
telemetry.exits.EXIT_SECONDS = {patience}
telemetry.flushing.PAUSE_SECONDS = {pause}

def call(times):
    for _ in range(times):
        pruner.session().prepare([{{"role": "user", "content": "Hello."}}], model="gpt-5.5")

def fork(work):
    if not (pid := os.fork()):
        work()
        flush(60)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

{at_import}
if __name__ == "__main__":
{main}
"""


@pytest.fixture
def run(collector, tmp_path):
    def run(
        main, *, first="", at_import="export_telemetry()", status=0, patience=60, pause=3600, **variables
    ):
        """By default no pause is long enough for an early export, so what arrives was flushed."""
        parts = {"first": first, "at_import": at_import, "patience": patience, "pause": pause}
        (tmp_path / "program.py").write_text(PROGRAM.format(main=indent(dedent(main), "    "), **parts))
        with subprocess.Popen(
            [sys.executable, "-W", "ignore", "program.py"],
            cwd=tmp_path,
            env=os.environ | collector.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as process:
            try:
                output = process.communicate(timeout=60)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == status, output[1]
        return subprocess.CompletedProcess(process.args, status, *output)

    return run


@pytest.mark.parametrize("ending", ["pass", "metrics.get_meter_provider().shutdown()"])
def test_a_script_sends_everything_as_it_ends(run, collector, ending):
    assert run(f"call(9); {ending}").stderr == ""
    assert collector.calls() == [9]


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "signal.SIG_IGN", "lambda *_: None"])
def test_os_and_signal_are_left_as_they_were(run, collector, handler):
    first = f"""
        import os, signal
        signal.signal(signal.SIGTERM, {handler})
        state = lambda: (dict(vars(os)), dict(vars(signal)), [*map(signal.getsignal, signal.valid_signals())])
        before = state()
    """
    main = """
        import faulthandler
        call(1)
        assert state() == before
        assert signal.set_wakeup_fd(-1) == -1
        assert not faulthandler.unregister(signal.SIGTERM)
    """
    run(main, first=dedent(first))
    assert collector.calls() == [1]


def test_no_fork_hook_starts_a_thread(run):
    main = """
        started = []
        threading.settrace(lambda *_: started.append(os.getpid()))
        call(1)
        assert flush(60) and started
        if not (pid := os.fork()):
            os._exit(os.getpid() in started or threading.active_count() > 1)
        assert os.waitpid(pid, 0)[1] == 0
    """
    run(main)


def test_sigterm_ends_a_process_in_a_long_query_whatever_the_socket_timeout(run):
    main = """
        import socket, sqlite3
        socket.setdefaulttimeout(0.1)
        call(3)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM)).start()
        endless = "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
        sqlite3.connect(":memory:").execute(endless)
    """
    assert run(main, status=-signal.SIGTERM).stderr == ""


def test_terminating_a_forked_child_does_not_run_its_asyncio_parents_handler(run):
    main = """
        import asyncio
        context = multiprocessing.get_context("fork")
        has_called = context.Event()

        def work():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            call(1)
            has_called.set()
            time.sleep(100)

        async def supervise():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "the parent's handler")
            child = context.Process(target=work)
            child.start()
            has_called.wait()
            child.terminate()
            child.join()
            await asyncio.sleep(0.1)
            print(child.exitcode)

        asyncio.run(supervise())
    """
    assert run(main).stdout == f"{-signal.SIGTERM}\n"


# A fault here forks without end. Keep to two greenlets, and keep this as the first fork hook.
END_GRANDCHILDREN = """
import os
def end_grandchild(first=os.getpid(), leave=os._exit):
    if os.getppid() != first:
        os.write(2, b"a child forked again")
        leave(1)
os.register_at_fork(after_in_child=end_grandchild)
from gevent.monkey import patch_all
"""


@pytest.mark.parametrize(
    ("first", "at_import"),
    [
        ("patch_all()", "export_telemetry(); call(1)"),
        ("", "export_telemetry(); patch_all(); call(1)"),
        ("", "export_telemetry(); call(1); patch_all()"),
    ],
)
def test_greenlets_run_subprocesses_as_without_us(run, collector, first, at_import):
    main = """
        import gevent, subprocess

        def work():
            call(1)
            return subprocess.run(["echo", "ran"]).returncode

        both = [gevent.spawn(work), gevent.spawn(work)]
        assert [each.get() for each in both] == [0, 0]
        assert flush(20)  # at exit, Python 3.12 refuses the thread in which gevent looks up a host
    """
    result = run(main, first=END_GRANDCHILDREN + first, at_import=at_import)
    assert (result.stdout, result.stderr) == ("ran\nran\n", "")
    assert collector.calls() == [3]


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM), ("os._exit(7)", 7)]
)
def test_where_no_hook_would_run_calls_are_sent_soon_after(run, collector, tmp_path, ending, status):
    def take(*request, take=collector.take):
        take(*request)
        if collector.total("prune.evaluations") == len(collector.decision_spans) == 9:
            (tmp_path / "arrived").touch()

    collector.take = take
    main = f"""
        call(9)
        while not os.path.exists("arrived"):
            time.sleep(0.02)
        {ending}
    """
    assert run(main, status=status, pause=0.05).stderr == ""
    assert collector.calls() == [9]


def test_early_exports_grow_rare(run, collector):
    run("for _ in range(40): call(1); time.sleep(0.04)", pause=0.01)
    assert collector.calls() == [40]
    assert 2 < collector.paths.count("/v1/metrics") < 20


@pytest.mark.parametrize(("name", "is_quick"), [(WATCH_SERVER, True), ("collector", False)])
def test_on_the_default_port_only_watch_gets_metrics_quickly(run, collector, name, is_quick):
    collector.name = name
    main = f"""
        telemetry.export.WATCH_PORT, telemetry.export.WATCH_METRIC_MILLIS = {collector.server_port}, 20
        export_telemetry()
        call(1)
        time.sleep(1)
    """
    run(main, at_import="", OTEL_EXPORTER_OTLP_ENDPOINT="", OTEL_METRIC_EXPORT_INTERVAL="")
    assert (collector.paths.count("/v1/metrics") > 2) == is_quick


def test_spans_go_out_in_batches_of_the_given_size(run, collector):
    run("call(10)", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="4")
    assert collector.calls() == [10]
    assert collector.paths.count("/v1/traces") >= 3


def test_a_full_queue_drops_spans_and_says_so_once(run, collector):
    collector.status = None
    result = run("call(20)", patience=0.1, OTEL_BSP_MAX_QUEUE_SIZE="4")
    assert result.stderr.count("spans are dropped") == 1


@pytest.mark.parametrize("variables", [{}, {"OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED": "true"}])
def test_forks_start_from_zero_on_their_own_connections(run, collector, variables):
    main = """
        add = metrics.get_meter("theirs").create_counter("jobs").add
        metrics.get_meter("theirs").create_observable_counter("seen", [lambda _: [metrics.Observation(2)]])
        call(7); add(100); flush(60); call(3)
        for _ in range(2):
            fork(lambda: (call(5), add(1)))
        fork(lambda: (call(5), sys.exit(0)))
        fork(lambda: (call(5), fork(lambda: call(1))))
        fork(lambda: None)
    """
    run(main, OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod", **variables)
    assert collector.calls() == [1, 5, 5, 5, 5, 10]
    assert collector.by_instance()["pod"] == 10
    assert all(instance.startswith("pod") for instance in collector.by_instance())
    assert sorted(collector.by_instance("jobs").values()) == [1, 1, 100]
    assert list(collector.by_instance("seen").values()) == [2] * 6
    assert len(dict(collector.senders)) == len(collector.senders)


def test_a_forks_timer_does_not_send_its_parents_totals_again(run, collector):
    main = """
        call(3)
        if not (pid := os.fork()):
            flush(60)
            time.sleep(0.5)
            os._exit(0)
        call(3)
        metrics.get_meter_provider().shutdown()
        os.waitpid(pid, 0)
    """
    run(main, OTEL_METRIC_EXPORT_INTERVAL="50")
    assert collector.calls() == [6]


@pytest.mark.parametrize(
    ("method", "where"),
    [
        ("fork", "in main"),
        ("spawn", "at import"),
        ("spawn", "in main"),
        ("forkserver", "at import"),
        ("forkserver", "in main"),
    ],
)
def test_multiprocessing_children_export_when_they_end(run, collector, method, where):
    main = f"""
        export_telemetry()
        context = multiprocessing.get_context({method!r})
        call(1)
        child = context.Process(target=call, args=(5,))
        child.start()
        child.join()
        with context.Pool(1) as pool:
            pool.map(call, [2, 2])
            pool.close()
            pool.join()
        assert child.exitcode == 0
    """
    run(main, at_import="export_telemetry()" if where == "at import" else "")
    assert collector.calls() == [1, 4, 5]


def test_flush_sends_at_once_and_says_so(run, collector):
    main = "call(3); print(flush(60), flush=True); os.kill(os.getpid(), signal.SIGKILL)"
    assert run(main, status=-signal.SIGKILL).stdout == "True\n"
    assert collector.calls() == [3]


def test_flush_is_false_when_the_collector_refuses(run, collector):
    collector.status = 401
    assert run("call(1); print(flush(60))").stdout == "False\n"


def test_a_collector_that_hangs_holds_up_neither_flush_nor_the_exit(run, collector):
    collector.status = None
    main = "call(1); print(flush(0.1))"
    result = run(main, patience=0.1, OTEL_EXPORTER_OTLP_TIMEOUT="1000")  # past the test's own
    assert result.stdout == "False\n"
    (line,) = result.stderr.splitlines()
    assert "did not take the telemetry within 0.1 s" in line


def test_flush_without_providers_has_nothing_to_do():
    assert flush() is True


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
def test_flush_refuses_a_timeout_that_sets_no_limit(timeout):
    with pytest.raises(ValueError, match="number of seconds above 0"):
        flush(timeout)
