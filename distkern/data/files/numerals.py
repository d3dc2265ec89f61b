"""Numbers as people write them, with a decimal point or a decimal comma and grouped thousands."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# How programs write a missing value.
BLANKS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "?", "-", ".", "\\n")
_SPACES = "' \u00a0\u202f’"
_MINUS = "\u2212"


def _pattern(mark: str, group: str) -> str:
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+)"
    return f"^[+{_MINUS}-]?(({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][+-]?[0-9]+)?|(?i:inf|infinity))$"


PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_COMPILED = {mark: re.compile(pattern) for mark, pattern in PATTERNS.items()}
# Such as $5, 5 %, (3.1), 5 kg, <0.1 and #DIV/0!: meant as a number, though not one.
_NEARLY = re.compile(rf"(?!\d\d?\.\d\d?\.\d)[^\w#]*\d[\d.,{_SPACES}]*[^\d]{{0,4}}|[A-Z]{{3}} [\d.,-]+|#[A-Z/0]+[!?]")


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def marks_for(cell: str) -> list[str]:
    """The decimal marks under which this is a number."""
    return [mark for mark, pattern in _COMPILED.items() if pattern.match(cell)]


def is_numeral(cell: str) -> bool:
    """Whether this was meant as a number."""
    return bool(marks_for(cell) or _NEARLY.fullmatch(cell))


def without_blanks(cells: Any) -> Any:
    """Arrow strings trimmed, and null where they are blank."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(BLANKS)), None, cells)


def parse(cells: Any, mark: str) -> tuple[Any, Any]:
    """Arrow strings as float64, with null for a blank or for text; and where the text is, or None if nowhere."""
    try:
        if mark == ".":
            return cells.cast(pa.float64()), None
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return pc.replace_substring(cells, ",", ".").cast(pa.float64()), None
    except pa.ArrowInvalid:
        pass
    cells = without_blanks(cells)
    valid = pc.match_substring_regex(cells, PATTERNS[mark])
    plain = pc.replace_substring_regex(pc.if_else(valid, cells, None), f"[{',' if mark == '.' else '.'}{_SPACES}]", "")
    values = pc.replace_substring(pc.replace_substring(plain, ",", "."), _MINUS, "-").cast(pa.float64())
    text = pc.invert(valid.fill_null(True))
    return values, text if pc.any(text).as_py() else None
