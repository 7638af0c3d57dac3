"""The settings that a replay ran with, taken from the configuration so that none can be forgotten."""

import json

from otel_prune import PruneConfig
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.terminal import plain


def in_force(config: PruneConfig) -> Json:
    """By field. The mode is not in force in a replay, and a store's URL may hold a password."""
    settings = config.model_dump(mode="json", exclude={"mode"})
    return settings | {"store": "redis" if "://" in config.store else config.store}


def as_text(value: object) -> str:
    if value is None:
        return "worked out"
    return plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
