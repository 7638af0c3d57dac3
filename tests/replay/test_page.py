"""The page, in a real browser."""

import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from otel_prune import PruneConfig
from otel_prune.base.advice import CACHE_MISSES, LOSSES
from otel_prune.base.extras import MissingExtraError, install_command
from otel_prune.tools.replay import report, timeline
from otel_prune.tools.replay.outputs import wording
from otel_prune.tools.replay.rehearse import rehearse
from tests.replay.conftest import Replay, words
from tests.replay.runs import UNPRICED_MODEL, loser, saved_run, saver
from tests.replay.samples import BINDING_MODEL, chat_run, claude_run, read, save

pytestmark = pytest.mark.usefixtures("threshold")

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAGE = Path("report.html")
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
MCP_TOOL = "mcp__plugin_engineering_atlassian_cloud_enterprise__search_confluence_pages_by_{}_and_return_body"


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        advice = "Chromium is not on PATH; on Debian: apt-get install chromium"
        if os.environ.get("CI"):
            pytest.fail(advice)
        pytest.skip(advice)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def desktop(browser):
    return browser.new_page(offline=True)


@pytest.fixture
def phone(browser):
    with browser.new_context(offline=True, **PHONE) as context:
        yield context.new_page()


@pytest.fixture
def show(request, replay_json, tmp_path_factory):
    """Replays, and gives the open page and the JSON. The page may fetch nothing and log no error."""
    page = request.getfixturevalue("phone" if "phone" in request.fixturenames else "desktop")
    # One tab and one address for all tests, since the browser then compiles Plotly once.
    address = tmp_path_factory.getbasetemp() / PAGE
    requests, errors = [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: errors.append(error.message),
        "console": lambda message: errors.append(message.text) if message.type == "error" else None,
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def replay_and_open(*arguments, exit_code=0):
        figures = replay_json(*arguments, "--html", PAGE, exit_code=exit_code)
        page.mouse.move(0, 0)
        page.goto(shutil.copy(PAGE, address).as_uri())
        return page, figures

    yield replay_and_open
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert (requests, errors) == ([address.as_uri()], [])


def series(page, chart):
    return page.locator(chart).evaluate("chart => chart.data.map(trace => trace.y)")


def text(page, selector):
    return words(page.locator(selector).inner_text())


def names(page):
    """Of the files in the table, from the top."""
    return re.findall(r"^(\w+)\.jsonl · ", page.locator("#conversations").inner_text(), re.MULTILINE)


def place_of_call(page, call):
    chart = page.locator("#context")
    chart.scroll_into_view_if_needed()
    area = chart.locator(".nsewdrag").bounding_box()
    first, last = chart.evaluate("chart => chart.layout.xaxis.range")
    across = min(max(area["width"] * (call - first) / (last - first), 2), area["width"] - 2)
    return area["x"] + across, area["y"] + area["height"] / 2


def tooltip(page, call, chart="#context"):
    """Its text, once it is about this call."""
    label = page.locator(f"{chart} .hoverlayer")
    page.wait_for_function(
        "([label, call]) => label.textContent.startsWith(`Call ${call}With`)",
        arg=[label.element_handle(), call],
    )
    return label.text_content()


def fires_in(calls):
    """The tokens cleared, by the number of the call."""
    evaluations = (
        call.evaluation for call in rehearse(read(*claude_run(calls))[0], PruneConfig(policy="threshold"))
    )
    return {
        call: each.estimated_savings for call, each in enumerate(evaluations, 1) if each.decision == "fire"
    }


def clipboard(page):
    page.context.grant_permissions(["clipboard-read"])
    copied = page.evaluate("navigator.clipboard.readText()")
    page.context.clear_permissions()
    return copied


def test_the_charts_and_their_sentences_show_the_figures_of_the_report(show):
    page, replayed = show(save(Path("short.json"), [chat_run(3)]), saver("long", 30), loser("last"))
    _, saves, loses = replayed["conversations"]

    # The only fire is at the last call, so all that it did was to cost.
    lost = f"${loses['cost_usd']['pruned'] - loses['cost_usd']['unpruned']:.3f}"
    assert f"against not pruning, 1 fire came to a loss of {lost}" in text(page, "#cost-sentence")

    page.get_by_role("link", name="long.jsonl").click()
    unpruned, pruned, _ = series(page, "#context")
    assert unpruned == [1000 + 3020 * n for n in range(30)]
    assert sum(pruned) == saves["tokens"]["pruned"]
    assert page.locator("#context .scatterlayer .js-line").count() == 2
    assert page.locator("#context .scatterlayer .point").count() == saves["fires"] > 0
    assert [line[-1] for line in series(page, "#cost")[:2]] == list(saves["cost_usd"].values())
    saved = f"${saves['cost_usd']['unpruned'] - saves['cost_usd']['pruned']:.2f}"
    assert f"{saves['fires']} fires came to a saving of {saved}" in text(page, "#cost-sentence")
    assert f"({1 - sum(pruned) / sum(unpruned):.1%})" in text(page, "#context-sentence")

    page.get_by_role("link", name="short.json").click()
    assert len(series(page, "#context")[0]) == 3
    assert page.locator("#cost .ytitle").text_content() == "Uncached-token equivalents (estimated)"
    assert text(page, "#cost-sentence").startswith("No call fired")
    assert page.locator("#tools code").all_text_contents() == ["Read", "grep"]
    protected = wording.tokens(replayed["prompt_parts"]["results_protected"])
    assert f"Results in the protected tokens {protected} (" in text(page, "#parts")
    assert "modelled, against the calls as they were recorded" in text(page, "h1")
    assert "task success" in text(page, "#notes")
    assert "A fire is a call at which" in text(page, "#notes")
    assert "0001 words" not in PAGE.read_text(encoding="utf-8")


def test_the_page_names_what_lost_missed_went_uncalled_and_was_left_out(show):
    unused = [MCP_TOOL.format(number) for number in range(15)]
    tools = [{"type": "function", "function": {"name": name}} for name in unused]
    chat = {"tools": tools, "messages": [*chat_run(26), {"role": "assistant", "content": "Done."}]}
    for number, reply in enumerate(chat["messages"][1:-1:2]):
        reply["tool_calls"][0]["function"]["name"] += str(number)
    Path("broken.json").write_text("{")
    page, replayed = show(
        loser("dear"), saver("uncached", 40), save(Path("chat.json"), [chat]), "broken.json", exit_code=1
    )

    assert "The figures leave out all or part of 1 file" in text(page, "h1")
    expect(page.locator("#problems")).to_be_in_viewport()
    why = f"{LOSSES['active'].means} Its last fire came at call 6 of 6."
    assert text(page, "#worst") == f"The worst is dear.jsonl · main. {why}"
    page.get_by_role("link", name="dear.jsonl").click()
    assert why in text(page, "#cost-sentence")
    missed = replayed["cache_misses"]["not_cached"]
    assert f"{CACHE_MISSES['not_cached'].do} {missed['calls']} calls · " in text(page, "#misses")
    assert f"{wording.dollars(missed['cost_usd'])} · {missed['share_of_cost']:.0%}" in text(page, "#misses")
    assert "These are the 20 heaviest of 27 tools" in text(page, "#by-tool")
    assert re.search(r"est\. -\d+\.\d%", text(page, "#conversations"))
    page.get_by_role("button", name="Copy the names of the tools").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert sorted(clipboard(page).split("\n")) == sorted(unused)


def test_the_tooltip_says_fire_only_on_the_calls_that_fired(show, threshold):
    page, _ = show(saved_run("run", 60))
    fires = fires_in(60)
    for call in (1, 5, 6, 7, 8, 31, 32, 59, 60):
        page.mouse.move(*place_of_call(page, call))
        said = re.findall(r"Fire.*", tooltip(page, call))
        assert said == ([f"Fire: cleared {fires[call]:,} tokens"] if call in fires else [])


def test_a_thinned_chart_marks_fires_at_their_own_calls_and_says_what_it_leaves_out(
    show, monkeypatch, threshold
):
    monkeypatch.setattr(timeline, "MAX_STRETCHES", 4)
    page, _ = show(saved_run("run", 18))
    calls, _, marked = page.locator("#context").evaluate("chart => chart.data.map(trace => trace.x)")
    assert list(fires_in(18)) == [6, 8, 10, 12, 14, 16, 18]
    assert (calls, marked) == ([5, 6, 10, 12, 15, 16, 18], [6, 10, 12, 16, 18])
    assert "show 7 of the 18 calls, and 5 of the fires" in text(page, "#context-sentence")


def test_the_losers_are_counted_come_first_and_are_charted_however_small(show, monkeypatch):
    monkeypatch.setattr(report, "LARGEST_CHARTED", 1)
    monkeypatch.setattr(report, "LOSERS_CHARTED", 1)
    runs = [loser("dear"), loser("house", model=UNPRICED_MODEL), loser("cheap", model="claude-haiku-4-5")]
    runs += [saver(f"saves{calls}", calls) for calls in (7, 12, 8, 9, 10, 11)]
    page, _ = show(*runs)
    assert text(page, "header #losers").startswith("3 of 9 conversations would have cost more")
    by_dollars = ["dear", "cheap", "house", *(f"saves{calls}" for calls in range(7, 13))]
    assert names(page) == by_dollars
    assert re.findall(r"(\w+)\.jsonl", text(page, "#conversation")) == ["dear", "house", "saves12"]
    assert "dear.jsonl" in page.locator("#conversation option:checked").text_content()

    page.get_by_role("button", name="Dollars").click()
    assert names(page) == by_dollars[::-1]
    page.get_by_role("button", name="Calls").click()
    assert names(page)[:6] == by_dollars[:2:-1]
    expect(page.locator("[aria-sort=descending]")).to_have_text("Calls")


def test_with_no_usage_or_price_the_headline_is_an_estimate_with_its_rates(show):
    page, replayed = show(save(Path("run.json"), [chat_run()]))
    (rates,) = replayed["assumed_cache_rates"]
    headline = text(page, "h1")
    assert headline.startswith("Estimate:")
    assert f"read costs {rates['read']:g} times the input price and a write {rates['write']:g}" in headline
    assert "list prices" not in text(page, "main")
    assert text(page, "#cost-sentence").startswith("Estimate:")


def test_the_cost_chart_and_its_sentence_agree_when_some_calls_have_no_price(show):
    records = claude_run(12)
    records[-2]["message"]["model"] = UNPRICED_MODEL
    page, replayed = show(save(Path("run.jsonl"), records))
    unpruned, pruned = (line[-1] for line in series(page, "#cost")[:2])
    assert pruned / unpruned == pytest.approx(replayed["total"]["cost_ratio_of_all_calls"], abs=1e-4)
    assert re.fullmatch(
        rf"Estimate: .*{pruned / unpruned - 1:.1%}\)\. Fires rewrite .* of 12\.", text(page, "#cost-sentence")
    )


def test_runs_of_one_name_are_told_apart_and_back_returns_to_where_the_reader_was(show, browser):
    for calls in (1, 7, 8, 12):
        Path(f"runs/task-{calls:02}/agent").mkdir(parents=True)
        saver(f"task{calls}", calls).rename(f"runs/task-{calls:02}/agent/trajectory.jsonl")
    address = show("runs")[0].url
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(address)

        def assert_charted(calls):
            expect(page.locator("#charted")).to_contain_text(f"task-{calls:02}")
            assert f"task-{calls:02}/agent/" in page.locator("option:checked").text_content()
            assert len(series(page, "#context")[0]) == calls

        assert re.search(r"task-01/agent/trajectory.jsonl · main · 1 call\b", text(page, "#conversation"))
        page.locator("#conversation").select_option(
            page.locator("option", has_text="task-07").get_attribute("value")
        )
        page.goto("about:blank")
        page.go_back()
        assert_charted(7)

        link = page.get_by_role("link", name="task-08")
        link.click()
        assert_charted(8)
        expect(link).not_to_be_in_viewport()
        page.go_back()
        expect(link).to_be_in_viewport()
        assert_charted(7)


def test_a_row_of_the_table_is_a_few_lines_at_every_width(show):
    page, _ = show(saved_run("projects/-home-me-src-billing/0199aa7e-5a3c-7d21-9d0e-5a3c7d219d0e", 60))
    try:
        for width in (601, 901, 1024, 1140, 1141, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            assert page.locator("#conversations tbody tr").bounding_box()["height"] < 7 * 21, width
    finally:
        page.set_viewport_size({"width": 1280, "height": 720})


@pytest.mark.usefixtures("phone")
def test_a_tap_near_a_fire_shows_that_fire(show, monkeypatch, threshold):
    monkeypatch.setenv("OTEL_PRUNE_MIN_SAVINGS", "60000")
    page, _ = show(saved_run("run", 60))
    first, second = page.locator("#context").evaluate("chart => chart.data[2].x")
    for tapped, shown in ((first + 2, first), (second - 2, second), (first - 10, first - 10)):
        page.touchscreen.tap(*place_of_call(page, tapped))
        assert ("Fire" in tooltip(page, shown)) == (shown != tapped)


def test_the_lines_to_copy_are_the_best_row_of_the_sweep(show):
    page, replayed = show(saved_run("run", 60, model=BINDING_MODEL), "--sweep")
    page.get_by_role("button", name="Copy the manifest lines").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    lines = tomllib.loads(clipboard(page))["compaction"]
    (trial,) = (each for each in replayed["sweep"] if each["settings"].items() > lines.items())
    assert lines == replayed["recommended"]
    assert f"cost {1 - trial['total']['cost_ratio']:.1%} less than not pruning" in text(page, "#advice")
    assert 'Pruner.from_manifest("agent.toml")' in text(page, "#advice")
    assert "prune_signed_reasoning" not in text(page, "#notes")

    page.locator("summary").click()
    assert page.locator("#sweep .bar").count() == 36
    assert text(page, "#sweep th:has(.tag:text('best'))") == (
        "{prune_policy}, protect {prune_protected_tokens:,}, min savings {prune_min_savings:,} best"
    ).format(**lines)


def test_the_advice_does_not_deny_the_bars_that_save(show):
    page, _ = show(saver("run", 5), "--sweep")
    page.locator("summary").click()
    saving = text(page, "#sweep .key.saving >> nth=0").removeprefix("-")
    assert f"costs {saving} less than not pruning" in text(page, "#advice")
    assert "does not pay" not in text(page, "main")
    assert page.locator("#manifest").count() == 0


def test_every_setting_is_shown_with_its_origin_and_long_tool_names_are_whole(show, monkeypatch):
    monkeypatch.setenv("OTEL_PRUNE_STORE", "redis://user:hunter2@127.0.0.1:1/0")
    Path("agent.toml").write_text('[compaction]\nprune_keep_tools = ["memory_*"]\n')
    tools = [MCP_TOOL.format(kind) for kind in ("title", "label")]
    page, _ = show(*(saved_run(tool[-25:], 3, tool=tool) for tool in tools), "--manifest", "agent.toml")
    shown = text(page, "#settings")
    assert [name for name in PruneConfig.model_fields if f"prune_{name}" not in shown] == []
    assert 'prune_keep_tools ["memory_*"] agent.toml' in shown
    assert "hunter2" not in PAGE.read_text(encoding="utf-8")

    assert page.locator("#tools code").all_inner_texts() == tools
    page.get_by_role("button", name=f"Copy {tools[0]}").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert clipboard(page) == tools[0]
    page.evaluate("navigator.clipboard.writeText = undefined")  # as when it is served over plain HTTP
    page.get_by_role("button", name=f"Copy {tools[1]}").click()
    assert clipboard(page) == tools[1]


@pytest.mark.usefixtures("phone")
def test_on_a_phone_a_swipe_over_a_chart_scrolls_and_names_stay_beside_their_costs(show):
    run = saved_run("0199aa7e-5a3c-7d21-9d0e-" * 4, 12, tool=MCP_TOOL)
    page, _ = show(run, loser("short"), "--sweep")
    page.locator("summary").tap()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("#charted")).to_have_text(re.compile(r"\.jsonl · main$"))  # the picker cuts it off
    for row in page.locator("#conversations tbody tr").all():
        row.scroll_into_view_if_needed()
        for part in ("a", "[data-label=Change]", "[data-label='Input cost']"):
            expect(row.locator(part)).to_be_in_viewport(ratio=0.99)

    page.touchscreen.tap(*place_of_call(page, 6))
    assert "Fire" in tooltip(page, 6)

    finger = page.context.new_cdp_session(page)
    for chart in ("#context", "#cost"):
        page.locator(chart).evaluate("chart => chart.scrollIntoView({block: 'center'})")
        before, box = page.evaluate("scrollY"), page.locator(f"{chart} .nsewdrag").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] - 20
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
            finger.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - 25 * step}]}
            )
        page.wait_for_function("before => scrollY > before + 100", arg=before, timeout=10_000)
        finger.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})


