"""Choosing how to attach to a client. An SDK is imported only by the user who has it."""

from typing import Any

from otel_prune.calls.pipeline import Host
from otel_prune.clients import bedrock, gemini, langchain, sdk_clients


def attach(client: Any, host: Host) -> Any:
    for kind in (sdk_clients, bedrock, gemini, langchain):
        if kind.recognises(client):
            return kind.attach(client, host)
    raise TypeError(
        "attach takes an openai or anthropic client, a boto3 bedrock-runtime client, a google.genai.Client "
        f"or a LangChain chat model, not {type(client).__name__}. "
        "For a framework see otel_prune.integrations, and for anything else Pruner.session."
    )
