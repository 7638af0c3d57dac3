"""Turns the command's paths into the inputs to read."""

import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path, PurePath
from typing import BinaryIO

from otel_prune.tools.replay.problems import Problem, TranscriptError

STANDARD_INPUT = Path("-")
SUFFIXES = (".json", ".jsonl", ".ndjson")

_ADK_DATABASE = "session.db"
_STRANDS_MESSAGE = re.compile(r"message_\d+\.json")


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    size: int = 0
    """In bytes; 0 for a pipe."""
    in_folder: bool = False
    parts: tuple[Path, ...] = ()
    """Where `path` is a folder with a file for each message: those files, to be read as one."""

    @property
    def name(self) -> str:
        return "<stdin>" if self.path == STANDARD_INPUT else str(self.path)

    @property
    def unpacked_name(self) -> str:
        """The file's own name, without the ending that gzip gave it."""
        return self.path.stem if self.path.suffix.lower() == ".gz" else self.path.name

    def open(self) -> AbstractContextManager[BinaryIO]:
        if self.parts:
            return BytesIO(b"\n".join(part.read_bytes() for part in self.parts))
        if self.path != STANDARD_INPUT:
            return self.path.open("rb")
        if sys.stdin is None:
            raise TranscriptError("standard input is closed")
        return nullcontext(sys.stdin.buffer)


def find_sources(paths: Sequence[Path]) -> tuple[list[Source], list[Problem]]:
    """Each input once, in the order given, with a folder's files in name order."""
    sources: dict[str, Source] = {}
    problems: list[Problem] = []

    def refuse(error: OSError) -> None:
        problems.append(Problem(str(error.filename), None, error.strerror or str(error)))

    for path in paths:
        try:
            for source in _sources_at(path, refuse):
                sources.setdefault(os.path.realpath(source.path), source)
        except OSError as error:
            refuse(error)
    return list(_with_sessions_joined(sources.values())), problems


def _with_sessions_joined(sources: Iterable[Source]) -> Iterator[Source]:
    """Strands saves an agent as `agent.json` and `messages/message_N.json`, which become one input."""
    groups: dict[Path, list[Source]] = {}
    for source in sources:
        is_message = _STRANDS_MESSAGE.fullmatch(source.path.name) and source.path.parent.name == "messages"
        groups.setdefault(source.path.parent if is_message else source.path, []).append(source)
    for path, files in groups.items():
        if path.name == "agent.json" and path.with_name("messages") in groups:
            continue
        if files[0].path == path:
            yield files[0]
            continue
        parts = filter(Path.is_file, [path.with_name("agent.json"), *(file.path for file in files)])
        yield Source(path, sum(file.size for file in files), files[0].in_folder, tuple(parts))


def short_names(files: Iterable[str]) -> dict[str, str]:
    """For each file, the shortest ending of its path that no other file's path has."""
    paths = {file: PurePath(file).parts for file in files}
    endings = Counter(parts[start:] for parts in paths.values() for start in range(len(parts)))

    def shortest(parts: tuple[str, ...]) -> str:
        starts = (start for start in reversed(range(len(parts))) if endings[parts[start:]] == 1)
        return str(PurePath(*parts[next(starts, 0) :]))

    return {file: shortest(parts) for file, parts in paths.items()}


def _sources_at(path: Path, refuse: Callable[[OSError], None]) -> Iterator[Source]:
    if path == STANDARD_INPUT:
        yield Source(path)
    elif not path.is_dir():
        yield Source(path, path.stat().st_size)
    else:
        for folder, subfolders, names in os.walk(path, onerror=refuse):
            subfolders.sort()
            for name in sorted(names):
                file = Path(folder, name)
                is_input = Source(file).unpacked_name.lower().endswith(SUFFIXES) or name == _ADK_DATABASE
                # macOS leaves a binary "._name" beside each file that it copies or archives.
                if not is_input or name.startswith("._"):
                    continue
                try:
                    status = file.stat()
                except OSError as error:
                    refuse(error)
                    continue
                # Opening a named pipe would wait for ever.
                if stat.S_ISREG(status.st_mode):
                    yield Source(file, status.st_size, in_folder=True)
