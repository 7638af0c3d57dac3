"""A real Prometheus on loopback."""

import json
import subprocess
import time
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from dashboards.generator.recording import LAG_MINUTES
from tests.dashboards.remote_write import labels_of, packed_labels, packed_samples, request_body
from tests.dashboards.shipped import RULE_GROUPS, minutes_of
from tests.tools import find_tool, free_port

_PATIENCE = 120  # seconds; only a failing test waits that long
BATCH_MINUTES = 55  # Prometheus takes no sample that is an hour older than its newest


def wait_for(condition, what):
    deadline = time.monotonic() + _PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


class Prometheus:
    def __init__(self, url):
        self.url = url
        self._opener = build_opener(ProxyHandler({}))

    def api(self, endpoint, **parameters):
        try:
            with self._opener.open(
                f"{self.url}/api/v1/{endpoint}?{urlencode(parameters)}", timeout=90
            ) as reply:
                return json.load(reply)["data"]
        except HTTPError as error:
            raise AssertionError(f"{error.read().decode()}\n{str(parameters)[:2000]}") from None

    def query(self, expression, **parameters):
        return self.api("query", query=expression, **parameters)["result"]

    def write(self, series):
        """Store these, each of which is packed labels and then packed samples."""
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        if series := list(series):
            self._opener.open(Request(f"{self.url}/api/v1/write", request_body(series), headers)).close()

    def record(self, start, minutes):
        """Store what the shipped rules make of the samples of these minutes. Minute 0 is at `start`."""
        for group in RULE_GROUPS:
            step = minutes_of(group["interval"])
            times = [recorded_at(start, minute) - 1 for minute in minutes if minute % step == 0]
            for rule in group["rules"] if times else ():
                # Only the latest of a week's figures is ever read, and each is dear.
                span = {
                    "start": times[-1 if rule["record"].endswith(":7d") else 0],
                    "end": times[-1],
                    "step": 60 * step,
                }
                named = {"__name__": rule["record"], **rule.get("labels", {})}
                self.write(
                    packed_labels(each["metric"] | named) + packed_samples(each["values"])
                    for each in self.api("query_range", query=rule["expr"], **span)["result"]
                )

    def own_metric(self, name):
        with self._opener.open(f"{self.url}/metrics") as reply:
            return next(float(line.split()[1]) for line in reply if line.startswith(f"{name} ".encode()))

    def is_ready(self):
        try:
            self._opener.open(f"{self.url}/-/ready", timeout=5).close()
        except OSError:
            return False
        return True


@contextmanager
def running_prometheus(folder, config):
    """Keeps its data in `folder`/data, which may hold blocks already."""
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address, log = f"127.0.0.1:{free_port()}", folder / "prometheus.log"
    command = [
        find_tool("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
    ]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            server = Prometheus(f"http://{address}")
            wait_for(lambda: process.poll() is not None or server.is_ready(), "Prometheus to start")
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()


def recorded_at(start, minute):
    """The Unix time just after the rules took in the samples of this minute."""
    return start + 60 * (minute + LAG_MINUTES) + 31


@contextmanager
def backfilled_prometheus(folder, samples, start, has_rules=True):
    """`samples` has each series' pairs of minute and value. Minute 0 is the Unix time `start`."""
    minutes = {minute for each in samples.values() for minute, _ in each}
    labels = {name: packed_labels(labels_of(name)) for name in samples}
    first = min(minutes)
    with running_prometheus(folder, {}) as prometheus:
        while first is not None:
            batch = range(first, first + BATCH_MINUTES)
            within = {name: [(start + 60 * m, n) for m, n in samples[name] if m in batch] for name in samples}
            prometheus.write(labels[name] + packed_samples(each) for name, each in within.items() if each)
            if has_rules:
                prometheus.record(start, [minute for minute in batch if minute < max(minutes) + 5])
            # Hours without samples are passed over, once the slowest rules have had their turn.
            later = [max(minute, batch.stop) for minute in minutes if minute + 4 >= batch.stop]
            first = min(later, default=None)
        yield prometheus
