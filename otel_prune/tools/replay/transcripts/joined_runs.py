"""Tells apart runs that were saved one after another in one list of messages."""

from collections.abc import Iterable
from itertools import pairwise, takewhile
from operator import eq

from otel_prune.formats.form import INSTRUCTION_ROLES
from otel_prune.providers.usage import read_usage
from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.problems import TranscriptError
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import as_json, as_object, as_text

_UNSURE = (
    "is a new system message before a user's, which may or may not start another run; "
    'save an array for each run, or {"messages": ARRAY} if it is all one'
)


def split_runs(entries: list[Record], *, is_one_if_unsure: bool = False) -> list[list[Record]]:
    """The entries of each run. One starts where the system message comes again, or the first two do."""
    messages = [_own_fields(entry.value) for entry in entries]
    if _role(messages[0]) not in INSTRUCTION_ROLES:
        opening = messages[:2]
        starts = [index for index in range(2, len(messages)) if messages[index : index + 2] == opening]
    else:
        starts, instructions = [], as_json(messages[0].get("content"))
        for index, next_index in pairwise([*_system_messages(messages), len(messages)]):
            is_new_run = _is_new_run(messages, index, next_index, instructions)
            if is_new_run is None and not is_one_if_unsure:
                raise TranscriptError(f"entry {index + 1} {_UNSURE}", entries[index].line)
            if is_new_run:
                starts.append(index)
    return [entries[start:end] for start, end in pairwise([0, *starts, len(entries)])]


def _own_fields(entry: object) -> Json:
    """A message's fields, which LangChain saves one level down."""
    saved = as_object(entry)
    return as_object(saved.get("kwargs") or saved.get("data")) or saved


def _role(message: Json) -> str:
    return (as_text(message.get("role") or message.get("type")) or "").lower()


def _system_messages(messages: list[Json]) -> Iterable[int]:
    """The indexes at which, after some talk, the first message's role comes again."""
    roles = list(map(_role, messages))
    return (
        index
        for index, (before, role) in enumerate(pairwise(roles), 1)
        if role == roles[0] and before not in INSTRUCTION_ROLES
    )


def _is_new_run(messages: list[Json], index: int, next_index: int, instructions: str) -> bool | None:
    """Whether the system message at `index` starts a run. None if nothing tells."""
    roles = map(_role, messages[index:next_index])
    if next((role for role in roles if role not in INSTRUCTION_ROLES), None) not in ("user", "human"):
        return False  # a reminder within a task
    if _are_alike(instructions, as_json(messages[index].get("content"))):
        return True
    earlier = (messages[before] for before in reversed(range(index)))
    last = _first_prompt(takewhile(lambda message: _role(message) != _role(messages[0]), earlier))
    following = _first_prompt(messages[index:next_index])
    return following <= last if last and following else None


def _first_prompt(messages: Iterable[Json]) -> int:
    """The prompt's size at the first message that has usage, or 0."""
    usages = (read_usage(message) or read_usage(message.get("metadata")) for message in messages)
    return next((usage.context for usage in usages if usage), 0)


def _are_alike(one: str, other: str) -> bool:
    """Whether they are mostly the same, as when a template was filled with a date or a task."""
    same = sum(takewhile(bool, map(eq, one, other))) + sum(
        takewhile(bool, map(eq, reversed(one), reversed(other)))
    )
    return 2 * same >= max(len(one), len(other))
