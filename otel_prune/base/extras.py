"""Importing what an optional extra provides, and saying how to install it."""

import importlib
import re
from importlib import metadata
from types import ModuleType


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message names the command that installs it."""


def require(module: str, extra: str) -> ModuleType:
    """The module, which this extra provides. Raises MissingExtraError without it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{module} cannot be imported ({error}). Install it with: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """The command that installs what this extra needs.

    It names the extra's own requirements. We are on no index, so anyone could hold our name there.
    """
    try:
        declared = metadata.requires("otel-prune") or []
    except metadata.PackageNotFoundError:
        declared = []
    of_extra = re.compile(rf"""(.+?)\s*;\s*extra == ['"]{re.escape(extra)}['"]""")
    # Double quotes work in every shell, cmd.exe too.
    needed = [f'"{found[1]}"' for line in declared if (found := of_extra.fullmatch(line))]
    return (
        f"pip install {' '.join(needed)}"
        if needed
        else f'pip install ".[{extra}]" (in a clone of otel_prune)'
    )
