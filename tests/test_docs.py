import re
import tomllib

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.tools.reference import pages
from tests.examples import LIBRARIES, PAGES, ROOT, assert_examples_run, blocks, pages_for


@pytest.mark.parametrize("page", pages_for())
def test_a_pages_examples_run(page, tmp_path):
    assert_examples_run(page, tmp_path)


def test_each_example_that_needs_a_hosts_environment_is_run_there():
    needed = [name for name in LIBRARIES if pages_for(name)]
    assert [name for name in needed if (ROOT / f"tests/hosts/{name}/test_docs.py").exists()] == needed != []


@pytest.mark.parametrize("manifest", [block for path in PAGES for block in blocks(path, "toml")])
def test_every_manifest_shown_is_valid_and_sets_something(manifest, tmp_path):
    (tmp_path / "agent.toml").write_text(manifest)
    assert Pruner.from_manifest(tmp_path / "agent.toml").config.model_fields_set


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("name", pages())
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text() == pages()[name], "run `make generate`"


def test_the_settings_page_has_every_setting_and_its_default():
    rows = re.findall(r"^\| `(\w+)` \| `?(.*?)`? \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    shown, defaults = dict(rows), PruneConfig().model_dump()
    assert set(shown) == set(defaults)
    for name, default in defaults.items():
        if default not in (None, ()):  # those are described in words
            assert shown[name] == str(default).lower().removesuffix(".0")


def test_the_oldest_releases_are_those_of_the_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    shown = re.findall(r"`([\w-]+)` \| (\d[\d.]+) \|", (ROOT / "docs/attach.md").read_text())
    of_no_host = ("instrument", "redis", "otlp", "prometheus", "html")
    floors = {lines[0] for extra, lines in extras.items() if extra not in of_no_host}
    assert {f"{package}>={release}" for package, release in shown} == floors


def test_the_manual_is_at_most_12000_words():
    assert sum(len(path.read_text().split()) for path in ROOT.glob("docs/*.md")) <= 12_000


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE))
    assert linked == {path.name for path in ROOT.glob("docs/*.md")}
