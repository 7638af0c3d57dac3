"""Every span, instrument and attribute. The reference page and the dashboards' tests come from here."""

from typing import Literal, NamedTuple

from otel_prune.base.reports import PromptParts

SCOPE = "otel_prune"


class Attribute(NamedTuple):
    name: str
    type: type[int | float | str | bool | tuple[str, ...]]
    meaning: str
    field: str = ""  # of Evaluation, if not the same as the name


class Span(NamedTuple):
    name: str
    meaning: str
    attributes: tuple[Attribute, ...]  # each is a field of the report
    derived: tuple[Attribute, ...]  # worked out from the fields


class Instrument(NamedTuple):
    name: str
    kind: Literal["counter", "histogram"]
    unit: str
    meaning: str
    dimensions: tuple[str, ...] = ()  # beside its identity
    buckets: tuple[float, ...] = ()
    identity: tuple[str, ...] = ("gen_ai.provider.name", "gen_ai.request.model", "gen_ai.agent.name", "mode")


REASONS = {
    "no_candidates": "No result before the boundary can be cleared, or there is no usage yet.",
    "below_min_savings": "Clearing the candidates would save less than `min_savings`.",
    "below_payback": "The `auto` or `payback` policy waits until a fire is worth its cache rewrite.",
    "signed_reasoning": "There is enough to clear, but the model binds its thinking to the unedited history.",
    "behind_kept_result": "Anthropic's server cannot clear past a result that must stay, such as a refusal.",
    "server_side_history": "The history is held by the provider, where we cannot edit it.",
    "unsupported_request": "The messages are in a form that we do not know, or must not be edited.",
    "refused": "The server refused the edited request, so the caller's own was sent.",
    "error": "otel_prune, a `keep` predicate or an estimator raised. The log names it once.",
}
ESTIMATE_SOURCES = {
    "measured": "The boundary lies where a call with usage ended.",
    "interpolated": "It lies between two such calls; their difference is shared by size.",
    "extrapolated": "It lies after the last such call; the conversation's own rate is used.",
    "size": "The history's size: this worker did not follow every call, or overflowed before any usage.",
    "custom": "Your `token_estimator` gave it.",
    "no_data": "There is no estimate, so there is no boundary.",
}
TOKEN_KINDS = ("uncached", "cache_read", "cache_write", "omitted")
TOOL_TOKEN_KINDS = ("added", "omitted", "refetched", "unused")
PROMPT_PARTS = PromptParts._fields
ARMS = ("active", "holdout")
OUTPUT_UNITS = 5  # what an output token counts as, in uncached input tokens, where no price says
MAX_CLEARED_CALLS = 256  # named on one span
TOOL = "gen_ai.tool.name"
SCENARIOS = ("pruned", "unpruned", "compacted")
DECADES = ("0", "1-9", "10-99", "100-999", "1000-9999", "10000+")
BUCKETED = ("protected_start_index", "candidate_count", "estimated_savings")
UNKNOWN, OTHER = "unknown", "other"  # a metric label that was not given; one past its cap

_PROVIDER = Attribute("gen_ai.provider.name", str, "The provider.", "provider")
_MODEL = Attribute("gen_ai.request.model", str, "The model.", "model")
AGENT = Attribute("gen_ai.agent.name", str, "As you or the host named it.", "agent")
_CONVERSATION = Attribute("gen_ai.conversation.id", str, "When given; never invented.", "conversation_id")
TENANT = Attribute("tenant", str, "As you named it.")
_MODE = Attribute("mode", str, "`active`; or `shadow` or `holdout`, for what would have happened.")
_SERVER = Attribute("server.address", str, "The server in the client's base URL.", "server_address")
COMPACTED = Attribute(
    "gen_ai.conversation.compacted",
    bool,
    "Present when the request really leaves results out.",
)
_HISTORY_LEN = Attribute("history_len", int, "The messages in the caller's list.")
_CORRELATION = Attribute("correlation_id", str, "Shared by a fire and its `prune.post_request`.")

# On a metric's points, unless its instrument has a narrower `identity`.
IDENTITY = (_PROVIDER, _MODEL, AGENT, _MODE)

