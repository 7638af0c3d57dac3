"""The hosts that we know, and which of them are installed. Only their metadata is read."""

import re
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

_ATTACH = "pruner.attach(client)"
_ZERO_CODE = ", or zero code"
_NOT_COVERED = "not covered: "


def _from(module: str, name: str) -> str:
    return f"otel_prune.integrations.{module}.{name}"


# By distribution.
COVERAGE = {
    "openai": _ATTACH + _ZERO_CODE,
    "anthropic": _ATTACH + _ZERO_CODE,
    "boto3": f"{_ATTACH} on bedrock-runtime{_ZERO_CODE}",
    "google-genai": _ATTACH + _ZERO_CODE,
    "litellm": f"{_from('litellm', 'PruneCallback')} (proxy_callback in its proxy){_ZERO_CODE}",
    "langchain": _from("langchain", "PruneMiddleware"),
    "langgraph": "pruner.attach(chat_model)",
    "deepagents": "pruner.attach(chat_model), which its sub-agent shares",
    "pydantic-ai-slim": _from("pydantic_ai", "PruneCapability"),
    "openai-agents": _from("openai_agents", "PruneRunner"),
    "strands-agents": _from("strands", "PrunePlugin"),
    "google-adk": _from("adk", "PrunePlugin"),
    "agent-framework-core": "an attached openai client, with store=False",
    "crewai": "zero code",
    "llama-index-core": "zero code, for its function agents",
    "mini-swe-agent": "as litellm, which makes its calls",
    "smolagents": _NOT_COVERED + "it sends tool results as user messages",
    "dspy": _NOT_COVERED + "it has an HTTP client of its own",
    "claude-agent-sdk": _NOT_COVERED + "another process makes its calls",
    "aiobotocore": _NOT_COVERED + "use pruner.session around its calls",
    "google-generativeai": _NOT_COVERED + "google-genai, which replaces it, is",
}


class InstalledHost(NamedTuple):
    name: str
    version: str
    coverage: str


def installed_hosts() -> Iterator[InstalledHost]:
    oldest = _oldest_supported()
    for name, coverage in COVERAGE.items():
        if version := _version_of(name):
            if name in oldest and _numbers(version) < _numbers(oldest[name]):
                coverage = f"needs {oldest[name]} or later; then {coverage}"
            yield InstalledHost(name, version, coverage)


def has_zero_code() -> bool:
    return _version_of("opentelemetry-distro") is not None


def _version_of(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _oldest_supported() -> dict[str, str]:
    """What our own extras ask for. A host that was installed without its extra may be older."""
    lines = (line for ours in metadata.distributions(name="otel-prune") for line in ours.requires or ())
    return {found[1]: found[2] for line in lines if (found := re.match(r"([\w-]+)>=([\d.]+)", line))}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
