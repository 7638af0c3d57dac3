"""The history record: what a conversation's messages show. Only reading a request writes it."""

from array import array
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from itertools import accumulate

from otel_prune.formats.form import FROM_MODEL
from otel_prune.formats.pairing import Pair
from otel_prune.records.request import FINGERPRINT_BYTES
from otel_prune.records.table import Table, column, values_of

_ROW_BITS = 2**32 - 1
_SPEAKERS = bytes(traits & FROM_MODEL for traits in range(256))


@dataclass(slots=True)
class Results(Table):
    """The tool results that may be cleared, one row each, oldest first.

    Clearing goes oldest first too, so what is cleared is always the first so many rows.
    """

    indexes: "array[int]" = column("I")  # of the message
    slots: "array[int]" = column("H")  # within the message
    excess: "array[int]" = column("I")  # bytes more than its placeholder
    tools: "array[int]" = column("H")  # a row of Tools
    call_digests: "array[int]" = column("I")  # of its call's tool and arguments


@dataclass(slots=True)
class Tools(Table):
    """One row a tool: where to read its name in the caller's history, since we do not keep it."""

    digests: "array[int]" = column("I")
    first_results: "array[int]" = column("I")  # the index of the message
    call_indexes: "array[int]" = column("i")  # of the message that called it; -1 for results without a call
    call_slots: "array[int]" = column("I")


@dataclass(slots=True)
class ToolMarks(Table):
    """One row for each of Tools: the indexes of two of its results, or -1 while it has no such result."""

    first_clearable: "array[int]" = column("i")
    first_spared: "array[int]" = column("i")  # one that Anthropic's server must not clear


@dataclass(slots=True)
class Outputs(Table):
    """One row for every tool result, clearable or not, with running totals of bytes."""

    indexes: "array[int]" = column("I")
    sizes: "array[int]" = column("I")
    argument_sizes: "array[int]" = column("I")  # of their calls


@dataclass(slots=True)
class Repeats(Table):
    """One row for each of Results that is the same call's same answer again."""

    rows: "array[int]" = column("I")
    # The row of its latest copy, or -1 if that was cleared before the worker cut the history.
    earlier: "array[int]" = column("i")
    call_indexes: "array[int]" = column("I")  # of the message that called it


