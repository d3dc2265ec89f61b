"""Running moments of columns with blanks."""

import numpy as np

from distkern.arrays import Array


class Moments:
    """Each column's count, mean and spread without its blanks, merged by the rule of Chan, Golub and LeVeque."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, batch: Array) -> None:
        values = np.ascontiguousarray(batch.T, np.float64)
        count = (~np.isnan(values)).sum(axis=1)
        mean = np.nansum(values, axis=1) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self.squares += np.nansum((values - mean[:, None]) ** 2, axis=1) + shift**2 * self.count * share
        self.mean += shift * share
        self.count += count
        self.low, self.high = (
            np.fmin(self.low, np.fmin.reduce(values, 1)),
            np.fmax(self.high, np.fmax.reduce(values, 1)),
        )

    def scaling(self) -> dict[str, list[float]]:
        """A constant column becomes 0, and not its rounding errors magnified."""
        constant, spread = self.low >= self.high, np.sqrt(self.squares / np.maximum(self.count, 1))
        offset = np.where(self.low == self.high, self.low, self.mean)
        if not np.isfinite(spread).all() or (spread[~constant] == 0).any():
            raise ValueError("A column's variance is beyond the range of float64. Convert it to another unit.")
        return {"offset": offset.tolist(), "scale": np.where(constant, 1.0, spread).tolist()}
