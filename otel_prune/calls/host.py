"""What one attached client, middleware or runner keeps between calls."""

from dataclasses import dataclass

from otel_prune.calls.pipeline import Pipeline, current_names
from otel_prune.core.call import CallInfo


@dataclass
class Host:
    pipeline: Pipeline
    agent: str | None = None

    @property
    def is_off(self) -> bool:
        return self.pipeline.is_off

    def named(self, call: CallInfo) -> CallInfo:
        """The call with its agent's and conversation's names. The user's win over a framework's."""
        conversation = current_names.get({}).get(self.pipeline, call.conversation_id)
        agent = self.agent or call.agent
        return call._replace(
            agent=str(agent) if agent else None,
            conversation_id=None if conversation in (None, "") else str(conversation),
        )
