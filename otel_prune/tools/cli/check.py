"""`otel-prune check`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from otel_prune.base.config import LOCAL_STORES
from otel_prune.base.extras import install_command
from otel_prune.base.log import Warnings
from otel_prune.base.manifest import resolve
from otel_prune.stores.directory import Directory
from otel_prune.stores.redis_url import without_secrets
from otel_prune.tools.cli.hosts import has_zero_code, installed_hosts
from otel_prune.tools.terminal import plain


def check(
    manifests: Annotated[
        list[Path] | None, typer.Argument(metavar="MANIFEST", help="TOML files; a later one wins.")
    ] = None,
) -> None:
    """Print the settings that these manifests and the environment give, then the installed hosts."""
    config, origins = resolve(manifests or [])
    Directory(config, Warnings())  # connects to nothing, but refuses a store that a Pruner would
    table = Table("setting", "value", "from", box=None, pad_edge=False)
    for field, value in config.model_dump(mode="json").items():
        shown = without_secrets(config.store) if field == "store" and value not in LOCAL_STORES else value
        text = "worked out" if value is None else json.dumps(shown, ensure_ascii=False)
        table.add_row(f"prune_{field}", Text(plain(text)), Text(plain(origins[field])))
    console = Console(width=10_000)  # paths are worth more whole than wrapped
    console.print(table)
    console.print()
    _print_hosts(console)


def _print_hosts(console: Console) -> None:
    hosts = list(installed_hosts())
    if not hosts:
        console.print("No host that we know is installed here. pruner.session works with any client.")
        return
    table = Table("installed host", "version", "covered by", box=None, pad_edge=False)
    for host in hosts:
        table.add_row(*(Text(plain(cell)) for cell in host))
    console.print(table)
    if not has_zero_code():
        console.print(Text(f"\nZero code needs: {install_command('instrument')}"))
