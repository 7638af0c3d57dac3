"""How a request is to differ from the one that its worker made. Every host applies this one form."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from otel_prune.formats.content import fields, parts


class Changes(NamedTuple):
    messages: list[Any] | None = None  # to send in place of the history
    additions: Mapping[str, Any] = MappingProxyType({})  # to be `merged` into these fields of the body
    betas: tuple[str, ...] = ()  # to add to Anthropic's beta header

    def __bool__(self) -> bool:
        return self.messages is not None or bool(self.additions)

    def adding(self, name: str, value: object) -> "Changes":
        return self._replace(additions={**self.additions, name: value})


NO_CHANGES = Changes()


def merged(theirs: object, ours: Any) -> Any:
    """The worker's value for a field, with our addition. In a list ours goes last."""
    if isinstance(ours, dict):
        given = fields(theirs)
        return {**given, **{name: merged(given.get(name), value) for name, value in ours.items()}}
    return [*parts(theirs), *ours] if isinstance(ours, list) else ours
