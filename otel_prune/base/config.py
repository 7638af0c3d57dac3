"""The settings and what counts as a valid one."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator, model_validator

Mode = Literal["active", "shadow", "off"]
Policy = Literal["auto", "threshold", "payback"]
MetricDimensions = Literal["bucketed", "exact"]

# The upper bound keeps a budget within what an OTLP integer attribute holds.
_Tokens = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
_PriceMultiple = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
_Switch = Annotated[bool, Field(strict=True)]
_STRICT = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

LOCAL_STORES = ("memory", "none")
_HIDDEN = "://***"
TURNS_ADVICE = (
    "protection is counted in tokens, not turns: "
    "use prune_protected_tokens (protected_tokens in code, OTEL_PRUNE_PROTECTED_TOKENS in the environment)"
)


class ConfigError(ValueError):
    """A manifest or an environment variable cannot be used. The message says where and why."""


class CacheConfig(BaseModel):
    """A prompt cache: its prices as multiples of the input price, and what still hits after an edit."""

    model_config = _STRICT

    read: _PriceMultiple
    write: _PriceMultiple
    match: Literal["prefix", "breakpoint"]


class PruneConfig(BaseModel):
    """A Pruner's settings. Fields that are left out come from manifests, the environment or the defaults."""

    model_config = _STRICT

    protected_tokens: _Tokens = 8000
    min_savings: _Tokens = 4096
    keep_tools: tuple[str, ...] = ()
    keep_human: _Switch = True
    mode: Mode = "active"
    holdout: Annotated[float, Field(strict=True, ge=0, le=1)] = 0.0
    policy: Policy = "auto"
    cache: CacheConfig | None = None
    cache_markers: _Switch = True
    context_limit: Annotated[int, Field(strict=True, gt=0, lt=2**63)] | None = None
    signed_reasoning: Literal["skip", "server", "ignore"] = "server"
    metric_dimensions: MetricDimensions = "bucketed"
    tool_names: _Switch = False
    store: str = Field(default="memory", repr=False)  # the URL may hold a password

    @model_validator(mode="before")
    @classmethod
    def _refuse_turns(cls, fields: Any) -> Any:
        for key in ("protected_turns", "prune_protected_turns"):
            if isinstance(fields, Mapping) and key in fields:
                raise ValueError(f"{key} is not supported; {TURNS_ADVICE}")
        return fields

    @field_validator("store")
    @classmethod
    def _check_store(cls, store: str) -> str:
        if store not in LOCAL_STORES and not re.match(r"(rediss?|unix)://", store):
            raise ValueError(
                'must be "memory", "none" or a URL that starts with redis://, rediss:// or unix://'
            )
        if store.endswith(_HIDDEN):
            raise ValueError("a dump hides this URL; pass config.store, or use model_copy")
        return store

    @field_serializer("store")
    def _hide_password(self, store: str) -> str:
        """Settings get logged, so a dump leaves out a URL that may hold a password."""
        may_hold_one = "@" in store or "password" in store.lower()
        return store.partition("://")[0] + _HIDDEN if may_hold_one else store
