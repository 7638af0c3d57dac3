"""LiteLLM: `litellm.callbacks.append(PruneCallback(pruner))`, or `proxy_callback` in its proxy's config.

Importing LiteLLM takes seconds and may reach the network, so that waits until one of those names is used.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from otel_prune._pruner import Pruner

if TYPE_CHECKING:
    from otel_prune.integrations._litellm.callback import PruneCallback

    proxy_callback: PruneCallback

__all__ = ["PruneCallback", "proxy_callback"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from otel_prune.integrations._litellm.callback import PruneCallback

    return PruneCallback if name == "PruneCallback" else _from_environment(PruneCallback)


@functools.cache
def _from_environment(make: Callable[[Pruner], object]) -> object:
    return make(Pruner())
