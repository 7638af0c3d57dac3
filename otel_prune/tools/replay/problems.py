"""What can be wrong with an input, in the form that is shown to the user."""

import re
from dataclasses import dataclass, field, replace

MAX_DAMAGED_RECORDS = 20

PYTHON_TEXT = (
    "Python's str() of a value, not JSON (save with json.dumps, bytes after .decode(), "
    'and an SDK\'s objects after .model_dump(mode="json"))'
)
# How Python prints bytes, a dict, an object and a pydantic model, alone or in a list.
_PYTHON_TEXT = re.compile(r"""[\[\s]{0,20}(b['"][\[{]|\{\s*'|[A-Z]\w*\(\s*\w+=|[a-z_]+=(['"\[]|None))""")


def is_python_text(value: object, start: int = 0) -> bool:
    return isinstance(value, str) and bool(_PYTHON_TEXT.match(value, start))


class TranscriptError(Exception):
    """The file cannot be replayed."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line


class NothingToReplayError(TranscriptError):
    """The file is sound but holds no agent run, which is no fault when it was only found in a folder."""


class UnknownFormError(NothingToReplayError):
    """The file is sound JSON in a form that replay does not read. It may well hold an agent run."""


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    line: int | None
    cause: str
    is_error: bool = True
    """An error means that figures are missing from the report."""

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}, line {self.line}"
        return f"{place}: {self.cause}"


@dataclass(slots=True)
class FileProblems:
    """Collects what was left out of one file that could otherwise be read."""

    file: str
    found: list[Problem] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)
    """The lines of the records that were left out, failed calls among them."""
    _damaged: list[Problem] = field(default_factory=list)
    _calls_left_out: dict[str, tuple[int, int]] = field(default_factory=dict)
    """For each cause: its place in `found`, and a count."""

    def damaged(self, line: int, cause: str) -> None:
        if len(self._damaged) >= MAX_DAMAGED_RECORDS:
            first = self._damaged[0]
            raise TranscriptError(
                f"more than {MAX_DAMAGED_RECORDS} records are damaged; the first: {first.cause}", first.line
            )
        self._damaged.append(Problem(self.file, line, f"{cause}; left out"))
        self.found.append(self._damaged[-1])
        self.gaps.append(line)

    def left_out(self, line: int, cause: str) -> None:
        """For a call that was recorded without what replay needs. Calls with one cause are named together."""
        self.gaps.append(line)
        if cause not in self._calls_left_out:
            self._calls_left_out[cause] = len(self.found), 1
            self.found.append(Problem(self.file, line, f"1 call left out: {cause}"))
            return
        place, count = self._calls_left_out[cause]
        self._calls_left_out[cause] = place, count + 1
        self.found[place] = replace(self.found[place], cause=f"{count + 1:,} calls left out: {cause}")

    def warn(self, line: int, cause: str) -> None:
        """Once a file, for what makes figures less sure although none is missing."""
        if not any(problem.cause == cause for problem in self.found):
            self.found.append(Problem(self.file, line, cause, is_error=False))

    def unfinished(self, line: int) -> None:
        self.gaps.append(line)
        self.warn(line, "the last line is incomplete (still being written?); left out")
