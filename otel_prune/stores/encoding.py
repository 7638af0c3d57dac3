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
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from otel_prune.base.reports import ReportedMode
from otel_prune.records.conversation import Conversation
from otel_prune.records.fires import Fires
from otel_prune.records.history import History, Outputs, Repeats, Results, ToolMarks, Tools
from otel_prune.records.ledger import LastRequest, Ledger, Requests, SentChanges
from otel_prune.records.request import FINGERPRINT_BYTES, Digests

VERSION = 1

_Count = Annotated[int, Field(ge=0, lt=2**40)]


class _Values(BaseModel):
    """The single values, under their stored names."""

    model_config = ConfigDict(validate_by_name=True, allow_inf_nan=False)

    revision: _Count = 0
    anchor: _Count = 0
    seen: _Count = Field(0, alias="status.seen")
    floor: _Count = Field(0, alias="status.floor")
    signed: bool = Field(False, alias="status.signed")
    signed_at: _Count = Field(0, alias="status.signed_at")
    signed_over_clears: bool = Field(False, alias="status.signed_over_clears")
    carried: float = Field(0.0, alias="status.carried")
    is_scheduled: bool = Field(False, alias="status.has_missed_calls")
    overflowed: bool = Field(False, alias="status.overflowed")
    overflows: _Count = Field(1, alias="status.refusals")
    server_omitted: _Count = Field(0, alias="status.server_omitted")
    billed_cleared: _Count = Field(0, alias="status.billed_cleared")
    billed_omitted: _Count = Field(0, alias="status.billed_omitted")
    # These are the ledger's, under the same names.
    guess_ceiling: float = Field(0.0, ge=0, alias="ledger.guess_ceiling")
    output_tokens: _Count = Field(0, alias="ledger.output_tokens")
    keeps_reasoning: bool = Field(False, alias="ledger.keeps_reasoning")
    was_estimated: bool = Field(False, alias="status.was_estimated")
    opened_at: _Count = Field(0, alias="status.opened_at")
    last_requests: tuple[LastRequest, ...] = Field((), alias="status.last_calls")
    last_changes: SentChanges = Field(SentChanges(), alias="ledger.last_changes")
    last_digests: Digests | None = Field(None, alias="ledger.last_digests")
    last_overlap: tuple[_Count, _Count] = Field((0, 0), alias="ledger.last_overlap")
    keep_margin: _Count = Field(0, alias="status.keep_margin")
    withheld: float = Field(0.0, ge=0, alias="status.withheld")


_OF_LEDGER = [*_Values.model_fields][[*_Values.model_fields].index("guess_ceiling") :]
# Format 1 requires these names. What they held is an endpoint's, and each process learns it for itself.
_UNUSED = {"status.edit_refused": False, "status.cache_trust": 1, "status.long_cache": False}

# Each column's stored name, its type as `array` spells it, and where a Conversation holds it.
_COLUMNS = {
    "fingerprints": ("B", "history.fingerprints"),
    "ledger.traits": ("B", "history.traits"),
    "ledger.sizes": ("I", "history.sizes"),
    "ledger.tokens": ("I", "ledger.tokens"),
    "ledger.call_lengths": ("I", "ledger.requests.lengths"),
    "ledger.call_bases": ("i", "ledger.requests.bases"),
    "ledger.call_rates": ("H", "ledger.requests.rates"),
    "ledger.call_preambles": ("H", "ledger.requests.preambles"),
    "results.indexes": ("I", "history.results.indexes"),
    "results.slots": ("H", "history.results.slots"),
    "results.excess": ("I", "history.results.excess"),
    "results.tools": ("H", "history.results.tools"),
    "results.call_digests": ("I", "history.results.call_digests"),
    "results.savings": ("I", "ledger.saved"),
    "tools.digests": ("I", "history.tools.digests"),
    "tools.first_results": ("I", "history.tools.first_results"),
    "tools.call_indexes": ("i", "history.tools.call_indexes"),
    "tools.call_slots": ("I", "history.tools.call_slots"),
    "tools.first_clearable": ("i", "history.tool_marks.first_clearable"),
    "tools.first_spared": ("i", "history.tool_marks.first_spared"),
    "outputs.indexes": ("I", "history.outputs.indexes"),
    "outputs.sizes": ("I", "history.outputs.sizes"),
    "outputs.argument_sizes": ("I", "history.outputs.argument_sizes"),
    "repeats.rows": ("I", "history.repeats.rows"),
    "repeats.earlier": ("i", "history.repeats.earlier"),
    "repeats.call_indexes": ("I", "history.repeats.call_indexes"),
    "fires.lengths": ("I", "fires.lengths"),
    "fires.cleared": ("I", "fires.totals"),
}


class NewerFormatError(ValueError):
    """The state was written by a later release."""


