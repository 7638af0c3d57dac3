"""A conversation as bytes: stored format 1.

One line of JSON, then binary columns. The JSON holds `version`, the columns' `crc32`, the single `values`,
and `columns`: each column's name and length in bytes, in order. Numbers in columns are little-endian.

Releases share a Redis during an upgrade, so the names below never go or change their meaning, and neither do
the forms' identities. A name may be added: a reader skips what it does not know, and gives what is absent
its default. An older release drops the new names when it writes.
"""

import json
import sys
import zlib
from array import array
from itertools import pairwise
from operator import attrgetter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from otel_prune.base.reports import ReportedMode
from otel_prune.providers.server_clearing import USUALLY_COUNTED
from otel_prune.records.conversation import Conversation
from otel_prune.records.fingerprints import FINGERPRINT_BYTES
from otel_prune.records.ledger import Ledger, Requests
from otel_prune.records.records import Fires, LastRequest, Outputs, Results, Status, ToolMarks, Tools

VERSION = 1

_Count = Annotated[int, Field(ge=0, lt=2**40)]


class _Values(BaseModel):
    """The single values under their stored names. All but the first four and `unused` are `Status`'s."""

    model_config = ConfigDict(validate_by_name=True, allow_inf_nan=False)

    anchor: _Count = 0
    revision: _Count = 0
    output_tokens: _Count = Field(0, alias="ledger.output_tokens")
    keeps_reasoning: bool = Field(False, alias="ledger.keeps_reasoning")
    seen: _Count = Field(0, alias="status.seen")
    floor: _Count = Field(0, alias="status.floor")
    has_missed_calls: bool = Field(False, alias="status.has_missed_calls")
    overflowed: bool = Field(False, alias="status.overflowed")
    refusals: _Count = Field(0, alias="status.refusals")
    signed: bool = Field(False, alias="status.signed")
    signed_at: _Count = Field(0, alias="status.signed_at")
    signed_over_clears: bool = Field(False, alias="status.signed_over_clears")
    unused: bool = Field(False, alias="status.edit_refused")  # format 1 requires the name
    server_omitted: _Count = Field(0, alias="status.server_omitted")
    carried: float = Field(0.0, alias="status.carried")
    billed_cleared: _Count = Field(0, alias="status.billed_cleared")
    billed_omitted: _Count = Field(0, alias="status.billed_omitted")
    last_requests: tuple[LastRequest, ...] = Field((), alias="status.last_calls")
    cache_trust: _Count = Field(1, alias="status.cache_trust")
    reports_cache: bool = Field(False, alias="status.reports_cache")
    was_estimated: bool = Field(False, alias="status.was_estimated")
    withheld: float = Field(0.0, ge=0, alias="status.withheld")
    long_cache: bool = Field(False, alias="status.long_cache")
    opened_at: _Count = Field(0, alias="status.opened_at")
    fire_read: _Count = Field(0, alias="status.fire_read")
    fire_missed: bool = Field(False, alias="status.fire_missed")
    uses_counted: int = Field(USUALLY_COUNTED, ge=0, lt=16, alias="status.uses_counted")
    keep_margin: _Count = Field(0, alias="status.keep_margin")
    overlaps: bool | None = Field(None, alias="status.overlaps")
    last_smaller: _Count = Field(0, alias="status.last_smaller")
    last_read: _Count = Field(0, alias="status.last_read")


# Each column's stored name, its type as `array` spells it, and where a Conversation holds it.
_COLUMNS = {
    "fingerprints": ("B", "fingerprints"),
    "ledger.traits": ("B", "ledger.traits"),
    "ledger.sizes": ("I", "ledger.sizes"),
    "ledger.tokens": ("I", "ledger.tokens"),
    "ledger.call_lengths": ("I", "ledger.requests.lengths"),
    "ledger.call_bases": ("i", "ledger.requests.bases"),
    "ledger.call_rates": ("H", "ledger.requests.rates"),
    "ledger.call_preambles": ("H", "ledger.requests.preambles"),
    "results.indexes": ("I", "results.indexes"),
    "results.slots": ("H", "results.slots"),
    "results.excess": ("I", "results.excess"),
    "results.tools": ("H", "results.tools"),
    "results.call_digests": ("I", "results.call_digests"),
    "results.savings": ("I", "saved"),
    "tools.digests": ("I", "tools.digests"),
    "tools.first_results": ("I", "tools.first_results"),
    "tools.call_indexes": ("i", "tools.call_indexes"),
    "tools.call_slots": ("I", "tools.call_slots"),
    "tools.first_clearable": ("i", "tool_marks.first_clearable"),
    "tools.first_spared": ("i", "tool_marks.first_spared"),
    "outputs.indexes": ("I", "outputs.indexes"),
    "outputs.sizes": ("I", "outputs.sizes"),
    "outputs.argument_sizes": ("I", "outputs.argument_sizes"),
    "fires.lengths": ("I", "fires.lengths"),
    "fires.cleared": ("I", "fires.cleared"),
    "fires.omitted": ("I", "fires.omitted"),
}


