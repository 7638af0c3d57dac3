"""Tables as lines of text, and numbers in few characters. A cell is never read as markup."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from otel_prune.tools.terminal import plain

Cell = str | tuple[str, str]  # its text, and perhaps a style
ABSENT = "-"
_NARROWEST_NAME = 8
_MOST_DECIMALS = 9


def table(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], width: int, *, names: Sequence[int] = (0,)
) -> list[Text]:
    """The headings' lines, then one for each row.

    A heading starts with `<` to align its column left, and may hold a line break. To fit the width, the gaps
    shrink first, and then the columns in `names`.
    """
    words = [heading.removeprefix("<").split("\n")[::-1] for heading in headings]
    heads = [[(word, "bold") for word in line] for line in zip_longest(*words, fillvalue="")][::-1]
    lines = [[_styled(cell) for cell in line] for line in (*heads, *rows)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= width else 1
    for _ in range(sum(widths) + gap * (len(widths) - 1) - width):
        if names and widths[widest := max(names, key=widths.__getitem__)] > _NARROWEST_NAME:
            widths[widest] -= 1

    texts = []
    for line in lines:
        cells = zip(line, widths, headings, strict=True)
        text = Text(" " * gap).join(
            Text(_fitted(cell, size, heading.startswith("<")), style)
            for (cell, style), size, heading in cells
        )
        text.rstrip()
        texts.append(text)
    return texts


def wrapped(paragraphs: Sequence[str], width: int, style: str = "") -> list[Text]:
    return [line for each in paragraphs for line in Text(plain(each), style).wrap(Console(), width)]


def short(number: float | None) -> str:
    """Such as 950, 8.2k, 412k or 1.3M."""
    if number is None:
        return ABSENT
    for suffix in ("", "k", "M", "G"):
        if abs(number) < 999.5:
            return f"{number:z.{1 if suffix and abs(number) < 9.95 else 0}f}{suffix}"
        number /= 1000
    return f"{number:.3g}T"


def percent(share: float | None) -> str:
    if share is None:
        return ABSENT
    return f"{share:z.1%}" if 0 < abs(share) < 0.01 else f"{share:z.0%}"


def dollars(amount: float, decimals: int = 2) -> str:
    size = f"{abs(amount):.{decimals}f}" if abs(amount) < 1000 else short(abs(amount))
    return f"{'-' if amount < 0 else ''}${size}"


def costs(amounts: Sequence[float], *, is_priced: bool) -> list[str]:
    """Dollars to the same decimals, or token units."""
    if not is_priced:
        return [f"{short(amount)} units" for amount in amounts]
    decimals = decimals_for([round(amount, 9) for amount in amounts], 2)
    return [dollars(amount, decimals) for amount in amounts]


def decimals_for(numbers: Iterable[float], fewest: int) -> int:
    """`fewest`, or enough to give two digits to each number that would otherwise have none."""
    sizes = (abs(float(f"{number:.1e}")) for number in numbers)
    tiny = (size for size in sizes if 0 < size < 10**-fewest)
    return min(max((1 - math.floor(math.log10(size)) for size in tiny), default=fewest), _MOST_DECIMALS)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def _styled(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return plain(text), style


def _fitted(text: str, size: int, is_left: bool) -> str:
    if cell_len(text) > size:
        # Names often differ only at one end, so both are kept.
        end = (size - 2) // 2
        return f"{set_cell_size(text, size - 2 - end)}..{set_cell_size(text[::-1], end)[::-1]}"
    padding = " " * (size - cell_len(text))
    return text + padding if is_left else padding + text
