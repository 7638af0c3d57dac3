"""The cascade of settings: defaults, manifests, environment, code."""

import difflib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from otel_prune.base.config import TURNS_ADVICE, ConfigError, PruneConfig
from otel_prune.base.text_files import decode

MANIFEST_VARIABLE = "OTEL_PRUNE_MANIFEST"
MAX_MANIFEST_BYTES = 1_000_000

_KEYS = {f"prune_{field}": field for field in PruneConfig.model_fields}
_VARIABLES = {f"OTEL_PRUNE_{field.upper()}": field for field in PruneConfig.model_fields}
_EXPECTED = {"cache": "JSON", "keep_tools": "JSON", "holdout": "a share from 0 to 1, such as 0.1"}
_SWITCHES = {"true": True, "1": True, "on": True, "false": False, "0": False, "off": False}


class Resolved(NamedTuple):
    config: PruneConfig
    origins: dict[str, str]  # by field: "default", a manifest's path, a variable's name or "code"


class _Setting(NamedTuple):
    field: str
    value: Any
    origin: str


def resolve(manifests: Sequence[str | os.PathLike[str]], overrides: PruneConfig | None = None) -> Resolved:
    """Merge the layers field by field; a later layer wins. The environment may name one more manifest."""
    manifests = [*manifests, *filter(None, [os.environ.get(MANIFEST_VARIABLE, "").strip()])]
    environment = list(_from_environment(os.environ))
    layers = [setting for path in manifests for setting in _from_manifest(Path(path))] + environment
    if overrides is not None:
        layers += [_Setting(field, getattr(overrides, field), "code") for field in overrides.model_fields_set]
    # The operator's off switch is the one setting that beats code.
    layers += [setting for setting in environment if (setting.field, setting.value) == ("mode", "off")]
    return Resolved(
        PruneConfig(**{setting.field: setting.value for setting in layers}),
        dict.fromkeys(PruneConfig.model_fields, "default") | {s.field: s.origin for s in layers},
    )


def _from_manifest(path: Path) -> Iterator[_Setting]:
    document = _read_toml(path)
    table = document.get("compaction", {})
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: compaction must be one table, written [compaction]")
    _refuse_settings_elsewhere(document, path)
    for key, value in table.items():
        if key == "protected_turns" or key.lower().startswith(("prune_", "prune-")):
            where = f"{path}: {key}"
            field = _field_named(key, _KEYS, where)
            yield _Setting(field, _validated(field, value, where), str(path))


def _refuse_settings_elsewhere(document: dict[str, Any], path: Path) -> None:
    """A setting in any table but `[compaction]` itself would be ignored."""
    pending: list[tuple[tuple[str, ...], object]] = [((), document)]
    for names, value in pending:  # which grows as we go
        if isinstance(value, list):
            pending += [(names, item) for item in value if isinstance(item, (dict, list))]
        for key, inner in value.items() if isinstance(value, dict) else ():
            where = f"{path}: {'.'.join((*names, key))}"
            if key == "prune_protected_turns":
                raise ConfigError(f"{path}: {key} is not supported; {TURNS_ADVICE}")
            if key in _KEYS and names != ("compaction",):
                raise ConfigError(
                    f"{where} belongs in the [compaction] table. For settings that differ by agent, "
                    "give each agent a manifest and a Pruner of its own"
                )
            pending.append(((*names, key), inner))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_MANIFEST_BYTES:
        raise ConfigError(f"{path}: a manifest may hold at most {MAX_MANIFEST_BYTES:,} bytes")
    try:
        return tomllib.loads(decode(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not valid {error.encoding}; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: values are nested too deeply") from None
    except ValueError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None


def _from_environment(environment: Mapping[str, str]) -> Iterator[_Setting]:
    for name in environment:
        is_setting = name.startswith("OTEL_PRUNE_") and name != MANIFEST_VARIABLE
        # As everywhere in OpenTelemetry, an empty variable is an unset one.
        if is_setting and (text := environment[name].strip()):
            field = _field_named(name, _VARIABLES, name)
            yield _Setting(field, _validated(field, _parsed(field, text, name), name), name)


def _parsed(field: str, text: str, name: str) -> Any:
    if PruneConfig.model_fields[field].annotation is bool:
        if text.lower() not in _SWITCHES:
            raise ConfigError(f"{name}: {text!r} is not true or false")
        return _SWITCHES[text.lower()]
    try:
        if field in ("protected_tokens", "min_savings", "context_limit"):
            return int(text)
        if field == "holdout":
            return float(text)
        if field == "cache" or (field == "keep_tools" and text.startswith('["')):
            return json.loads(text)
    except ValueError:
        expected = _EXPECTED.get(field, "a whole number")
        raise ConfigError(f"{name}: {text!r} is not {expected}") from None
    if field == "keep_tools":
        return [tool.strip() for tool in text.split(",") if tool.strip()]
    return text if field == "store" else text.lower()


def _field_named(name: str, known: Mapping[str, str], where: str) -> str:
    if name.lower().endswith("protected_turns"):
        raise ConfigError(f"{where} is not supported; {TURNS_ADVICE}")
    if name not in known:
        spellings = {spelling.lower(): spelling for spelling in known}
        nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0)[0]
        raise ConfigError(f"{where} is not a setting; did you mean {spellings[nearest]}?")
    return known[name]


def _validated(field: str, value: Any, where: str) -> Any:
    try:
        return getattr(PruneConfig(**{field: value}), field)
    except ValidationError as error:
        problem = error.errors()[0]
        inner = "".join(f".{part}" for part in problem["loc"][1:])
        cause = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list of tool names")
        shown = "" if field == "store" else f" (got {value!r:.80})"
        raise ConfigError(f"{where}{inner}: {cause}{shown}") from None
