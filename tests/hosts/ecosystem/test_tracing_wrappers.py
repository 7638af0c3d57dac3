"""A client that Logfire or LangSmith has wrapped keeps their spans when it is attached."""

import asyncio
import copy
from unittest.mock import create_autospec

import langsmith
import logfire
import pytest
from langsmith.wrappers import wrap_anthropic, wrap_openai
from logfire.testing import TestExporter as Exporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_prune import PruneConfig, Pruner
from tests.clients.reading import assert_records_exactly
from tests.integrations.hosts import CLEARED, EAGER, GPT, OPENING, Task, fires, pages, reading, sdk_loop

HELLO = {"model": GPT, "messages": [{"role": "user", "content": OPENING}]}


class Logfire:
    def __init__(self):
        self.exporter = Exporter()
        self.instance = logfire.configure(
            local=True,
            send_to_logfire=False,
            console=False,
            metrics=False,
            inspect_arguments=False,
            additional_span_processors=[SimpleSpanProcessor(self.exporter)],
        )

    def wrap(self, client):
        is_openai = "OpenAI" in type(client).__name__
        (self.instance.instrument_openai if is_openai else self.instance.instrument_anthropic)(client)
        return client

    def reported(self):
        return [span["name"] for span in self.exporter.exported_spans_as_dict()]


class LangSmith:
    def __init__(self):
        self.uploader = create_autospec(langsmith.Client, instance=True)
        self.uploader.otel_exporter = None

    def wrap(self, client):
        wrap = wrap_openai if "OpenAI" in type(client).__name__ else wrap_anthropic
        return wrap(client, tracing_extra={"client": self.uploader}, chat_name="our own name")

    def reported(self):
        return [call.kwargs["name"] for call in self.uploader.create_run.call_args_list]


@pytest.fixture(params=[Logfire, LangSmith])
def library(request, logged):
    with langsmith.tracing_context(enabled=True):
        yield request.param
    assert logged() == []


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_it_prunes_and_the_library_reports_as_without_us(telemetry, library, api, stream):
    def perform(attach):
        tracer, task = library(), Task(reading(4), None, api, stream)
        assert sdk_loop(task, attach(tracer.wrap(task.client()))) == pages(4)
        return tracer.reported(), task.provider

    without_us, _ = perform(lambda client: client)
    with_us, provider = perform(telemetry.pruner(**EAGER).attach)
    assert with_us == without_us != []
    assert (fires(telemetry), provider.requests[-1].content.count(CLEARED)) == ([3, 4], 2)
    assert_records_exactly(telemetry, provider)


def test_an_async_client_keeps_them(telemetry, library):
    tracer = library()
    client = telemetry.pruner().attach(tracer.wrap(reading(1).async_openai()))
    asyncio.run(client.chat.completions.create(**HELLO))
    assert (len(tracer.reported()), telemetry.count("prune.context")) == (1, 1)


def test_the_client_passed_in_is_still_traced_and_not_pruned(telemetry, library):
    tracer = library()
    telemetry.pruner().attach(client := tracer.wrap(reading(1).openai()))
    client.chat.completions.create(**HELLO)
    assert (len(tracer.reported()), telemetry.spans()) == (1, [])


@pytest.mark.parametrize("way", ["copied", "attached again", "attached, wrapped and attached again"])
def test_a_further_copy_keeps_them_and_sends_with_its_own_key(telemetry, library, way):
    tracer, provider, attach = library(), reading(1), telemetry.pruner().attach
    client = {
        "copied": lambda client: copy.copy(attach(tracer.wrap(client))),
        "attached again": lambda client: attach(attach(tracer.wrap(client))),
        "attached, wrapped and attached again": lambda client: attach(tracer.wrap(attach(client))),
    }[way](provider.openai())
    client.api_key = "rotated"
    client.chat.completions.create(**HELLO)
    assert (len(tracer.reported()), len(telemetry.evaluations)) == (1, 1)
    assert "rotated" in str(provider.requests[0].headers)


def test_our_spans_reach_logfire_beside_its_own():
    tracer = Logfire()
    pruner = Pruner(PruneConfig(), tracer_provider=tracer.instance.config.get_tracer_provider())
    pruner.attach(tracer.wrap(reading(1).openai())).chat.completions.create(**HELLO)
    assert [name.split()[0] for name in tracer.reported()] == ["prune.skip", "Chat", "prune.post_request"]
