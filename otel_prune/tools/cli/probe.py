"""`otel-prune probe`."""

import json
import logging
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from otel_prune.base.log import logger
from otel_prune.base.manifest import resolve


class ApiName(StrEnum):
    chat = "chat"
    responses = "responses"
    messages = "messages"


def probe(
    model: Annotated[str, typer.Option(metavar="NAME", help="The model, as your worker names it.")],
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="As your client has it. By default, the SDK's.")
    ] = None,
    api: Annotated[
        ApiName | None,
        typer.Option(
            help="Your worker's. By default, messages for Claude, responses for GPT and Grok, or chat."
        ),
    ] = None,
    manifest: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Your settings. OTEL_PRUNE_* variables apply too."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask before spending.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check that your endpoint reports usage, caches and clears as we expect. This spends some tokens.

    The key is the SDK's own: OPENAI_API_KEY, or ANTHROPIC_API_KEY for the Messages API.
    The exit code is 0 if all is well, 1 for a problem, 2 if it could not run, and 3 if it could not tell.
    """
    from otel_prune.tools.probe import report
    from otel_prune.tools.probe.endpoint import ProbedServer, ProbeError
    from otel_prune.tools.probe.findings import Findings
    from otel_prune.tools.probe.run import Probe
    from otel_prune.tools.probe.task import recommended_api

    config = resolve(manifest or []).config
    logger.addHandler(quiet := logging.NullHandler())  # the findings say what its warnings would
    try:
        with closing(ProbedServer(api.value if api else recommended_api(model), base_url)) as endpoint:
            planned = Probe(endpoint, model, config)
            typer.echo(report.announcement(planned), err=True)
            if not (yes or _is_confirmed()):
                raise ProbeError("nothing was sent. Answer y, or pass --yes")
            typer.echo(err=True)
            seen = planned.run()
    except ProbeError as error:
        typer.echo(f"error: {error}", err=True)
        if as_json:
            typer.echo(json.dumps({"error": str(error), "exit_code": 2}, indent=2))
        raise typer.Exit(2) from None
    finally:
        logger.removeHandler(quiet)
    findings = Findings(planned, seen)
    typer.echo(
        json.dumps(report.as_json(planned, seen, findings), indent=2) if as_json else report.as_text(findings)
    )
    raise typer.Exit(report.exit_code(findings))


def _is_confirmed() -> bool:
    typer.echo("Go on? [y/N] ", nl=False, err=True)  # typer.confirm would write to stdout, beside the JSON
    return typer.get_text_stream("stdin").readline().strip().lower() in ("y", "yes")
