"""Telling whether usage that has no cache figures may still come from a cached prompt."""

from otel_prune.core.call import CallInfo
from otel_prune.providers.addresses import host_of
from otel_prune.providers.prices import Tariff
from otel_prune.records.recognition import History

# Gemini and Bedrock leave out a figure that is zero.
_OMITS_ZEROS = (".googleapis.com", ".amazonaws.com")


def may_hide_cache(call: CallInfo, history: History, tariff: Tariff) -> bool:
    """Whether the request asks for caching, and a gateway or a server may have left the figures out."""
    if tariff.is_self_hosted:
        return True
    if (host_of(call.base_url) or "").endswith(_OMITS_ZEROS):
        return False
    cache, outer = tariff.cache, call.markers
    if cache.has_breakpoints:
        is_automatic = not (outer and outer.is_explicit_only)
    else:
        is_automatic = bool(outer and outer.automatic) or (
            cache.matches_prefix and call.provider != "aws.bedrock"
        )
    return is_automatic or any(map(history.form.markers, reversed(history.messages)))
