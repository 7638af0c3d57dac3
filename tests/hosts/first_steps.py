"""What a newcomer runs first. The environments that have an older `openai` import these tests."""

import json

import pytest
from typer.testing import CliRunner

from otel_prune.testing import ScriptedProvider
from otel_prune.tools.cli import app
from tests.examples import ROOT, blocks


def test_the_readmes_test_passes(prune_capture):
    exec(next(code for code in blocks(ROOT / "README.md", "python") if "def test_" in code), names := {})
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test(prune_capture)


def test_the_demo_fires():
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert (result.exit_code, " fire " in result.output) == (0, True), result.output


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_probe_passes(api):
    assert_the_probe_passes("gpt-5.6", api, "/v1")


def assert_the_probe_passes(model, api, path=""):
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "dummy")
    with ScriptedProvider([]).serve() as url:
        arguments = ["probe", "--model", model, "--api", api, "--base-url", url + path, "--yes", "--json"]
        result = CliRunner().invoke(app, arguments, env=keys, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["lines"] == []
