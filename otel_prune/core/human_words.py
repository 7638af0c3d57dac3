"""Results that carry a person's words or instructions. The agent cannot get those back by calling again.

They are known by what a tool's name or a result's opening is about. One that may be either is kept.
"""

import re
from functools import lru_cache

from otel_prune.formats.form import Form
from otel_prune.formats.pairing import Pair

_OPENING_CHARACTERS = 160

# The patterns match what `_words` gives: lower-case words with one space between them.
_PEOPLE = (
    *("user", "human", "person", "operator", "owner", "reviewer", "approver", "supervisor", "manager"),
    *("admin", "administrator", "customer", "developer", "requester"),
)
_PERSON = rf"\b(?:{'|'.join(_PEOPLE)})s?"
_SAYING = r"(?:input|answer|repl|respon|feedback|choice|decision|guidance|instruction|permission|review|help)"
_MACHINE = r"(?:database|db|sql|docs?|documents?|code|codebase|repo|search|web|wiki|llm|model|ai|agent)\b"
_ADDRESSING = r"\b(?:question|prompt|consult|contact|hand ?off|talk|interact|wait|await|message|check with)"
_REFUSED = (
    r"\b(?:declin|reject|den(?:y|ie|ial)|refus|disapprov|disallow|veto|cancel|abort|interrupt|dismiss|skipped"
    r"|blocked|stopped"
    r"|(?:not|\w+n t|never) (?:\w+ )?(?:want|approv|allow|authori|confirm|consent|grant|permit))"
)
_SPOKE = r"\b(?:said|says|answered|replied|responded|chose|selected|approved|confirmed|edited|feedback)\b"
_NEAR = r"\w*(?: \w+){0,5} "

_TOOL_TOPICS = {
    "asking": rf"\bask(?! {_MACHINE})|^questions?$|questionnaire|\bhuman(?!i)|\bhitl\b|\belicit|\bescalat"
    rf"|{_PERSON} ?{_SAYING}|{_SAYING}\w* from {_PERSON}|{_ADDRESSING}.*{_PERSON}|{_PERSON} {_ADDRESSING}"
    rf"|\b(?:request|await|wait for|collect|seek|prompt for) ?{_SAYING}|\bget (?:input|feedback)$"
    r"|\bfollow ?up question",
    "clarifying": r"clarif|disambiguat",
    "approving": r"approv|\bconfirm|\bconsent|\bsign ?off|plan ?(?:mode|exit|review)|\b(?:exit|propose) plan",
    "a skill": r"skill(?!s)|^skills|skills$|\bload ?capability",
}
_OPENING_TOPICS = {
    "a person who declined or answered": rf"{_PERSON}\b{_NEAR}(?:{_REFUSED}|{_SPOKE})"
    rf"|(?:{_REFUSED}|{_SPOKE}){_NEAR}(?:by|from) (?:\w+ )?{_PERSON}\b",
    "a call that was refused": rf"\b(?:tool (?:call|use|execution)|approval|confirmation){_NEAR}{_REFUSED}"
    r"|^(?:\w+ ){0,4}(?:declined|rejected|denied|not approved|approved false)\b",
    "a skill": r"^(?:\w+ ){0,5}skill\b",
}
# How programs refuse. These match the text as it is, and are taken out before an opening is read.
_MACHINE_REFUSALS = (
    r"(?:permission|access|connection|login|authentication|token|key|password|certificate|address|card"
    r"|receive hook)[ _]?(?:is |was )?(?:denied|refused|rejected|declined)"
    rf"(?![ _](?:by|from)[ _](?:\w+ )?(?:{'|'.join(_PEOPLE)}))",
    r"(?:denied|refused|rejected|blocked) by (?:the )?(?:server|remote|host|peer|firewall|proxy|gateway)",
    r"(?:denied: requested )?access to the (?:path|resource)\b.*? denied|denied to \S+\.$",
    r"(?:is|are) not (?:authori[sz]ed|allowed|permitted) to|operation not permitted",
    r"! \[(?:remote )?rejected\]",
)
# Each topic's opening has one of these. Looking for them first spares most results the slower search.
_OPENING_CLUES = (*_PEOPLE, "tool", "approv", "confirmation", "declined", "rejected", "denied", "skill")
_TOOL = re.compile("|".join(_TOOL_TOPICS.values()))
_MACHINE_REFUSAL = re.compile("|".join(_MACHINE_REFUSALS), re.IGNORECASE | re.MULTILINE)
_OPENING = re.compile("|".join(_OPENING_TOPICS.values()))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)).lower()


@lru_cache(maxsize=256)
def is_human_tool(name: str) -> bool:
    """Whether a tool's name is about asking, clarifying, approving or a skill."""
    name = name[-_OPENING_CHARACTERS:]
    without_namespace = re.split(r"__|[.:/]", name)[-1]
    return any(_TOOL.search(_words(spelling)) for spelling in (name, without_namespace))


def holds_human_words(form: Form, pair: Pair) -> bool:
    return (
        pair.result.from_person
        or is_human_tool(pair.call.name)
        or "skill.md" in str(pair.call.arguments).lower()
        or _opens_with_human_words(form.text_of(pair.result.content)[:_OPENING_CHARACTERS])
    )


def _opens_with_human_words(opening: str) -> bool:
    lowered = opening.lower()
    for clue in _OPENING_CLUES:
        if clue in lowered:
            return bool(_OPENING.search(_words(_MACHINE_REFUSAL.sub(" error ", opening))))
    return False
