"""Zero-code pruning: what `opentelemetry-instrument` loads."""

import atexit
import os
import sys
from collections.abc import Collection
from functools import partial
from typing import Any

from wrapt import register_post_import_hook

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.config import PruneConfig
from otel_prune.base.extras import require
from otel_prune.base.manifest import resolve
from otel_prune.calls.pipeline import Host
from otel_prune.clients import bedrock, gemini, sdk_clients
from otel_prune.clients.hooks import Hook
from otel_prune.clients.model_call import ModelCall
from otel_prune.integrations._litellm import dispatch

require("opentelemetry.instrumentation.instrumentor", "instrument")

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # noqa: E402

__all__ = ["PruneInstrumentor"]

# Each hook, and the module whose import it waits for: a host that is only installed costs nothing.
_HOOKS = {
    **{hook: package for (package, _), hook in sdk_clients.HOOKS.items()},
    **{hook: hook.module for hooks in gemini.MODEL_HOOKS.values() for hook in hooks},
    **{hook: hook.module for hook in (bedrock.HOOK, *gemini.INTERACTION_HOOKS.values())},
}
_NO_CALLS = (
    "otel_prune: zero code saw no LLM call in this process. It covers openai, anthropic, LiteLLM, "
    "google-genai and boto3's Converse API. `otel-prune check` says how to cover any other host."
)


class PruneInstrumentor(BaseInstrumentor):
    """Covers openai, anthropic, LiteLLM, boto3 and google-genai, in shadow mode unless a mode is set."""

    _host: Host | None = None
    _has_forked = False

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # any one of them will do

    def _instrument(self, **providers: Any) -> None:
        config, origins = resolve(())
        if origins["mode"] == "default":  # installing a package must not change anyone's prompts
            config = resolve((), PruneConfig(mode="shadow")).config
        if config.mode == "off":
            return
        given = {name: providers.get(name) for name in ("tracer_provider", "meter_provider")}
        self._host = host = host_of(Pruner(config, **given), None)  # type: ignore[arg-type]
        for hook, module in _HOOKS.items():
            register_post_import_hook(partial(self._install, hook, host), module)
        register_post_import_hook(partial(self._install, None, host), "litellm")
        atexit.register(self._warn_of_no_calls)
        if hasattr(os, "register_at_fork"):
            note = partial(setattr, self, "_has_forked")
            os.register_at_fork(after_in_parent=partial(note, True), after_in_child=partial(note, False))

    def _uninstrument(self, **_: Any) -> None:
        self._host = dispatch.zero_code_host = None
        atexit.unregister(self._warn_of_no_calls)
        for hook in _HOOKS:
            hook.uninstall()

    def _install(self, hook: Hook | None, host: Host, _module: object) -> None:
        if host is not self._host:  # an import hook cannot be taken back
            return
        if hook:
            hook.install(host)
        elif dispatch.install(host):
            dispatch.zero_code_host = host

    def _warn_of_no_calls(self) -> None:
        """A process that started others, as a server's master does, leaves the calls to them."""
        has_spawned = any(name.startswith("multiprocessing.popen_") for name in list(sys.modules))
        if self._host and not (ModelCall.any_was_made or self._has_forked or has_spawned):
            self._host.pipeline.warnings.once("no calls", _NO_CALLS)