def encode(conversation: Conversation) -> bytes:
    history, ledger, fires = conversation.history, conversation.ledger, conversation.fires
    last = next(iter(ledger.last_requests), None)
    values = _Values.model_construct(
        revision=conversation.revision,
        anchor=history.anchor,
        seen=history.seen,
        floor=history.floor,
        signed=history.signed_at is not None,
        signed_at=history.signed_at or 0,
        signed_over_clears=fires.cleared_at(history.signed_at or 0) > 0 and not ledger.server_omitted,
        carried=fires.carried,
        is_scheduled=fires.is_scheduled,
        overflowed=ledger.overflows > 0,
        overflows=ledger.overflows,
        server_omitted=ledger.server_omitted,
        billed_cleared=min(last.cleared, fires.cleared) if last else 0,
        billed_omitted=last.omitted if last else 0,
        **{name: getattr(ledger, name) for name in _OF_LEDGER},
    )
    arrays = {name: array(kind, attrgetter(place)(conversation)) for name, (kind, place) in _COLUMNS.items()}
    arrays["fires.omitted"] = array("I", [ledger.savings(0, cleared) for cleared in fires.totals])
    columns = {name: _little_endian(numbers).tobytes() for name, numbers in arrays.items()}
    body = b"".join(columns.values())
    header = {
        "version": VERSION,
        "crc32": zlib.crc32(body),
        "values": values.model_dump(by_alias=True) | _UNUSED,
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
        values = _Values.model_validate(header["values"])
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


def _assembled(mode: ReportedMode, values: _Values, columns: dict[str, "array[int]"]) -> Conversation:
    def table(prefix: str, *names: str) -> list["array[int]"]:
        return [columns[prefix + name] for name in names]

    fires = Fires(columns["fires.lengths"], columns["fires.cleared"], values.carried, values.is_scheduled)
    # Not every release stored the place of the first signed thinking.
    signed_at = values.signed_at or (min(fires.lengths, default=0) if values.signed_over_clears else 0)
    history = History(
        columns["fingerprints"].tobytes(),
        values.anchor,
        values.seen,
        values.floor,
        signed_at if values.signed else None,
        bytearray(columns["ledger.traits"]),
        columns["ledger.sizes"],
        Results(*table("results.", "indexes", "slots", "excess", "tools", "call_digests")),
        Tools(*table("tools.", "digests", "first_results", "call_indexes", "call_slots")),
        ToolMarks(*table("tools.", "first_clearable", "first_spared")),
        Outputs(*table("outputs.", "indexes", "sizes", "argument_sizes")),
        Repeats(*table("repeats.", "rows", "earlier", "call_indexes")),
    )
    ledger = Ledger(
        history,
        columns["ledger.tokens"],
        Requests(*table("ledger.call_", "lengths", "bases", "rates", "preambles")),
        columns["results.savings"],
        overflows=max(1, values.overflows) if values.overflowed else 0,
        **{name: getattr(values, name) for name in _OF_LEDGER},
    )
    if values.server_omitted and ledger.last_changes.keep is None:
        ledger.last_changes = SentChanges(keep=0)
    return Conversation(mode, history, ledger, fires, values.revision)


def _holds_together(conversation: Conversation) -> bool:
    """Whether every index leads somewhere. State that fails this would fail each call until it expired."""
    history, ledger, fires = conversation.history, conversation.ledger, conversation.fires
    results, tools, length = history.results, history.tools, history.length
    tables = (ledger.requests, results, tools, history.tool_marks, history.outputs, history.repeats)
    return (
        all(table.is_whole() for table in tables)
        and len(fires.lengths) == len(fires.totals)
        and len(history.tool_marks.first_spared) in (0, len(tools.digests))
        and _rises(*history.outputs.indexes, length - 1)
        and len(history.fingerprints) == length * FINGERPRINT_BYTES
        and 1 <= len(ledger.tokens) <= len(history.sizes) == length + 1
        and 1 <= len(ledger.saved) <= len(results.indexes) + 1
        and max(history.anchor, history.seen, history.floor) <= length
        and _rises(0, *ledger.requests.lengths, ledger.measured)
        and ledger.measured == max(ledger.requests.lengths, default=0)
        and _rises(*results.indexes, length - 1)
        and _rises(*history.repeats.rows, len(results.indexes) - 1)
        and max(history.repeats.call_indexes, default=-1) < length
        and _rises(*fires.totals, len(results.indexes))
        and max(results.tools, default=-1) < len(tools.digests)
        and max((*tools.first_results, *tools.call_indexes), default=-1) < length
        and all(min(request) >= 0 for request in ledger.last_requests)
        and (ledger.last_changes.keep is None or bool(ledger.last_requests))
    )


def _rises(*numbers: int) -> bool:
    return all(earlier <= later for earlier, later in pairwise(numbers))


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers
