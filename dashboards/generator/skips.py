"""Why calls were skipped: which reasons are normal, and what to do about the others."""

from dashboards.generator.promql import Figures, labelled
from otel_prune.base import advice

FIRST_CALL = "first call"  # a `no_candidates` without a boundary

NORMAL = {
    FIRST_CALL: "Normal at a conversation's start and after a compaction. If it is most calls, see Overview.",
    "no_candidates": "Normal in short conversations and after a fire.",
    "below_min_savings": "Normal between fires: savings build up until they reach min_savings.",
    "below_payback": "Normal: the next fire waits until it is worth its cache rewrite.",
}
# Each reason's advice, and the colour to show it in.
ADVICE: dict[str, tuple[str, str]] = {
    **{reason: (text, "text") for reason, text in NORMAL.items()},
    **{str(why): (text, "red" if why == "error" else "orange") for why, text in advice.SKIPS.items()},
}


def totals(of: Figures) -> str:
    """The number of skips by `reason`."""
    first = of.calls('reason="no_candidates"', 'estimate_source="no_data"')
    each = of.split_by("reason")
    bounded = each.calls('reason="no_candidates"', 'estimate_source!="no_data"')
    others = each.calls('decision="skip"', 'reason!="no_candidates"')
    return f"({labelled(first, 'reason', FIRST_CALL)}\nor {bounded}\nor {others}) > 0"


def shares(of: Figures) -> str:
    return f"({totals(of)})\n/ ignoring (reason) group_left () {of.calls()}"
