"""Claude's prompt cache: each `cache_control` marker writes one entry, and looks a short way back for one."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..cache import CachePlan
from ..prompt import Segment, fingerprint
from ..tokens import tool_tokens
from ..wire import Json, Refusal
from . import claude
from .conversation import ReadMessages, blocks_tokens
from .errors import checked, required

TTLS = ("5m", "1h")

_LOOKBACK = 20  # positions, the marker's own among them
_UNMARKABLE = ("thinking", "redacted_thinking")
_RUNS = ("tool_use", "tool_result")
_LAST_WITHOUT_AUTOMATIC_ON_BEDROCK = (4, 6)


class _Block(NamedTuple):
    where: str
    role: str
    value: Json

    @property
    def kind(self) -> object:
        return self.value.get("type")

    def segment(self) -> Segment:
        tokens = tool_tokens(self.value) if self.role == "tools" else blocks_tokens([self.value])
        return Segment(fingerprint([self.role, self.value]), tokens)


def plan(model: str, conversation: ReadMessages, automatic: object, *, on_bedrock: bool) -> CachePlan:
    """Where this request reads and writes the cache.

    `automatic` is the request's top-level `cache_control`.
    """
    blocks = list(_blocks(conversation))
    markers = {place: ttl for place, block in enumerate(blocks) if (ttl := _marked_ttl(block))}
    if automatic is not None:
        if on_bedrock and (0, 0) < claude.version(model) <= _LAST_WITHOUT_AUTOMATIC_ON_BEDROCK:
            raise Refusal("cache_control: Extra inputs are not permitted")
        _mark_last_block(blocks, markers, _ttl(automatic, "cache_control"))
    _check_order(blocks, markers)
    positions = list(range(len(blocks))) if on_bedrock else _positions(blocks)
    reads = {
        place
        for marker in markers
        for place in range(marker + 1)
        if positions[marker] - positions[place] < _LOOKBACK
    }
    return CachePlan(
        [block.segment() for block in blocks], reads, markers, refreshes_shorter=claude.is_claude(model)
    )


def _blocks(conversation: ReadMessages) -> Iterator[_Block]:
    for section, values in (("tools", conversation.tools), ("system", conversation.system)):
        for index, value in enumerate(values):
            yield _Block(f"{section}.{index}", section, value)
    for index, message in enumerate(conversation.messages):
        for position, value in enumerate(message["content"]):
            yield _Block(f"messages.{index}.content.{position}", message["role"], value)


def _marked_ttl(block: _Block) -> str | None:
    if block.kind == "tool_result" and isinstance(block.value.get("content"), list):
        for index, part in enumerate(block.value["content"]):
            if part.get("cache_control") is not None:
                raise Refusal(
                    f"{block.where}.tool_result.content.{index}.cache_control: cache_control may not be "
                    "specified within `tool_result.content`. Instead, place it directly on `tool_result`"
                )
    if (marker := block.value.get("cache_control")) is None:
        return None
    if block.kind in _UNMARKABLE:
        raise Refusal(f"{block.where}.{block.kind}.cache_control: Extra inputs are not permitted")
    return _ttl(marker, f"{block.where}.cache_control")


def _ttl(marker: object, where: str) -> str:
    fields = checked(marker, where, dict)
    if required(fields, "type", where, str) != "ephemeral":
        raise Refusal(f"{where}.type: Input should be 'ephemeral'")
    if (ttl := fields.get("ttl", "5m")) not in TTLS:
        raise Refusal(f"{where}.ephemeral.ttl: Input should be '5m' or '1h'")
    return str(ttl)


def _mark_last_block(blocks: list[_Block], markers: dict[int, str], ttl: str) -> None:
    markable = [place for place, block in enumerate(blocks) if block.kind not in _UNMARKABLE]
    if markable and markers.setdefault(markable[-1], ttl) != ttl:
        raise Refusal(
            f"Top-level cache_control has ttl='{ttl}', but {blocks[markable[-1]].where} already has "
            f"cache_control with ttl='{markers[markable[-1]]}'."
        )


def _check_order(blocks: list[_Block], markers: dict[int, str]) -> None:
    for earlier, later in pairwise(sorted(markers)):
        if (markers[earlier], markers[later]) == ("5m", "1h"):
            raise Refusal(
                f"{blocks[later].where}.cache_control.ttl: a ttl='1h' cache_control block must not come "
                "after a ttl='5m' cache_control block. Note that blocks are processed in the following "
                "order: `tools`, `system`, `messages`."
            )


def _positions(blocks: list[_Block]) -> list[int]:
    """Each block's position for the lookback. A run of calls, or of results, is one position."""
    steps = (int(block.kind not in _RUNS or block.kind != before.kind) for before, block in pairwise(blocks))
    return list(accumulate(steps, initial=0))
