"""Every name here is a promise to users. Add to these lists; never take from them."""

import ast
import dataclasses
import importlib
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import otel_prune
from otel_prune.telemetry import catalogue
from otel_prune.tools.cli import app

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public-api.txt")
MODULES = (
    *("otel_prune", "otel_prune.testing", "otel_prune.integrations.instrumentor"),
    *(f"otel_prune.integrations.{host}" for host in ("langchain", "pydantic_ai", "openai_agents")),
)
# Their hosts are installed only in environments of their own, whose tests call these names.
UNIMPORTED = ("litellm", "strands", "adk")


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def public_surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_made_by_us = name in (
                "Session",
                "PreparedRequest",
                "PruneCapture",
                "Observer",
                "ConfigError",
                "ReceivedRequest",
            )
            yield path if is_made_by_us else path + parameters(value)
            if is_made_by_us and dataclasses.is_dataclass(value):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
            for member, definition in vars(value).items() if inspect.isclass(value) else ():
                if member.startswith(("_", "model_")):
                    continue
                if inspect.isfunction(definition) or isinstance(definition, classmethod):
                    yield f"{path}.{member}{parameters(getattr(value, member))}"
                elif hasattr(definition, "fget") or hasattr(definition, "func"):
                    yield f"{path}.{member}"
    for host in UNIMPORTED:
        source = (ROOT / "otel_prune" / "integrations" / f"{host}.py").read_text()
        names = ast.literal_eval(source.partition("__all__ = ")[2].partition("\n")[0])
        yield from (f"otel_prune.integrations.{host}.{name}" for name in names)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"otel-prune {name} " + " ".join(
            option for parameter in command.params for option in parameter.opts
        )
    for span in catalogue.SPANS:
        yield f"span {span.name}: " + " ".join(attribute.name for attribute in span.attributes)
    for metric in catalogue.INSTRUMENTS:
        yield f"{metric.kind} {metric.name} {metric.unit} {' '.join(metric.dimensions)}".strip()


def test_the_public_surface_is_the_pinned_one():
    assert list(public_surface()) == PINNED.read_text().splitlines()


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'Prunner'"):
        _ = otel_prune.Prunner


def test_importing_every_public_name_loads_no_host_sdk_cli_or_price_library():
    program = "import sys\nfrom otel_prune import *\nprint(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    heavy = (
        "openai",
        "anthropic",
        "langchain",
        "pydantic_ai",
        "agents",
        "redis",
        "httpx2",
        "typer",
        "rich",
        "genai_prices",
    )
    assert "otel_prune._pruner" in loaded
    assert not {*heavy, "opentelemetry.sdk"} & set(loaded)


def test_the_lowest_versions_tested_are_the_lowest_declared():
    tested = (ROOT / "requirements-lowest.txt").read_text().splitlines()
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        assert {requirement.replace(">=", "=="), requirement.replace(">=", "==") + ".0"} & set(tested)
