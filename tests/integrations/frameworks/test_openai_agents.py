import asyncio
import json

import agents
import httpx2
import pytest

from otel_prune.integrations.openai_agents import PruneRunner
from otel_prune.testing import Reply, ScriptedProvider
from tests.integrations.hosts import (
    BINDING_CLAUDE,
    CLEARED,
    EAGER,
    GPT,
    OPENING,
    Task,
    agents_agent,
    agents_model,
    agents_run,
    fires,
    outputs,
    pages,
    read,
    reading,
)

UNTRACED = agents.RunConfig(tracing_disabled=True)


def perform(task, agent=None, *args, **options):
    return asyncio.run(agents_run(task, agent or agents_agent(task), *args, **options))


def cleared(provider):
    return [request.content.count(CLEARED) for request in provider.requests]


def test_a_session_keeps_whole_results_and_resumes_pruned(telemetry, stream):
    provider, session = reading(4), agents.SQLiteSession("ticket-42")
    task = Task(provider, telemetry.pruner(**EAGER), "responses", stream)
    perform(task, session=session)
    perform(task, None, "Thanks.", session=session)
    assert outputs(asyncio.run(session.get_items())) == pages(4)
    assert cleared(provider) == [0, 0, 1, 2, 3]
    assert {span["gen_ai.conversation.id"] for span in telemetry.evaluations} == {"ticket-42"}
    session.close()


def test_the_users_filter_and_hooks_run_first_and_see_whole_results(telemetry, stream):
    provider, filtered, started, billed = reading(4), [], [], []

    def remind(data):
        filtered.append(outputs(data.model_data.input))
        reminder = {"role": "user", "content": f"This is call {len(filtered)}."}
        return agents.run.ModelInputData([*data.model_data.input, reminder], "Be brief.")

    class Hooks(agents.RunHooks):
        async def on_llm_start(self, context, agent, system_prompt, input_items):
            started.append(outputs(input_items))

        async def on_llm_end(self, context, agent, response):
            billed.append(response.usage.input_tokens)

    task = Task(provider, telemetry.pruner(**EAGER), "responses", stream)
    perform(task, hooks=Hooks(), config={"call_model_input_filter": remind})
    assert filtered[-1] == started[-1] == pages(4)
    assert billed == [request.prompt_tokens for request in provider.requests]
    assert cleared(provider) == [0, 0, 1, 2]
    last = provider.requests[-1].body
    assert (last["instructions"], last["input"][-1]["content"]) == ("Be brief.", "This is call 4.")


@pytest.mark.parametrize("model", [GPT, BINDING_CLAUDE])
def test_after_a_handoff_the_next_agents_name_and_model_count(telemetry, model, stream):
    reads = [Reply(calls=[("read", {"page": page})]) for page in range(4)]
    provider = ScriptedProvider([*reads[:3], Reply(calls=[("transfer_to_editor", {})]), reads[3]])
    task = Task(provider, telemetry.pruner(**EAGER), stream=stream)
    editor = agents_agent(Task(provider, None, model=model), name="editor", instructions="Edit.")
    result = perform(task, agents_agent(task, handoffs=[editor]))

    assert result.last_agent is editor
    assert cleared(provider) == [0, 0, 1, 2, *([3, 3] if model == GPT else [0, 0])]
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations] == ["reader"] * 4 + ["editor"] * 2


def test_an_agent_used_as_a_tool_is_pruned_under_its_own_name(telemetry, stream):
    inner = reading(4)
    outer = ScriptedProvider([Reply(calls=[("study", {"input": f"Chapter {n}."})]) for n in range(2)])
    helper = agents_agent(Task(inner, None), name="helper")
    task = Task(outer, telemetry.pruner(**EAGER), stream=stream)
    perform(task, agents_agent(task, tools=[helper.as_tool("study", "Study a chapter.")]))
    assert cleared(inner) == [0, 0, 1, 2] * 2
    assert [span["gen_ai.agent.name"] for span in telemetry.evaluations] == [
        "reader",
        *["helper"] * 4,
    ] * 2 + ["reader"]


def test_a_model_given_by_name_keeps_the_sdks_default_settings(telemetry):
    def sent(runner):
        provider = reading(4)
        models = agents.OpenAIProvider(openai_client=provider.async_openai())
        config = agents.RunConfig(model_provider=models, tracing_disabled=True)
        agent = agents.Agent(name="reader", model=GPT, tools=[agents.function_tool(read)])
        asyncio.run(runner.run(agent, OPENING, run_config=config))
        return provider.requests

    pruned, plain = sent(PruneRunner(telemetry.pruner(**EAGER))), sent(agents.Runner)
    assert pruned[0].content == plain[0].content
    assert [last.content.count(CLEARED) for last in (pruned[-1], plain[-1])] == [2, 0]


def test_run_sync_prunes_and_a_plain_run_after_it_is_left_alone(telemetry):
    provider = reading(4)
    agent = agents_agent(Task(provider, None))
    assert (
        PruneRunner(telemetry.pruner(**EAGER)).run_sync(agent, OPENING, run_config=UNTRACED).final_output
        == "Done."
    )
    agents.Runner.run_sync(agent, OPENING, run_config=UNTRACED)
    assert (cleared(provider), len(telemetry.evaluations)) == ([0, 0, 1, 2, 0, 0, 0, 0], 4)


