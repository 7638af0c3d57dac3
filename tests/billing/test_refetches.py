"""What the model fetches again because we cleared it is no part of the unpruned side."""

import pytest

from otel_prune import PruneConfig, Pruner
from otel_prune.testing import ScriptedProvider, filler
from tests.billing.test_baseline import Outcomes
from tests.billing.test_fleets import units
from tests.histories import chat_round, say
from tests.loops import reads_for_ever


def read_pages(create, again):
    """`again(page)` gives the output of a second call for page 0, if one is made after that page."""
    history = [say("user", filler(2000))]
    for page in range(24):
        create(model="gpt-5.6-sol", messages=history)
        if output := again(page):
            history += chat_round(f"again_{page}", output, arguments={"page": 0})
            create(model="gpt-5.6-sol", messages=history)
        history += chat_round(f"call_{page}", filler(3000, page), arguments={"page": page})


@pytest.mark.parametrize("store", ["memory", "none"])
@pytest.mark.parametrize("is_same_answer", [True, False])
def test_only_the_same_answer_again_is_left_out_with_its_call(is_same_answer, store):
    def again(page):
        return page in (8, 16) and filler(3000, 0 if is_same_answer else -page)

    outcomes, (ours, plain) = Outcomes(), (ScriptedProvider(reads_for_ever) for _ in range(2))
    pruner = Pruner(PruneConfig(policy="threshold", store=store), observers=[outcomes])
    read_pages(pruner.attach(ours.openai()).chat.completions.create, again)
    read_pages(plain.openai().chat.completions.create, (lambda page: None) if is_same_answer else again)
    assert sum(each.unpruned_units for each in outcomes) == pytest.approx(units(plain), rel=0.01)
    assert [each.unpruned_units for each in outcomes].count(0) == 2 * is_same_answer
