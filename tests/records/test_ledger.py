import pytest
from anthropic.types import Usage as AnthropicUsage
from openai.types import CompletionUsage

from otel_prune import Pruner
from otel_prune.providers.usage import read_usage
from otel_prune.testing import filler
from tests.histories import ROUNDS, Worker, count_tokens, say


@pytest.mark.parametrize(
    ("usage", "write"),
    [
        (
            AnthropicUsage(
                input_tokens=5, cache_read_input_tokens=9000, cache_creation_input_tokens=995, output_tokens=7
            ),
            995,
        ),
        (
            CompletionUsage(
                prompt_tokens=10_000,
                completion_tokens=7,
                total_tokens=0,
                prompt_tokens_details={"cached_tokens": 9000},
            ),
            0,
        ),
        (
            {
                "input_tokens": 10_000,
                "output_tokens": 7,
                "input_tokens_details": {"cached_tokens": 9000, "cache_write_tokens": 995},
            },
            995,
        ),
        ({"prompt_tokens": 10_000, "completion_tokens": 7, "prompt_cache_hit_tokens": 9000}, 0),
        ({"usage": {"prompt_tokens": 10_000, "completion_tokens": 7, "cache_read_input_tokens": 9000}}, 0),
    ],
)
def test_every_providers_usage_gives_the_whole_prompt(usage, write):
    read = read_usage(usage)
    assert (read.context, read.output, read.cache_read) == (10_000, 7, 9000)
    assert (read.cache_write, read.uncached) == (write, 1000 - write)


def test_with_server_tools_the_context_is_the_last_pass_and_the_bill_is_the_sum(telemetry):
    passes = [{"type": "message", "input_tokens": 50_000}] * 2 + [
        {"type": "advisor_message", "input_tokens": 9}
    ]
    telemetry.pruner().session().prepare([say("user", "Hi")]).record(
        {"input_tokens": 100_000, "iterations": passes}
    )
    assert telemetry.total("prune.context") == 50_000
    assert telemetry.total("prune.tokens") == 100_009


@pytest.mark.parametrize("tokens", [None, 0, -5, "900", True, 1.5, 10**12, [1]])
@pytest.mark.parametrize("name", ["prompt_tokens", "input_tokens"])
def test_unusable_usage_is_unknown_not_zero(name, tokens):
    assert read_usage({name: tokens}) is None


def test_usage_is_counted_once_and_only_when_it_comes(telemetry):
    session = telemetry.pruner().session()
    session.prepare([say("user", "Never recorded")])
    request = session.prepare([say("user", "Hi")])
    for usage in (None, {"prompt_tokens": 100}, {"prompt_tokens": 900}):
        request.record(usage)
    assert (telemetry.count("prune.context"), telemetry.total("prune.tokens")) == (1, 100)


def run_at_rate(bytes_per_token, sizes, base=lambda call: 0, tools=lambda call: None, output=0):
    task = Worker(Pruner().session())
    for call, size in enumerate([*sizes, None]):
        request = task.session.prepare(task.history, tools=tools(call))
        prompt = round(count_tokens(request.messages) * 4 / bytes_per_token) + base(call)
        request.record({"prompt_tokens": prompt, "completion_tokens": output})
        if size:
            task.add("x" * round(size * bytes_per_token))
    return request.evaluation


@pytest.mark.parametrize("bytes_per_token", [1.3, 2.5, 3.7, 6])
def test_the_rate_is_learnt_and_a_large_first_call_does_not_set_it(bytes_per_token):
    evaluation = run_at_rate(bytes_per_token, [5000, 7000, 7000], base=lambda call: 54_000)
    assert evaluation.estimated_savings == pytest.approx(5000, rel=0.02)
    assert evaluation.tail_tokens == pytest.approx(14_000, rel=0.03)


@pytest.mark.parametrize("told", [True, False])
def test_tools_loaded_in_mid_run_are_not_tool_output(told):
    tools = [{"name": "search", "description": filler(20_000)}]
    evaluation = run_at_rate(
        4,
        [200, 1000, 9000],
        base=lambda call: 20_000 * (call >= 2),
        tools=lambda call: tools * (told and call >= 2),
    )
    assert evaluation.estimated_savings == pytest.approx(1200, rel=0.15)


def test_a_prompt_that_falls_as_history_grows_still_gives_sane_estimates():
    evaluation = run_at_rate(4, [1000, 4000, 9000], base=lambda call: 9000 * (call < 2))
    assert evaluation.estimated_savings == pytest.approx(5000, rel=0.1)


def test_the_models_own_output_is_not_tool_output():
    evaluation = run_at_rate(4, [5000, 9000], base=lambda call: 3000 * call, output=3010)
    assert evaluation.estimated_savings == pytest.approx(5000, rel=0.02)


