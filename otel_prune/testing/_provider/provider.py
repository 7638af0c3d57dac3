"""The public face of the scripted provider."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, cast

from otel_prune.base.extras import install_command

from .cache import PromptCache
from .failures import Failure
from .model import Model
from .received import ReceivedRequest
from .router import Router
from .script import Reply, Script
from .transport import async_client, sync_client

if TYPE_CHECKING:
    import httpx2
    from anthropic import Anthropic, AsyncAnthropic
    from google import genai
    from openai import AsyncOpenAI, OpenAI

# Never dialled. It is loopback so that a client which loses our transport still reaches no provider.
_BASE_URL = "http://127.0.0.1:9"
_OPENAI_OPTIONS: dict[str, Any] = {"api_key": "scripted", "base_url": f"{_BASE_URL}/v1"}
_ANTHROPIC_OPTIONS: dict[str, Any] = {"api_key": "scripted", "base_url": _BASE_URL}


class ScriptedProvider:
    """Stands in for an LLM provider: it replies from a script, and counts what it really receives.

    Args:
        script: The reply for each turn, as a sequence or a function of the turn. The turn is the number of
            model turns already in the request's history, so one provider serves many conversations at
            once. Past the end of a sequence the reply is a plain final text.
        context_window: A prompt of more tokens than this is refused with the API's own 400.
        cache: With `"documented"`, each model has the cache that its provider documents: markers,
            lookback, lifetimes and minimum sizes. `None` caches nothing.

    Attributes:
        requests: Every request so far, refused ones too. Clear it in a long run.
    """

    def __init__(
        self,
        script: Sequence[Reply] | Callable[[int], Reply],
        *,
        context_window: int | None = None,
        cache: Literal["documented"] | None = "documented",
    ) -> None:
        if context_window is not None and (not isinstance(context_window, int) or context_window < 1):
            raise ValueError(f"context_window must be a positive integer or None, not {context_window!r}")
        if cache not in ("documented", None):
            raise ValueError(
                f'cache must be "documented" or None, not {cache!r}. To upgrade from "prefix" or '
                '"breakpoint", leave the argument out: the model\'s name picks the cache, so "gpt-5.5" '
                'reads any prefix, and "gpt-5.6" reads at breakpoints.'
            )
        self.requests: list[ReceivedRequest] = []
        self._cache = PromptCache() if cache else None
        self._model = Model(Script(script), context_window, self._cache)
        self._router = Router(self._model, self._record)

    def openai(self, **options: Any) -> OpenAI:
        """A real client that talks to this provider in process. `options` go to its constructor."""
        with _needs_extra("openai"):
            from openai import OpenAI
        return OpenAI(**{**_OPENAI_OPTIONS, "http_client": self.http_client(), **options})

    def async_openai(self, **options: Any) -> AsyncOpenAI:
        """The async form of `openai`."""
        with _needs_extra("openai"):
            from openai import AsyncOpenAI
        return AsyncOpenAI(**{**_OPENAI_OPTIONS, "http_client": self.async_http_client(), **options})

    def anthropic(self, **options: Any) -> Anthropic:
        """A real client that talks to this provider in process. `options` go to its constructor."""
        with _needs_extra("anthropic"):
            from anthropic import Anthropic
        http_client = sync_client(_http_library("anthropic"), self._router.handle)
        return Anthropic(**{**_ANTHROPIC_OPTIONS, "http_client": http_client, **options})

    def async_anthropic(self, **options: Any) -> AsyncAnthropic:
        """The async form of `anthropic`."""
        with _needs_extra("anthropic"):
            from anthropic import AsyncAnthropic
        http_client = async_client(_http_library("anthropic"), self._router.handle)
        return AsyncAnthropic(**{**_ANTHROPIC_OPTIONS, "http_client": http_client, **options})

    def bedrock(self, **options: Any) -> Any:
        """A real boto3 `bedrock-runtime` client, answered in process. `options` go to `Session.client`."""
        with _needs_extra("bedrock"):
            from .bedrock_api.client import in_process_client
        return in_process_client(self._router.handle, _BASE_URL, options)

    def gemini(self, **options: Any) -> genai.Client:
        """A real client, answered in process, and its `.aio` too. `options` go to its constructor."""
        with _needs_extra("gemini"):
            from .gemini_api.client import in_process_client
        return in_process_client(self._router.handle, _BASE_URL, options)

    def http_client(self) -> httpx2.Client:
        """For the `http_client=` of any other client. This provider answers it, whatever the URL's host."""
        return cast("httpx2.Client", sync_client(_http_library("openai"), self._router.handle))

    def async_http_client(self) -> httpx2.AsyncClient:
        """The async form of `http_client`."""
        return cast("httpx2.AsyncClient", async_client(_http_library("openai"), self._router.handle))

    def serve(self) -> AbstractContextManager[str]:
        """Listen on a loopback port, for other processes: `with provider.serve() as url`.

        The base URL for OpenAI clients is `url + "/v1"`, and for all others `url`.
        """
        from .server import serving  # http.server is slow to import, and few tests need it

        return serving(self._router.handle)

    def fail(
        self,
        status: int,
        message: str | None = None,
        *,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
        body: str | Mapping[str, Any] | None = None,
        times: int | None = 1,
        after: int = 0,
        when: Callable[[ReceivedRequest], object] | None = None,
    ) -> None:
        """Answer the next well-formed model call with an error, in the shape of the API called.

        Args:
            status: The HTTP status, from 400 to 599.
            message: The error's text; by default the status's usual phrase.
            code: The API's name for the error; by default the one that goes with the status.
            headers: Added to the response.
            body: The whole response in place of the API's shape: a dict as JSON, a string as it is.
            times: How many requests fail, retries included. `None` is all of them.
            after: How many requests pass first.
            when: Only the requests that it accepts count. It sees `prompt_tokens`, and a `status` of 0.
        """
        self._model.failures.add(Failure(status, message, code, headers or {}, body, times, after, when))

    def advance(self, seconds: float) -> None:
        """Let time pass for the prompt cache, so that entries expire. Nothing else moves its clock."""
        if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be a number, 0 or more, not {seconds!r}")
        if self._cache:
            self._cache.advance(seconds)

    def expire_cache(self) -> None:
        """Empty the prompt cache, as time would."""
        if self._cache:
            self._cache.expire()

    def _record(self, request: ReceivedRequest) -> None:
        self.requests.append(request)


def _http_library(sdk: str) -> ModuleType:
    """httpx2, or httpx if this SDK is installed in a release that is built on that."""
    if not find_spec(sdk):
        with _needs_extra(sdk):
            return import_module("httpx2")
    limits = import_module(sdk).DEFAULT_CONNECTION_LIMITS
    return import_module(type(limits).__module__.partition(".")[0])


@contextmanager
def _needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This client needs the {extra} SDK: {install_command(extra)}") from error
