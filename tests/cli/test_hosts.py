"""`otel-prune check` on the hosts that are installed."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from typer.testing import CliRunner

from otel_prune.base.extras import install_command
from otel_prune.tools.cli import app
from otel_prune.tools.cli.hosts import COVERAGE

ROOT = Path(__file__).parents[2]


def rows(output):
    _, hosts = output.split("installed host")
    return {name: rest for name, *rest in (line.split(None, 2) for line in hosts.splitlines()[1:] if line)}


@pytest.fixture
def check_with(tmp_path, monkeypatch):
    """What it prints where only we and these distributions are installed."""

    def check(**versions):
        ours = metadata.distribution("otel-prune").read_text("METADATA")
        texts = {name: f"Name: {name}\nVersion: {version}\n" for name, version in versions.items()}
        for name, text in {"otel_prune": ours, **texts}.items():
            (folder := tmp_path / f"{name}-0.dist-info").mkdir()
            (folder / "METADATA").write_text(text)
        find = metadata.distributions
        monkeypatch.setattr(metadata, "distributions", lambda **query: find(path=[str(tmp_path)], **query))
        result = CliRunner().invoke(app, ["check"])
        assert result.exit_code == 0, result.output
        return result.output

    return check


def test_it_lists_the_installed_hosts_and_imports_none():
    program = (
        "import sys\n"
        "from otel_prune.tools.cli import app\n"
        "app(['check'], standalone_mode=False)\n"
        "hosts = {'openai', 'anthropic', 'botocore', 'google.genai', 'langchain', 'pydantic_ai', 'agents'}\n"
        "assert not hosts & set(sys.modules)\n"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    version, coverage = rows(output)["openai"]
    assert (version, coverage.strip()) == (metadata.version("openai"), "pruner.attach(client), or zero code")
    assert {"anthropic", "boto3", "google-genai", "langgraph", "pydantic-ai-slim"} <= rows(output).keys()
    assert "Zero code needs" not in output


@pytest.mark.parametrize("name", ["smolagents", "dspy"])
def test_a_host_that_we_cannot_cover_is_named(check_with, name):
    assert rows(check_with(**{name: "3.5.0"}))[name][1].startswith("not covered: ")


def test_crewai_llama_index_and_their_openai_are_covered(check_with):
    listed = rows(check_with(crewai="1.15.44", llama_index_core="0.14.26", openai="2.54.0"))
    assert listed["crewai"][1].startswith("zero code")
    assert listed["llama-index-core"][1].startswith("zero code")
    assert listed["openai"][1].startswith("pruner.attach")


def test_a_host_that_is_too_old_is_not_called_covered(check_with):
    listed = rows(check_with(litellm="1.99.3", google_adk="10.0.0rc1"))
    assert listed["litellm"][1].startswith("needs 1.103 or later")
    assert listed["google-adk"][1].startswith("otel_prune.integrations.adk.")


def test_it_says_what_zero_code_lacks(check_with):
    assert install_command("instrument") in check_with(openai="3.76.1")


def test_it_says_so_if_there_is_no_host(check_with):
    assert "No host that we know is installed" in check_with()


def test_every_host_with_an_extra_is_known():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    hosts = extras.keys() - {"instrument", "redis", "otlp", "prometheus", "html"}
    assert {re.match(r"[\w-]+", extras[name][0])[0] for name in hosts} <= COVERAGE.keys()
