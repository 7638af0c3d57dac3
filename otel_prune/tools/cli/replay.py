"""`otel-prune replay`."""

import os
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from otel_prune.tools.replay.sources import STANDARD_INPUT
from otel_prune.tools.terminal import plain

if TYPE_CHECKING:
    from otel_prune.tools.replay.report import ReplayReport


def replay(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="Transcripts, or folders of them. Use - for standard input.",
            show_default=False,
            readable=False,  # an unreadable file is reported like any other bad one
        ),
    ] = None,
    manifest: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Replay with this manifest's settings. Repeat it to layer several."
        ),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Compare budgets, thresholds and policies, and name the cheapest.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page with charts.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Show what pruning would have done to recorded agent runs, with no key and no network.

    It reads traces (OTLP, Tempo, Jaeger, Langfuse), logs of requests, the messages and sessions that SDKs
    and frameworks save, and Claude Code, Codex, ATIF and mini-swe-agent transcripts. A folder is searched
    for .json, .jsonl and .ndjson files, also as .gz. Save an SDK's objects with model_dump(mode="json").

    OTEL_PRUNE_* variables apply, but the mode and a holdout do not. The sweep tries half, two and four
    times your protected_tokens, min_savings of 4,096, 16,384 and 65,536, and every policy.

    The exit code is 0 if all was replayed, 1 if something was left out or nothing was found, and 2 for a bad
    option or manifest.
    """
    from rich.console import Console
    from rich.progress import Progress

    from otel_prune.base.manifest import resolve
    from otel_prune.tools.replay.outputs.findings import passed_over
    from otel_prune.tools.replay.outputs.page import Page
    from otel_prune.tools.replay.run import replay_paths

    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise typer.BadParameter("name a transcript or a folder, or pipe one in", param_hint="PATH")
    config, origins = resolve(manifest or [])
    if html:
        _check_page_path(html)
    page = Page() if html else None

    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    with progress if progress.console.is_terminal else nullcontext():
        report = replay_paths(
            paths or [STANDARD_INPUT], config, progress, sweep=sweep, charts=page is not None
        )
    report.origins = origins

    try:
        _print(report, json)
    except BrokenPipeError:
        _discard_output()  # the reader has all that it wants, as with `| head`
    except OSError as error:
        _discard_output()
        _fail(f"cannot write the report: {error.strerror}")
    for problem in report.problems:
        _say(f"{'error' if problem.is_error else 'warning'}: {problem}")
    if not report.conversations and not report.problems:
        searched = "A folder is searched for .json, .jsonl and .ndjson files, also as .gz."
        _fail(" ".join(["found no conversation to replay.", *(passed_over(report) or [searched])]))
    if html and page and report.conversations:
        try:
            html.write_bytes(page.render(report).encode())
        except OSError as error:
            _fail(f"cannot write {html}: {error.strerror}")
        _say(f"Wrote {html}")
    if not report.is_complete:
        raise typer.Exit(1)


def _check_page_path(path: Path) -> None:
    from otel_prune.tools.replay.sources import SUFFIXES

    # `--html *.jsonl`, with the page's name forgotten, must not cost the user a transcript.
    if path.suffix.lower() in (*SUFFIXES, ".gz"):
        cause = "looks like a transcript; give the page a name of its own, such as report.html"
    elif os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some names)
        cause = "is a folder"
    elif not os.access(path if os.path.lexists(path) else path.parent, os.W_OK):
        cause = "cannot be written: its folder is missing, or permission is denied"
    else:
        return
    raise typer.BadParameter(f"{plain(path)} {cause}", param_hint="--html")


def _print(report: "ReplayReport", as_json: bool) -> None:
    from otel_prune.tools.replay.outputs import json_report, terminal

    if as_json:
        typer.echo(json_report.as_json(report))
    elif report.conversations:
        typer.echo(terminal.as_text(report), nl=False, color=True)


def _discard_output() -> None:
    """Send standard output to nowhere, or Python would flush it again at exit and print that failure."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(message: str) -> None:
    with suppress(OSError):
        typer.echo(plain(message), err=True)


def _fail(message: str) -> NoReturn:
    _say(f"error: {message}")
    raise typer.Exit(1)
