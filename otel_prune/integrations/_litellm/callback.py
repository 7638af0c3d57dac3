"""The object that a user puts among LiteLLM's callbacks."""

from otel_prune._pruner import Pruner, host_of
from otel_prune.base.extras import require
from otel_prune.integrations._litellm import dispatch

require("litellm", "litellm")

from litellm.integrations.custom_logger import CustomLogger  # noqa: E402


class PruneCallback(dispatch.HostBearer, CustomLogger):  # type: ignore[misc]
    """Prunes LiteLLM's Chat, Responses and Messages calls for as long as it is in `litellm.callbacks`.

    Args:
        pruner: Decides and reports.
        agent: One name in telemetry for all calls; by default the one in each call's metadata.
    """

    def __init__(self, pruner: Pruner, *, agent: str | None = None) -> None:
        super().__init__()
        self._host = host_of(pruner, agent)
        if not self._host.is_off:
            dispatch.install(self._host)
