"""The user's endpoint: a real SDK client, and a record of what passes on its wire."""

import json
import re
from typing import Any, NamedTuple, get_args
from urllib.parse import parse_qsl, unquote, urlsplit

from otel_prune import Pruner
from otel_prune.base.extras import require
from otel_prune.providers.refusals import read_refusal
from otel_prune.tools.probe.task import Api, Json
from otel_prune.tools.terminal import plain

REPLY_TOKENS = 256  # a reasoning model may fail a call that leaves it no room at all
_TIMEOUT_SECONDS = 120
_MOST_QUOTED = 300
_SECRET_PIECE = 8  # characters. Servers quote keys in part, so a word with this much of one is hidden
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie")


class ProbeError(Exception):
    """The probe cannot run. The message says why, and holds no secret."""


class CallError(ProbeError):
    """A call failed. `is_invalid` if the endpoint objected to the request itself."""

    def __init__(self, message: str, *, is_invalid: bool = False) -> None:
        super().__init__(message)
        self.is_invalid = is_invalid


class Exchange(NamedTuple):
    """One HTTP request and its answer."""

    request: Json
    status: int
    response: Json  # empty for a stream, and for anything but a JSON object

    @property
    def error(self) -> object:
        error = self.response.get("error")
        return error.get("message") if isinstance(error, dict) else error


class ProbedServer:
    def __init__(self, api: Api, base_url: str | None) -> None:
        self.api = api
        self.provider = "anthropic" if api == "messages" else "openai"
        self._key_variable = f"{self.provider.upper()}_API_KEY"
        self._sdk = require(self.provider, self.provider)
        self._exchanges: list[Exchange] = []
        self._reply_limit = "max_output_tokens" if api == "responses" else "max_tokens"
        self._has_answered = False
        self._first_refusal = ""  # of the request with the old name for the reply's limit
        self._client = self._new_client(base_url)
        self.base_url = str(self._client.base_url)
        url = urlsplit(self.base_url)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ProbeError("the base URL must start with http:// or https://, and name a host")
        self.address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.partition('?')[0]}".rstrip(
            "/"
        )
        keys = [key for name in ("api_key", "auth_token") if (key := getattr(self._client, name, None))]
        if not all(key.isascii() and key.isprintable() and key == key.strip() for key in keys):
            raise ProbeError(
                f"{self._key_variable} holds a line break, a space or a character that is not ASCII"
            )
        in_url = [url.username, url.password, *(value for _, value in parse_qsl(url.query))]
        self._secrets = {*keys, *(unquote(secret).rstrip("/") for secret in in_url if secret)}
        self.address = "/".join(map(self._unless_secret, self.address.split("/")))

    def send(self, pruner: Pruner, request: Json, *, stream: bool = False) -> list[Exchange]:
        """Make one call through an attached client. Returns its exchanges, of which the last was served."""
        self._exchanges = []
        client = pruner.attach(self._client)
        resource = client.chat.completions if self.api == "chat" else getattr(client, self.api)
        try:
            response = resource.create(**request, **{self._reply_limit: REPLY_TOKENS}, stream=stream)
            for _ in response if stream else ():
                pass
        except self._sdk.APIStatusError as error:
            is_first_on_chat = (
                self.api == "chat" and not self._has_answered and self._reply_limit == "max_tokens"
            )
            if is_first_on_chat and error.status_code == 400:
                # OpenAI's reasoning models take only the new name, and many other servers only the old.
                self._reply_limit, self._first_refusal = "max_completion_tokens", self._said(error)
                return self.send(pruner, request, stream=stream)
            raise CallError(self._explain(error), is_invalid=read_refusal(error).is_invalid) from None
        except Exception as error:  # a broken stream raises the HTTP library's own errors
            cause = self.quote(error.__cause__ or error)
            raise CallError(f"no usable answer came from {self.address}: {cause}") from None
        if not stream and not self._exchanges[-1].response:
            raise CallError(f"{self.address} did not answer with JSON. Check the base URL")
        if (last := self._exchanges[-1]).error and not last.response.get("usage"):
            raise CallError(f"{self.address} answered with an error: {self.quote(last.error)}")
        self._has_answered = True
        return self._exchanges

    def quote(self, text: object) -> str:
        """A server's words, cut short, with no secret and nothing that a terminal would act on."""
        words = str(text)[: 4 * _MOST_QUOTED].split()
        return plain(" ".join(map(self._unless_secret, words))[:_MOST_QUOTED])

    def close(self) -> None:
        self._client.close()

    def _new_client(self, base_url: str | None) -> Any:
        new = self._sdk.Anthropic if self.api == "messages" else self._sdk.OpenAI
        http = self._sdk.DefaultHttpxClient(event_hooks={"response": [self._record]})
        no_key = ProbeError(
            f"there is no key. Set {self._key_variable}, to any text if the server needs none"
        )
        sdk_error = self._sdk.AnthropicError if self.api == "messages" else self._sdk.OpenAIError
        try:
            client = new(base_url=base_url, http_client=http, timeout=_TIMEOUT_SECONDS)
        except sdk_error:
            raise no_key from None
        except Exception:  # the HTTP library's message would quote the URL, with any password
            raise ProbeError("the base URL is not a valid URL") from None
        if not any(getattr(client, name, None) for name in ("api_key", "auth_token", "credentials")):
            raise no_key
        return client

    def _record(self, response: Any) -> None:
        # The SDK may send other secrets than the key: a URL's password in base64, or a gateway's header.
        for name, value in response.request.headers.items():
            if _SECRET_HEADER.search(name):
                self._secrets.update(value.split()[-1:])
        # A stream is left for the attached client to read, as it would be in a worker.
        is_stream = "event-stream" in response.headers.get("content-type", "")
        body = {} if is_stream else _json_object(response.read())
        self._exchanges.append(Exchange(_json_object(response.request.read()), response.status_code, body))

    def _explain(self, error: Any) -> str:
        if (status := error.status_code) == 401:  # its words often quote the key
            return f"{self.address} refused the key (401). Check {self._key_variable}"
        said = self._said(error)
        if not self._has_answered and self._first_refusal not in ("", said):
            said = f"{self._first_refusal}. With max_completion_tokens for max_tokens: {said}"
        others = " or ".join(f"--api {api}" for api in get_args(Api) if api != self.api)
        other_api = f"This was --api {self.api}. If your worker uses another, try {others}"
        hint = {
            403: f"Check that {self._key_variable} may use this model",
            404: f"Check the model's name and the base URL, which for OpenAI's APIs ends in /v1. {other_api}",
            429: "The key is over its rate limit or its quota",
        }.get(status, "" if self._has_answered else other_api)
        return f"{self.address} answered {status}: {said}" + (f". {hint}" if hint else "")

    def _said(self, error: Any) -> str:
        return self.quote(self._exchanges[-1].error or error.response.text).rstrip(".")

    def _unless_secret(self, word: str) -> str:
        for secret in self._secrets:
            pieces = (secret[start:][:_SECRET_PIECE] for start in range(len(secret) - _SECRET_PIECE + 1))
            if any(piece in word for piece in pieces) or re.search(
                rf"(?<!\w){re.escape(secret)}(?!\w)", word
            ):
                return "[hidden]"
        return word


def _json_object(content: bytes) -> Json:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
