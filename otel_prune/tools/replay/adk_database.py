"""Reads the SQLite file in which ADK keeps its sessions, as `adk web` and its database service do."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

from otel_prune.tools.replay.problems import TranscriptError, UnknownFormError
from otel_prune.tools.replay.records import Record, parse

_MAGIC = b"SQLite format 3\0"
_HAS_EVENTS = """
    SELECT 1 FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND tables.name = 'events' AND columns.name = 'event_data'
"""
_EVENTS = "SELECT app_name, user_id, session_id, event_data FROM events ORDER BY 1, 2, 3, timestamp, rowid"


def is_database(path: Path) -> bool:
    if not path.is_file():  # reading a pipe would use it up
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_sessions(path: Path) -> Iterator[Record]:
    """Each session as ADK would save it in JSON, with its number in place of a line's."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            if not database.execute(_HAS_EVENTS).fetchone():
                raise UnknownFormError("an SQLite database without ADK's events as JSON")
            sessions = groupby(database.execute(_EVENTS), key=lambda row: row[:3])
            for number, ((_, _, session_id), rows) in enumerate(sessions, 1):
                events = [parse(str(row[3]), f"an event of session {number} is not JSON") for row in rows]
                yield Record(number, {"id": session_id, "events": events})
    except sqlite3.Error as error:
        raise TranscriptError(f"the SQLite database cannot be read ({error})") from None
