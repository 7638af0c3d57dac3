"""`otel-prune dashboards`."""

import shlex
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from otel_prune.tools.terminal import plain

# What users get of dashboards/. The wheel holds the same paths under otel_prune/_dashboards.
SHIPPED = ("compose.yaml", "collector", "grafana", "prometheus", "tempo")

_PACKAGE = Path(__file__).resolve().parents[2]
_SOURCES = (_PACKAGE / "_dashboards", _PACKAGE.parent / "dashboards")  # in a wheel; in a checkout


def dashboards(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write; made if missing.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
) -> None:
    """Write out the Grafana dashboards, Prometheus' rules and alerts, and a Compose stack that runs them.

    The stack listens on loopback only. GRAFANA_PORT, PROMETHEUS_PORT, OTLP_HTTP_PORT and OTLP_GRPC_PORT move
    its ports.

    To provision your own Grafana, copy grafana/provisioning/dashboards/otel-prune.yaml and point its path at
    the JSON files. Their uids stay the same between versions. Your own Prometheus needs cumulative metrics
    and its default translation of OTLP names.
    """
    try:
        files = {directory / name: content for name, content in _shipped_files().items()}
        _check_room(files)
        stale = [path for path, content in files.items() if not _holds(path, content)]
        if not force and (changed := [path for path in stale if path.exists() or path.is_symlink()]):
            listed = "".join(f"\n  {plain(path)}" for path in changed)
            _fail(
                f"nothing was written, because these files differ from this version's:{listed}\n"
                "Choose another directory, or pass --force to overwrite them."
            )
        for path in stale:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():  # what it points at is not ours to overwrite
                path.unlink()
            path.write_bytes(files[path])
    except OSError as error:
        _fail(f"{plain(error.filename or directory)}: {error.strerror or error}")
    _report(directory, written=len(stale), total=len(files))


def _shipped_files() -> dict[Path, bytes]:
    source = next((folder for folder in _SOURCES if all((folder / name).exists() for name in SHIPPED)), None)
    if source is None:
        _fail(
            f"this installation lacks its dashboards ({plain(_SOURCES[0])}). Install it again from its clone."
        )
    paths = sorted(path for name in SHIPPED for path in (source / name, *(source / name).glob("**/*")))
    return {
        path.relative_to(source): path.read_bytes() for path in paths if path.suffix in (".json", ".yaml")
    }


def _check_room(files: dict[Path, bytes]) -> None:
    """Find what even --force cannot replace, before anything is written."""
    for path in files:
        if path.is_dir():
            _fail(f"{plain(path)} is a directory, where a file must go.")
        for parent in path.parents:
            if (parent.exists() or parent.is_symlink()) and not parent.is_dir():
                _fail(f"{plain(parent)} is not a directory.")


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _report(directory: Path, written: int, total: int) -> None:
    def shown(name: str) -> str:
        return plain(shlex.quote(str(directory / name)))

    done = f"Wrote {written} of {total} files" if written else f"All {total} files are up to date"
    typer.echo(
        f"{done} in {plain(directory)}.\n\n"
        f"Import into Grafana:  {shown('grafana/dashboards')}/*.json\n"
        f"Add to Prometheus:    {shown('prometheus/rules.yaml')}, which the dashboards need\n"
        f"                      {shown('prometheus/alerts.yaml')}\n"
        f"Or run it all here:   docker compose -f {shown('compose.yaml')} up -d\n"
        "                      Grafana is then at http://127.0.0.1:3000, and OTLP at http://127.0.0.1:4318"
    )


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(2)
