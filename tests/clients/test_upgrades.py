"""Each private function that we hook, renamed or given other arguments. tests/hosts has the heavy hosts'."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import anthropic
import openai
import pytest
from agents.run_internal import run_loop
from botocore.client import BaseClient
from google.genai.models import AsyncModels, Models
from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_openai import ChatOpenAI

import otel_prune
from tests.clients import test_langchain_model as chat_models
from tests.clients.cloud_loops import converse_loop, gemini_loop
from tests.clients.reading import zero_code
from tests.clients.test_gemini import automatic_async
from tests.integrations import hosts
from tests.integrations.hosts import BINDING_CLAUDE, CLEARED, EAGER, Task, pages, read, reading
from tests.loops import Loop, settled
from tests.upgrades import assert_it_works_or_says_so, every_upgrade, upgrade_function

CALLS = 3


def is_pruned(provider):
    assert [request.status for request in provider.requests] == [200] * CALLS
    return CLEARED in provider.requests[-1].content


def chat(client):
    asyncio.run(Loop("chat", lambda **given: settled(client.chat.completions.create(**given))).arun(CALLS))


def messages(client):
    asyncio.run(Loop("anthropic", lambda **given: settled(client.messages.create(**given))).arun(CALLS))


def base(sdk, kind):
    owner = getattr(sdk._base_client, kind)
    return lambda client: (owner, "request", owner.post)


# The provider's name for the client, what to upgrade given that client, and a task.
CLIENTS = {
    "openai": ("openai", base(openai, "SyncAPIClient"), chat),
    "async openai": ("async_openai", base(openai, "AsyncAPIClient"), chat),
    "anthropic": ("anthropic", base(anthropic, "SyncAPIClient"), messages),
    "async anthropic": ("async_anthropic", base(anthropic, "AsyncAPIClient"), messages),
    "boto3": ("bedrock", lambda client: (BaseClient, "_make_api_call", type(client).converse), converse_loop),
    "genai": ("gemini", lambda _: (Models, "_generate_content"), gemini_loop),
    "genai stream": (
        "gemini",
        lambda _: (Models, "_generate_content_stream"),
        lambda client: gemini_loop(client, stream=True),
    ),
    "async genai": (
        "gemini",
        lambda _: (AsyncModels, "_generate_content"),
        lambda client: automatic_async(client, stream=False),
    ),
    "async genai stream": (
        "gemini",
        lambda _: (AsyncModels, "_generate_content_stream"),
        lambda client: automatic_async(client, stream=True),
    ),
}


@every_upgrade
@pytest.mark.parametrize("way", ["attached", "zero code"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_client(telemetry, caplog, monkeypatch, name, way, upgrade):
    kind, part, task = CLIENTS[name]
    client = getattr(provider := reading(CALLS + name.endswith(("openai", "anthropic"))), kind)()
    upgrade_function(monkeypatch, upgrade, *part(client))
    if way == "attached":
        client = telemetry.pruner(**EAGER).attach(client)
        assert ("has no `" in caplog.text) == (upgrade == "renamed")
        task(client)
    else:
        for setting, value in {**EAGER, "mode": "active"}.items():
            monkeypatch.setenv(f"OTEL_PRUNE_{setting.upper()}", str(value))
        with zero_code(telemetry):
            task(client)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=is_pruned(provider))


@every_upgrade
@pytest.mark.parametrize("name", ["get_model", "maybe_filter_model_input"])
def test_the_agents_sdk(telemetry, caplog, monkeypatch, name, upgrade):
    upgrade_function(monkeypatch, upgrade, run_loop, name)
    task = Task(reading(CALLS), telemetry.pruner(**EAGER))
    assert hosts.run(hosts.openai_agents, task) == pages(CALLS)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=is_pruned(task.provider))


@every_upgrade
@pytest.mark.parametrize("framework", [hosts.langchain, hosts.pydantic_ai, hosts.openai_agents])
def test_the_client_below_a_framework(telemetry, caplog, monkeypatch, framework, upgrade):
    upgrade_function(monkeypatch, upgrade, *base(openai, "AsyncAPIClient")(None))
    task = Task(reading(CALLS), telemetry.pruner(**EAGER))
    assert hosts.run(framework, task) == pages(CALLS)
    assert is_pruned(task.provider)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=True)


@every_upgrade
@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("_generate_with_cache", "generate"),
        ("_agenerate_with_cache", "agenerate"),
        ("_stream", "stream_events"),
        ("_astream", "astream_events"),
    ],
)
def test_an_attached_chat_model(telemetry, caplog, monkeypatch, name, style, upgrade):
    plain = chat_models.model_of(provider := reading(CALLS))
    plain_stream = {base: vars(base).get(name) for base in ChatOpenAI.__mro__ if "stream" in name}
    upgrade_function(monkeypatch, upgrade, ChatOpenAI, name, BaseChatModel, ChatOpenAI)
    for owner, method in plain_stream.items():  # the subclass's calls its parents' by the new name too
        if method and owner is not ChatOpenAI:
            monkeypatch.setattr(owner, f"{name}_v2", method, raising=False)
    model = telemetry.pruner(**EAGER).attach(plain).bind_tools([read])
    assert chat_models.results(chat_models.loop(model, chat_models.STYLES[style])) == pages(CALLS)
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=is_pruned(provider))


@every_upgrade
def test_chat_anthropics_payload(telemetry, caplog, monkeypatch, upgrade):
    upgrade_function(monkeypatch, upgrade, ChatAnthropic, "_get_request_payload")
    provider, settings = reading(5, thinking=True), {"model_kwargs": {"cache_control": {"type": "ephemeral"}}}
    task = Task(provider, telemetry.pruner(**EAGER), "anthropic", model=BINDING_CLAUDE, settings=settings)
    assert asyncio.run(hosts.langchain(task, read(0) * 3)) == pages(5)
    assert provider.requests[-1].cleared_tool_uses
    is_marked = provider.requests[-1].content.count(b"cache_control") > 1
    assert_it_works_or_says_so(telemetry, caplog, upgrade, works=is_marked)


@pytest.mark.parametrize("upgrade", ["renamed", "one more argument"])
def test_genais_interactions(telemetry, caplog, monkeypatch, upgrade):
    client = reading(1).gemini()
    kind = type(client.interactions)
    monkeypatch.setattr(kind, "create", lambda self, new, **request: new)
    if upgrade == "renamed":
        monkeypatch.delattr(inspect.getmodule(kind), kind.__name__)
    with zero_code(telemetry):
        assert client.interactions.create("answer", model="gemini", previous_interaction_id="i") == "answer"
    assert ("has no `" in caplog.text, len(telemetry.evaluations)) == (
        upgrade == "renamed",
        upgrade != "renamed",
    )


def private_names(source):
    """The underscore names that a module reaches for in other objects, and the functions that it hooks."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            yield node.attr
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+", str(node.value)):
            yield from str(node.value).split(".")
        elif isinstance(node, ast.ImportFrom) and not node.module.startswith("otel_prune"):
            yield from (*node.module.split("."), *(alias.name for alias in node.names))


def test_the_docs_list_every_private_part_that_we_use():
    package = Path(inspect.getfile(otel_prune)).parent
    files = [*package.glob("clients/**/*.py"), *package.glob("integrations/**/*.py")]
    source = "\n".join(file.read_text() for file in files)
    ours = {
        "_items",
        "_reader",
        "_source",
        "_host",
        "_host_for",
        "_request",
        "_pipeline",
        "_replace",
        "_asdict",
        "_has_forked",
    }
    ours |= {"_conversation_id"}  # the end of a setting's name
    used = {
        name
        for name in private_names(source)
        if re.fullmatch(r"_[a-zA-Z]\w*", name) and not name.startswith(("_self_", "_prune_"))
    }
    hooked = set(re.findall(r'"(?:\w+Client|PublicDispatch|Model\w+Iterator|Middleware\w+)\.(\w+)"', source))
    hooked |= set(re.findall(r'run_loop", "(\w+)"', source))

    table = (package.parent / "docs/contributing.md").read_text().partition("| library | private parts |")[2]
    listed = {name for code in re.findall(r"`([\w.]+)`", table) for name in code.split(".")}
    assert (used - ours) | hooked <= listed
    assert [name for name in listed if name not in source] == []
