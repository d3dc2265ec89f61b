"""Samples of the rows on which sums with ω are estimated."""

from dataclasses import dataclass

import numpy as np

from distkern.arrays import Array
from distkern.engine import Draw, draw_by_weight, sample_indices, take
from distkern.spectral.operator import Operator


@dataclass(frozen=True, eq=False)
class Sample:
    """Points, and weights with which sums over them estimate sums with ω over all rows."""

    points: Array
    weights: Array
    whole: bool  # whether no row that has weight is left out

    @classmethod
    def of(cls, draw: Draw, operator: Operator, size: int) -> "Sample":
        indices, weights = draw.first(size)
        return cls(take(operator.measure.points, indices), weights, len(indices) == len(draw.indices))

    @classmethod
    def by_weight(cls, operator: Operator, size: int, seed: int) -> "Sample":
        """Up to `size` rows, drawn in proportion to ω."""
        measure = operator.measure
        if measure.weights is not None:
            return cls.of(draw_by_weight(measure.weights, size, (seed, 2), measure.weight), operator, size)
        indices = sample_indices(operator.rows, size, np.random.default_rng([seed, 2]))
        return cls(take(measure.points, indices), np.full(len(indices), 1 / len(indices)), size >= operator.rows)
