"""Reading a provider's usage report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_prune.formats.content import fields, parts

# Far above any context window: a larger figure is a fault, not a measurement.
_MOST_TOKENS = 50_000_000
_PROMPT_NAMES = ("prompt_tokens", "input_tokens", "inputTokens", "promptTokenCount", "prompt_token_count")
_READ_NAMES = (
    *("cache_read_input_tokens", "cache_read_tokens", "prompt_cache_hit_tokens"),
    *("cached_tokens", "num_cached_tokens"),
)
_WRITE_NAMES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
# Anthropic's top-level figures are the sum of these iterations, and leave out the others.
_OWN_PASSES = ("message", "fallback_message")
# A host adds this to the usage when the reply shows that the provider ran a tool itself.
HOSTED_TOOL_RAN = "otel_prune.hosted_tool_ran"


class Terms(NamedTuple):
    """What a response says about how it was served, where that may change the price."""

    service_tier: str = ""
    speed: str = ""
    region: str = ""


USUAL_TERMS = Terms()


@dataclass(slots=True)
class Usage:
    """One call's tokens. A pass is one reading of the prompt: a tool that the provider runs adds more."""

    context: int  # the size of the last pass's prompt, cached or not
    sent: int  # and of the first, which is the request as it was sent; 0 if the report does not say
    output: int
    # These are sums over the passes.
    uncached: int
    cache_read: int
    cache_write: int
    long_cache_write: int  # the part of `cache_write` that is kept for an hour, or twelve
    reports_cache: bool
    # The tokens that we have counted twice, if a gateway has put the cache's inside `input_tokens` as well.
    # None for a report in which it cannot have.
    overlap: int | None = None
    is_sum: bool = False  # the passes are not listed, so `context` is only their sum
    first_pass: "Usage | None" = None  # if several are listed
    extras: "tuple[Extra, ...]" = ()
    terms: Terms = USUAL_TERMS

    @property
    def billed(self) -> int:
        """The input tokens of all passes."""
        return self.uncached + self.cache_read + self.cache_write


class Extra(NamedTuple):
    """Tokens billed beside the passes: a compaction, an advisor, or the results of Gemini's tools."""

    usage: Usage
    model: str | None = None  # if it is not the call's own


def usage_in(response: object) -> object:
    """The usage of a response or of a stream's event, with what the rest of it says about the bill."""
    body = fields(response)
    holders = (body, body.get("response"), body.get("x_groq"), *parts(body.get("choices"))[:1])
    holder = next((holder for holder in map(fields, holders) if holder.get("usage")), None)
    if holder is None:
        return body.get("usageMetadata") or body.get("usage_metadata")
    beside: dict[str, object] = {}
    if tier := holder.get("service_tier") or holder.get("serviceTier"):
        beside["service_tier"] = tier
    if any(map(is_hosted_tool_run, parts(holder.get("output") or holder.get("content")))):
        beside[HOSTED_TOOL_RAN] = True
    return {**fields(holder["usage"]), **beside} if beside else holder["usage"]


def is_hosted_tool_run(part: object) -> bool:
    """Whether a part of a reply shows that the provider ran a tool itself.

    It is then a tool's result, or a call with no id for the caller to answer.
    """
    named = fields(part)
    kind = str(named.get("type"))
    is_call = kind.endswith("_call") and not kind.endswith("tool_call")
    return kind.endswith(("_tool_result", "_output")) or (is_call and "call_id" not in named)


def read_usage(report: object) -> Usage | None:
    """The figures in a usage report or a whole response. None when it does not give the prompt's size."""
    given = fields(report)
    if given.keys().isdisjoint(_PROMPT_NAMES):
        given = fields(usage_in(given))
    named = _in_common_names(given)
    iterations = [(it, one) for it in map(fields, parts(named.get("iterations"))) if (one := _figures(it))]
    if (usage := _figures(named)) is None:
        if not iterations or iterations[0][0].get("type") != "compaction":
            return None
        usage = iterations.pop(0)[1]  # a request that only compacts has no other pass

    passes, extras = [], []
    for iteration, one in iterations:
        if iteration.get("type") in _OWN_PASSES:
            passes.append(one)
        else:
            extras.append(Extra(one, _name(iteration.get("model")) or None))
    usage.extras = tuple(extras)
    if passes:
        usage.sent, usage.context = passes[0].context, passes[-1].context
        usage.first_pass = passes[0] if len(passes) > 1 else None
    elif given.get(HOSTED_TOOL_RAN) or any(
        _count(n, 1) for n in fields(given.get("server_tool_use")).values()
    ):
        usage.sent, usage.is_sum = 0, True
    if iterations and iterations[0][0].get("type") == "compaction":  # the passes read only its summary
        usage.sent, usage.first_pass = 0, None
    if usage.sent != usage.billed:
        usage.overlap = None
    usage.terms = _terms(given)
    return usage


def usage_report(
    prompt: object, output: object, read: object, write: object, long_write: object
) -> dict[str, Any]:
    """A framework's figures as `read_usage` takes them. `prompt` includes the cached tokens."""
    cache = {
        "cache_read_tokens": read,
        "cache_write_tokens": write,
        "cache_creation": {"ephemeral_1h_input_tokens": long_write},
    }
    # A framework gives 0 for a figure that the provider left out.
    return {"input_tokens": prompt, "output_tokens": output, **(cache if read or write else {})}


def tier_name(tier: object) -> str:
    """A service tier as genai-prices names it. Bedrock wraps it in an object, and Vertex adds a prefix."""
    return _name(fields(tier).get("type", tier)).removeprefix("on_demand").lstrip("_")


