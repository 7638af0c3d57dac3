"""Turns bytes into JSON values with their line numbers, within the limits of size and nesting."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

from otel_prune.base.text_files import encoding_of
from otel_prune.tools.replay.problems import PYTHON_TEXT, FileProblems, TranscriptError, is_python_text

MAX_BYTES = 10**9
MAX_DEPTH = 200

# Recordings pack to a tenth or a hundredth. Only endless repetition comes near gzip's best, a thousandth.
MAX_PACKING = 400
# A line, an object or an array costs time and memory however little it holds.
MIN_BYTES_AN_ITEM = 8

_BYTES_ALWAYS_UNPACKED = 20_000_000
_ITEMS_ALWAYS_READ = 500_000
_CHUNK_BYTES = 1 << 16
_LINES_AHEAD = 4
_GZIP = b"\x1f\x8b"
_NOT_UNPACKED = {
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"PK\x03\x04": "unzip -p",
    b"\xfd7zX": "xz -dc",
    b"BZh": "bzip2 -dc",
}
# Joined files bring their byte order marks along, and a crash can leave a run of NULs.
_PADDING = re.compile(r"[\s\ufeff\x00\x1a]*")
_DECODER = json.JSONDecoder(strict=False)


class Record(NamedTuple):
    line: int
    value: Any


class _NotJsonError(TranscriptError):
    """Unlike a breach of a limit, this costs a JSON Lines file only the one line."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TranscriptError(f"larger than the limit of {MAX_BYTES / 1e9:g} GB for one transcript")


def read_records(
    stream: BinaryIO, problems: FileProblems, on_read: Callable[[int], None]
) -> Iterator[Record]:
    """JSON Lines are read a line at a time; JSON that is spread over several lines is read whole."""
    text = _as_text(stream, on_read)
    lines = _filled(text, 1)
    number, line = next(lines, (0, ""))
    if not line:
        return
    try:
        first = list(_values(line, number))
    except _NotJsonError as error:
        ahead = list(islice(text, _LINES_AHEAD))
        if not _are_records(ahead):
            yield from _values("".join([line, *ahead, text.read()]), number)
            return
        problems.damaged(number, error.cause)  # a banner, or what `tail -c` left of a record
        first, lines = [], _filled(chain(ahead, text), number + 1)
    del line  # it may be the whole file
    yield from first
    for number, line in lines:
        try:
            yield from _values(line, number)
        except _NotJsonError as error:
            if line.endswith("\n"):
                problems.damaged(number, error.cause)
            else:
                problems.unfinished(number)


def parse(text: str, cause: str) -> Any:
    """JSON that a record holds as text. `cause` is what to say if it is not one whole value."""
    try:
        (record,) = _values(text, 1)
    except (_NotJsonError, ValueError):
        raise TranscriptError(cause) from None
    return record.value


def unquoted(value: Any) -> Any:
    """The array or object that a string holds as JSON text. Any other value stays as it is."""
    if isinstance(value, str) and value.startswith(("[", "{", '"')):
        with suppress(TranscriptError):
            held = unquoted(parse(value, "not JSON"))
            return held if isinstance(held, dict | list) else value
    return value


def _filled(lines: Iterable[str], first_number: int) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, first_number) if not _PADDING.fullmatch(line))


def _are_records(lines: list[str]) -> bool:
    """Whether each is a whole object. Inside one document, commas would stand between them."""
    try:
        values = [record.value for number, line in _filled(lines, 1) for record in _values(line, number)]
    except TranscriptError:
        return False
    return len(values) > 1 and all(isinstance(value, dict) for value in values)


class _MeteredStream(io.RawIOBase):
    """Shows each chunk to `watch`, and holds a pipe or unpacked data to the limit on a file's size."""

    def __init__(self, stream: BinaryIO | gzip.GzipFile, watch: Callable[[bytes], None]) -> None:
        self._stream = stream
        self._watch = watch
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TranscriptError(f"the gzip data is damaged or cut short ({error})") from None
        buffer[: len(data)] = data
        self._size += len(data)
        check_size(self._size)
        self._watch(data)
        return len(data)


@dataclass(slots=True)
class _Meter:
    """Reports progress, and refuses a file that would cost far more to read than its size suggests."""

    on_read: Callable[[int], None]
    stored: int = 0
    unpacked: int = 0
    items: int = 0

    def count_stored(self, chunk: bytes) -> None:
        self.stored += len(chunk)
        self.on_read(len(chunk))

    def count_unpacked(self, chunk: bytes) -> None:
        self.unpacked += len(chunk)
        self.items += sum(map(chunk.count, (b"{", b"["))) + max(map(chunk.count, (b"\n", b"\r")))
        if self.items > _ITEMS_ALWAYS_READ + self.unpacked / MIN_BYTES_AN_ITEM:
            raise TranscriptError(
                f"mostly empty: it is past the limit of a line, object or array in {MIN_BYTES_AN_ITEM} bytes"
            )
        if self.unpacked > max(_BYTES_ALWAYS_UNPACKED, self.stored * MAX_PACKING):
            raise TranscriptError(f"it unpacks to more than the limit of {MAX_PACKING} times its size")


def _as_text(stream: BinaryIO, on_read: Callable[[int], None]) -> io.TextIOWrapper:
    meter = _Meter(on_read)
    stored = io.BufferedReader(_MeteredStream(stream, meter.count_stored), _CHUNK_BYTES)
    unpacked = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(_GZIP) else stored
    buffered = io.BufferedReader(_MeteredStream(unpacked, meter.count_unpacked), _CHUNK_BYTES)
    head = buffered.peek(4)[:4]
    for magic, command in _NOT_UNPACKED.items():
        if head.startswith(magic):
            raise TranscriptError(f"the file is compressed; use `{command} FILE | otel-prune replay -`")
    # Only the size of text matters here, so a byte that does not decode is no reason to stop.
    return io.TextIOWrapper(buffered, encoding_of(head), errors="replace")


def _values(text: str, line: int) -> Iterator[Record]:
    """The JSON values in `text`, which starts at `line`."""
    counted = 0
    start = _skip_padding(text, 0)
    while start < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            if is_python_text(text, start):
                raise _NotJsonError(PYTHON_TEXT, line) from None
            # An error at the very end belongs to the last line that has text.
            position = min(error.pos, len(text.rstrip()))
            column = position - text.rfind("\n", 0, position)
            cause = f"not valid JSON ({error.msg.removesuffix(' at').lower()} at column {column})"
            raise _NotJsonError(cause, line + text.count("\n", start, position)) from None
        except ValueError:
            raise _NotJsonError("not valid JSON (a number is too long)", line) from None
        except RecursionError:
            raise _too_deep(line) from None
        # Counting brackets is much quicker than walking the value, and clears most records.
        if text.count("[", start, end) + text.count("{", start, end) > MAX_DEPTH and _is_too_deep(value):
            raise _too_deep(line)
        yield Record(line, value)
        start = _skip_padding(text, end)


def _skip_padding(text: str, start: int) -> int:
    padding = _PADDING.match(text, start)
    return padding.end() if padding else start


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _too_deep(line: int) -> TranscriptError:
    return TranscriptError(f"nested deeper than the limit of {MAX_DEPTH} levels", line)
