"""Send a generated run to the scripted provider, and work out its bill from the provider's own records."""

import random
from functools import cache
from typing import NamedTuple

import anthropic
from openai.types.chat import ChatCompletion

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import Reply, ScriptedProvider
from tests.benchmarks.agent_runs import Run, Step

SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}}


class ChatHistory:
    """An agent's history on OpenAI's Chat Completions, where caching needs no setting."""

    path, response_type = "/chat/completions", ChatCompletion
    connect = staticmethod(ScriptedProvider.openai)

    def __init__(self, run):
        self.messages = [{"role": "system", "content": run.system}, {"role": "user", "content": run.task}]
        tools = [
            {"type": "function", "function": {"name": name, "description": text, "parameters": SCHEMA}}
            for name, text in run.tools.items()
        ]
        self.body = {"messages": self.messages, "tools": tools}

    @staticmethod
    def scripted(reply):
        """Chat has no place for thinking. As text, it weighs what it does on Claude."""
        return Reply(reply.thinking + reply.text, reply.calls)

    @staticmethod
    def tool_uses(response):
        return response.choices[0].message.tool_calls or []

    def extend(self, response, step):
        turn = response.choices[0].message.to_dict(exclude_none=True)
        self.messages.append(turn)
        for call, result in zip(turn.get("tool_calls", ()), step.results, strict=True):
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if step.user:
            self.messages.append({"role": "user", "content": step.user})

    def shorten(self, kept_steps, opening):
        """Put one user message in place of all that precedes the last steps."""
        self.messages[1 : start_of_last(kept_steps, self.messages)] = [{"role": "user", "content": opening}]

    @staticmethod
    def results(body):
        return [message for message in body["messages"] if message["role"] == "tool"]


class ClaudeHistory:
    """An agent's history on Anthropic's Messages, with automatic caching and a marked system prompt."""

    path, response_type = "/v1/messages", anthropic.types.Message
    connect = staticmethod(ScriptedProvider.anthropic)

    def __init__(self, run):
        self.messages = [{"role": "user", "content": [{"type": "text", "text": run.task}]}]
        self.body = {
            "max_tokens": 16_000,
            "cache_control": {"type": "ephemeral"},
            "system": [{"type": "text", "text": run.system, "cache_control": {"type": "ephemeral"}}],
            "tools": [
                {"name": n, "description": text, "input_schema": SCHEMA} for n, text in run.tools.items()
            ],
            "messages": self.messages,
        }

    @staticmethod
    def scripted(reply):
        return reply

    @staticmethod
    def tool_uses(response):
        return [block for block in response.content if block.type == "tool_use"]

    def extend(self, response, step):
        turn = [block.to_dict(exclude_none=True) for block in response.content]
        ids = [block["id"] for block in turn if block["type"] == "tool_use"]
        answer = [
            {"type": "tool_result", "tool_use_id": call_id, "content": result}
            for call_id, result in zip(ids, step.results, strict=True)
        ]
        self.messages.append({"role": "assistant", "content": turn})
        self.messages.append({"role": "user", "content": answer or [{"type": "text", "text": step.user}]})

    def shorten(self, kept_steps, opening):
        """As on Chat. The thinking that stays was signed over what goes, so a host must drop it too."""
        first = {"role": "user", "content": [{"type": "text", "text": opening}]}
        self.messages[: start_of_last(kept_steps, self.messages)] = [first]
        for message in self.messages:
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]

    @staticmethod
    def results(body):
        blocks = (block for message in body["messages"] for block in message["content"])
        return [block for block in blocks if block["type"] == "tool_result"]


def start_of_last(steps, messages):
    turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return turns[-steps] if steps else len(messages)


class Model(NamedTuple):
    """A model, with the prices of a cache read and a cache write as multiples of its input price."""

    name: str
    read: float
    write: float
    reads_any_prefix: bool = False
    same_cache_as: str | None = None  # a request that ignores prices need not be sent to both

    def price(self, calls):
        return sum(call.uncached + call.read * self.read + call.written * self.write for call in calls)


