"""Rows of numbers, kept column by column so that a long conversation stays small."""

from array import array
from dataclasses import field
from functools import cache
from operator import attrgetter
from typing import Any, Self


def column(typecode: str, *first: int) -> Any:
    """A dataclass field that holds an `array` of this type."""
    return field(default_factory=lambda: array(typecode, first))


def values_of(record: Any) -> tuple[Any, ...]:
    """The fields of a dataclass with slots, in order."""
    return _getter(record.__slots__)(record)


@cache
def _getter(names: tuple[str, ...]) -> "attrgetter[tuple[Any, ...]]":
    return attrgetter(*names)


class Table:
    """The base of a dataclass whose fields are all columns."""

    __slots__ = ()

    def copy(self) -> Self:
        return type(self)(*map(array.__copy__, values_of(self)))

    def add_row(self, *row: int) -> None:
        for position, values in enumerate(values_of(self)):
            values.append(row[position])

    def drop_rows(self, start: int, end: int | None = None) -> None:
        for values in values_of(self):
            del values[start:end]

    def is_whole(self) -> bool:
        return len({len(values) for values in values_of(self)}) == 1
