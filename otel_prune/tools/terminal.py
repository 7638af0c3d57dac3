"""Showing users' text in a terminal."""


def plain(text: object) -> str:
    """The text with every character that a terminal would act on, or could not encode, spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
