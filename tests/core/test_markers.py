"""Our cache markers, against the caches that the vendors document."""

import copy
import time

import httpx2
import pytest

from otel_prune.testing import ScriptedProvider, filler
from tests.loops import Loop, reads_for_ever

SHORT, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
FIELDS = (b"cache_control", b"prompt_cache_breakpoint")
AUTOMATIC = {"model": "claude-sonnet-5", "cache_control": SHORT}
SET_UPS = {
    "chat": ("chat", {"model": "gpt-5.6-sol"}),
    "responses": ("responses", {"model": "gpt-6.1-sol"}),
    "anthropic": ("anthropic", AUTOMATIC),
    "anthropic, for an hour": ("anthropic", AUTOMATIC | {"cache_control": HOUR}),
    "anthropic, on the server": ("anthropic", AUTOMATIC | {"model": "claude-opus-5-5"}),
}
OPENING = 6000


class Task:
    """Keeps each request as the worker made it. `mark` puts the worker's own markers on it."""

    def __init__(self, telemetry, api, arguments, mark=lambda request: None, **settings):
        self.telemetry, self.made = telemetry, []
        self.provider = ScriptedProvider(reads_for_ever, cache="documented")
        pruner = telemetry.pruner(**{"policy": "threshold"} | settings)
        client = pruner.attach(self.provider.anthropic() if api == "anthropic" else self.provider.openai())
        resource = {"chat": lambda: client.chat.completions, "responses": lambda: client.responses}
        create = resource.get(api, lambda: client.messages)().create

        def send(**request):
            request = copy.deepcopy(request)
            mark(request)
            self.made.append(copy.deepcopy(request))
            response = create(**request)
            assert request == self.made[-1]
            return response

        self.loop = Loop(api, send, opening=filler(OPENING), tokens=1500, **arguments)

    def run(self, calls):
        self.loop.run(calls)
        return self

    @property
    def marker_counts(self):
        return [sum(map(request.content.count, FIELDS)) for request in self.provider.requests]

    @property
    def fire_reads(self):
        outcomes = zip(self.provider.requests, self.telemetry.outcomes, strict=True)
        return [request.cache_read_tokens for request, outcome in outcomes if outcome == "fire"]


def system_blocks(*markers):
    return [{"type": "text", "text": filler(1200, n), "cache_control": m} for n, m in enumerate(markers)]


def marks_last_block(marker):
    def mark(request):
        last = request["messages"][-1]
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        last["content"][-1]["cache_control"] = marker

    return mark


