"""Says why a file is in no form that replay reads, where that can be told."""

from collections.abc import Sequence

from otel_prune.tools.replay.problems import PYTHON_TEXT, UnknownFormError, is_python_text
from otel_prune.tools.replay.records import Record
from otel_prune.tools.replay.transcripts.arrays import entries_of
from otel_prune.tools.replay.transcripts.fields import as_object, as_objects, first_of

_FORMS = (
    "a provider's, pydantic-ai's or LangChain's messages, a Strands or ADK session, "
    "an OTLP, Jaeger or Langfuse trace, or a Claude Code, Codex, ATIF or mini-swe-agent transcript"
)


def refuse_summary(record: Record) -> None:
    """Raises `UnknownFormError` for traces that lack their spans, and may pass for a request log."""
    value = as_object(record.value)
    first = next(iter(as_objects(first_of(value, ("data", "traces")))), value)
    if "spanSets" in first or "rootServiceName" in first:
        raise UnknownFormError("these are Tempo's search results; export each trace by its id", record.line)
    if ("bookmarked" in first or "htmlPath" in first) and not as_objects(first.get("observations")):
        cause = "these are Langfuse's traces without their calls; export the observations, or one whole trace"
        raise UnknownFormError(cause, record.line)


def refusal(records: Sequence[Record]) -> UnknownFormError:
    line, first = records[0]
    if any(map(is_python_text, (first, as_object(first).get("messages"), *entries_of(first)))):
        return UnknownFormError(f"not in a form that replay reads: it holds {PYTHON_TEXT}", line)
    return UnknownFormError(f"not in a form that replay reads: {_FORMS}", line)
