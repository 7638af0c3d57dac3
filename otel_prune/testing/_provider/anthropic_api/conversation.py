"""What a Messages request shows the model, and its size."""

from dataclasses import dataclass, replace
from itertools import groupby

from ..prompt import Segment, fingerprint
from ..tokens import block_tokens, call_tokens, content_tokens, result_tokens, tool_tokens
from ..wire import Json

BlockEdits = dict[tuple[int, int], Json | None]
"""New blocks by message index and block index. `None` removes the block."""


@dataclass(frozen=True)
class ReadMessages:
    """A request's tools, system prompt and messages.

    Content is always a list of blocks here. Nothing is changed in place: the blocks are on record.
    """

    tools: list[Json]
    system: list[Json]
    messages: list[Json]

    @property
    def turns(self) -> int:
        # The API joins consecutive messages of one role into a turn.
        return sum(role == "assistant" for role, _ in groupby(each["role"] for each in self.messages))

    def fingerprints(self) -> list[bytes]:
        """The fingerprints of the tools, the system prompt, then each message."""
        return [fingerprint(each) for each in (self.tools, self.system, *self.messages)]

    def sizes(self) -> list[int]:
        messages = (blocks_tokens(message["content"]) for message in self.messages)
        return [sum(map(tool_tokens, self.tools)), content_tokens(self.system), *messages]

    def segments(self) -> list[Segment]:
        return list(map(Segment, self.fingerprints(), self.sizes()))

    def followed_by(self, messages: list[Json]) -> "ReadMessages":
        return replace(self, messages=[*self.messages, *messages])

    def edited(self, edits: BlockEdits) -> "ReadMessages":
        messages = list(self.messages)
        for index in {index for index, _ in edits}:
            blocks = (edits.get((index, at), block) for at, block in enumerate(messages[index]["content"]))
            messages[index] = {**messages[index], "content": [block for block in blocks if block]}
        return replace(self, messages=messages)


def blocks_tokens(blocks: list[Json]) -> int:
    return sum(map(_block_tokens, blocks))


def _block_tokens(block: Json) -> int:
    match block["type"]:
        case "tool_use":
            return call_tokens(block["name"], block["input"])
        case "tool_result":
            return result_tokens(block.get("content"))
        case "thinking":
            return block_tokens(block["thinking"])
    return content_tokens([block])
