"""Recognises a transcript's form. A new form is one module here, and an entry in `_FORMS`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Protocol

from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.problems import FileProblems, NothingToReplayError
from otel_prune.tools.replay.records import Record, unquoted
from otel_prune.tools.replay.transcripts import (
    adk,
    atif,
    claude_code,
    codex,
    langchain,
    message_array,
    mini_swe_agent,
    pydantic_ai,
    request_log,
    strands,
    traces,
)
from otel_prune.tools.replay.transcripts.arrays import HISTORY_KEYS
from otel_prune.tools.replay.transcripts.near_misses import refusal, refuse_summary

# A file may open with records that belong to no form, such as a title or settings.
_RECORDS_TO_RECOGNISE = 200


class FileForm(Protocol):
    def recognises(self, value: object) -> bool:
        """Whether this JSON value shows the file to be of this form."""

    def read(self, records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
        """The file's conversations, the main thread first."""


_ARRAYS: tuple[FileForm, ...] = (pydantic_ai, langchain, message_array)
# The most particular come first: a mini-swe-agent trajectory is also a message array.
_FORMS: tuple[FileForm, ...] = (traces, strands, adk, atif, mini_swe_agent, codex, claude_code, *_ARRAYS)


def read_transcript(records: Iterable[Record], problems: FileProblems) -> Iterator[RecordedConversation]:
    unwrapped = _unwrapped(records)
    opening: list[Record] = []
    for record in islice(unwrapped, _RECORDS_TO_RECOGNISE):
        opening.append(record)
        refuse_summary(record)
        if form := _form_of(record.value):
            return form.read(chain(opening, unwrapped), problems)
    if not opening:
        raise NothingToReplayError("the file is empty")
    raise refusal(opening)


def _unwrapped(records: Iterable[Record]) -> Iterator[Record]:
    """An array of records or trajectories is read as if each had a line of its own."""
    for record in map(_unquoted, records):
        if not _is_list_of_records(record.value):
            yield record
            continue
        for value in record.value:
            is_pair = isinstance(value, list) and _opens_with_request(value)
            yield from (Record(record.line, each) for each in (value if is_pair else [value]))


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and (
        _opens_with_request(value) or not any(form.recognises(value) for form in _ARRAYS)
    )


def _opens_with_request(values: list[object]) -> bool:
    """As `[request, response]` does, although Anthropic's response looks like a message of a history."""
    return any(map(request_log.is_request, values[:1]))


def _unquoted(record: Record) -> Record:
    """The frameworks give JSON text, which is then saved as a string: alone, in a list or in a column."""
    value = unquoted(record.value)
    if isinstance(value, list):
        value = list(map(unquoted, value))
    elif isinstance(value, dict):
        value.update({key: unquoted(value[key]) for key in HISTORY_KEYS if key in value})
    return Record(record.line, value)


def _form_of(value: object) -> FileForm | None:
    return next((form for form in _FORMS if form.recognises(value)), None)
