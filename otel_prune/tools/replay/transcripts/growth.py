"""How a conversation's messages and its prompts grew from call to call."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import RecordedCall, RecordedConversation
from otel_prune.tools.replay.problems import TranscriptError
from otel_prune.tools.replay.sameness import digests_of, form_of

# Text has three or four bytes to a token. This bound leaves room for any tokenizer and language.
_FEWEST_BYTES_A_TOKEN = 1
_TOKENS_TO_JUDGE_BY = 200
_LACKS_TEXT = (
    "the prompts grow by far more tokens than the recorded messages hold: the instrumentation has left "
    "some out, such as tool results, or cut them short, or the provider's own tools added them"
)


class Growth(NamedTuple):
    """What was added to a conversation from one call to the next."""

    size: int
    tokens: int
    """Without the reply's, whose reasoning may be hidden."""
    prompt: int
    """The whole of the later call's prompt."""


def growth_of(conversations: Sequence[RecordedConversation]) -> Iterator[Growth]:
    """Those without media, whose size says nothing of their tokens."""
    alone: dict[object, RecordedCall] = {}
    for branch in (branch for conversation in conversations for branch in conversation.branches):
        form, calls = form_of(branch.messages), branch.calls
        if len(calls) == 1:  # calls whose new messages went unrecorded look like as many conversations
            key = (calls[0].model, *digests_of(branch.messages))
            calls, alone[key] = [alone.get(key, calls[0]), *calls], calls[0]
        for earlier, later in pairwise(calls):
            before, after = read_usage(earlier.usage), read_usage(later.usage)
            weights = [form.weigh(each) for each in branch.messages[earlier.history_len : later.history_len]]
            if before and after and not any(has_media for _, has_media in weights):
                size = sum(size for size, _ in weights)
                yield Growth(size, after.context - before.context - before.output, after.context)


def check_text(steps: Iterable[Growth]) -> None:
    """Raises `TranscriptError` if the model read far more than is on record, as after masking."""
    if most(step.tokens > max(_TOKENS_TO_JUDGE_BY, step.size / _FEWEST_BYTES_A_TOKEN) for step in steps):
        raise TranscriptError(_LACKS_TEXT)


def most(findings: Iterable[bool]) -> bool:
    return sum(1 if each else -1 for each in findings) > 0
