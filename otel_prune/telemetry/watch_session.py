"""The connection to `otel-prune watch`, which is often not running."""

from http import HTTPStatus
from typing import Any

import requests

from otel_prune.base.log import Warnings


class WatchSession(requests.Session):
    """Drops a batch that nobody is there for. The exporter would retry, log each try and delay the exit."""

    server: str | None = None  # the Server header of the last answer, while something answers

    def __init__(self, address: str, warnings: Warnings) -> None:
        super().__init__()
        self.trust_env = False  # a proxy cannot reach this machine's loopback
        self._address, self._warnings = address, warnings

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            response = super().send(request, **options)
            WatchSession.server = response.headers.get("Server", "")
            return response
        except requests.ConnectionError:
            WatchSession.server = None
            self._warnings.once(
                "unheard",
                f"otel_prune: nothing answers at {self._address}, so telemetry is dropped until "
                "something does. Run `otel-prune watch`, or set OTEL_EXPORTER_OTLP_ENDPOINT.",
            )
        dropped = requests.Response()
        dropped.status_code = HTTPStatus.NO_CONTENT
        return dropped
