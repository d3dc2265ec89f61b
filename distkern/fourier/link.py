"""Turns least-squares scores of the classes' indicators into probabilities.

    log p_j = a · log softplus(s_j / t) + b_j - (what makes them sum to 1)

A score estimates a probability but may leave [0, 1]. With a = 1 and small t this only floors it, and with large t it is
a softmax. For two classes it rises with the score, and b sets the threshold. a, t and b are fitted to held-out rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax

from distkern.arrays import Array
from distkern.data import Saveable

# Where t starts, and the weight in rows that draws all parameters to their start, which matters on small tables.
_WIDTH, _PRIOR = 0.05, 2.0
# Below this argument, log softplus(z) is z to within rounding.
_FAR = -30.0


def all_classes(scores: Array) -> Array:
    return np.column_stack([1 - scores[:, 0], scores[:, 0]]) if scores.shape[1] == 1 else scores


def likeliest(labels: Array, logs: Array) -> Array:
    chosen: Array = labels[logs.argmax(axis=1)]
    return chosen


def _log_softplus(z: Array) -> Array:
    return np.where(z < _FAR, z, np.log(np.logaddexp(0, np.maximum(z, _FAR))))


@dataclass(frozen=True, eq=False)
class Link(Saveable, kind="fourier.link"):
    power: float
    width: float
    offsets: Array

    def __call__(self, scores: Array) -> Array:
        """Log-probabilities (n, classes), from scores (n, classes), or (n, 1) for the second of two."""
        logits = self.power * _log_softplus(all_classes(scores) / self.width) + self.offsets
        logs: Array = log_softmax(logits, axis=1)
        return logs

    @classmethod
    def fitted(cls, scores: Array, indicators: Array) -> "Link":
        """Of greatest likelihood."""
        import scipy.optimize

        scores, indicators = all_classes(scores), all_classes(indicators)

        def link(free: Array) -> Link:
            return cls(float(np.exp(free[0])), float(_WIDTH * np.exp(free[1])), free[2:])

        def objective(free: Array) -> tuple[float, Array]:
            trial = link(free)
            z = scores / trial.width
            shape, near = _log_softplus(z), np.maximum(z, _FAR)
            logs = log_softmax(trial.power * shape + trial.offsets, axis=1)
            excess, slope = np.exp(logs) - indicators, expit(near) / np.logaddexp(0, near)
            gradient = [trial.power * np.vdot(excess, shape), -trial.power * np.vdot(excess, slope * z), *excess.sum(0)]
            return _PRIOR * (free @ free) / 2 - np.vdot(indicators, logs), gradient + _PRIOR * free

        start = np.zeros(2 + scores.shape[1])
        bounds = [(-8, 8)] * len(start)
        return link(scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x)
