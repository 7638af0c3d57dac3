"""The OTLP/HTTP server. It listens on loopback only."""

import json
import socket
import socketserver
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import h11
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped, unused-ignore]

from otel_prune.telemetry.export import WATCH_HOST, WATCH_SERVER
from otel_prune.tools.watch.body import MAX_BYTES, RefusalError, too_large, unpacked
from otel_prune.tools.watch.otlp import JSON, PROTOBUF, read_decisions, read_points
from otel_prune.tools.watch.tally import Tally

_PATHS = (b"/v1/traces", b"/v1/metrics", b"/v1/logs")
_MAX_CONNECTIONS = 16
_PATIENCE_SECONDS = 5
_READ_BYTES = 1 << 16
_ONLY_OTLP = "only OTLP is served, by POST over plain HTTP"


class Receiver(socketserver.ThreadingTCPServer):
    """Adds what it is sent to a tally. With one request a connection, a few threads serve all workers."""

    allow_reuse_address = not hasattr(socket, "SO_EXCLUSIVEADDRUSE")  # Windows would share a port in use
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int, tally: Tally) -> None:
        super().__init__((WATCH_HOST, port), _Exchange)
        self.port = self.server_address[1]
        self.url = f"http://{WATCH_HOST}:{self.port}"
        self.tally = tally
        self._connections = threading.Semaphore(_MAX_CONNECTIONS)
        self._parsing = threading.Lock()  # a parsed body is many times its size

    def accept(self, path: bytes, body: bytes, content_type: str) -> None:
        with self._parsing:
            if path == b"/v1/traces":
                self.tally.add_decisions(read_decisions(body, content_type))
            elif path == b"/v1/metrics":
                self.tally.add_points(read_points(body, content_type))
            # Logs are dropped. A refusal would fill the log of a worker that exports all three.

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.acquire()
        super().process_request(request, client_address)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._connections.release()


class _Exchange(socketserver.BaseRequestHandler):
    """One request and its answer."""

    server: Receiver

    def setup(self) -> None:
        self.request.settimeout(_PATIENCE_SECONDS)
        self._http = h11.Connection(h11.SERVER)
        self._headers: dict[bytes, str] = {}
        self._content_type = JSON

    def handle(self) -> None:
        with suppress(OSError):  # the sender went away, or never spoke
            try:
                if isinstance(request := self._next_event(), h11.Request):
                    self._accept(request)
            except RefusalError as refusal:
                self._refuse(refusal.status, str(refusal))
            except h11.RemoteProtocolError:
                damaged = "the body is cut short, or its chunks are damaged"
                unreadable = f"the request line or a header, such as Content-Length, is bad; {_ONLY_OTLP}"
                self._refuse(HTTPStatus.BAD_REQUEST, damaged if self._headers else unreadable)
            self._drain()

    def _accept(self, request: h11.Request) -> None:
        if request.http_version >= b"2":
            reason = "gRPC is not served; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            raise RefusalError(HTTPStatus.HTTP_VERSION_NOT_SUPPORTED, reason)
        if request.method != b"POST":
            raise RefusalError(HTTPStatus.NOT_IMPLEMENTED, _ONLY_OTLP)
        self._headers = {name: value.decode("latin-1").lower() for name, value in request.headers}
        self._content_type = self._headers.get(b"content-type", "").partition(";")[0].strip()
        if (path := request.target.partition(b"?")[0]) not in _PATHS:
            raise RefusalError(HTTPStatus.NOT_FOUND, "the path must be /v1/traces or /v1/metrics")
        if self._content_type not in (PROTOBUF, JSON):
            reason = f"Content-Type must be {PROTOBUF} or {JSON}"
            raise RefusalError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason)
        body = unpacked(self._read_body(), self._headers.get(b"content-encoding", ""))
        self.server.accept(path, body, self._content_type)
        self._answer(HTTPStatus.OK, "OK", self._content_type, b"{}" if self._content_type == JSON else b"")

    def _read_body(self) -> bytes:
        if int(self._headers.get(b"content-length", 0)) > MAX_BYTES:
            raise too_large()
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[]))
        body = bytearray()
        try:
            while isinstance(event := self._next_event(), h11.Data):
                body += event.data
                if len(body) > MAX_BYTES:
                    raise too_large()
        except TimeoutError:
            raise RefusalError(HTTPStatus.REQUEST_TIMEOUT, "the body stopped arriving") from None
        return bytes(body)

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.request.recv(_READ_BYTES))
        return event

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self.server.tally.add_refusal(reason)
        # The reason is in the status line too, because that is all that the Python exporter logs.
        if self._content_type == PROTOBUF:
            self._answer(status, reason, PROTOBUF, Status(message=reason).SerializeToString())
        else:
            self._answer(status, reason, JSON, json.dumps({"message": reason}).encode())

    def _answer(self, status: HTTPStatus, phrase: str, content_type: str, body: bytes) -> None:
        headers = {"Content-Type": content_type, "Content-Length": str(len(body)), "Connection": "close"}
        headers["Server"] = WATCH_SERVER  # a worker then exports every second
        self._send(h11.Response(status_code=status, reason=phrase, headers=list(headers.items())))
        with suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
            self._send(h11.Data(body))

    def _send(self, event: h11.Event) -> None:
        self.request.sendall(self._http.send(event))

    def _drain(self) -> None:
        """Read what is left. Closing on unread bytes resets the connection, and hides our answer."""
        self.request.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.request.recv(_READ_BYTES) and time.monotonic() < deadline:
            pass