def test_two_runners_at_once_keep_to_their_own_pruners(telemetry):
    eager, usual = reading(4), reading(4)
    tasks = [Task(eager, telemetry.pruner(**EAGER)), Task(usual, telemetry.pruner())]

    async def both():
        await asyncio.gather(*(agents_run(task, agents_agent(task)) for task in tasks))

    asyncio.run(both())
    assert (cleared(eager), cleared(usual), len(telemetry.evaluations)) == ([0, 0, 1, 2], [0] * 4, 8)


@pytest.mark.parametrize("option", [{"auto_previous_response_id": True}, {"conversation_id": "conv_1"}])
def test_history_on_the_server_is_skipped(telemetry, option, stream):
    provider = reading(4)
    perform(Task(provider, telemetry.pruner(**EAGER), "responses", stream), **option)
    assert telemetry.outcomes[1:] == ["server_side_history"] * 3
    assert telemetry.evaluations[-1].get("gen_ai.conversation.id") == option.get("conversation_id")
    assert telemetry.total("prune.context") == sum(request.prompt_tokens for request in provider.requests)


def test_a_custom_model_that_routes_is_left_to_the_attached_clients(telemetry, logged):
    class Router(agents.Model):
        def __init__(self, *models):
            self.models = models

        async def get_response(self, **request):
            return await self.models[len(request["input"]) > 5].get_response(**request)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    provider, pruner = reading(5), telemetry.pruner(**EAGER)
    models = [
        agents_model(Task(provider, None, model=name, client_pruner=pruner)) for name in (GPT, BINDING_CLAUDE)
    ]
    task = Task(provider, pruner)
    perform(task, agents_agent(task, model=Router(*models)))
    assert cleared(provider) == [0, 0, 1, 0, 0]
    assert telemetry.outcomes[2:] == ["fire", "signed_reasoning", "signed_reasoning"]
    assert "Pruner.attach" in logged()[0]


def test_a_custom_models_zero_is_not_taken_for_a_cache_figure(telemetry):
    class Custom(agents.Model):
        model = GPT

        async def get_response(self, **request):
            response = await respond(**request)
            tokens = {name: getattr(response.usage, name) for name in ("input_tokens", "output_tokens")}
            response.usage = agents.Usage(requests=1, **tokens)
            return response

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    provider = reading(8)
    respond = agents_model(Task(provider, None)).get_response
    task = Task(provider, telemetry.pruner(min_savings=10**6))
    perform(task, agents_agent(task, model=Custom()))
    uncached = telemetry.total("prune.context") * 5e-6  # at the model's list price
    assert 0 < telemetry.total("prune.cost", scenario="pruned") < uncached / 2


def test_an_alias_binds_once_a_gateway_passes_on_signed_thinking(telemetry):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "abc"}]
    thought = {"type": "reasoning", "id": "r", "summary": [], "provider_data": {"thinking_blocks": blocks}}
    history = [{"role": "user", "content": OPENING}, thought, {"role": "assistant", "content": "Hi."}]
    task = Task(reading(5), telemetry.pruner(**EAGER), model="house-model")
    perform(task, None, [*history, {"role": "user", "content": "Go on."}])
    assert telemetry.outcomes[-1] == "signed_reasoning"


def test_a_recent_image_survives_and_an_old_one_is_cleared(telemetry):
    def look(page: int):
        """Look at a page."""
        image = agents.ToolOutputImage(image_url="data:image/png;base64," + "aGk=" * 1000)
        return [agents.ToolOutputText(text=read(page)), image]

    look.__name__ = "read"
    provider = reading(3)
    result = perform(Task(provider, telemetry.pruner(**EAGER), "responses", tool=look))
    stored = outputs(result.to_input_list())
    assert outputs(provider.requests[-1].body["input"]) == [
        [{"type": "input_text", "text": CLEARED.decode()}],
        stored[1],
    ]
    assert [[block["type"] for block in output] for output in stored] == [["input_text", "input_image"]] * 2


def test_a_cancelled_stream_ends_quietly(telemetry):
    async def first_event():
        agent = agents_agent(Task(reading(4), None))
        result = PruneRunner(telemetry.pruner()).run_streamed(agent, OPENING, run_config=UNTRACED)
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                result.cancel()
        return result

    assert asyncio.run(first_event()).is_complete
    assert fires(telemetry) == []


def test_an_overflow_inside_an_open_stream_makes_the_next_run_prune(telemetry):
    failure = {
        "type": "error",
        "code": "context_length_exceeded",
        "message": "Too long.",
        "sequence_number": 1,
    }
    opened = {"type": "response.created", "sequence_number": 0, "response": {"id": "resp_1", "output": []}}
    text = {"type": "response.output_text.delta", "delta": "Well", "sequence_number": 1}
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in (opened, text, failure))
    refusing = ScriptedProvider([])
    refusing.async_http_client = lambda: httpx2.AsyncClient(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, text=body))
    )
    history = perform(Task(reading(12), None, "responses")).to_input_list()[:-1]
    provider, pruner = reading(12), telemetry.pruner()
    with pytest.raises(Exception, match="Too long"):
        perform(Task(refusing, pruner, "responses", stream=True), None, history)
    perform(Task(provider, pruner, "responses", stream=True), None, history)
    assert (telemetry.outcomes, telemetry.evaluations[1]["estimate_source"]) == (
        ["below_payback", "fire"],
        "size",
    )
