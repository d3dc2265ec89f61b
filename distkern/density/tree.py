"""Points sorted into small boxes, 16 boxes to a parent, so that a sum can skip or bound whole boxes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distkern.arrays import Array, to_host
from distkern.compiling import jit
from distkern.devices.cpu.descent import FAN, Layout
from distkern.devices.cpu.tiles import aligned_zeros
from distkern.kernels import ScaledKernel

# Small leaves skip the most. Large ones cost less to bound, which wins where a box is a loose bound anyway.
_SMALL_LEAF, _LARGE_LEAF, _LOOSE_COLUMNS, _LOOSE_ROWS = 64, 256, 4, 2**16
# A box is cut across its widest column, judged on so many of its points.
_JUDGED = 48
# Coordinates are cut off here, far past where any is trusted, so that their squares stay finite in float32.
FURTHEST = 1e17


@jit
def _select(keys: Array, order: Array, rank: int) -> None:
    """Moves the `rank` least keys to the front, and `order` with them."""
    start, stop, state, ties = 0, len(keys), 1, False
    while start < rank < stop:
        if not ties:
            state = (state * 48271) % 2147483647
            a, b, c = keys[start + state % (stop - start)], keys[(start + stop) // 2], keys[stop - 1]
            pivot = max(min(a, b), min(max(a, b), c))
        cut = start
        for i in range(start, stop):  # Without a branch, which would be mispredicted half the time.
            key, row = keys[i], order[i]
            keys[i], order[i] = keys[cut], order[cut]
            keys[cut], order[cut] = key, row
            cut += (key < pivot) | (ties & (key == pivot))
        if ties and cut >= rank:
            return
        ties = cut == start
        start, stop = (cut, stop) if cut <= rank else (start, cut)


@jit
def spatial_order(points: Array, leaf_rows: int) -> Array:
    """An order in which each aligned run of leaf_rows · 2^j points is a cell of a k-d tree."""
    count, width = points.shape
    order, keys, size = np.arange(count), np.empty(count), leaf_rows
    while size < count:
        size *= 2
    pending = [(0, size)]
    while pending:
        start, size = pending.pop()
        stop = min(start + size, count)
        if size == leaf_rows:
            continue
        pending.append((start, size // 2))
        if start + size // 2 >= stop:
            continue
        pending.append((start + size // 2, size // 2))
        judged = order[start : stop : max(1, (stop - start) // _JUDGED)]
        widest, greatest = 0, -1.0
        for column in range(width):
            spread = 0.0
            for i in range(len(judged)):
                spread += abs(points[judged[i], column] - points[judged[i - len(judged) // 2], column])
            if spread > greatest:
                widest, greatest = column, spread
        for i in range(start, stop):
            keys[i] = points[order[i], widest]
        _select(keys[start:stop], order[start:stop], size // 2)
    return order


@jit
def _columns(points: Array, order: Array, leaf_rows: int) -> Array:
    """(leaves, d, leaf_rows). The last leaf is filled up with its last point."""
    count, width = -(-len(order) // leaf_rows), points.shape[1]
    leaves = aligned_zeros(count * width * leaf_rows, points).reshape(count, width, leaf_rows)
    for leaf in range(count):
        for lane in range(leaf_rows):
            row = order[min(leaf * leaf_rows + lane, len(order) - 1)]
            for column in range(width):
                leaves[leaf, column, lane] = points[row, column]
    return leaves


@dataclass(frozen=True, eq=False)
class Boxes:
    low: Array  # (boxes, d)
    high: Array
    mean: Array
    mass: Array  # (boxes,)
    spread: Array  # the mean squared distance from `mean`

    @classmethod
    def around(cls, low: Array, high: Array, means: Array, masses: Array, spreads: Array | float) -> "Boxes":
        """One box around each row of parts, given as (boxes, d, parts) and (boxes, parts)."""
        mass = masses.sum(axis=1)
        shares = masses / mass[:, None]
        mean = np.einsum("bdp,bp->bd", means, shares)
        offsets = means - mean[:, :, None]
        spread = ((np.einsum("bdp,bdp->bp", offsets, offsets) + spreads) * shares).sum(axis=1)
        return cls(low.min(axis=2), high.max(axis=2), mean, mass, spread)

    def grouped(self) -> list[Array]:
        """The fields with `FAN` boxes along the last axis. Spare places hold the last box, without mass."""
        spare = -len(self.mass) % FAN
        index = np.minimum(np.arange(len(self.mass) + spare), len(self.mass) - 1).reshape(-1, FAN)
        corners = [values[index].transpose(0, 2, 1) for values in (self.low, self.high, self.mean)]
        return [*corners, np.pad(self.mass, (0, spare)).reshape(-1, FAN), self.spread[index]]


@dataclass(frozen=True, eq=False)
class Tree:
    """Coordinates are relative to `origin`, in units of the kernel's scale."""

    kernel: ScaledKernel  # of scale 1
    origin: Array
    lengths: Array
    positions: Array  # where each row went, or -1 if it has no weight
    leaves: Array  # (leaves, d, leaf_rows)
    weights: Array  # (leaves, leaf_rows)
    levels: tuple[Boxes, ...]  # from the leaves up

    @classmethod
    def of(cls, kernel: ScaledKernel, points: Array, weights: Array | None) -> "Tree":
        """For weights (n, 1), of which one at least is positive."""
        positions = np.full(len(points), -1)
        rows = np.arange(len(points)) if weights is None else np.flatnonzero(weights[:, 0])
        points = to_host(points) if len(rows) == len(points) else to_host(points)[rows]
        origin = np.median(points[:: 1 + len(points) // 255], axis=0).astype(np.float64)
        lengths = np.broadcast_to(kernel.lengths, len(origin))
        scaled = _scaled(points, origin, lengths)
        leaf_rows = _LARGE_LEAF if len(origin) >= _LOOSE_COLUMNS and len(rows) >= _LOOSE_ROWS else _SMALL_LEAF
        order = spatial_order(scaled, leaf_rows)
        leaves = _columns(scaled, order, leaf_rows)
        positions[rows[order]] = np.arange(len(rows))
        masses = np.zeros((len(leaves), leaf_rows))
        masses.flat[: len(rows)] = 1.0 if weights is None else weights[rows[order], 0]
        levels = [Boxes.around(leaves, leaves, leaves, masses, 0.0)]
        while len(levels[-1].mass) > FAN:
            levels.append(Boxes.around(*levels[-1].grouped()))
        return cls(replace(kernel, scale=1.0), origin, lengths, positions, leaves, masses, tuple(levels))

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def scaled(self, points: Array) -> Array:
        return _scaled(to_host(points), self.origin, self.lengths)

    def layout(self, widest: float | None) -> Layout:
        """For float64, or for float32 in the leaves of at most this radius."""
        if widest is None:
            return self._double
        wide = np.linalg.norm(self.levels[0].high - self.levels[0].low, axis=1) / 2 > widest
        return self._single._replace(wide=wide, centres=np.where(wide[:, None], 0.0, self._single.centres))

    def _deviations(self) -> tuple[Array, Array]:
        """For the offsets p of each leaf: at least their standard deviation in any direction, and that of |p|²."""
        boxes = self.levels[0]
        offsets, shares = self.leaves - boxes.mean[:, :, None], self.weights / boxes.mass[:, None]
        radial = ((np.einsum("bdp,bdp->bp", offsets, offsets) - boxes.spread[:, None]) ** 2 * shares).sum(axis=1)
        offsets *= np.sqrt(shares)[:, None]
        covariances = offsets @ offsets.transpose(0, 2, 1) / (boxes.spread[:, None, None] + 1e-300)
        # The fourth root of the sum of the eigenvalues' fourth powers is little more than the largest.
        largest = boxes.spread * np.square(covariances @ covariances).sum(axis=(1, 2)) ** 0.25
        return np.sqrt(largest), np.sqrt(radial)

    @cached_property
    def _double(self) -> Layout:
        grouped = zip(*(level.grouped() for level in self.levels), strict=True)
        low, high, mean, masses, spreads = map(np.concatenate, grouped)
        below, above, first, start = np.full(masses.size, -1), np.full(len(masses), -1), 0, 0
        for level in self.levels[1:]:
            start += len(level.mass)
            above[first:start] = start * FAN + np.arange(start - first)
            below[above[first:start]] = np.arange(first, start)
            first = start
        deviations = np.full((2, masses.size), np.inf)
        if self.kernel.positive_definite:
            deviations[:, : len(self.leaves)] = self._deviations()
        spreads = np.stack([spreads, *deviations.reshape(2, -1, FAN)], axis=1)
        boxes, leaves = _aligned(np.stack([low, high, mean], axis=2), np.float64), self.leaves
        centres, wide = np.zeros(leaves.shape[:2]), np.ones(len(leaves), bool)
        return Layout(boxes, masses.ravel(), spreads, below, above, leaves, leaves, centres, wide, self.weights)

    @cached_property
    def _single(self) -> Layout:
        near = aligned_zeros(self.leaves.size, np.empty(0, np.float32)).reshape(self.leaves.shape)
        centres = (self.levels[0].low + self.levels[0].high) / 2
        np.subtract(self.leaves, centres[:, :, None], out=near)
        return self._double._replace(near_leaves=near, centres=centres, weights=_aligned(self.weights, np.float32))


def _scaled(points: Array, origin: Array, lengths: Array) -> Array:
    with np.errstate(over="ignore"):
        scaled: Array = np.subtract(points, origin, order="C")
        scaled /= lengths
    return np.clip(scaled, -FURTHEST, FURTHEST, out=scaled)


def _aligned(values: Array, dtype: type) -> Array:
    copy = aligned_zeros(values.size, np.empty(0, dtype)).reshape(values.shape)
    copy[...] = values
    return copy
