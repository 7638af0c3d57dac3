"""Saved runs whose outcome is the same under any sound model of a prompt cache."""

from pathlib import Path

from tests.replay.samples import claude_run, save

UNPRICED_MODEL = "house-model"


def saved_run(name, calls, *, cached=True, **options):
    """Its response ids are its own, so that it is not taken for a copy of another file."""
    records = claude_run(calls, **options)
    for message in (record["message"] for record in records if record["type"] == "assistant"):
        message["id"] += f"_{name}"
        if not cached:
            usage = message["usage"]
            usage["input_tokens"] += usage["cache_read_input_tokens"]
            usage["cache_read_input_tokens"] = 0
    return save(Path(f"{name}.jsonl"), records)


def loser(name, **options):
    """Under `threshold` it fires once, at its last call, and pays for a rewrite that nothing earns back."""
    return saved_run(name, 6, **options)


def saver(name, calls=12, **options):
    """It uses no cache, so a fire costs nothing."""
    return saved_run(name, calls, cached=False, **options)


def partly_priced():
    """The priced runs hold most of the tokens and lose. The other saves more than they lose."""
    return [*(loser(f"priced{number}") for number in range(5)), saver("house", model=UNPRICED_MODEL)]
