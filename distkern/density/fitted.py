"""How an estimator opens its input, and keeps what it was fitted to."""

from dataclasses import dataclass, replace
from typing import Any

from distkern.data import MemoryPoints, Points, PointsLike, Reading, as_points, as_targets
from distkern.estimators import check_width, refuse_complex_or_empty, refuse_flat

# A larger array is watched by its hash, which is much faster than a copy and takes no memory.
_COPIED_BYTES = 2**25


def open_table(data: PointsLike, fitted: Points | None, allow_nan: bool, reading: Reading) -> Points:
    """Opens X by scikit-learn's conventions, whose own messages its checks expect."""
    refuse_complex_or_empty(data)
    try:
        if fitted is not None and (fitted.columns or fitted.scaling):
            points = as_targets(data, replace(fitted, name="the fitted data"), "X", allow_nan=allow_nan, **reading)
        else:
            points = as_points(data, "X", allow_nan=allow_nan, **reading)
    except ValueError as error:
        if "has a NaN" in str(error):
            raise ValueError(
                f'{str(error).removesuffix(".")}, or pass nan_policy="omit" (--nan-policy omit).'
            ) from None
        raise
    if not isinstance(data, Points):
        refuse_flat(points)
    if fitted is None:
        return points
    check_width(points.dimension, fitted.dimension, "KernelDensity")
    return as_targets(points, replace(fitted, name="the fitted data"), "X")


def _is_small(points: Points | None) -> bool:
    return isinstance(points, MemoryPoints) and points.values.nbytes <= _COPIED_BYTES


def _kept(points: Any) -> Any:
    return replace(points, values=points.values.copy()) if _is_small(points) else points


@dataclass(frozen=True, eq=False)
class Held:
    """The points and weights as they were given. Small arrays are copies; the rest are watched."""

    points: Points
    weights: Points | None
    fingerprints: tuple[str | None, ...]

    @classmethod
    def of(cls, points: Points, weights: Points | None) -> "Held":
        watched = [None if table is None or _is_small(table) else table.fingerprint() for table in (points, weights)]
        return cls(_kept(points), _kept(weights), tuple(watched))

    def check(self, stores_only: bool = False) -> None:
        for table, fingerprint in zip((self.points, self.weights), self.fingerprints, strict=True):
            if table is None or fingerprint is None or (stores_only and table.location is None):
                continue
            if table.fingerprint() != fingerprint:
                place = f" at {table.location}" if table.location else ""
                raise ValueError(f"{table.name}{place} has changed since the density was fitted to it. Fit it again.")