_EVALUATION = (
    Attribute("protected_start_index", int, "The boundary: the first protected message."),
    Attribute("protected_tokens", int, "The setting in force."),
    Attribute("tail_tokens", int, "What the protected region really holds."),
    Attribute("candidate_count", int, "The results that could be cleared, new at this call."),
    Attribute("estimated_savings", int, "The tokens that clearing them saves."),
    Attribute("omitted_tokens", int, "All that this request leaves out. On the server: as last confirmed."),
    Attribute(
        "refetch_count", int, "Calls in the model's last turn that repeat one whose result is cleared."
    ),
    _HISTORY_LEN,
    Attribute("min_savings", int, "The setting in force."),
    Attribute("estimate_source", str, "Where the estimate at the boundary comes from."),
    Attribute("policy", str, "The setting in force."),
    *IDENTITY,
    _CONVERSATION,
    TENANT,
    _SERVER,
    Attribute("missed_calls", int, "Earlier calls that other workers took, if any. This is normal."),
    Attribute("task_group", int, "In a holdout: the task's group."),
    Attribute("starts_task", bool, "In a holdout: present on the call that counts its task."),
)
CLEARED_CALL_IDS = Attribute(
    "cleared_call_ids", tuple, f"With `tool_names`: the calls cleared, up to the last {MAX_CLEARED_CALLS}."
)
CLEARED_TOOLS = Attribute("cleared_tools", tuple, "With `tool_names`: their tools, in the same order.")

FIRE_SPAN = Span(
    "prune.fire",
    "An evaluation that cleared results.",
    (*_EVALUATION, _CORRELATION),
    (COMPACTED, CLEARED_CALL_IDS, CLEARED_TOOLS),
)
SKIP_SPAN = Span(
    "prune.skip",
    "An evaluation that cleared nothing new.",
    (*_EVALUATION, Attribute("reason", str, "Why it did not fire.")),
    (COMPACTED,),
)
POST_REQUEST_USAGE = (
    Attribute("prompt_tokens", int, "The prompt's size as the provider counted it."),
    Attribute("cache_read_tokens", int, "The part read from the prompt cache."),
    Attribute("cache_write_tokens", int, "The part written to it."),
    Attribute("output_tokens", int, "The reply's."),
    Attribute("total_cost", float, "USD billed, for input and output."),
    Attribute("pruned_cost", float, "USD for input, with pruning."),
    Attribute("unpruned_cost", float, "The same without."),
    Attribute("compacted_cost", float, "The same without, by a host that compacts."),
)
CACHE_MISS = (
    Attribute("cache_miss", str, "Its cause, if there was one.", "cause"),
    Attribute("cache_miss_tokens", int, "Sent before, and not read from the cache.", "tokens"),
    Attribute("cache_miss_cost", float, "USD above a hit.", "cost"),
)
POST_REQUEST_CONTEXT = (_CORRELATION, _HISTORY_LEN, *IDENTITY, _CONVERSATION, TENANT, _SERVER)
POST_REQUEST_SPAN = Span(
    "prune.post_request",
    "A call's usage and cost, when they arrive. Linked to its fire, if it had one.",
    (*POST_REQUEST_USAGE, *POST_REQUEST_CONTEXT),
    (COMPACTED, *CACHE_MISS),
)
SPANS = (FIRE_SPAN, SKIP_SPAN, POST_REQUEST_SPAN)

_DIMENSIONS = ("protected_start_index", "protected_tokens", "candidate_count", "estimated_savings")
_TOKENS = (
    256,
    512,
    1024,
    2048,
    4096,
    6000,
    8000,
    10_000,
    12_000,
    16_000,
    24_000,
    32_000,
    64_000,
    128_000,
    256_000,
)
_CONTEXT = (
    *(1000, 2000, 4000, 8000, 12_000, 16_000, 20_000, 24_000, 32_000, 48_000, 64_000, 96_000),
    *(128_000, 160_000, 200_000, 272_000, 400_000, 600_000, 1_000_000, 2_000_000),
)
_COUNTS = (0, 1, 2, 3, 5, 10, 20, 50, 100, 200, 500)
_INDEXES = (0, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_SECONDS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1)

