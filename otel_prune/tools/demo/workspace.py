"""Real files, and the tools that the demo's agents read them with."""

import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionToolParam

ToolCall = tuple[str, dict[str, Any]]

# asyncio, and the modules that it is built on.
_SOURCES = (
    *("asyncio/*.py", "concurrent/futures/*.py", "selectors.py", "socket.py"),
    *("ssl.py", "subprocess.py", "threading.py"),
)

TOOLS: "list[ChatCompletionToolParam]" = [
    {
        "type": "function",
        "function": {
            "name": "list_files",
            "description": "List the source files, each with its number of lines.",
            "parameters": {"type": "object", "properties": {}},
        },
    },
    {
        "type": "function",
        "function": {
            "name": "read_file",
            "description": "Read `count` lines of a source file, after skipping `offset` lines.",
            "parameters": {
                "type": "object",
                "properties": {
                    "path": {"type": "string"},
                    "offset": {"type": "integer"},
                    "count": {"type": "integer"},
                },
                "required": ["path", "offset", "count"],
            },
        },
    },
]


class Workspace:
    def __init__(self) -> None:
        self.subject, self._root = "asyncio", Path(sysconfig.get_path("stdlib"))
        paths = [path for pattern in _SOURCES for path in sorted(self._root.glob(pattern))]
        if not paths:  # some builds of Python ship their library compiled or zipped
            self.subject, self._root = "otel_prune", Path(__file__).parents[2]
            paths = sorted(self._root.rglob("*.py"))
        self._lengths = {path.relative_to(self._root).as_posix(): len(_lines(path)) for path in paths}

    def reads(self, count: int) -> Sequence[ToolCall]:
        """The calls that read every file, `count` lines at a time."""
        return [
            ("read_file", {"path": path, "offset": offset, "count": count})
            for path, length in self._lengths.items()
            for offset in range(0, length, count)
        ]

    def run(self, tool: str, arguments: dict[str, Any]) -> str:
        if tool == "list_files":
            return "\n".join(f"{path} {length}" for path, length in self._lengths.items())
        lines = _lines(self._root / arguments["path"])
        return "".join(lines[arguments["offset"] :][: arguments["count"]])


def _lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