@pytest.mark.parametrize("bytes_per_token", [2, 6])
def test_a_guess_about_results_from_before_our_first_call_is_corrected(telemetry, bytes_per_token):
    task = Worker(telemetry.pruner().session())
    for _ in range(10):
        task.add(5000)
    for _ in range(2):
        task.add(10)
        request = task.session.prepare(task.history)
        request.record({"prompt_tokens": count_tokens(request.messages) * 4 // bytes_per_token + 30_000})
    left_out = (count_tokens(task.history) - count_tokens(request.messages)) * 4 / bytes_per_token
    assert telemetry.total("prune.tokens", kind="omitted") == pytest.approx(left_out, rel=0.02)


def test_a_screenshot_in_the_tail_does_not_push_text_out_of_protection():
    task = Worker(Pruner().session())
    task.run(5000, 5000)
    screenshot = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    task.history += [say("assistant", "Show me."), say("user", [screenshot])]
    task.call()
    assert task.chat("I see.", "And?").evaluation.tail_tokens == pytest.approx(11_000, rel=0.02)
    assert task.cleared == []


def test_chinese_text_in_the_tail_is_weighed_by_its_bytes():
    task = Worker(Pruner().session())
    task.run(5000, 5000)
    assert task.chat("好。", "汉" * 8000).evaluation.tail_tokens == pytest.approx(11_000, rel=0.02)
    assert task.cleared == [2]


@pytest.mark.parametrize(
    ("position", "block"),
    [
        (-2, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}),
        (-1, {"type": "document", "source": {"type": "base64", "data": "AAAA"}}),
    ],
    ids=["search results in the reply", "a PDF beside the result"],
)
def test_other_content_in_a_step_is_not_tool_output(position, block):
    task = Worker(Pruner().session(), "anthropic")
    for call in range(10):
        request = task.call(extra_tokens=6000 * call)
        task.add(3000)
        task.history[position]["content"].append(block)
    left_out = count_tokens(task.history[:-2]) - count_tokens(request.messages)
    assert request.evaluation.omitted_tokens == pytest.approx(left_out, rel=0.03)


@pytest.mark.parametrize("lists_passes", [True, False])
def test_what_server_tools_add_during_a_call_is_not_the_results_before_it(lists_passes):
    task = Worker(Pruner().session(), "anthropic")
    task.run(3000)
    task.add(3000)
    sent = count_tokens(task.history)
    passes = [{"type": "message", "input_tokens": size} for size in (sent, sent + 500)]
    usage = {"input_tokens": 2 * sent + 500, "server_tool_use": {"web_search_requests": 1}}
    task.session.prepare(task.history).record(usage | {"iterations": passes * lists_passes})
    assert task.run(9000).evaluation.estimated_savings == pytest.approx(6000, rel=0.02)


@pytest.mark.parametrize(("searches", "sent"), [(0, 900), ("0", 900), (None, 900), (2, 0)])
def test_only_a_real_use_of_a_server_tool_hides_the_size_that_was_sent(searches, sent):
    assert (
        read_usage({"input_tokens": 900, "server_tool_use": {"web_search_requests": searches}}).sent == sent
    )


@pytest.mark.parametrize("form", ROUNDS)
@pytest.mark.parametrize("growth", [1000, -100])
def test_a_system_message_that_changes_in_mid_history_is_not_taken_for_tool_output(form, growth):
    task = Worker(Pruner().session(), form)
    task.run(1000)
    task.history.append(None)
    for call in range(40):
        task.history[3] = say("system", filler(5000 + growth * call), form)
        request = task.run(1000)
    left_out = count_tokens(task.history) - count_tokens(request.messages)
    assert left_out > 25_000
    assert 0.85 * left_out < request.evaluation.omitted_tokens < 1.03 * left_out


@pytest.mark.parametrize("is_kept", [True, False])
def test_the_newest_reasoning_is_protected_text_only_where_the_provider_keeps_it(is_kept):
    """Each reply has 3,000 tokens of reasoning that its message does not show."""
    task = Worker(Pruner().session())
    for call in range(6):
        request = task.session.prepare(task.history)
        prompt = count_tokens(request.messages) + 3000 * call * is_kept
        request.record({"prompt_tokens": prompt, "completion_tokens": 3020})
        task.add(1500)
    start = task.session.prepare(task.history).evaluation.protected_start_index

    def tail(index):
        replies = sum(message["role"] == "assistant" for message in task.history[index:])
        return count_tokens(task.history[index:]) + 3000 * replies * is_kept

    assert tail(start) >= 8000 > tail(start + 1)


def test_an_image_in_the_message_after_a_result_is_not_tool_output():
    task = Worker(Pruner().session())
    image = {"type": "image_url", "image_url": {"url": "https://example.com/screen.png"}}
    for call in range(10):
        request = task.call(extra_tokens=4000 * call)
        task.add(3000)
        task.history.append(say("user", [image]))
    left_out = count_tokens(task.history[:-3]) - count_tokens(request.messages)
    assert request.evaluation.omitted_tokens == pytest.approx(left_out, rel=0.15)


def test_a_task_that_opens_like_another_under_longer_instructions_is_measured_from_its_own_first_call():
    session = Pruner().session()
    Worker(session).call()
    task = Worker(session)
    task.call(extra_tokens=3000)
    for tokens in (5000, 9000):
        task.add(tokens)
        request = task.call(extra_tokens=3000)
    assert request.evaluation.estimated_savings == pytest.approx(5000, rel=0.02)
