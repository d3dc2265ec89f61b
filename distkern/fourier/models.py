"""A fitted regression, and its stored form. Tasks and `distkern.load` find these without scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Saveable
from distkern.engine import Block
from distkern.fourier.bases import Basis
from distkern.fourier.link import Link


@dataclass(frozen=True, eq=False)
class Series(Saveable, kind="fourier.series"):
    """Σ coefficients · terms, in the units of the targets, with what is reported about it."""

    family: str
    basis: Basis
    terms: Array  # (s, attributes)
    coefficients: Array  # (s, outputs)
    bounds: Array  # the least and the greatest value of each output
    link: Link | None  # for a classifier
    alpha: float
    error: float  # on the held-out rows
    groups: Array  # (g, attributes): each set of attributes that some terms share, the most important first
    shares: Array  # (g,): of the variance

    def predict(self, finish: Callable[[Array], Array], block: Block) -> Array:
        """`finish` of the values, or for a classifier of the log-probabilities."""
        values = np.clip(self.basis.values(self.terms, self.coefficients, to_host(block.arrays[0])), *self.bounds)
        return finish(values if self.link is None else self.link(values))


@dataclass(frozen=True, eq=False)
class SavedEstimator(Saveable, kind="fourier.estimator"):
    parameters: dict[str, Any]
    schema: dict[str, Any]
    series: Series
    flat: bool  # whether y was given as (n,)
    classes: tuple[str, Any] | None  # their type, and the labels

    @classmethod
    def from_saved(cls, fields: dict[str, Any]) -> Any:
        from distkern.fourier.estimators import SparseFourierClassifier, SparseFourierRegressor
        from distkern.fourier.tables import Schema

        saved, periods = cls(**fields), fields["parameters"]["periods"]
        estimator = SparseFourierRegressor if saved.classes is None else SparseFourierClassifier
        classes = saved.classes and np.array(saved.classes[1], saved.classes[0])
        parameters: dict[str, Any] = saved.parameters | {"periods": None if periods is None else dict(periods)}
        return estimator(**parameters)._adopt(Schema(**saved.schema), saved.series, saved.flat, classes)