FIRE = Instrument("prune.fire", "counter", "{evaluation}", "Evaluations that fired.", _DIMENSIONS)
SKIP = Instrument(
    "prune.skip",
    "counter",
    "{evaluation}",
    "Evaluations that skipped.",
    (*_DIMENSIONS, "reason", "estimate_source"),
)
EVALUATIONS = Instrument(
    "prune.evaluations",
    "counter",
    "{evaluation}",
    "All evaluations, in few series, for rates and alerts.",
    ("decision", "reason", "estimate_source"),
)
SAVINGS = Instrument(
    "prune.savings",
    "histogram",
    "{token}",
    "Estimated savings, when there are candidates.",
    ("decision", "min_savings"),
    _TOKENS,
)
CANDIDATE_COUNT = Instrument(
    "prune.candidate_count", "histogram", "{result}", "Candidates, when there is a boundary.", (), _COUNTS
)
PROTECTED_START_INDEX = Instrument(
    "prune.protected_start_index", "histogram", "{message}", "The boundary's index.", (), _INDEXES
)
TAIL_TOKENS = Instrument(
    "prune.tail_tokens", "histogram", "{token}", "The protected region's size.", (), _TOKENS
)
CONTEXT = Instrument("prune.context", "histogram", "{token}", "The prompt's size as sent.", (), _CONTEXT)
TOKENS = Instrument(
    "prune.tokens", "counter", "{token}", "Input tokens billed, and those left out.", ("kind",)
)
COST = Instrument(
    "prune.cost", "counter", "{USD}", "Input cost, for priced models.", ("scenario", TENANT.name)
)
REFETCH = Instrument(
    "prune.refetch", "counter", "{call}", "Tool calls that repeat one whose result was cleared."
)
DURATION = Instrument(
    "prune.duration", "histogram", "s", "The time taken to prepare a request.", (), _SECONDS
)
ERRORS = Instrument(
    "prune.errors",
    "counter",
    "{error}",
    "Failures of ours or of a callback.",
    ("stage",),
    identity=(_MODE.name,),
)
MISSED_CALLS = Instrument(
    "prune.missed_calls",
    "counter",
    "{call}",
    "Calls that other workers took. This is normal.",
)
UNITS = Instrument(
    "prune.units",
    "counter",
    "{token}",
    "Input cost in token units, for every model.",
    ("scenario",),
)
TOOL_TOKENS = Instrument(
    "prune.tool.tokens",
    "counter",
    "{token}",
    "With `tool_names`: each tool's tokens.",
    (TOOL, "kind"),
)
PAST_LIMIT = Instrument(
    "prune.past_limit",
    "counter",
    "{call}",
    "Calls past the context limit if unpruned. They claim no saving.",
)
PROMPT_TOKENS = Instrument("prune.prompt.tokens", "counter", "{token}", "The prompt as sent.", ("part",))
MISS_TOKENS = Instrument(
    "prune.cache_miss.tokens", "counter", "{token}", "Sent before, and not read from the cache.", ("cause",)
)
MISS_COST = Instrument(
    "prune.cache_miss.cost", "counter", "{USD}", "What those cost above a hit, for priced models.", ("cause",)
)
MISS_UNITS = Instrument(
    "prune.cache_miss.units", "counter", "{token}", "The same in token units.", ("cause",)
)
LONG_CACHE = Instrument(
    "prune.long_cache",
    "counter",
    "{token}",
    "The token units that a longer-lived cache would have `saved` and `added`.",
    ("kind",),
)

# A task may use several models, and whoever scores it knows none of them.
_OF_TASK = (AGENT.name, _MODE.name)
_SCORES = tuple(tenth / 10 for tenth in range(11))
SCORE = Instrument(
    "prune.score", "histogram", "{score}", "What `pruner.score` was given.", (), _SCORES, _OF_TASK
)


def _by_task_group(name: str, unit: str, meaning: str) -> Instrument:
    return Instrument(f"prune.impact.{name}", "counter", unit, meaning, ("task_group",), identity=_OF_TASK)


IMPACT_TASKS = _by_task_group(
    "tasks", "{task}", "Tasks begun. Without Redis, a sub-agent in another process counts too."
)
IMPACT_CALLS = _by_task_group("calls", "{call}", "Their LLM calls.")
IMPACT_METERED = _by_task_group("metered", "{call}", "Those of the calls that reported usage.")
IMPACT_COST = _by_task_group("cost", "{USD}", "What they cost, input and output, for priced models.")
IMPACT_UNITS = _by_task_group(
    "units", "{token}", f"The same in token units, at {OUTPUT_UNITS} an output token."
)
IMPACT_REPEATS = _by_task_group("repeats", "{call}", "Tool calls that repeat an earlier one, cleared or not.")
IMPACT_SCORED = _by_task_group("scored", "{task}", "Scores given.")
IMPACT_SCORE = _by_task_group("score", "{score}", "The sum of the scores.")
IMPACT = (
    *(IMPACT_TASKS, IMPACT_CALLS, IMPACT_METERED, IMPACT_COST, IMPACT_UNITS, IMPACT_REPEATS),
    *(IMPACT_SCORED, IMPACT_SCORE),
)

INSTRUMENTS = (
    *(FIRE, SKIP, EVALUATIONS, SAVINGS, CANDIDATE_COUNT, PROTECTED_START_INDEX, TAIL_TOKENS),
    *(CONTEXT, TOKENS, COST, REFETCH, DURATION, ERRORS, MISSED_CALLS, UNITS, TOOL_TOKENS),
    *(PAST_LIMIT, PROMPT_TOKENS, MISS_TOKENS, MISS_COST, MISS_UNITS, LONG_CACHE, SCORE, *IMPACT),
)


def decade(value: int) -> str:
    return DECADES[min(len(str(value)), 5)] if value > 0 else DECADES[0]