class NewerFormatError(ValueError):
    """The state was written by a later release."""


def encode(conversation: Conversation) -> bytes:
    values = _Values.model_construct(
        anchor=conversation.anchor,
        revision=conversation.revision,
        output_tokens=conversation.ledger.output_tokens,
        keeps_reasoning=conversation.ledger.keeps_reasoning,
        **{name: getattr(conversation.status, name) for name in Status.__slots__},
    )
    columns = {
        name: _little_endian(array(typecode, attrgetter(place)(conversation))).tobytes()
        for name, (typecode, place) in _COLUMNS.items()
    }
    body = b"".join(columns.values())
    header = {
        "version": VERSION,
        "crc32": zlib.crc32(body),
        "values": values.model_dump(by_alias=True),
        "columns": {name: len(data) for name, data in columns.items()},
    }
    return json.dumps(header, separators=(",", ":")).encode() + b"\n" + body


def decode(data: bytes, mode: ReportedMode) -> Conversation:
    """The conversation that `encode` stored.

    `mode` is part of the key that the data was found under. Raises ValueError for damaged data.
    """
    line, _, body = data.partition(b"\n")
    try:
        header = json.loads(line)
        if header["version"] > VERSION:
            raise NewerFormatError(f"format version {header['version']}")
        if header["crc32"] != zlib.crc32(body):
            raise ValueError("the columns are damaged")
        values = dict(_Values.model_validate(header["values"]))
        del values["unused"]
        conversation = _assembled(mode, values, _columns(header["columns"], body))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("not a stored conversation") from error
    if not _holds_together(conversation):
        raise ValueError("its parts contradict each other")
    return conversation


def _columns(lengths: dict[str, int], body: bytes) -> dict[str, "array[int]"]:
    stored, offset = {}, 0
    for name, length in lengths.items():
        stored[name] = body[offset : offset + length]
        offset += length
    return {
        name: _little_endian(array(typecode, stored.get(name, b"")))
        for name, (typecode, _) in _COLUMNS.items()
    }


def _assembled(mode: ReportedMode, values: dict[str, Any], columns: dict[str, "array[int]"]) -> Conversation:
    def table(prefix: str, *names: str) -> list["array[int]"]:
        return [columns[prefix + name] for name in names]

    return Conversation(
        mode=mode,
        fingerprints=columns["fingerprints"].tobytes(),
        anchor=values.pop("anchor"),
        revision=values.pop("revision"),
        ledger=Ledger(
            traits=bytearray(columns["ledger.traits"]),
            sizes=columns["ledger.sizes"],
            tokens=columns["ledger.tokens"],
            requests=Requests(*table("ledger.call_", "lengths", "bases", "rates", "preambles")),
            output_tokens=values.pop("output_tokens"),
            keeps_reasoning=values.pop("keeps_reasoning"),
        ),
        results=Results(*table("results.", "indexes", "slots", "excess", "tools", "call_digests")),
        saved=columns["results.savings"],
        tools=Tools(*table("tools.", "digests", "first_results", "call_indexes", "call_slots")),
        fires=Fires(*table("fires.", "lengths", "cleared", "omitted")),
        status=Status(**values),
        tool_marks=ToolMarks(*table("tools.", "first_clearable", "first_spared")),
        outputs=Outputs(*table("outputs.", "indexes", "sizes", "argument_sizes")),
    )


def _holds_together(conversation: Conversation) -> bool:
    """Whether every index leads somewhere. State that fails this would fail each call until it expired."""
    ledger, results, tools, status = (
        conversation.ledger,
        conversation.results,
        conversation.tools,
        conversation.status,
    )
    length, rows = conversation.length, len(results.indexes)
    return (
        all(table.is_whole() for table in (ledger.requests, results, tools, conversation.fires))
        and all(table.is_whole() for table in (conversation.tool_marks, conversation.outputs))
        and len(conversation.tool_marks.first_spared) in (0, len(tools.digests))
        and _rises(*conversation.outputs.indexes, length - 1)
        and len(conversation.fingerprints) == length * FINGERPRINT_BYTES
        and 1 <= len(ledger.tokens) <= len(ledger.sizes) == length + 1
        and 1 <= len(conversation.saved) <= rows + 1
        and max(conversation.anchor, status.seen, status.floor) <= length
        and _rises(0, *ledger.requests.lengths, ledger.measured)
        and ledger.measured == max(ledger.requests.lengths, default=0)
        and _rises(*results.indexes, length - 1)
        and _rises(*conversation.fires.cleared, rows)
        and status.billed_cleared <= rows
        and max(results.tools, default=-1) < len(tools.digests)
        and max((*tools.first_results, *tools.call_indexes), default=-1) < length
        and all(min(request) >= 0 for request in status.last_requests)
    )


def _rises(*numbers: int) -> bool:
    return all(earlier <= later for earlier, later in pairwise(numbers))


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
