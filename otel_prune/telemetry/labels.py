"""Keeping metric labels few. The SDK drops every label of a series past its cap of 2,000."""

from typing import TypeVar

from otel_prune.base.locks import ForkSafeLock
from otel_prune.base.reports import Evaluation
from otel_prune.telemetry.catalogue import IDENTITY, OTHER, TENANT, TOOL, UNKNOWN, Instrument

Labels = dict[str, str | int]
Point = tuple[Instrument, float, Labels]
_Key = TypeVar("_Key")

MAX_VALUES = 24  # of each of provider, model and agent
MAX_IDENTITIES = 48  # combinations of them
MAX_DIMENSIONED_SERIES = 1000  # of `prune.fire` and `prune.skip` together
MAX_TOOLS = 100
MAX_TOOL_ROWS = 400  # combinations of a tool and an identity, each with a series for every kind
MAX_TENANTS = 100
MAX_TENANT_ROWS = 400  # combinations of a tenant and an identity, each with a series for every scenario
MAX_THRESHOLDS = 8  # values of `min_savings`
_MAX_LENGTH = 128


def encodable(text: str) -> str:
    """The text without lone surrogates, over which exporters fail a whole batch."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def shortened(text: str) -> str:
    return encodable(text[:_MAX_LENGTH])


class CappedNames:
    """The values of one label: the first few keep their names, and the rest share `other`."""

    def __init__(self, most: int = MAX_VALUES) -> None:
        self._lock = ForkSafeLock()
        self._most = most
        self._labels: dict[str, str] = {}

    def label(self, name: str | None) -> str:
        if not name:
            return UNKNOWN
        with self._lock.current:
            if name not in self._labels and len(self._labels) < self._most:
                self._labels[name] = shortened(name)
            return self._labels.get(name, OTHER)


class LabelCaps:
    def __init__(self) -> None:
        self._lock = ForkSafeLock()
        self._values: tuple[set[str], ...] = (set(), set(), set())
        self._identities: dict[tuple[str | None, ...], Labels] = {}
        self._dimensioned: set[tuple[str | int, ...]] = set()
        self._tools = CappedNames(MAX_TOOLS)
        self._tool_rows: set[tuple[str | int, ...]] = set()
        self._tenants = CappedNames(MAX_TENANTS)
        self._tenant_rows: set[tuple[str | int, ...]] = set()
        self._thresholds: set[int] = set()

    def identity(self, evaluation: Evaluation) -> Labels:
        """The provider, model, agent and mode labels. The result is shared: do not change it."""
        given = (evaluation.provider, evaluation.model, evaluation.agent)
        return self._identities.get((*given, evaluation.mode)) or self._admit(given, evaluation.mode)

    def dimensioned(self, identity: Labels, dimensions: Labels) -> Labels:
        """Both sets of labels; once there are too many series, new ones give up their identity."""
        labels = identity | dimensions
        if _has_room(self._dimensioned, tuple(labels.values()), MAX_DIMENSIONED_SERIES):
            return labels
        return labels | _labels((OTHER, OTHER, OTHER, identity["mode"]))

    def with_tool(self, identity: Labels, tool: str) -> Labels:
        labels = identity | {TOOL: self._tools.label(tool)}
        has_room = _has_room(self._tool_rows, tuple(labels.values()), MAX_TOOL_ROWS)
        return labels if has_room else identity | {TOOL: OTHER}

    def with_tenant(self, identity: Labels, tenant: str | None) -> Labels:
        if not tenant:
            return identity
        labels = identity | {TENANT.name: self._tenants.label(tenant)}
        has_room = _has_room(self._tenant_rows, tuple(labels.values()), MAX_TENANT_ROWS)
        return labels if has_room else identity | {TENANT.name: OTHER}

    def threshold(self, min_savings: int) -> Labels:
        """The `min_savings` label, for the first few values. An engine of the user's own may vary it."""
        return (
            {"min_savings": min_savings} if _has_room(self._thresholds, min_savings, MAX_THRESHOLDS) else {}
        )

    def _admit(self, given: tuple[str | None, ...], mode: str) -> Labels:
        with self._lock.current:
            is_full = len(self._identities) >= MAX_IDENTITIES
            values = []
            for value, known in zip(given, self._values, strict=True):
                if value and not is_full and len(known) < MAX_VALUES:
                    known.add(value)
                values.append(value if not value or value in known else OTHER)
            key = (*values, mode)
            if key not in self._identities:
                if is_full:
                    return _labels((OTHER, OTHER, OTHER, mode))
                self._identities[key] = _labels(tuple(shortened(str(v or UNKNOWN)) for v in key))
            return self._identities[key]


def _has_room(admitted: set[_Key], key: _Key, most: int) -> bool:
    if len(admitted) < most:
        admitted.add(key)
    return key in admitted


def _labels(values: tuple[str | int, ...]) -> Labels:
    return {attribute.name: value for attribute, value in zip(IDENTITY, values, strict=True)}
