"""Replays the inputs into a report. Files are read here, in order; a sweep's trials may run elsewhere."""

from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from rich.progress import Progress

from otel_prune import PruneConfig
from otel_prune.tools.replay.conversation import RecordedConversation
from otel_prune.tools.replay.figures import Figures
from otel_prune.tools.replay.misses import Misses
from otel_prune.tools.replay.pool import process_pool, usable_cores
from otel_prune.tools.replay.problems import (
    FileProblems,
    NothingToReplayError,
    Problem,
    TranscriptError,
    UnknownFormError,
)
from otel_prune.tools.replay.prompts import Prompts
from otel_prune.tools.replay.reader import Reader
from otel_prune.tools.replay.rehearse import rehearse
from otel_prune.tools.replay.report import Replayed, ReplayReport
from otel_prune.tools.replay.sources import Source, find_sources
from otel_prune.tools.replay.sweep import Trial, configs_to_try, try_configs
from otel_prune.tools.replay.timeline import Timeline

_CALLS_WORTH_A_PROCESS = 500  # starting one takes about as long as sweeping this many
_CONVERSATIONS_A_JOB = 20


@dataclass(slots=True)
class _ReplayJob:
    """Some conversations under some trials. The cores never change it, so they change no sum of floats."""

    conversations: list[RecordedConversation]
    trials: list[Trial]
    future: Future[list[Figures]] | None = None

    @property
    def configs(self) -> list[PruneConfig]:
        return [trial.config for trial in self.trials]

    def totals(self) -> list[Figures]:
        if self.future:
            with suppress(Exception):  # a process that was killed, as for want of memory, leaves it to us
                return self.future.result()
        return try_configs(self.conversations, self.configs)


@dataclass(slots=True)
class _File:
    """A file counts whole or not at all, so its figures wait here until all its trials have ended."""

    source: Source
    damage: FileProblems
    report: ReplayReport
    jobs: list[_ReplayJob] = field(default_factory=list)
    error: Exception | None = None


def replay_paths(
    paths: Sequence[Path],
    config: PruneConfig,
    progress: Progress,
    *,
    sweep: bool = False,
    charts: bool = False,
) -> ReplayReport:
    sources, problems = find_sources(paths)
    report = ReplayReport(
        config, [Trial(each) for each in configs_to_try(config) if sweep], problems=problems
    )
    cores = usable_cores() if sweep else 1
    waiting: deque[_File] = deque()  # they hold their messages, so there is at most one for each core
    with process_pool(cores) as pool:
        run = _Replay(sources, report, progress, pool, charts)
        for source in sources:
            waiting.append(run.start(source))
            if len(waiting) >= cores:
                run.finish(waiting.popleft())
        while waiting:
            run.finish(waiting.popleft())
    report.repeated_calls = run.reader.repeated_calls
    report.trim_charts()
    return report


class _Replay:
    def __init__(
        self,
        sources: Sequence[Source],
        report: ReplayReport,
        progress: Progress,
        pool: Executor | None,
        charts: bool,
    ) -> None:
        self.reader = Reader(sources)
        self._report, self._progress, self._pool, self._charts = report, progress, pool, charts
        self._calls = self._jobs = 0
        self._reading = progress.add_task("Reading", total=sum(source.size for source in sources) or None)
        self._replaying = progress.add_task("Replaying", total=None)
        self._sweeping = progress.add_task("Sweeping", total=None, visible=bool(report.trials))

    def start(self, source: Source) -> _File:
        """Read a file, hand out its trials, and replay it with the user's own settings."""
        file, progress = (
            _File(source, FileProblems(source.name), ReplayReport(self._report.config)),
            self._progress,
        )
        try:
            found = self.reader.read(source, file.damage, lambda size: progress.advance(self._reading, size))
            self._calls += sum(len(each.own_calls()) for each in found)
            progress.update(self._replaying, total=self._calls)
            file.jobs = self._hand_out(found)
            for conversation in found:
                self._replay(conversation, source.name, file.report)
        except Exception as error:
            file.error = error
        return file

    def finish(self, file: _File) -> None:
        """Wait for a file's trials, and add it to the report."""
        try:
            if file.error:
                raise file.error
            results: list[tuple[Trial, Figures]] = []
            for job in file.jobs:
                results += zip(job.trials, job.totals(), strict=True)
                self._progress.advance(self._sweeping)
        except Exception as error:
            _leave_out(file, error, self._report)
        else:
            self._report.absorb(file.report)
            for trial, figures in results:
                trial.figures.absorb(figures)
            self._report.problems += file.damage.found
        file.jobs, file.error = [], None  # both hold the file's messages

    def _hand_out(self, conversations: list[RecordedConversation]) -> list[_ReplayJob]:
        """One long conversation cannot be divided, so the trials are too, by their budget."""
        by_budget = groupby(self._report.trials, lambda trial: trial.config.protected_tokens)
        groups = [list(trials) for _, trials in by_budget]
        jobs = [
            _ReplayJob(conversations[start : start + _CONVERSATIONS_A_JOB], trials)
            for start in range(0, len(conversations), _CONVERSATIONS_A_JOB)
            for trials in groups
        ]
        self._jobs += len(jobs)
        self._progress.update(self._sweeping, total=self._jobs)
        if self._pool and self._calls >= _CALLS_WORTH_A_PROCESS:
            try:
                for job in jobs:
                    job.future = self._pool.submit(try_configs, job.conversations, job.configs)
            except Exception:  # some sandboxes allow no further process, and a broken pool takes no more
                self._pool = None
                for job in jobs:
                    job.future = None
        return jobs

    def _replay(self, conversation: RecordedConversation, file: str, report: ReplayReport) -> None:
        calls = conversation.own_calls()
        figures, rehearsed = Figures(), []
        timeline = Timeline(len(calls)) if self._charts else None
        tool_tokens: Counter[str] = Counter()
        each_call = rehearse(conversation, report.config, tool_tokens if self._charts else None)
        for call, recorded in zip(each_call, calls, strict=True):
            rehearsed.append(call)
            figures.count(call)
            report.assumptions.note(recorded, call, report.config)
            if timeline:
                timeline.note(call, figures)
            self._progress.advance(self._replaying)
        figures.end_conversation()
        prompts, misses = Prompts.of(conversation, rehearsed), Misses.of(rehearsed)
        report.prompts.absorb(prompts)
        report.midway_conversations += conversation.starts_midway
        report.tool_tokens.update(tool_tokens)
        models = list(dict.fromkeys(call.model for call in calls if call.model))
        thread, part = conversation.thread, conversation.part
        report.add(Replayed(file, thread, part, models, figures, prompts.parts, misses, timeline))


def _leave_out(file: _File, error: Exception, report: ReplayReport) -> None:
    if not isinstance(error, NothingToReplayError):
        report.problems.append(_as_problem(file.source, error))
    elif file.damage.found or not file.source.in_folder:
        # Damage explains a file with nothing in it; any other refusal speaks for itself.
        report.problems += [*file.damage.found, _as_problem(file.source, error)]
    elif isinstance(error, UnknownFormError):
        report.unread_files += 1
    else:
        report.other_files += 1


def _as_problem(source: Source, error: Exception) -> Problem:
    if isinstance(error, TranscriptError):
        return Problem(source.name, error.line, error.cause)
    if isinstance(error, OSError):
        return Problem(source.name, None, error.strerror or str(error))
    if isinstance(error, MemoryError):
        return Problem(source.name, None, "there is not enough memory to replay it")
    return Problem(source.name, None, f"could not be replayed ({type(error).__name__}: {str(error)[:200]})")
