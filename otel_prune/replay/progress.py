"""The progress bar, which appears on a terminal once the work has proved long."""

from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as RichProgress
from rich.table import Column

from otel_prune._terminal import plain

_SECONDS_BETWEEN_DRAWS = 0.1


class Progress:
    """Work is counted in bytes: a file's size for reading it, and again for each pass over its calls."""

    def __init__(self, console: Console, *, show_after: float = 0.5) -> None:
        self._is_shown = console.is_terminal
        self._bar = RichProgress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=36)),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=None)
        self._next_draw = monotonic() + show_after
        self._passes = 1
        self._name = ""
        self._done = 0.0
        self._file_size = 0
        self._file_end = 0.0
        self._per_call = 0.0

    def expect(self, sizes: list[int], passes: int) -> None:
        self._passes = passes
        # A pipe has no size, which leaves the bar pulsing.
        self._bar.update(self._task, total=sum(sizes) * (1 + passes) or None)

    def start_file(self, name: str, size: int) -> None:
        self._name, self._file_size = name, size
        self._done = self._file_end
        self._file_end += size * (1 + self._passes)

    def read(self, size: int) -> None:
        self._advance(size)

    def expect_calls(self, calls: int) -> None:
        self._per_call = self._file_size / calls

    def replayed_call(self) -> None:
        self._advance(self._per_call)

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _advance(self, work: float) -> None:
        self._done += work
        if not self._is_shown or monotonic() < self._next_draw:
            return
        self._next_draw = monotonic() + _SECONDS_BETWEEN_DRAWS
        self._bar.update(self._task, completed=self._done, description=plain(self._name))
        self._bar.start()
        self._bar.refresh()