MODELS = {
    model.name: model
    for model in (
        Model("gpt-5.5", read=0.1, write=1, reads_any_prefix=True),
        Model("gpt-5.6-sol", read=0.1, write=1.25),
        Model("gpt-6.1-sol", read=0.05, write=1.25, same_cache_as="gpt-5.6-sol"),
        Model("claude-sonnet-5", read=0.1, write=1.25),
        Model("claude-opus-5-5", read=0.05, write=1.25),
    )
}


class Call(NamedTuple):
    """The provider's count of one request."""

    uncached: int
    read: int
    written: int

    @classmethod
    def of(cls, request):
        read, written = request.cache_read_tokens, request.cache_write_tokens
        return cls(request.prompt_tokens - read - written, read, written)


def history_type(model_name):
    return ClaudeHistory if model_name.startswith("claude") else ChatHistory


def send(run, model_name, *, pruners=(), schedule=None):
    """Make a run's calls against an empty cache, and return the provider's records.

    Each call goes through one of the `pruners`, at random. Or else `schedule` has, for each call, the pairs
    of a result's number and the text that replaces it.
    """
    history = history_type(model_name)(run)
    provider = ScriptedProvider([history.scripted(step.reply) for step in run.steps])
    plain = history.connect(provider, max_retries=0)
    clients, dice = [pruner.attach(plain) for pruner in pruners] or [plain], random.Random(run.seed)
    for call, step in enumerate(run.steps):
        if schedule:
            replaced = dict(schedule[call])
            for number, result in enumerate(history.results(history.body)):
                result["content"] = replaced.get(number, run.results[number])
        # `post` takes the path of `create` through the SDK and our hook, less its slow walk over the types.
        body = {"model": model_name, **history.body}
        history.extend(
            dice.choice(clients).post(history.path, body=body, cast_to=history.response_type), step
        )
    return provider.requests


@cache
def send_schedule(run, model_name, schedule):
    """The provider's counts for a schedule, or None if it refuses edited history before signed thinking."""
    try:
        return [Call.of(request) for request in send(run, model_name, schedule=schedule)]
    except anthropic.BadRequestError as error:
        if "Invalid `signature` in `thinking` block" not in error.message:
            raise
        return None


def counts(run, model, schedule=()):
    """`send_schedule`, shared among all that would send the same. With no schedule, nothing is pruned."""
    return send_schedule(run, model.same_cache_as or model.name, schedule if any(schedule) else None)


class Fleet:
    """Default Pruners that share nothing and have each served one call, with the costs that they report."""

    def __init__(self, model, size):
        self.model = model
        self.pruners = [Pruner(PruneConfig(mode="active"), observers=[self]) for _ in range(size)]
        self.pruned_cost = self.unpruned_cost = 0
        errand = Run(
            0, "Be brief.", {"wait": "Waits."}, "Say hello.", [Step(Reply("Hello.", (), ""), [], "Bye.")]
        )
        for pruner in self.pruners:
            send(errand, model.name, pruners=[pruner])
        self.pruned_cost = self.unpruned_cost = 0

    def on_evaluation(self, evaluation, duration):
        pass

    def on_outcome(self, outcome):
        self.pruned_cost += outcome.pruned_cost
        self.unpruned_cost += outcome.unpruned_cost

    def serve(self, run):
        """The provider's counts for a run, and the tokens after the newest cleared result at each fire."""
        requests = send(run, self.model.name, pruners=self.pruners)
        protected, omitted = [], 0
        for call, (request, whole) in enumerate(zip(requests, counts(run, self.model), strict=True)):
            before, omitted = omitted, sum(whole) - request.prompt_tokens
            if omitted > before:
                sent = history_type(self.model.name).results(request.body)
                cleared = [n for n, result in enumerate(sent) if text_of(result) != run.results[n]]
                # Anthropic's server clears oldest first, and no generated result is too small for it.
                protected.append(run.tokens_after(max(cleared, default=request.cleared_tool_uses - 1), call))
        return [Call.of(request) for request in requests], protected


def text_of(result):
    """A result's text, which a cache marker moves into a list of one part."""
    content = result["content"]
    return content if isinstance(content, str) else content[0]["text"]
