"""`otel-prune dashboards`."""

import shutil
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from otel_prune.tools.cli.dashboards import SHIPPED, dashboards
from tests.dashboards.shipped import ROOT

FILES = {
    "compose.yaml",
    "collector/collector.yaml",
    "grafana/dashboards/impact.json",
    "grafana/dashboards/overview.json",
    "grafana/dashboards/tuning.json",
    "grafana/provisioning/dashboards/otel-prune.yaml",
    "grafana/provisioning/datasources/otel-prune.yaml",
    "prometheus/alerts.yaml",
    "prometheus/prometheus.yaml",
    "prometheus/rules.yaml",
    "tempo/tempo.yaml",
}
ORIGINALS = {name: (ROOT / name).read_bytes() for name in FILES}


def run(*arguments):
    app = typer.Typer()
    app.command()(dashboards)
    return CliRunner().invoke(app, list(map(str, arguments)))


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.glob("**/*") if p.is_file()}


def test_it_writes_what_users_need_and_not_the_generator(tmp_path):
    folder = tmp_path / "new" / "my stack"
    result = run(folder)
    assert (result.exit_code, contents(folder)) == (0, ORIGINALS)
    assert f"docker compose -f '{folder}/compose.yaml' up -d" in result.stdout
    assert f"'{folder}/prometheus/rules.yaml'" in result.stdout


def test_a_second_run_restores_only_what_is_missing(tmp_path):
    run(tmp_path)
    assert "All 11 files are up to date" in run(tmp_path).stdout
    (tmp_path / "compose.yaml").unlink()
    assert "Wrote 1 of 11 files" in run(tmp_path).stdout
    assert contents(tmp_path) == ORIGINALS


def test_a_changed_file_stops_everything_until_forced(tmp_path):
    mine = {"compose.yaml": b"mine", "notes.txt": b"also mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)

    refused = run(tmp_path)
    assert (refused.exit_code, contents(tmp_path)) == (2, mine)
    assert f"\n  {tmp_path / 'compose.yaml'}\n" in refused.stderr and "--force" in refused.stderr

    assert run(tmp_path, "--force").exit_code == 0
    assert contents(tmp_path) == ORIGINALS | {"notes.txt": b"also mine"}


def test_force_replaces_a_link_and_spares_its_target(tmp_path):
    target, folder = tmp_path / "elsewhere.yaml", tmp_path / "stack"
    target.write_text("mine")
    folder.mkdir()
    (folder / "compose.yaml").symlink_to(target)
    assert run(folder, "--force").exit_code == 0
    assert (contents(folder), target.read_text()) == (ORIGINALS, "mine")


def test_a_file_in_place_of_a_directory_is_named_before_anything_is_written(tmp_path):
    (tmp_path / "tempo").write_text("mine")
    for directory in (tmp_path, tmp_path / "tempo"):
        result = run(directory, "--force")
        assert (result.exit_code, result.stderr) == (2, f"error: {tmp_path / 'tempo'} is not a directory.\n")
    assert contents(tmp_path) == {"tempo": b"mine"}


def test_a_directory_in_place_of_a_file_is_named(tmp_path):
    (tmp_path / "compose.yaml").mkdir()
    result = run(tmp_path, "--force")
    assert (result.exit_code, contents(tmp_path)) == (2, {})
    assert "compose.yaml is a directory" in result.stderr


def test_a_refusal_by_the_file_system_is_one_line(tmp_path):
    result = run(tmp_path / ("x" * 300))
    assert result.exit_code == 2
    assert result.stderr.startswith(f"error: {tmp_path}") and result.stderr.endswith(": File name too long\n")


@pytest.mark.parametrize("is_complete", [True, False])
def test_an_installed_package_uses_its_own_copy_or_says_that_it_has_none(tmp_path, is_complete):
    package = tmp_path / "site" / "otel_prune"
    shutil.copytree(ROOT.parent / "otel_prune", package, ignore=shutil.ignore_patterns("__pycache__"))
    if is_complete:
        shutil.copytree(ROOT, package / "_dashboards")
        (package / "_dashboards" / SHIPPED[0]).write_text("packaged")
    program = "import typer; from otel_prune.tools.cli.dashboards import dashboards; typer.run(dashboards)"
    command = [sys.executable, "-c", program, tmp_path / "out"]
    result = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    if is_complete:
        assert contents(tmp_path / "out") == ORIGINALS | {"compose.yaml": b"packaged"}
    else:
        assert result.returncode == 2 and "from its clone" in result.stderr
