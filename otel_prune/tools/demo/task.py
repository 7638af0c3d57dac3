"""An ordinary tool loop on an attached `openai` client."""

import json
from collections.abc import Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from opentelemetry import trace

from otel_prune import Pruner
from otel_prune.testing import ReceivedRequest, Reply, ScriptedProvider
from otel_prune.tools.demo.workspace import TOOLS, ToolCall, Workspace

_INSTRUCTIONS = "You are a careful engineer. Read the source before you answer, and cite files and lines."
_LINES_PER_READ = 600


@dataclass(frozen=True)
class Task:
    agent: str
    model: str
    request: str
    steps: Sequence[ToolCall]  # the scripted model asks for one at each call. More may be added meanwhile
    conversation: str | None = None  # without a name it is recognised by its history


def long_task(workspace: Workspace) -> Task:
    request = f"Read all of {workspace.subject} and what it is built on, then explain its design."
    return Task("reader", "gpt-5.5", request, [("list_files", {}), *workspace.reads(_LINES_PER_READ)])


def work(
    task: Task, workspace: Workspace, pruner: Pruner, tracer: trace.Tracer
) -> Generator[ReceivedRequest, None, None]:
    """Do the task, pausing after each LLM call with the request that the provider got."""

    def reply(turn: int) -> Reply:
        return Reply(calls=[task.steps[turn]]) if turn < len(task.steps) else Reply("Done.")

    provider = ScriptedProvider(reply)
    messages: list[Any] = [
        {"role": "system", "content": _INSTRUCTIONS},
        {"role": "user", "content": task.request},
    ]
    with provider.openai() as plain_client:
        client = pruner.attach(plain_client, agent=task.agent)
        span = tracer.start_span(f"invoke_agent {task.agent}", attributes={"gen_ai.agent.name": task.agent})
        try:
            while True:
                named = pruner.conversation(task.conversation) if task.conversation else nullcontext()
                # For the call alone, because other tasks take their turns in this thread.
                with named, trace.use_span(span):
                    response = client.chat.completions.create(
                        model=task.model, messages=messages, tools=TOOLS
                    )
                yield provider.requests.pop()
                message = response.choices[0].message
                calls = [call for call in message.tool_calls or () if call.type == "function"]
                if not calls:
                    return
                messages.append(message.model_dump(exclude_none=True))
                for call in calls:
                    output = workspace.run(call.function.name, json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
        finally:
            span.end()
