"""The extras: their floors, and the hints to install one.

We are on no index, so our name there would fetch a stranger's package.
"""

import re
import shlex
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from otel_prune.base.extras import install_command

ROOT = Path(__file__).parents[1]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
FLOOR_ENVIRONMENTS = ("oldest_sdks", "oldest_frameworks", "openai_2")


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_command_installs_the_extras_own_requirements(extra):
    pip, install, *named = shlex.split(install_command(extra))
    assert (pip, install) == ("pip", "install")
    assert set(map(Requirement, named)) == set(map(Requirement, EXTRAS[extra]))


def test_a_copy_that_is_not_installed_points_to_its_clone(monkeypatch):
    def not_installed(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "requires", not_installed)
    assert install_command("html").startswith('pip install ".[html]"')


def test_no_source_or_page_asks_an_index_for_us():
    by_name = re.compile(r"""otel[-_]prune\[[^]]*\](?! @)|(?:install|add) ['"]?otel[-_]prune(?![\[\w])""")
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("otel_prune/**/*.py")]
    assert [str(path.relative_to(ROOT)) for path in paths if by_name.search(path.read_text())] == []


@pytest.mark.parametrize(
    "declared", [Requirement(line) for lines in EXTRAS.values() for line in lines], ids=str
)
def test_each_floor_is_the_version_that_an_environment_tests(declared):
    files = [ROOT / f"tests/hosts/{name}/requirements.txt" for name in FLOOR_ENVIRONMENTS]
    pins = [line.split("==") for file in files for line in file.read_text().splitlines() if "==" in line]
    (floor,) = declared.specifier
    assert floor.operator == ">="
    assert min(Version(version) for name, version in pins if name == declared.name) == Version(floor.version)
