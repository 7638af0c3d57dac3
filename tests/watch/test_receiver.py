"""What the receiver takes, and how it refuses the rest."""

import gzip
import json
import socket
import tracemalloc
import zlib

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from otel_prune.tools.watch.body import MAX_BYTES
from tests.telemetry.reports import OUTCOME
from tests.watch.watching import Worker, json_counter, json_spans

HEAD = b"POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"
JSON = {"Content-Type": "application/json"}
GZIP, DEFLATE = ({"Content-Encoding": each} for each in ("gzip", "deflate"))


def exchange(watch, request):
    with socket.create_connection(("127.0.0.1", watch.port), timeout=30) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").readline().decode()


def test_it_listens_on_loopback_only(watch):
    assert watch.socket.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("compression", ["none", "gzip", "deflate"])
def test_the_real_exporters_are_understood(watch, monkeypatch, compression):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", watch.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    recorder = Worker().report(OUTCOME).recorder
    assert OTLPSpanExporter().export(recorder.take_spans()).name == "SUCCESS"
    assert OTLPMetricExporter().export(recorder.metrics()).name == "SUCCESS"
    (decision,) = watch.tally.seen().decisions
    assert decision[1:-1] == ("fire", "", "active", "triage", "gpt-5.5", 2, 9000, 9000)
    assert watch.figures()["active", "triage"].calls == 1


def test_json_is_understood_also_gzipped_and_in_chunks(watch):
    assert watch.post_json("/v1/traces", json_spans({"candidate_count": 3})) == (200, "OK", b"{}")
    packed = gzip.compress(json.dumps(json_counter(7)).encode())
    assert watch.post("/v1/metrics", iter([packed[:20], packed[20:]]), JSON | GZIP)[0] == 200
    assert watch.tally.seen().decisions[0].candidate_count == 3
    assert watch.figures()["active", "coder"].calls == 7


def test_other_telemetry_is_taken_and_not_shown(watch):
    assert watch.post_json("/v1/traces", json_spans({}, name="chat"))[0] == 200
    assert watch.post_json("/v1/metrics", json_counter(-1, name="queue.length"))[0] == 200
    assert watch.post_json("/v1/logs", {"resourceLogs": []})[0] == 200
    assert watch.summary().startswith("Telemetry has arrived, but none from a Pruner")


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "reason"),
    [
        ("/", b"", {}, 404, "/v1/traces or /v1/metrics"),
        ("/v1/traces", b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type must be"),
        ("/v1/traces", b"", {"Content-Encoding": "zstd"}, 415, "gzip or deflate"),
        ("/v1/traces", b"\xff\xff\xff", {}, 400, "not OTLP traces in protobuf"),
        ("/v1/metrics", b"{", JSON, 400, "not OTLP metrics in JSON"),
        ("/v1/metrics", b"[]", JSON, 400, "not OTLP metrics in JSON"),
        ("/v1/metrics", b"[" * 100_000, JSON, 400, "not OTLP metrics in JSON"),
        ("/v1/metrics", b'{"resourceMetrics": 5}', JSON, 400, "not OTLP metrics in JSON"),
        ("/v1/traces", b"not packed", GZIP, 400, "gzip data is damaged"),
        ("/v1/traces", gzip.compress(b"text")[:-4], GZIP, 400, "gzip data is damaged"),
        ("/v1/traces", zlib.compress(b"text")[:-4], DEFLATE, 400, "deflate data is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_the_next_request_is_served(
    watch, capsys, path, body, headers, status, reason
):
    got, phrase, answer = watch.post(path, body, headers)
    assert (got, reason in phrase) == (status, True)
    is_protobuf = "Content-Type" not in headers
    assert (Status.FromString(answer).message if is_protobuf else json.loads(answer)["message"]) == phrase
    assert watch.post_json("/v1/metrics", json_counter(1))[0] == 200
    assert watch.summary().endswith(f"Refused 1 request. The last: {phrase}.")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("value", [-1, "NaN", "Infinity", 1e300])
def test_a_request_with_an_impossible_value_adds_nothing(watch, value):
    request = json_counter(5)
    request["resourceMetrics"] += json_counter(value, name="prune.cost")["resourceMetrics"]
    status, phrase, _ = watch.post_json("/v1/metrics", request)
    assert (status, phrase.split()[0]) == (400, "prune.cost")
    assert watch.figures() == {}


def test_an_oversized_body_gets_its_answer_and_not_a_reset(watch):
    half = bytes(MAX_BYTES // 2 + 1)
    for body in (half * 2, iter([half, half])):
        assert watch.post("/v1/traces", body)[:2] == (413, "the body is over 8 MiB; send smaller batches")


@pytest.mark.parametrize(("headers", "window"), [(GZIP, 31), (DEFLATE, 15)])
def test_a_body_that_unpacks_to_too_much_is_refused_before_it_is_all_unpacked(watch, headers, window):
    body = zlib.compress(bytes(6 * MAX_BYTES), 1, window)
    tracemalloc.start()
    try:
        status, phrase, _ = watch.post("/v1/metrics", body, headers)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (status, "once unpacked" in phrase) == (413, True)
    assert peak < 4 * MAX_BYTES


@pytest.mark.parametrize(
    ("request_bytes", "answer"),
    [
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "505 gRPC is not served"),
        (b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", "501 only OTLP is served"),
        (b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n", "501 only OTLP is served"),
        (b"\x16\x03\x01\x02\x00\n", "only OTLP is served"),
        (b"Content-Length: -1\r\n\r\n", "400 the request line or a header, such as Content-Length"),
        (b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n", "100"),
        (b"Content-Length: 10\r\n\r\n{}", "400 the body is cut short"),
        (b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", "its chunks are damaged"),
    ],
)
def test_other_protocols_and_broken_requests_are_told_so(watch, request_bytes, answer, capsys):
    if request_bytes.startswith((b"Content", b"Transfer")):
        request_bytes = HEAD + request_bytes
    assert answer in exchange(watch, request_bytes)
    assert capsys.readouterr().err == ""


def test_a_sender_that_stalls_holds_up_nobody(watch):
    with socket.create_connection(("127.0.0.1", watch.port)) as stalled:
        stalled.sendall(HEAD + b"Content-Length: 9\r\n\r\n")
        for count in range(1, 20):  # more than there are threads
            assert watch.post_json("/v1/metrics", json_counter(count))[0] == 200
        assert watch.tally.seen().refusals == 0
