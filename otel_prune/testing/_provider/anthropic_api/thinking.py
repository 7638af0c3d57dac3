"""Signed thinking: a block is valid only after the very prefix that it was written after."""

from ..prompt import fingerprint, prefix_fingerprints
from ..wire import Json, Refusal
from . import claude
from .conversation import BlockEdits, ReadMessages
from .errors import require_beta

_CONTROLS_BETA = "thinking-binding-controls-2026-08-01"
_FIRST_BINDING_VERSION = (5, 1)


def binds_thinking(model: str) -> bool:
    return claude.version(model) >= _FIRST_BINDING_VERSION


def signed_block(thinking: str, conversation: ReadMessages) -> Json:
    """The thinking block of the reply to `conversation`, taken as sent, before server-side edits."""
    prefix = prefix_fingerprints(conversation.fingerprints())[-1]
    return {"type": "thinking", "thinking": thinking, "signature": _seal(thinking) + prefix.hex()}


def drops_stale_blocks(body: Json, betas: frozenset[str]) -> bool:
    match body.get("thinking"):
        case {"block_binding": dict(binding)}:
            require_beta(_CONTROLS_BETA, betas, "thinking.block_binding")
            return binding.get("prefix_mismatch_behavior") == "drop_block"
    return False


def verified(conversation: ReadMessages, *, drop_stale: bool) -> ReadMessages:
    """Refuse a conversation that replays thinking after a changed prefix, or leave that thinking out."""
    # Entry n is everything before message n: the first entry, which is the tools alone, goes.
    prefixes = prefix_fingerprints(conversation.fingerprints())[1:]
    stale: BlockEdits = {}
    for index, message in enumerate(conversation.messages):
        for position, block in enumerate(message["content"]):
            if block["type"] != "thinking":
                continue
            seal = _seal(block["thinking"])
            invalid = f"messages.{index}.content.{position}: Invalid `signature` in `thinking` block"
            if not block["signature"].startswith(seal):
                raise Refusal(invalid)
            if block["signature"] == seal + prefixes[index].hex():
                continue
            if not drop_stale:
                raise Refusal(
                    f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
                )
            stale[index, position] = None
    return conversation.edited(stale)


def _seal(thinking: str) -> str:
    return fingerprint(thinking).hex()[:16]
