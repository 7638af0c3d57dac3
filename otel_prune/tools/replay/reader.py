"""Turns each input into the conversations that are to be replayed."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from otel_prune.tools.replay import adk_database
from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.problems import FileProblems, NothingToReplayError
from otel_prune.tools.replay.records import check_size, read_records
from otel_prune.tools.replay.repeats import Repeats
from otel_prune.tools.replay.sources import Source
from otel_prune.tools.replay.transcripts import read_transcript


class Reader:
    """Reads the inputs of one replay, in turn, so that a call which several of them record counts once."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._file_names = {source.unpacked_name for source in sources}
        self._repeats = Repeats()

    @property
    def repeated_calls(self) -> int:
        """How many calls were left out so far, because an earlier file has them."""
        return self._repeats.count

    def read(
        self, source: Source, problems: FileProblems, on_read: Callable[[int], None]
    ) -> list[RecordedConversation]:
        """Empty when other files hold all of this one's calls."""
        check_size(source.size)
        with source.open() as stream, _collector_paused():
            if adk_database.is_database(source.path):
                records = adk_database.read_sessions(source.path)
            else:
                records = read_records(stream, problems, on_read)
            found = list(read_transcript(records, problems))
        if not found:
            if any(problem.is_error for problem in problems.found):
                raise NothingToReplayError("too few of its calls could be read to give figures")
            raise NothingToReplayError("it records no call to a model")
        return self._repeats.leave_out(each for each in found if each.also_in not in self._file_names)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsed JSON has no cycles, and searching it for them doubles the time to read a large file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
