"""Piecewise polynomials, for profiles that have no elementary form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, module_of
from distkern.kernels.formula import Symbol

# Quintics on pieces of this width reproduce the smooth functions of log r tabulated here to about 1e-12.
_DEGREE = 5
_WIDTH = 1 / 32


@dataclass(frozen=True, eq=False)
class Table:
    """A smooth function on an interval, constant outside it. Takes arrays and `Symbol`s."""

    start: float
    coefficients: Array  # (degree + 1, pieces), the lowest power first, in the position within a piece

    @classmethod
    def fit(cls, function: Callable[[Array], Array], start: float, stop: float) -> "Table":
        nodes = (1 - np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)) / 2
        pieces = np.arange(round((stop - start) / _WIDTH))
        values = function(start + _WIDTH * (nodes[:, None] + pieces))
        coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values - values[0])
        coefficients[0] = values[0]
        return cls(start, coefficients)

    def derivative(self) -> "Table":
        return Table(self.start, np.polynomial.polynomial.polyder(self.coefficients) / _WIDTH)

    def __call__(self, x: Any) -> Any:
        position = np.minimum(np.maximum((x - self.start) * (1 / _WIDTH), 0.0), self.coefficients.shape[1] - 1e-9)
        piece = np.floor(position)
        within = position - piece
        value = _lookup(self.coefficients[-1], piece)
        for row in self.coefficients[-2::-1]:
            value = value * within + _lookup(row, piece)
        return value


def _lookup(row: Array, piece: Any) -> Any:
    if isinstance(piece, Symbol):
        return piece.lookup(row)
    return module_of(piece).asarray(row)[piece.astype(np.intp)]
