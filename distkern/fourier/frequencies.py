"""Frequencies as rows of integers: opening them, and telling which rows are the same."""

from functools import cache
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host

# A frequency times a lattice's generator, both below this, fits 64 bits.
LARGEST_INTEGER = 2**31 - 1


def as_frequencies(values: Any) -> Array:
    """Rows of int64. A flat list is one column."""
    given = to_host(values)
    if given.ndim not in (1, 2):
        raise ValueError(f"frequencies has shape {given.shape}, but must be (terms, dim).")
    if given.dtype.kind not in "iuf" or not (given == np.rint(given)).all():
        raise ValueError("frequencies must be whole numbers.")
    if ((given > LARGEST_INTEGER) | (given < -LARGEST_INTEGER)).any():
        raise ValueError(f"frequencies must be at most {LARGEST_INTEGER} in size.")
    return (given[:, None] if given.ndim == 1 else given).astype(np.int64)


@cache
def _multipliers(count: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=count) * 2 + 1


def row_keys(rows: Array) -> Array:
    """A 64-bit hash of each row, which stands for it: an index into the full grid would overflow."""
    keys: Array = rows @ _multipliers(rows.shape[1])
    return keys


def first_occurrences(rows: Array) -> Array:
    """The positions of the distinct rows, in order."""
    return np.sort(np.unique(row_keys(rows), return_index=True)[1])


def distinct(rows: Array) -> Array:
    return rows[first_occurrences(rows)]


def positions(rows: Array, among: Array) -> Array:
    """Where each row is among distinct others, or -1."""
    _, first, inverse = np.unique(row_keys(np.concatenate([among, rows])), return_index=True, return_inverse=True)
    found = first[inverse[len(among) :]]
    return np.where(found < len(among), found, -1)


def unit_steps(dim: int) -> Array:
    """One step up, and then down, along each axis."""
    units = np.eye(dim, dtype=np.int64)
    return np.concatenate([units, -units])


def _stepped(rows: Array) -> Array:
    """The keys (rows, 2 dim) of the rows after each step."""
    keys: Array = row_keys(rows)[:, None] + row_keys(unit_steps(rows.shape[1]))
    return keys


def company_of(rows: Array, among: Array) -> Array:
    """How many of `among` lie one step from each row."""
    counts: Array = np.isin(_stepped(rows), row_keys(among)).sum(axis=1)
    return counts


def beside(rows: Array, least: int) -> tuple[Array, Array, Array]:
    """The other frequencies that lie one step from at least so many of the rows, and from how many.

    Each is the position of a row and of a step in `unit_steps`, since there can be 2 dim times as many as rows.
    """
    keys, first, counts = np.unique(_stepped(rows), return_index=True, return_counts=True)
    kept = (counts >= least) & ~np.isin(keys, row_keys(rows))
    parents, steps = np.divmod(first[kept], 2 * rows.shape[1])
    return parents, steps, counts[kept]
