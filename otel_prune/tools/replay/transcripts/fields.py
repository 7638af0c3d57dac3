"""Reads a field that may be missing or of the wrong type."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from otel_prune.providers.usage import usage_report
from otel_prune.tools.replay.conversation import Json

_MAX_COUNT = 10**12
_YEAR_5000 = 95_617_584_000


def first_of(holder: Json, names: Iterable[str]) -> Any:
    """A field that goes by several names."""
    for name in names:
        if (value := holder.get(name)) is not None:
            return value
    return None


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def as_json(value: object) -> str:
    """A value as the text that a model is given for it."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_count(value: Any) -> int:
    """0 stands for unknown, as it does in providers' usage."""
    try:
        count = int(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 < count < _MAX_COUNT and not isinstance(value, bool) else 0


def as_usage(value: object) -> Json | None:
    """A provider's usage with whole numbers, which a data frame or a database may have made 12.0 or "12"."""
    usage = as_object(value)
    for key, figure in usage.items():
        if isinstance(figure, dict):
            as_usage(figure)
        elif isinstance(figure, float) or (isinstance(figure, str) and figure.isdecimal()):
            usage[key] = as_count(figure)
    return usage or None


def as_usage_report(
    prompt: object, output: object, read: object, write: object, long_write: object
) -> Json | None:
    """A live call's `usage_report`, from figures that may be missing or saved as text."""
    if not as_count(prompt):
        return None
    cache_read = None if read is None and write is None else as_count(read)
    return usage_report(as_count(prompt), as_count(output), cache_read, as_count(write), as_count(long_write))


def as_time(value: object) -> float | None:
    """Seconds since the epoch, from ISO 8601 text or a number of seconds."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return float(value) if isinstance(value, int | float) and 0 < value < _YEAR_5000 else None
