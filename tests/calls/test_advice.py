"""What the log says, once, when pruning is not working."""

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.base.advice import LOSSES
from otel_prune.testing import Reply, ScriptedProvider, filler
from tests.billing.test_baseline import Outcomes
from tests.histories import say
from tests.loops import chat_loop, reads_for_ever


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"protected_tokens": 30_000, "min_savings": 400}, []),
        ({"protected_tokens": 30_000, "min_savings": 400, "policy": "threshold"}, [LOSSES["active"].do]),
        ({"protected_tokens": 30_000, "min_savings": 400, "policy": "payback"}, []),
        ({"protected_tokens": 30_000, "min_savings": 400, "mode": "shadow"}, []),
        ({}, []),
    ],
)
def test_a_sustained_loss_is_told_with_the_setting_to_change(caplog, settings, advice):
    client = Pruner(PruneConfig(**settings)).attach(ScriptedProvider(reads_for_ever).openai())
    for book in ("Emma", "Kim"):  # each task ends before its first fire has paid
        chat_loop(client, opening=f"Read {book}.", tokens=1000).run(45)
    assert len(caplog.messages) == len(advice)
    for line, setting in zip(caplog.messages, advice, strict=True):
        assert "raised input cost" in line and setting in line


def test_a_loss_by_refetches_is_told_with_their_own_cure(caplog):
    # After its tenth page the model wants each old one back.
    provider = ScriptedProvider(lambda turn: Reply(calls=[("read", {"page": turn % 10})]))
    client, history = (
        Pruner(PruneConfig(policy="threshold")).attach(provider.openai()),
        [say("user", "Read.")],
    )
    for turn in range(80):
        reply = client.chat.completions.create(model="gpt-5.6-sol", messages=history).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": filler(3000, turn % 10)}
        history += [reply, result]
    assert [LOSSES["refetches"].do in line for line in caplog.messages] == [True]


def test_a_loss_that_is_being_earned_back_is_not_told(caplog):
    outcomes = Outcomes()
    client = Pruner(observers=[outcomes]).attach(ScriptedProvider(reads_for_ever).openai())
    chat_loop(client, model="gpt-6.1-sol", tokens=700).run(70)
    assert (outcomes.saving > 0, caplog.messages) == (True, [])


def test_an_unknown_message_form_is_told_once(caplog):
    session = Pruner().session()
    for _ in range(3):
        assert (
            session.prepare([{"speaker": "human", "says": "secret"}]).evaluation.reason
            == "unsupported_request"
        )
    assert ["a form that we do not know" in line and "secret" not in line for line in caplog.messages] == [
        True
    ]


def test_an_unknown_usage_shape_is_told_once(caplog):
    session = Pruner().session()
    for _ in range(3):
        session.prepare([say("user", "Hi")]).record({"billed_units": {"in": 12}})
    assert ["a shape that we do not know" in line for line in caplog.messages] == [True]
