"""Warnings that are logged once and cannot leak a message's text."""

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger("otel_prune")


class Warnings:
    """One owner's warnings. Topics are fixed strings, so the set stays small."""

    def __init__(self, count_failure: Callable[[str], None] = lambda doing: None) -> None:
        self._count_failure = count_failure
        self._given: dict[str, object] = {}

    def once(self, topic: str, message: str) -> None:
        # setdefault is atomic, so of several threads only one finds its own mark.
        mark = object()
        if self._given.setdefault(topic, mark) is mark:
            logger.warning("%s", message)

    def counted(self, stage: str, message: str) -> None:
        """Count a failure that has no exception behind it, and log the message once."""
        with suppress(Exception):
            self._count_failure(stage)
        self.once(message, message)

    def failure(self, doing: str, error: BaseException) -> None:
        """Count it, and log the error's type and place only: its text may quote the conversation."""
        with suppress(Exception):  # telemetry may be the very thing that failed
            self._count_failure(doing)
        kind = type(error).__name__
        frames = traceback.extract_tb(error.__traceback__, limit=-1)
        place = "".join(f" in {frame.name} ({Path(frame.filename).name}:{frame.lineno})" for frame in frames)
        self.once(
            f"{doing} {kind}",
            f"otel_prune: {doing} raised {kind}{place}. The LLM call goes on; repeats are not logged.",
        )
