"""The shape that docs/contributing.md describes."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "otel_prune"
SOURCES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}
# From the top.
ROWS = (
    ("__init__", "tools", "testing", "pytest_plugin"),
    ("integrations",),
    ("_pruner", "_session"),
    ("clients",),
    ("calls",),
    ("billing", "stores", "telemetry"),
    ("core",),
    ("records",),
    ("providers",),
    ("formats",),
    ("base",),
)
ROW = {part: number for number, parts in enumerate(ROWS) for part in parts}
# Each record, and the files of the one step that writes it: reading, recording or deciding.
WRITERS = {
    "history": {"core/intake.py"},
    "ledger": {"calls/pipeline.py", "core/recording.py"},
    "fires": {"core/decider.py", "core/schedule.py"},
    "endpoint": {"calls/pipeline.py", "core/recording.py", "calls/recovery.py"},
}
VERBS = ("add", "note_", "measure", "estimate", "rewind", "resize", "truncate", "append", "keep", "forget")


def imported_parts(tree):
    """Wherever the import stands, so that one inside a function is no exception."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules = [node.module]
        else:
            continue
        yield from (
            [*name.split("."), "__init__"][1] for name in modules if name.split(".")[0] == "otel_prune"
        )


def part_of(path):
    return path.parts[0].removesuffix(".py")


def test_nothing_imports_from_a_row_above_its_own():
    upward = [
        (str(path), part)
        for path, tree in SOURCES.items()
        for part in imported_parts(tree)
        if ROW[part] < ROW[part_of(path)]
    ]
    assert upward == []


@pytest.mark.parametrize("folder", ["billing", "stores", "telemetry"])
def test_the_folders_that_share_a_row_stand_alone(folder):
    used = {
        part for path, tree in SOURCES.items() if part_of(path) == folder for part in imported_parts(tree)
    }
    assert {part for part in used if ROW[part] == ROW[folder]} <= {folder}


def test_a_worker_loads_no_tool():
    program = "import sys, otel_prune as p; p.Pruner().session().prepare([]); p.flush; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert ("otel_prune.core" in loaded, "otel_prune.tools" in loaded) == (True, False)


def test_replay_has_one_way_into_the_core():
    ways = {
        str(path)
        for path, tree in SOURCES.items()
        if path.parts[:2] == ("tools", "replay")
        and any(0 < ROW[part] <= ROW["records"] for part in imported_parts(tree))
    }
    assert ways == {"tools/replay/rehearsal.py"}


def changed_owners(tree):
    for node in ast.walk(tree):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
            yield ast.unparse(node.value)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith(VERBS):
            yield ast.unparse(node.func.value)


@pytest.mark.parametrize("record", WRITERS)
def test_each_record_has_its_own_writer(record):
    writers = {
        str(path)
        for path, tree in SOURCES.items()
        if 0 < ROW[part_of(path)] < ROW["records"] and path.name != "encoding.py"
        for owner in changed_owners(tree)
        if record in (name.lstrip("_") for name in owner.split("."))
    }
    assert writers == WRITERS[record]


def test_a_class_name_has_one_meaning_in_a_worker():
    names = Counter(
        node.name
        for path, tree in SOURCES.items()
        if ROW[part_of(path)] > ROW["integrations"]
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
