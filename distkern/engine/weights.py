"""The pass that checks the weights of a measure, and adds them up."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from distkern.checks import refuse_negative
from distkern.data import Points
from distkern.engine.blocks import Block
from distkern.engine.drivers import fold
from distkern.engine.layout import Work


@dataclass(frozen=True)
class Totals:
    heaviest: float
    rest: float  # the sum of the others, kept apart so that it survives a dominant row
    norm: float  # the root of the sum of squares, which unlike that sum neither overflows nor underflows

    @property
    def total(self) -> float:
        return self.heaviest + self.rest

    def __add__(self, other: "Totals") -> "Totals":
        lighter, heaviest = sorted([self.heaviest, other.heaviest])
        return Totals(heaviest, self.rest + other.rest + lighter, math.hypot(self.norm, other.norm))


def _totals(name: str, block: Block) -> Totals:
    weights = block.column(0)
    refuse_negative(name, weights, block.start)
    at = int(weights.argmax())
    heaviest = float(weights[at])
    with np.errstate(over="ignore"):
        rest = float(weights[:at].sum() + weights[at + 1 :].sum())
    return Totals(heaviest, rest, heaviest * math.sqrt(np.square(weights / (heaviest or 1.0)).sum()))


def check_total(weights: Points, total: float) -> None:
    if not total:
        raise ValueError(f"{weights.name} is zero for every row. At least one weight must be positive.")
    if total == math.inf:
        raise ValueError(f"{weights.name} adds up to more than float64 can hold. Rescale the weights.")


def weigh(weights: Points) -> Totals:
    """The totals of one column of weights, or an error unless they are not negative and have a positive sum."""
    totals = fold(partial(_totals, weights.name), [weights], Work("check weights", 4e-9, 32))
    check_total(weights, totals.total)
    return totals
