"""Compares a trace's messages with its usage, since a span need not say that either is incomplete."""

from collections.abc import Iterable, Sequence
from typing import Any

from otel_prune.formats.weight import text_size
from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.problems import FileProblems, TranscriptError
from otel_prune.tools.replay.transcripts.growth import check_text, growth_of, most
from otel_prune.tools.replay.transcripts.span import INDEXED, REQUESTS, Span
from otel_prune.tools.replay.transcripts.span_calls import has_empty_prompt
from otel_prune.tools.replay.transcripts.span_messages import TOO_LONG

# Text has three or four bytes to a token. This bound leaves room for any tokenizer and language.
_MOST_BYTES_A_TOKEN = 30
_BYTES_TO_JUDGE_BY = 200
# Where the longest texts are equally long, a tool may have cut them, or a limit. Few bytes a token show
# that the model read more than is there. Backends' limits are powers of two, so those need less proof.
_CUT_BELOW, _CUT_AT_A_POWER_OF_TWO_BELOW, _PERHAPS_CUT_BELOW = 2.2, 3, 3.5

_LACKS_TOKENS = (
    "the recorded prompt tokens are far too few for the messages, "
    "so the instrumentation has left out the cached ones"
)
_PERHAPS_CUT = (
    "the longest messages all stop at {:,}; if that is a limit on attributes, and not a tool's, raise it"
)


def check(
    conversations: Sequence[RecordedConversation], calls: Sequence[Span], problems: FileProblems
) -> None:
    """Raises `TranscriptError` if the messages and the usage cannot both be whole."""
    steps = list(growth_of(conversations))
    grown = [step for step in steps if step.size > _BYTES_TO_JUDGE_BY]
    if most(map(has_empty_prompt, calls)) or most(
        step.size > step.prompt * _MOST_BYTES_A_TOKEN for step in grown
    ):
        raise TranscriptError(_LACKS_TOKENS)

    # JSON that parses is whole. Plain text shows no sign of a cut.
    limit, is_proven = _apparent_limit(span for span in calls if INDEXED in span.attributes)
    at_limit = [step for step in steps if limit and step.size >= limit]
    size, tokens = sum(step.size for step in at_limit), sum(step.tokens for step in at_limit)
    if is_proven or size < tokens * (_CUT_AT_A_POWER_OF_TWO_BELOW if limit.bit_count() == 1 else _CUT_BELOW):
        raise TranscriptError(TOO_LONG)
    if size < tokens * _PERHAPS_CUT_BELOW:
        problems.warn(calls[0].line, _PERHAPS_CUT.format(limit))

    # The GenAI conventions have a part for all that a model reads. In the others each library chooses.
    if any(key in span.attributes for span in calls for key in (INDEXED, *REQUESTS)):
        check_text(steps)


def _apparent_limit(calls: Iterable[Span]) -> tuple[int, bool]:
    """The length at which the longest messages stop, or 0; and whether a whole request stops there too."""
    texts: set[str] = set()
    requests: list[Any] = []
    for span in calls:
        requests += map(span.attributes.get, REQUESTS)
        for fields in span.attributes[INDEXED].fields.values():
            texts.update(value for value in fields.values() if isinstance(value, str))
    bodies = [each for each in requests if isinstance(each, str) and each not in texts]
    for measure in (len, text_size):  # an SDK counts characters, and a backend bytes
        longest, longest_body = (max(map(measure, each), default=0) for each in (texts, bodies))
        is_shared = sum(measure(text) == longest for text in texts) > 1
        is_round = longest % 100 == 0 or longest % 256 == 0
        if longest > _BYTES_TO_JUDGE_BY and longest_body <= longest and (is_shared or is_round):
            return longest, longest_body == longest
    return 0, False
