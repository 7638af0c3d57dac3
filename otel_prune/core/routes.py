"""Who leaves the cleared results out of a prompt."""

from typing import Literal, NamedTuple

from otel_prune.core.call import CallInfo
from otel_prune.providers import claude
from otel_prune.records.records import Status

# "frozen": the client does, but may clear no more.
Route = Literal["client", "frozen", "server", "nobody"]


class Routes(NamedTuple):
    """A call's route without signed thinking in its history, and with it. They differ for a model's alias."""

    unsigned: Route
    signed: Route

    def chosen(self, status: Status) -> Route:
        if not status.signed or self.signed == self.unsigned:
            return self.unsigned
        # Putting the results back would be an edit too.
        return "frozen" if status.signed_over_clears else self.signed


def routes_for(signed_reasoning: str, model: str, call: CallInfo, *, has_keep_predicate: bool) -> Routes:
    """The routes of a call to this model, under the `signed_reasoning` setting."""
    if signed_reasoning == "ignore":
        return Routes("client", "client")
    # The server spares only whole tools, which cannot stand in for a predicate.
    is_possible = call.can_clear_on_server and not has_keep_predicate
    bound: Route = "server" if signed_reasoning == "server" and is_possible else "nobody"
    if any(claude.binds_thinking(name, False) for name in (model, call.model or "", *call.fallbacks)):
        return Routes(bound, bound)
    return Routes("client", bound if claude.binds_thinking(model, True) else "client")
