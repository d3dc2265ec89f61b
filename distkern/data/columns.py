"""Finds columns by name or position."""

from collections.abc import Sequence

import numpy as np


def find_name(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of exactly this name or, failing that, of this name in another letter case."""
    exact = [i for i, name in enumerate(names) if name == wanted]
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == wanted.strip().casefold()]


def positions(wanted: Sequence[str | int], names: Sequence[str] | None, width: int, where: str) -> list[int]:
    """The position of each wanted column. Digits that are no column's name count as a position, from 0."""
    found, absent = [], []
    for column in [wanted] if isinstance(wanted, str) else wanted:
        matches = find_name(column, names or ()) if isinstance(column, str) else []
        if not matches and (isinstance(column, int | np.integer) or column.isdecimal()) and 0 <= int(column) < width:
            matches = [int(column)]
        if len(matches) > 1:
            raise ValueError(f"{where} has {len(matches)} columns named {column!r}. Rename them, or give positions.")
        found += matches
        absent += [] if matches else [column]
    if absent:
        has = list(names) if names else f"{width} columns without names, numbered from 0"
        raise ValueError(f"{where} lacks the columns {absent}; it has {has}.")
    return found
