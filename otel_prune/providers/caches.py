"""How each provider's prompt cache works, as its vendor documents it."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from otel_prune.formats.content import fields, parts
from otel_prune.formats.markers import CACHE_CONTROL, CACHE_POINT, Marker, markers_on
from otel_prune.providers.claude import is_claude

MARKER_SLOTS = 4  # on Anthropic, Bedrock and OpenAI alike; an automatic marker takes one
LOOKBACK = 20  # how many positions before a marker are searched for an entry


class Cache(NamedTuple):
    # The usual prices, as multiples of the input price, for a model that has no list price.
    read: float
    write: float
    long_write: float
    matches_prefix: bool  # any unchanged prefix hits. If not, only an entry that a marker wrote does
    lifetime: float  # the seconds after which an unused entry is gone
    long_lifetime: float
    least_cached: int  # a smaller prompt may be too small to cache, so a miss on it shows nothing
    has_breakpoints: bool = False  # OpenAI's: one is implicit, and requests may add their own
    shortest_entry: int = 1024  # no shorter prefix is cached, by the vendor's docs


_DAY = 24 * 3600  # a prefix cache promises only minutes, but OpenAI's and Google's may last this long
_ANY = Cache(0.1, 1.0, 1.0, matches_prefix=True, lifetime=_DAY, long_lifetime=_DAY, least_cached=4096)
_EARLY_GPT = _ANY._replace(least_cached=1024)
GPT_CACHE = Cache(0.1, 1.25, 2.5, False, 1800, 12 * 3600, least_cached=1024, has_breakpoints=True)
CLAUDE_CACHE = Cache(0.1, 1.25, 2.0, False, 300, 3600, least_cached=4096)

_FIRST_GPT_WITH_BREAKPOINTS = (5, 6)
# Azure spells 3.5 as 35, so a major version has one digit.
_GPT_VERSION = re.compile(r"gpt-(\d)(?!\d)(?:\.(\d+))?")
# In tokens, for the models on which it is not 1,024. The first match wins.
_SHORTEST_ENTRIES = (
    (r"gemini.?2|opus.?4.7", 2048),
    (r"gemini|haiku.?4.5|opus.?4.[56](?!\d)", 4096),
    (r"opus.?5|fable|(sonnet|haiku).?5.5(?!\d)", 512),
)
# The lines whose reads cost less than is usual: from which version, and what multiple of the input price.
_CHEAPER_READS = (
    ("gpt", (6, 1), 0.05),
    ("opus|sonnet", (5, 5), 0.05),
    ("fable|mythos", (5, 1), 0.025),
    ("gemini", (4, 0), 0.05),
    ("deepseek", (4, 0), 0.02),  # the lowest of its rates, which overstates no saving
)
_VERSION = r"[-_. ]?v?(\d)(?![\db])(?:[-_.p](\d\d?)(?![\db]))?"  # neither a date nor a size, such as 7b


@lru_cache(maxsize=256)
def cache_of(model: str) -> Cache:
    name = model.lower()
    shortest = next((tokens for pattern, tokens in _SHORTEST_ENTRIES if re.search(pattern, name)), 1024)
    if is_claude(name):
        return CLAUDE_CACHE._replace(shortest_entry=shortest)
    version = _GPT_VERSION.search(name)
    if version and (int(version[1]), int(version[2] or 0)) >= _FIRST_GPT_WITH_BREAKPOINTS:
        return GPT_CACHE
    return _EARLY_GPT if "gpt" in name else _ANY._replace(shortest_entry=shortest)


def usual_read_price(model: str) -> float:
    """What a cached token costs on a model that has no list price, as a multiple of the input price."""
    for line, since, price in _CHEAPER_READS:
        version = re.search(f"(?:{line}){_VERSION}", model.lower())
        if version and (int(version[1]), int(version[2] or 0)) >= since:
            return price
    return cache_of(model).read


class OuterMarkers(NamedTuple):
    """What a request says about caching outside its messages."""

    before: tuple[Marker, ...] = ()  # on its tools and its system prompt
    automatic: Marker | None = None  # Anthropic's top-level `cache_control`
    is_explicit_only: bool = False  # OpenAI's implicit breakpoint is turned off
    lifetime: object = None  # the `ttl` of OpenAI's entries, if the request names one
    may_be_in_messages: bool = True  # False for a recording, whose messages hold those of many requests


def outer_markers(get: Callable[[str], Any]) -> OuterMarkers:
    """The markers outside a request's messages.

    `get` gives a field of an Anthropic, OpenAI or Converse request's body, or None.
    """
    tools = [*parts(get("tools")), *parts(fields(get("toolConfig")).get("tools"))]
    blocks = [*tools, *(fields(tool).get("function") for tool in tools), *parts(get("system"))]
    points = [Marker(CACHE_POINT, point) for block in blocks if (point := fields(block).get(CACHE_POINT))]
    automatic, options = fields(get(CACHE_CONTROL)), fields(get("prompt_cache_options"))
    return OuterMarkers(
        (*markers_on(blocks), *points),
        Marker(CACHE_CONTROL, automatic) if automatic else None,
        options.get("mode") == "explicit",
        options.get("ttl"),
    )
