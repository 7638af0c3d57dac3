"""Langfuse's usage details: counts under names of the sender's choice, which are meant not to overlap."""

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.records import unquoted
from otel_prune.tools.replay.transcripts.fields import as_count, as_usage


def as_attributes(details: object) -> Json:
    """The figures under the names of a span's attributes. Before the server has them they may be OpenAI's."""
    counts = as_usage(unquoted(details)) or {}
    if not (usage := read_usage(_as_converse(counts) if "input" in counts else counts)):
        return {}
    cache = {
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
        "gen_ai.usage.details.cache_write_1h_tokens": usage.long_cache_write,
    }
    sizes = {"gen_ai.usage.input_tokens": usage.context, "gen_ai.usage.output_tokens": usage.output}
    return sizes | cache if usage.reports_cache else sizes


def _as_converse(counts: Json) -> Json:
    """Converse leaves the cache out of the input too, and its total shows up a sender that did not."""
    kinds: dict[str, int] = {}
    for name, count in counts.items():
        kind = _kind(name.lower())
        kinds[kind] = kinds.get(kind, 0) + as_count(count)
    by_lifetime, written = kinds.get("5m", 0) + kinds.get("1h", 0), kinds.get("write", 0)
    return {
        "inputTokens": kinds.get("input", 0),
        "outputTokens": kinds.get("output", 0),
        "totalTokens": as_count(counts.get("total")),
        "cacheReadInputTokens": kinds.get("read"),
        # LangChain lists Anthropic's writes twice: as a whole, and by lifetime.
        "cacheWriteInputTokens": written if written == by_lifetime else written + by_lifetime,
        "cacheDetails": [{"ttl": "1h", "inputTokens": kinds.get("1h")}],
    }


def _kind(name: str) -> str:
    if "5m" in name or "1h" in name:
        return "5m" if "5m" in name else "1h"
    if "cache" in name and "miss" not in name and "uncached" not in name:
        return "write" if "creation" in name or "write" in name else "read"
    if name.startswith("input"):
        return "input"
    return "output" if name.startswith(("output", "thoughts", "reasoning")) else "other"
