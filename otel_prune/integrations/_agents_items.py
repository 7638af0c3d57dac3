"""The Agents SDK's items. A rejected call's result looks like any other, so the run must tell us of it."""

from collections.abc import Sequence
from typing import Any

from otel_prune.base.locks import LazyProperty
from otel_prune.formats.blocks import has_signed_block
from otel_prune.formats.content import fields
from otel_prune.formats.openai_responses import OpenAIResponses

# A call of one of these does not name its tool.
_BUILT_IN_CALLS = {"ShellTool": "shell", "ApplyPatchTool": "apply_patch"}


class AgentItems(OpenAIResponses):
    """The form of one request. `context` is the run's `RunContextWrapper`, if we have seen it."""

    def __init__(self, items: Sequence[Any], tools: Sequence[Any], context: Any) -> None:
        self._items, self._tools, self._context = items, tools, context

    def is_signed(self, message: Any) -> bool:
        # Where the SDK keeps the thinking that Claude sent through a Chat Completions gateway.
        return has_signed_block(fields(fields(message).get("provider_data")).get("thinking_blocks"))

    def may_be_rejected(self, call_id: str) -> bool:
        context = fields(self._context)
        decisions = context.get("_approvals", {}).values()
        if not decisions and not self._guarded:
            return False
        if any(call_id in decision.rejected for decision in decisions):
            return True
        name = self._tool_names.get(call_id, "")
        if decisions and self._context.is_tool_approved(self._guarded.get(name, name), call_id) is False:
            return True  # the person rejected this tool for the rest of the run
        # A session keeps no decisions, so a guarded call of an earlier run may have been rejected.
        return name in self._guarded and call_id not in context.get("_tool_invocations", ())

    @LazyProperty
    def _guarded(self) -> dict[str, str]:
        """The tools that may need approval: the name in a call, and the name that decisions go by."""
        return {
            _BUILT_IN_CALLS.get(type(tool).__name__, tool.name): getattr(tool, "qualified_name", tool.name)
            for tool in self._tools
            if getattr(tool, "needs_approval", False)
        }

    @LazyProperty
    def _tool_names(self) -> dict[str, str]:
        return {str(call.id): call.name for item in self._items for call in self.calls(item)}
