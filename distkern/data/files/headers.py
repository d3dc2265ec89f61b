"""Finds the table within the first rows of a text file: its names, its first row of data and its decimal mark.

Nothing that could be a row of data is skipped. What would be a guess is refused, naming the option that settles it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import filterfalse, islice, pairwise

from distkern.data.files.numerals import is_blank, is_numeral, marks_for

Rows = list[list[str]]
_UNIT = re.compile(r"[(\[].*[)\]]|-|")

# So many cells decide whether a column holds numbers, and which decimal mark a file has.
_VOTES = 200


@dataclass(frozen=True)
class Heading:
    names: tuple[str, ...] | None
    skipped: int  # the non-empty rows before the data


def numeric_columns(rows: Rows) -> list[int]:
    """The columns in which at least half of what is written was meant as a number. An empty column is among them."""
    written = [list(islice(filterfalse(is_blank, column), _VOTES)) for column in zip(*rows, strict=True)]
    return [i for i, cells in enumerate(written) if 2 * sum(map(is_numeral, cells)) >= len(cells)]


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _names(row: list[str]) -> tuple[str, ...]:
    return (row[0].removeprefix("#").strip() or row[0], *row[1:])


def _counts_upwards(row: list[str], numeric: list[int]) -> bool:
    cells = [row[i] for i in numeric if row[i]]
    return (
        len(cells) > 1
        and all(map(str.isdecimal, cells))
        and cells == [str(int(cells[0]) + i) for i in range(len(cells))]
    )


def find_heading(rows: Rows, where: str, header: int | None) -> Heading:
    """`rows` are the first that are not empty, trimmed and of one length."""
    if header is not None:
        if header > len(rows):
            raise ValueError(f"{where} has no row {header} for a header.")
        return Heading(_names(rows[header - 1]) if header else None, header)
    if rows[0][0] == "#" and not any(row[-1] for row in rows[1:]):  # NumPy's "# a b"
        return Heading(tuple(rows[0][1:]), 1)
    body = rows[len(rows) // 2 :]
    used = [i for i in range(len(rows[0])) if any(row[i] for row in body)]
    numeric = [i for i in numeric_columns(body) if i in used and any(is_numeral(row[i]) for row in body)]
    if not numeric:
        at = next(at for at, row in enumerate(rows) if all(row[i] for i in used[1:]) or at == len(rows) - 1)
        return Heading(_names(rows[at]), at + 1)

    first = next((at for at, row in enumerate(rows) if all(is_numeral(row[i]) for i in numeric)), len(rows) // 2)
    named = [at for at, row in enumerate(rows[: max(first, 1)]) if _could_name(row, numeric)]
    # A header that is shorter than some rows is still the header, and those rows are at fault.
    named = (
        named
        or [
            at
            for at, (row, below) in enumerate(pairwise(rows[: first + 2]))
            if 1 < _filled(row) == _filled(below) and _could_name(row, [i for i in numeric if below[i]])
        ][:1]
    )
    if named:
        return _chosen(rows, named, numeric, used, where)
    # pandas writes the positions of unnamed columns as a header.
    top = next((at for at, row in enumerate(rows) if not _is_title(row, numeric)), 0)
    if _counts_upwards(rows[top], numeric):
        if not rows[top][0] and all(row[0] for row in rows[top + 1 :]) and len(rows) > top + 1:
            return Heading(_names(rows[top]), top + 1)
        below = [row[i] for row in rows[top + 1 :] for i in numeric if rows[top][i]]
        fractions = len(below) > 3 and not any(cell.lstrip("-").isdecimal() for cell in below)
        # Above whole numbers, positions or years are unlikely as data, unless the next row counts upwards too.
        cells = [rows[top][i] for i in numeric if rows[top][i]]
        alone = not any(_counts_upwards(row, numeric) for row in rows[top + 1 : top + 2])
        if fractions or (below and alone and len(cells) > 2 and (cells[0] == "0" or 1900 <= int(cells[0]) <= 2100)):
            raise ValueError(
                f"The row {rows[top]} of {where} could be names or data. "
                f"Pass header={top + 1} (--header {top + 1}) for names, or header=0 for data."
            )
    return Heading(None, top)


def _is_title(row: list[str], numeric: list[int]) -> bool:
    """Whether it has words where a number belongs, no number at all, and fewer cells than a row of data."""
    words = numeric[0] == 0 and not is_blank(row[0]) and not any(map(is_numeral, row)) and not row[numeric[-1]]
    return words or row[0].startswith("# ")


def _could_name(row: list[str], numeric: list[int]) -> bool:
    """Whether it has words above all the numbers. The first column, if it is an index, may have no name."""
    cells = [row[i] for i in numeric if i or row[i]]
    worded = all(cell and not marks_for(cell) and not re.fullmatch(r"\W*[\d.,]+\W*|#.*[!?]", cell) for cell in cells)
    return worded and not all(map(is_blank, cells))


def _chosen(rows: Rows, named: list[int], numeric: list[int], used: list[int], where: str) -> Heading:
    fullest = max(_filled(rows[at]) for at in named)
    full = [at for at in named if _filled(rows[at]) == fullest and not all(map(_UNIT.fullmatch, rows[at]))] or named
    # With a single column of numbers, a word in it may be a bad cell below the header.
    if len(full) > 1 and len(numeric) == 1 and (len(used) > 1 or re.search(r"^\d|\d[.,]\d", rows[full[-1]][used[0]])):
        raise ValueError(
            f"The names of {where} could be {rows[full[0]]} or {rows[full[-1]]}. "
            f"Pass header={full[0] + 1} or header={full[-1] + 1} (--header)."
        )
    at = full[-1]
    units = at + 1 < len(rows) and all(map(_UNIT.fullmatch, rows[at + 1])) and not any(map(is_numeral, rows[at + 1]))
    if units and "-" in rows[at + 1] and all(map(is_blank, rows[at + 1])):
        raise ValueError(
            f"The row {rows[at + 1]} below the names of {where} could be units or a row of blanks. "
            f"Delete it if it is units, or pass header={at + 1} (--header {at + 1}) to keep it."
        )
    return Heading(_names(rows[at]), at + 1 + units)


def find_decimal_mark(cells: list[str], delimiter: str, where: str) -> str:
    """The mark that the cells prove, else the one that goes with the delimiter."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    proofs = Counter(islice((marks[0] for marks in map(marks_for, marked) if len(marks) == 1), _VOTES))
    if proofs:
        return proofs.most_common(1)[0][0]
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    for cell in marked:
        if other in cell and marks_for(cell):
            raise ValueError(
                f"In {where}, {cell!r} could be a fraction or thousands. "
                'Pass decimal="." or decimal="," (--decimal) to name the decimal mark.'
            )
    return usual