@dataclass(slots=True)
class History:
    """Numbers and fingerprints, never text. Running totals have a leading 0."""

    fingerprints: bytes = b""
    anchor: int = 0  # the messages before this index will not change as the conversation goes on
    seen: int = 0  # the model has read the messages before this index
    floor: int = 0  # the provider ignores the messages before this index: it compacted them
    signed_at: int | None = None  # the first message with signed thinking
    traits: bytearray = field(default_factory=bytearray)  # of each message
    sizes: "array[int]" = column("I", 0)  # the running total of their bytes
    results: Results = field(default_factory=Results)
    tools: Tools = field(default_factory=Tools)
    tool_marks: ToolMarks = field(default_factory=ToolMarks)
    outputs: Outputs = field(default_factory=Outputs)
    repeats: Repeats = field(default_factory=Repeats)
    # Two indexes of `results`, which are not stored in Redis.
    excess: "array[int]" = column("Q", 0)  # the running total
    by_call: "array[int]" = column("Q")  # each row under its call's digest, sorted

    def __post_init__(self) -> None:
        if len(self.by_call) != len(digests := self.results.call_digests):
            self.by_call = array("Q", sorted(digest << 32 | row for row, digest in enumerate(digests)))
            self.excess = array("Q", accumulate(self.results.excess, initial=0))

    def copy(self) -> "History":
        values = self.fingerprints, self.anchor, self.seen, self.floor, self.signed_at
        tables = (
            self.results.copy(),
            self.tools.copy(),
            self.tool_marks.copy(),
            self.outputs.copy(),
            self.repeats.copy(),
        )
        return History(*values, self.traits[:], self.sizes[:], *tables, self.excess[:], self.by_call[:])

    @property
    def length(self) -> int:
        return len(self.traits)

    @property
    def settled(self) -> bytes:
        """The fingerprints of the messages before its anchor."""
        return self.fingerprints[: self.anchor * FINGERPRINT_BYTES]

    @property
    def lacks_details(self) -> bool:
        """Whether it was stored by a release that had no `tool_marks` and `outputs`."""
        return len(self.tool_marks.first_spared) != len(self.tools.digests)

    def speakers(self, start: int, end: int) -> bytes:
        """A 1 for each of these messages that is the model's, and a 0 for any other."""
        return bytes(self.traits[start:end].translate(_SPEAKERS))

    def turns(self, start: int, end: int) -> int:
        """How many times the model spoke within these messages."""
        return (b"\0" + self.speakers(start, end)).count(b"\0\1")

    def rows_before(self, index: int) -> int:
        """How many rows of `results` lie before this message."""
        return bisect_left(self.results.indexes, index)

    def rows_of_call(self, digest: int) -> list[int]:
        """The rows of `results` that answer the call with this digest."""
        first = bisect_left(self.by_call, digest << 32)
        if first == len(self.by_call) or self.by_call[first] >> 32 != digest:
            return []
        end = bisect_right(self.by_call, digest << 32 | _ROW_BITS, first)
        return [call & _ROW_BITS for call in self.by_call[first:end]]

    def add_message(self, size: int, traits: int) -> None:
        self.sizes.append(self.sizes[-1] + size)
        self.traits.append(traits)

    def resize(self, index: int, change: int) -> None:
        """Make a message this many bytes larger."""
        self.sizes[index + 1 :] = array("I", [total + change for total in self.sizes[index + 1 :]])

    def add_output(
        self, pair: Pair, tool_digest: int, size: int, argument_size: int, *, clearable: bool, spared: bool
    ) -> int:
        """Add any result, and its tool if that is new. Returns the tool's row."""
        index, outputs, marks = pair.message_index, self.outputs, self.tool_marks
        if tool_digest not in self.tools.digests:
            self.tools.add_row(tool_digest, index, pair.call_index, pair.call_slot)
        tool = self.tools.digests.index(tool_digest)
        while len(marks.first_spared) <= tool:
            marks.add_row(-1, -1)
        if outputs.indexes:
            size, argument_size = outputs.sizes[-1] + size, outputs.argument_sizes[-1] + argument_size
        outputs.indexes.append(index)
        outputs.sizes.append(size)
        outputs.argument_sizes.append(argument_size)
        if clearable and marks.first_clearable[tool] < 0:
            marks.first_clearable[tool] = index
        if spared and marks.first_spared[tool] < 0:
            marks.first_spared[tool] = index
        return tool

    def add_clearable(self, pair: Pair, tool: int, call_digest: int, excess: int) -> None:
        results = self.results
        insort(self.by_call, call_digest << 32 | len(results.indexes))
        self.excess.append(self.excess[-1] + excess)
        results.indexes.append(pair.message_index)
        results.slots.append(pair.result.slot)
        results.excess.append(excess)
        results.tools.append(tool)
        results.call_digests.append(call_digest)

    def truncate(self, length: int) -> None:
        """Keep what the first so many messages show."""
        rows, tools = self.rows_before(length), bisect_left(self.tools.first_results, length)
        del self.traits[length:], self.sizes[length + 1 :], self.excess[rows + 1 :]
        if rows < len(self.results.indexes):
            self.results.drop_rows(rows)
            self.repeats.drop_rows(bisect_left(self.repeats.rows, rows))
            self.by_call = array("Q", [call for call in self.by_call if call & _ROW_BITS < rows])
        self.outputs.drop_rows(bisect_left(self.outputs.indexes, length))
        self.tools.drop_rows(tools)
        marks = ([at if at < length else -1 for at in each[:tools]] for each in values_of(self.tool_marks))
        self.tool_marks = ToolMarks(*(array("i", indexes) for indexes in marks))
        if self.signed_at is not None and self.signed_at >= length:
            self.signed_at = None
