import json

from typer.testing import CliRunner

from otel_prune.tools.cli import app
from tests.real.server import serve


def test_the_probe_finds_nothing_to_set_and_spends_less_than_it_stated(api):
    with serve() as server:
        url = server.url + ("" if api.name == "messages" else "/v1")
        result = CliRunner().invoke(
            app,
            ["probe", "--model", "tiny", "--api", api.name, "--base-url", url, "--yes", "--json"],
            env={"OPENAI_API_KEY": "unused", "ANTHROPIC_API_KEY": "unused"},
        )

    report = json.loads(result.stdout)
    not_ok = {check: each["result"] for check, each in report["findings"].items() if each["result"] != "ok"}
    assert not_ok == {"markers": "not_needed", "server_clearing": "not_needed"}, result.stdout
    assert (result.exit_code, report["lines"], report["budget"]["usd"]) == (0, [], None)
    assert report["spent"]["input_tokens"] < report["budget"]["input_tokens"]