def test_the_keyboard_reaches_and_works_everything(show):
    Path("broken.json").write_text("{")
    page, _ = show(loser("first"), saver("second"), "broken.json", "--sweep", exit_code=1)
    press = page.keyboard.press

    def tab_to(selector):
        for _ in range(40):
            press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}")

    controls = "a, button, select, summary, .chart, #problems ul"
    for number in range(page.locator(controls).count()):
        press("Tab")
        assert page.evaluate(
            """([controls, number]) => document.querySelectorAll(controls)[number] === document.activeElement
                && getComputedStyle(document.activeElement).outlineStyle !== "none"
            """,
            [controls, number],
        )

    press("Enter")  # on the last row's link
    expect(page.locator("#conversation")).to_be_focused()
    assert len(series(page, "#context")[0]) == 12
    for chart in ("#context", "#cost"):
        press("Tab")
        for key, call in (("ArrowRight", 2), ("PageDown", 6), ("ArrowLeft", 5), ("End", 12), ("PageUp", 10)):
            press(key)
            assert ("Fire" in tooltip(page, call, chart)) == (call >= 6)
        assert page.locator(chart).get_attribute("aria-valuetext").startswith("Call 10: ")

    tab_to("[aria-sort] button")
    press("Space")
    assert names(page) == ["second", "first"]
    page.locator("header a").first.focus()
    tab_to("[data-copy=manifest]")
    press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied")
    tab_to("summary")
    press("Enter")
    expect(page.locator("#sweep")).to_be_visible()
    tab_to("select")
    press("ArrowUp")
    assert len(series(page, "#context")[0]) == 6


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such file name")
def test_names_from_a_transcript_stay_text(show, monkeypatch):
    tools = [
        "</script><script>hit=1</script>",
        '<a href="x">y</a><br>&amp;%{x}',
        "$x$ {{7*7}} <!--",
        "__proto__",
    ]
    model, file = "<img src=x onerror=hit=1>", '"><svg onload=hit=1>'
    monkeypatch.setenv("OTEL_PRUNE_KEEP_TOOLS", model)
    for number, tool in enumerate([*tools, "\ud800\x1b"]):
        saved_run(f"runs/{file}/{file}{number}", 3, tool=tool, model=model)
    Path(f"runs/{file}.json").write_text("{")
    page, _ = show("runs", exit_code=1)

    assert sorted(page.locator("#tools code").all_text_contents()) == sorted([*tools, r"\ud800\x1b"])
    for place in ("#conversations", "#conversation", "#charted", "#problems"):
        assert file in text(page, place)
    for place in ("#conversations", "#settings"):
        assert model in text(page, place)
    assert page.locator("img, #tools a, [onload]").count() == 0
    assert page.evaluate("typeof hit") == "undefined"


@pytest.mark.parametrize("path", ["missing/report.html", ".", "run.jsonl"])
def test_a_page_path_that_cannot_be_used_is_refused_before_the_work(replay: Replay, path: str) -> None:
    run = save(Path("run.jsonl"), claude_run(2))
    before = run.read_bytes()
    result = replay(run, "--html", path)
    assert (result.exit_code, result.stdout, run.read_bytes()) == (2, "", before)
    assert "--html" in result.stderr


def test_a_write_that_fails_is_a_message(replay: Replay) -> None:
    result = replay(save(Path("run.jsonl"), claude_run(2)), "--html", "x" * 300)
    assert result.exit_code == 1
    assert "error: cannot write" in result.stderr


def test_only_the_page_needs_the_html_extra(replay: Replay, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "jinja2", None)
    run = save(Path("run.jsonl"), claude_run(2))
    assert replay(run).exit_code == 0
    with pytest.raises(MissingExtraError, match=re.escape(install_command("html"))):
        replay(run, "--html", PAGE)
