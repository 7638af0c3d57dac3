"""Finds the lists of messages in a file: arrays, objects that hold one, and one message a line."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from otel_prune.tools.replay.conversation import Json
from otel_prune.tools.replay.problems import PYTHON_TEXT, FileProblems, TranscriptError, is_python_text
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.fields import as_object
from otel_prune.tools.replay.transcripts.joined_runs import split_runs

HISTORY_KEYS = ("messages", "contents", "history")
_KEYS = (*HISTORY_KEYS, "input")
# Where a request's body is given its logged response. Such a body is known to be one conversation.
RESPONSE = "logged response"


class Array(NamedTuple):
    line: int
    holder: Json
    """The object around it, if there is one."""
    entries: list[Record]
    is_loose: bool = False
    """Whether each entry is a record of its own, so that nothing marks the end of a run."""

    def messages(self, fault: Callable[[object], str | None], problems: FileProblems) -> list[Json]:
        """The entries, in which `fault` must find none: a history with a hole in it gives wrong figures.

        Lines before the first message or after the last, such as a title, leave no hole.
        """
        causes = [fault(entry.value) for entry in self.entries]
        sound = [index for index, cause in enumerate(causes) if not cause]
        for index, ((line, entry), cause) in enumerate(zip(self.entries, causes, strict=True)):
            if cause:
                cause = f"entry {index + 1} " + (f"is {PYTHON_TEXT}" if is_python_text(entry) else cause)
                if (
                    not self.is_loose
                    or "role" in as_object(entry)
                    or (sound and sound[0] < index < sound[-1])
                ):
                    raise TranscriptError(cause, line)
                problems.damaged(line, cause)
        return [self.entries[index].value for index in sound]


def entries_of(value: object) -> list[object]:
    if isinstance(value, dict):
        holder = as_object(value.get("values")) or value  # as LangGraph gives a thread's state
        value = holder.get("messages")
        if not isinstance(value, list):  # beside a history, `input` is the task or the newest turn
            lists = (holder[key] for key in _KEYS if isinstance(holder.get(key), list))
            value = max(lists, key=len, default=None)
    return value if isinstance(value, list) else []


def arrays_in(records: Iterable[Record]) -> Iterator[Array]:
    """One array for each run, also where several runs were saved as one."""
    for is_whole, group in groupby(records, key=lambda record: bool(entries_of(record.value))):
        if is_whole:
            for line, value in group:
                entries, holder = [Record(line, entry) for entry in entries_of(value)], as_object(value)
                runs = [entries] if RESPONSE in holder else split_runs(entries, is_one_if_unsure=bool(holder))
                yield from (Array(line, holder, run) for run in runs)
        elif entries := [record for record in group if not _is_empty_array(record.value)]:
            yield from (Array(run[0].line, {}, run, is_loose=True) for run in split_runs(entries))


def _is_empty_array(value: object) -> bool:
    return value == [] or any(as_object(value).get(key) == [] for key in _KEYS)
