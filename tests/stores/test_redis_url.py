import traceback

import pytest
from typer.testing import CliRunner

from otel_prune import ConfigError, PruneConfig, Pruner
from otel_prune.tools.cli import app


@pytest.mark.parametrize("mark", "/#?@&")
@pytest.mark.parametrize("password", ["hunter{}sesame", "4711{}sesame"])
@pytest.mark.parametrize("url", ["redis://me:{}@127.0.0.1:9/0", "redis://127.0.0.1:9/0?password={}&db=1"])
def test_no_part_of_a_password_is_shown(monkeypatch, url, password, mark):
    store = url.format(password.format(mark))
    try:
        shown = repr(Pruner(PruneConfig(store=store)).config)
    except ConfigError as error:
        shown = "".join(traceback.format_exception(error))
        assert "%2F" in shown
        assert error.__context__ is None
    monkeypatch.setenv("OTEL_PRUNE_STORE", store)
    shown += CliRunner().invoke(app, ["check"]).output
    assert not [part for part in ("hunter", "4711", "sesame") if part in shown]


@pytest.mark.parametrize(
    "store",
    ["redis://me:a%2Fb@127.0.0.1:9", "redis://me:a@b@127.0.0.1:9", "unix:///run/a@b.sock?password=a@b"],
)
def test_a_url_that_reads_as_it_was_meant_is_taken(store):
    assert Pruner(PruneConfig(store=store)).config.store == store