def markers_in(request):
    blocks = [b for m in request.body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    return [block["cache_control"] for block in blocks if "cache_control" in block]


@pytest.mark.parametrize("set_up", SET_UPS)
def test_each_fire_reads_the_opening_and_all_that_was_cleared_before(telemetry, set_up):
    task = Task(telemetry, *SET_UPS[set_up]).run(36)
    reads, first_fire = task.fire_reads, telemetry.outcomes.index("fire")
    assert len(reads) >= 9 and reads[0] >= OPENING
    assert reads == sorted(set(reads))
    assert set(task.marker_counts[:first_fire]) == {task.marker_counts[0]}
    assert max(task.marker_counts) == task.marker_counts[0] + 2


@pytest.mark.parametrize("set_up", SET_UPS)
def test_with_the_setting_off_later_fires_read_nothing(telemetry, set_up):
    task = Task(telemetry, *SET_UPS[set_up], cache_markers=False).run(36)
    assert len(set(task.marker_counts)) == 1
    assert task.fire_reads[-1] == 0


@pytest.mark.parametrize("mode", ["shadow", "holdout"])
def test_an_untouched_task_gets_none(telemetry, mode):
    settings = {"holdout": 1.0} if mode == "holdout" else {"mode": mode}
    assert set(Task(telemetry, *SET_UPS["chat"], **settings).run(12).marker_counts) == {0}
    assert "fire" in telemetry.outcomes


@pytest.mark.parametrize(("theirs", "ours"), [(2, 2), (3, 1), (4, 0)])
def test_only_free_slots_are_used(telemetry, theirs, ours):
    arguments = {"model": "claude-sonnet-5", "system": system_blocks(*[SHORT] * (theirs - 1))}
    task = Task(telemetry, "anthropic", arguments, marks_last_block(SHORT)).run(24)
    assert task.marker_counts[-1] == max(task.marker_counts) == theirs + ours
    for request, made in zip(task.provider.requests, task.made, strict=True):
        assert request.body["system"] == made["system"]
        assert request.body["messages"][-1] == made["messages"][-1]
    assert (task.fire_reads[-1] > task.fire_reads[0] >= OPENING) == bool(ours)


def test_openais_implicit_breakpoint_takes_a_slot_too(telemetry):
    def mark(request):
        part = {"type": "text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}}
        request["messages"][:0] = [{"role": "developer", "content": [part]}] * 3

    assert set(Task(telemetry, *SET_UPS["chat"], mark).run(16).marker_counts) == {3}


@pytest.mark.parametrize("last", [SHORT, HOUR])
def test_ours_have_the_lifetime_of_the_workers_next_marker(telemetry, last):
    arguments = {"model": "claude-sonnet-5", "system": system_blocks(HOUR)}
    task = Task(telemetry, "anthropic", arguments, marks_last_block(last)).run(16)
    assert markers_in(task.provider.requests[-1]) == [last] * 3


def test_an_hours_marker_in_mid_history_keeps_the_order_of_lifetimes(telemetry):
    def mark(request):
        marks_last_block(SHORT)(request)
        if len(request["messages"]) > 13:
            request["messages"][12]["content"][-1]["cache_control"] = HOUR

    task = Task(telemetry, "anthropic", {"model": "claude-sonnet-5"}, mark).run(24)
    seen = {tuple(m.get("ttl", "5m") for m in markers_in(request)) for request in task.provider.requests}
    assert {("1h", "1h", "1h", "5m"), ("1h", "5m", "5m", "5m")} <= seen
    assert {request.status for request in task.provider.requests} == {200}


@pytest.mark.parametrize(
    ("api", "arguments"),
    [
        ("anthropic", {"model": "claude-sonnet-5"}),
        ("anthropic", {"model": "claude-sonnet-5", "system": system_blocks(SHORT)}),
        ("chat", {"model": "gpt-5.6-sol", "prompt_cache_options": {"mode": "explicit"}}),
        ("chat", {"model": "gpt-5.5"}),
        ("responses", {"model": "gpt-4.1"}),
        ("chat", {"model": "my-deployment"}),
    ],
    ids=["no caching", "only the system prompt", "explicit only", "an old model", "an older one", "unknown"],
)
def test_none_is_added_where_the_history_is_not_cached_or_the_model_takes_none(telemetry, api, arguments):
    assert len(set(Task(telemetry, api, arguments).run(12).marker_counts)) == 1
    assert "fire" in telemetry.outcomes


def test_markers_that_have_expired_are_charged_as_the_misses_that_they_are(telemetry, monkeypatch):
    """Calls come every 400 s, and only what a request marks stays alive for more than half an hour."""

    def bill(mode):
        clock = [time.time()]
        monkeypatch.setattr(time, "time", lambda: clock[0])
        task = Task(telemetry, *SET_UPS["chat"], mode=mode)
        for _ in range(24):
            task.run(1).provider.advance(400)
            clock[0] += 400
        scenarios = ("pruned", "unpruned")
        return task, [telemetry.total("prune.cost", scenario=name, mode=mode) for name in scenarios]

    task, active = bill("active")
    assert task.fire_reads[0] == 0 < task.fire_reads[1]
    assert bill("shadow")[1] == pytest.approx(active, rel=0.02)


def test_payback_learns_that_fires_miss_our_markers(telemetry):
    """A gateway may take the field and drop it. Then a fire costs what it would without markers."""

    def fires(*, drops):
        provider = ScriptedProvider(reads_for_ever, cache="documented")
        inner = provider.http_client()

        def gateway(request):
            content = (
                request.content.replace(b"prompt_cache_breakpoint", b"ignored") if drops else request.content
            )
            return inner.post(request.url, content=content)

        http_client = httpx2.Client(transport=httpx2.MockTransport(gateway))
        client = telemetry.pruner(policy="payback").attach(
            provider.openai().with_options(http_client=http_client)
        )
        telemetry.forget_spans()
        options = {"opening": filler(30_000), "tokens": 1000, "model": "gpt-5.6-sol"}
        Loop("chat", client.chat.completions.create, **options).run(80)
        return [call for call, outcome in enumerate(telemetry.outcomes) if outcome == "fire"]

    honoured, dropped = fires(drops=False), fires(drops=True)
    assert dropped[0] == honoured[0]
    assert len(dropped) < len(honoured) - 1
