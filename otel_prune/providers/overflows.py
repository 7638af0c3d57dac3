"""Reading an error's words: whether they say that a prompt was too long, and how long it was."""

import re
from itertools import combinations
from typing import NamedTuple

# The stop reason of an answer that ended because the window was full, on Claude and on Bedrock.
FULL_WINDOW = "model_context_window_exceeded"

_THE_WHOLE_PROMPT = re.compile(
    r"context[ _-]?(?:length|window|size|limit|overflow)|max(?:imum)?[ _]model[ _]len|上下文"
    r"|\b(?:prompt|inputs?|conversation)[\W_]+(?:is )?(?:too[ _]l|exceed|token|length)"
    r"|\b(?:request|entity)[\W_]+(?:is )?too[ _]l"  # a request may also exceed a budget or a time
    r"|model token limit|length of the messages|total (?:number of )?tokens",
    re.IGNORECASE,
)
_TOO_MUCH = re.compile(r"exceed|overflow|too[ _](?:long|large|many)|max|reduce|range|er than|full|超", re.I)
_NO_TOKEN_COUNT = re.compile(r"at least|\bbytes\b|\bcharacters\b", re.IGNORECASE)
_CODE = re.compile(r"\b(?:code|error|id|status)\W{1,3}\d+", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w./-])(\d{1,3}(?:,\d{3}){1,2}|\d{3,8})(?![\w/-]|[.,]\d)")
_MOST_NUMBERS = 20


class ExpectedSize(NamedTuple):
    """What we know of a request's tokens before the provider has said."""

    least: float
    likely: float
    most: float


def says_overflow(text: str) -> bool:
    return bool(_THE_WHOLE_PROMPT.search(text) and _TOO_MUCH.search(text))


def prompt_size(text: str, expected: ExpectedSize) -> int | None:
    """The number in an error that is the refused prompt's tokens, if one fits what we know of it."""
    numbers = {int(found.replace(",", "")) for found in _NUMBER.findall(_CODE.sub("", text))[:_MOST_NUMBERS]}
    if len(numbers) < 2 or _NO_TOKEN_COUNT.search(text):  # one number alone is the limit
        return None
    totals = set(map(sum, combinations(numbers, 2)))  # of the prompt and the room for its reply
    fitting = [size for size in numbers - totals if expected.least <= size <= expected.most]
    # Limits and advertisements are round, so a round size must be near our estimate and above a limit.
    sizes = [size for size in fitting if size % 1000 and size % 1024] or [
        size
        for size in fitting
        if size <= expected.likely * 1.5 and any(size / 10 < limit < size for limit in numbers)
    ]
    return min(sizes, key=lambda size: max(size / expected.likely, expected.likely / size), default=None)
