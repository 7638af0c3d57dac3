"""What a request's base URL says about who serves it."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

_PRIVATE_ENDINGS = (
    *(".local", ".localhost", ".localdomain", ".internal", ".intranet", ".private", ".lan", ".corp"),
    *(".home", ".home.arpa", ".svc", ".default", ".consul", ".ts.net"),
)
# Nobody can run these themselves, so a private address that serves one is a gateway to its maker.
_CLOSED_MODEL = re.compile(
    r"claude|opus|sonnet|haiku|fable|mythos|gemini|grok|nova|codex|gpt-?\d|chatgpt|(?<![a-z\d])o\d(?![a-z\d])"
)


@lru_cache(maxsize=256)
def host_of(base_url: str | None) -> str | None:
    """The host name in a base URL, without its port, path or password."""
    try:
        return urlsplit(base_url).hostname if base_url else None
    except ValueError:
        return None


def is_self_hosted(base_url: str | None, model: str) -> bool:
    """Whether a model runs on a server of the user's own."""
    if not (host := host_of(base_url)) or _CLOSED_MODEL.search(model.lower()):
        return False
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_ENDINGS)


def omits_zeros(base_url: str | None) -> bool:
    """Whether a server leaves a figure that is zero out of its usage, as Gemini and Bedrock do."""
    return (host_of(base_url) or "").endswith((".googleapis.com", ".amazonaws.com"))


def streams_usage_only_if_asked(host: str | None) -> bool:
    """Whether a server is documented to send no usage in a Chat Completions stream unless it is asked."""
    return f".{host}".endswith((".api.openai.com", ".openai.azure.com"))