def _terms(usage: Mapping[str, Any]) -> Terms:
    tiers = map(usage.get, ("service_tier", "serviceTier", "traffic_type", "trafficType"))
    tier = tier_name(next(filter(None, tiers), None))
    return Terms(tier, _name(usage.get("speed")), _name(usage.get("inference_geo")))


def _name(value: object) -> str:
    return value[:200].lower() if isinstance(value, str) else ""


def _in_common_names(usage: Mapping[str, Any]) -> Mapping[str, Any]:
    """The usage under the names of OpenAI and Anthropic."""
    if "inputTokens" in usage:
        return _from_converse(usage)
    if "promptTokenCount" in usage or "prompt_token_count" in usage:
        return _from_gemini(usage)
    return _from_langchain(usage) if "input_token_details" in usage else usage


def _figures(usage: Mapping[str, Any]) -> Usage | None:
    """The counts of a report or of one of its iterations, taken as one pass."""
    if not 0 < (prompt := _prompt_tokens(usage)) <= _MOST_TOKENS:
        return None
    get = usage.get
    details = fields(get("prompt_tokens_details") or get("input_tokens_details"))
    reads = [details.get("cached_tokens"), *map(get, _READ_NAMES), details.get("cache_read_input_tokens")]
    read = _count(next(filter(None, reads), 0), prompt)
    writes = [*map(details.get, _WRITE_NAMES), *map(get, _WRITE_NAMES)]
    write = _count(next(filter(None, writes), 0), prompt - read)
    is_anthropics = get("prompt_tokens") is None and "cache_read_input_tokens" in usage
    return Usage(
        prompt,
        prompt,
        _count(get("completion_tokens") or get("output_tokens"), _MOST_TOKENS),
        prompt - read - write,
        read,
        write,
        write and _count(_long_write(usage, details), write),
        reports_cache=write > 0 or reads.count(None) < len(reads),
        overlap=_overlap(prompt - read - write, read, write) if is_anthropics else None,
    )


def _from_converse(usage: Mapping[str, Any]) -> dict[str, Any]:
    by_lifetime = {
        part.get("ttl"): part.get("inputTokens") for part in map(fields, parts(usage.get("cacheDetails")))
    }
    read, write = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    counts = (usage["inputTokens"], read or 0, write or 0)
    if not all(type(count) is int for count in counts):
        return {}
    # Bedrock leaves the cache out of `inputTokens`, unlike most of Strands' models. The total tells which.
    includes_cache = counts[0] + _count(usage.get("outputTokens"), _MOST_TOKENS) == usage.get("totalTokens")
    return {
        "prompt_tokens": counts[0] if includes_cache and counts[0] >= sum(counts[1:]) else sum(counts),
        "output_tokens": usage.get("outputTokens"),
        "cache_read_tokens": read,
        "cache_write_tokens": write,
        "cache_creation": {"ephemeral_1h_input_tokens": by_lifetime.get("1h")},
    }


def _from_gemini(usage: Mapping[str, Any]) -> dict[str, Any]:
    """Gemini's usage under the common names.

    The wire spells its names in camelCase, and the SDK in snake_case.
    """
    counts = {name.replace("_", "").lower(): _count(count, _MOST_TOKENS + 1) for name, count in usage.items()}
    return {
        "prompt_tokens": counts["prompttokencount"],
        "output_tokens": counts.get("candidatestokencount", 0) + counts.get("thoughtstokencount", 0),
        "cached_tokens": counts.get("cachedcontenttokencount") or None,
        "iterations": [{"type": "tool_results", "input_tokens": counts.get("tooluseprompttokencount")}],
    }


def _from_langchain(usage: Mapping[str, Any]) -> dict[str, Any]:
    """LangChain's usage under the common names.

    A service tier goes in front of its names, and Anthropic's writes are listed by lifetime instead.
    """

    def total(*endings: str) -> int | None:
        details = fields(usage["input_token_details"]).items()
        counts = [_count(count, _MOST_TOKENS) for name, count in details if str(name).endswith(endings)]
        return sum(counts) if counts else None

    by_lifetime = total("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    return {
        **usage,
        "cache_read_tokens": total("cache_read", "cached_tokens"),
        "cache_write_tokens": by_lifetime or total("cache_creation"),
        "cache_creation": {"ephemeral_1h_input_tokens": total("ephemeral_1h_input_tokens")},
    }


def _prompt_tokens(usage: Mapping[str, object]) -> int:
    if (prompt := usage.get("prompt_tokens")) is not None:
        return prompt if type(prompt) is int else 0
    # Anthropic alone leaves cached tokens out of `input_tokens`, and alone uses these two names.
    parts = [usage.get("input_tokens"), usage.get("cache_read_input_tokens") or 0]
    parts.append(usage.get("cache_creation_input_tokens") or 0)
    counts = [part for part in parts if type(part) is int and part >= 0]
    return sum(counts) if len(counts) == len(parts) else 0


def _long_write(usage: Mapping[str, Any], details: Mapping[str, Any]) -> object:
    from_gateway = details.get("cache_creation") or details.get("cache_creation_token_details")
    anthropics = usage.get("cache_creation") or from_gateway
    openais = details.get("cache_write_tokens_details") or usage.get("cache_write_tokens_details")
    return fields(anthropics).get("ephemeral_1h_input_tokens") or fields(openais).get("ttl_12h_tokens")


def _overlap(input_tokens: int, read: int, write: int) -> int | None:
    if input_tokens < read:
        return None
    return read + write if input_tokens >= read + write else read


def _count(value: object, most: int) -> int:
    return min(value, most) if type(value) is int and value > 0 else 0
