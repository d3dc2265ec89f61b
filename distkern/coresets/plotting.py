"""The picture of a coreset."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distkern.arrays import to_host

if TYPE_CHECKING:
    from distkern.coresets.result import Coreset


def _position(column: int | str, names: tuple[str, ...]) -> int:
    if column in names:
        return names.index(column)
    if isinstance(column, str) or not 0 <= column < len(names):
        raise ValueError(f"There is no column {column!r}. Give numbers below {len(names)}, or names from {names}.")
    return column


def plot(coreset: "Coreset", columns: tuple[int | str, int | str], ax: Any) -> Any:
    points, weights, background = to_host(coreset.points), to_host(coreset.weights), coreset.background
    names = coreset.columns or tuple(f"column {column}" for column in range(points.shape[1]))
    shown = [0] if len(names) == 1 else [_position(column, names) for column in columns]
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    if len(shown) == 1:
        ax.ecdf(background[:, 0], color="0.7", label="random rows")
        ax.ecdf(points[:, 0], weights, color="C3", label="coreset")
    else:
        ax.scatter(*background[:, shown].T, s=6, color="0.75", linewidths=0, label="random rows")
        areas = np.minimum(24 * np.count_nonzero(weights) * weights, 400)
        ax.scatter(*points[:, shown].T, s=areas, color="C3", linewidths=0, label="coreset")
    # A name with dollar signs is text, not a formula.
    ax.set_xlabel(names[shown[0]], parse_math=False)
    ax.set_ylabel(names[shown[1]] if len(shown) > 1 else "share below", parse_math=False)
    title = f"{len(coreset)} of {coreset.input_rows:,} rows"
    if coreset.accuracy is not None:
        title += f": MMD {'≈ ' if coreset.mmd_estimated else ''}{coreset.mmd:.2g}, at random {coreset.random_mmd:.2g}"
    ax.set_title(title)
    ax.legend()
    return ax
