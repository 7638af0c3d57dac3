"""Switching pruning off at run time, and naming a tenant."""

import asyncio
import gc

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import ScriptedProvider
from tests.billing.test_baseline import Outcomes
from tests.billing.test_fleets import MODELS, units
from tests.histories import Worker
from tests.integrations import hosts
from tests.integrations.hosts import CLEARED, EAGER, Task, reading
from tests.loops import Loop, chat_loop, reads_for_ever


def test_it_is_asked_at_every_call_and_false_is_off(telemetry):
    asked, provider = [], ScriptedProvider(reads_for_ever)

    def enabled(agent, model):
        asked.append((agent, model))
        return len(asked) != 6

    loop = chat_loop(telemetry.pruner(enabled=enabled).attach(provider.openai(), agent="reader")).run(7)
    assert asked == [("reader", "gpt-5.5")] * 7
    assert [CLEARED in request.content for request in provider.requests[4:]] == [True, False, True]
    assert len(telemetry.evaluations) == telemetry.count("prune.context") == len(loop.history) // 2 - 1


def test_a_call_that_is_off_is_neither_asked_for_usage_nor_sent_again(telemetry):
    provider = ScriptedProvider(reads_for_ever, context_window=12_000)
    plain = provider.openai(base_url="https://api.openai.com/v1")  # answered in process
    client = telemetry.pruner(enabled=lambda agent, model: False).attach(plain)
    list(client.chat.completions.create(model="gpt-5.5", messages=Worker(None).history, stream=True))
    with pytest.raises(Exception, match="maximum context length"):
        chat_loop(client).run(4)
    assert ("stream_options" in provider.requests[0].body, len(provider.requests)) == (False, 5)
    assert (telemetry.spans(), telemetry.metrics()) == ([], {})


def test_a_client_below_a_framework_does_not_prune_an_agent_that_is_off(telemetry):
    pruner, provider = telemetry.pruner(**EAGER, enabled=lambda agent, model: agent != "reader"), reading(4)
    hosts.run(hosts.langchain, Task(provider, pruner, client_pruner=pruner))
    assert (CLEARED in provider.requests[-1].content, telemetry.evaluations) == (False, [])


def test_if_it_raises_the_call_goes_out_unpruned(telemetry, caplog):
    task = Worker(telemetry.pruner(enabled=lambda agent, model: 1 / 0).session())
    task.run(5000, 5000, 5000)
    assert (task.cleared, set(telemetry.outcomes), len(caplog.messages)) == ([], {"error"}, 1)


class Flags(list):
    """Falsy, as an empty collection is."""

    def __call__(self, agent, model):
        return agent in self


def test_a_falsy_callable_is_asked(telemetry):
    Worker(telemetry.pruner(enabled=Flags()).session()).run(5000, 5000, 5000)
    assert telemetry.evaluations == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_answer_that_must_be_awaited_is_an_error(telemetry, caplog):
    Worker(telemetry.pruner(enabled=lambda agent, model: asyncio.sleep(0)).session()).run(5000)
    gc.collect()
    assert (set(telemetry.outcomes), "enabled raised TypeError" in caplog.text) == ({"error"}, True)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("when_off", [lambda: False, lambda: 1 / 0], ids=["false", "raises"])
def test_the_cache_that_a_switch_loses_is_not_counted_as_a_saving(model, when_off):
    def play(pruner_of):
        provider = ScriptedProvider(reads_for_ever)
        pruner = pruner_of(lambda agent, model: len(provider.requests) not in (15, 16) or when_off())
        chat_loop(pruner.attach(provider.openai()), model=model, tokens=2000).run(20)
        return provider

    outcomes = Outcomes()
    plain = play(lambda enabled: Pruner(PruneConfig(mode="off")))
    switched = play(lambda enabled: Pruner(enabled=enabled, observers=[outcomes]))
    assert [CLEARED in each.content for each in switched.requests[14:18]] == [True, False, False, True]
    if len(outcomes) < len(plain.requests):  # calls that are off report nothing
        del plain.requests[15:17]
    assert sum(each.unpruned_units for each in outcomes) == pytest.approx(units(plain), rel=0.02)


def test_a_call_that_was_off_adds_no_fire_to_other_conversations(telemetry):
    def fires(was_off):
        loop, before = Loop("chat", None), telemetry.outcomes.count("fire")
        plain = ScriptedProvider(reads_for_ever).openai()
        for _ in range(10):  # each on a new worker
            answers = iter([not was_off, True])
            client = telemetry.pruner(enabled=lambda agent, model, answers=answers: next(answers)).attach(
                plain
            )
            chat_loop(client, opening="Another book.").run(1)
            loop.send = client.chat.completions.create
            loop.run(1)
        return telemetry.outcomes.count("fire") - before

    assert fires(was_off=True) == fires(was_off=False) > 0


def test_a_tenant_needs_no_conversation_name(telemetry):
    pruner = telemetry.pruner()
    with pruner.conversation(None, tenant="acme"):
        Worker(pruner.session()).call()
    assert [(each.get("gen_ai.conversation.id"), each["tenant"]) for each in telemetry.evaluations] == [
        (None, "acme")
    ]


def test_it_must_be_a_plain_function():
    with pytest.raises(TypeError, match="enabled must be"):
        Pruner(enabled=False)


def test_a_tenant_is_on_the_spans_and_on_the_cost(telemetry):
    pruner = telemetry.pruner()
    client = pruner.attach(ScriptedProvider(reads_for_ever).openai())
    with pruner.conversation("a", tenant="acme"):
        chat_loop(client).run(1)
        with pruner.conversation("sub-task"):
            Worker(pruner.session(), model="gpt-5.5").call()
        Worker(pruner.session("b", tenant="zeta"), model="gpt-5.5").call()
    chat_loop(client).run(1)
    tenants = [span.attributes.get("tenant") for span in telemetry.spans()]
    assert tenants == ["acme"] * 4 + ["zeta"] * 2 + [None] * 2
    usages = [span.attributes for span in telemetry.spans("prune.post_request")]
    spent = sum(usage["pruned_cost"] for usage in usages[:2])
    assert telemetry.total("prune.cost", tenant="acme", scenario="pruned") == pytest.approx(spent) != 0
