"""A picture of a density in one or two dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distkern.density.estimator import KernelDensity

# By default the picture reaches this many bandwidths past the points.
_MARGIN = 3.0
# The filled contours of a log-density span this many nats below its peak.
_LOG_RANGE = 12.0


def plot_density(
    density: KernelDensity,
    ax: Any = None,
    *,
    limits: Sequence[Sequence[float]] | None = None,
    resolution: int = 256,
    log: bool = False,
    **style: Any,
) -> Any:
    """Draws a fitted density as a curve or as filled contours, and returns the matplotlib axes.

    Parameters
    ----------
    density
        Fitted to one or two columns. To see two columns of a wider table, fit to those two.
    ax
        Where to draw. By default, a new figure.
    limits
        (low, high) for each column. By default, the range of the points and 3 bandwidths more.
    resolution
        Grid points along each axis.
    log
        Whether to draw the log-density, which shows the tails.
    **style
        For matplotlib's `plot` or `contourf`.
    """
    points = density._fitted_rows()
    if points.dimension > 2:
        raise ValueError(f"A plot needs 1 or 2 columns, but this density has {points.dimension}. Fit one to fewer.")
    if limits is None:
        moments, margin = density._density.sample.moments, _MARGIN * np.asarray(density.kernel_.lengths)
        limits = np.column_stack([moments.low - margin, moments.high + margin]).tolist()
    if np.size(limits) != 2 * points.dimension:
        raise ValueError(f"limits must be one (low, high) for each of {points.dimension} columns; got {limits!r}.")
    mesh = np.meshgrid(*(np.linspace(low, high, resolution) for low, high in np.reshape(limits, (-1, 2))))
    scores = density.score_samples(np.column_stack([axis.ravel() for axis in mesh])).reshape(mesh[0].shape)
    values, label = (scores, "log-density") if log else (np.exp(scores), "density")
    names = [*(points.columns or [f"column {column}" for column in range(points.dimension)]), label]
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(layout="constrained")
    if points.dimension == 1:
        ax.plot(mesh[0], values, **style)
    else:
        if log and np.isfinite(peak := scores.max()):
            values = np.maximum(scores, peak - _LOG_RANGE)
        ax.figure.colorbar(ax.contourf(*mesh, values, **{"levels": 12, **style}), ax=ax, label=label)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
