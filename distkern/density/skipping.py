"""Log sums within `rtol` at every target, leaving out the boxes of points that cannot matter to it.

Each target goes through ever more careful ways to sum it. One that cannot vouch for a sum gives NaN, and the next
takes over; the last sums every pair in log space.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.density.exact import dense_block, own_rows
from distkern.density.tree import FURTHEST, Tree, spatial_order
from distkern.devices import CPU, DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device
from distkern.devices.cpu.descent import FAN, descend
from distkern.devices.cpu.profiles import compile_profile
from distkern.devices.frames import DOUBLE, SINGLE
from distkern.engine import Block
from distkern.kernels import KERNELS, Kernel, ScaledKernel
from distkern.sums.exact import pair_seconds

# The shares of `rtol` for the boxes left out, for the arithmetic, and for rounding the coordinates.
_SKIPPED, _ARITHMETIC, _MOVED = 0.65, 0.2, 0.1
LEAST_RTOL = DOUBLE_TOLERANCE / _ARITHMETIC
# Smaller sums may have lost terms to underflow.
_LEAST_SUM = {SINGLE: 1e-20, DOUBLE: 1e-250}
NEGLIGIBLE = 2 * _LEAST_SUM[SINGLE]
# A kernel with an edge is widened by this much, so that a sum of 0 is certain however the coordinates were rounded.
_EDGE = 1e-11
# Measured on one core, each as a + b d: opening a parent, and summing a point of a leaf.
_PARENT_SECONDS, _LEAF_SECONDS = (5.5e-8, 6e-9), (1.6e-10, 1.6e-11)
_PILOT_ROWS = 48
# Targets descend in runs of so many neighbours, which want the same leaves.
_NEIGHBOURS = 16
# A tile for a GPU has at least this many rows, so that it outlasts its launch.
_GPU_TILE_ROWS = 4096
# Entries of a table of gaps between targets and boxes.
_GAP_ENTRIES = 2**20
# Squared distances at which a kernel is tabulated to find how far it reaches.
_REACHES = np.geomspace(1e-3, FURTHEST**2, 4000)

Way = Callable[[Array, Array], Array]


def _seconds(cost: tuple[float, float], dimension: int) -> float:
    return cost[0] + cost[1] * dimension


def has_bounds(kernel: Kernel) -> bool:
    """Whether the profile is known to be convex and to fall from 1, as the bounds on a box need."""
    return kernel.decays and type(kernel) in KERNELS.values()


def tolerance_for(rtol: float) -> float:
    return SINGLE_TOLERANCE if _ARITHMETIC * rtol >= SINGLE_TOLERANCE else DOUBLE_TOLERANCE


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows of the sample, with their tree if one pays.

    A way takes targets and the rows that they leave out, or -1. With `rough`, sums may also be off by `NEGLIGIBLE`,
    which spares a part the careful ways for the targets that are far from it but near another.
    """

    kernel: ScaledKernel
    rtol: float
    sources: Block
    tree: Tree | None
    rough: bool = False

    @property
    def _dtype(self) -> np.dtype[Any]:
        single = tolerance_for(self.rtol) == SINGLE_TOLERANCE and self.kernel.single_precision
        return SINGLE if single and self.kernel.steepness < np.inf else DOUBLE

    @property
    def _log_floor(self) -> float:
        return float(np.log(_LEAST_SUM[SINGLE])) if self.rough else -np.inf

    def _logs(self, sums: Array, dtype: np.dtype[Any]) -> Array:
        small = sums <= _LEAST_SUM[dtype]
        return np.log(sums, out=np.full(len(sums), -np.inf if self.rough else np.nan), where=~small)

    def _every_pair(self, targets: Array, own: Array) -> Array:
        (points, weights), device = self.sources.arrays, current_device()
        weights = np.ones((len(points), 1)) if weights is None else weights
        # Nothing is skipped, so the arithmetic has more room, which lets it round points that lie further apart.
        tolerance = 2 * _ARITHMETIC * self.rtol if self._dtype == SINGLE else DOUBLE_TOLERANCE
        own_terms = np.where(own >= 0, weights[own, 0], 0)
        sums = to_host(device.sums(self.kernel, points, targets, weights, tolerance))[:, 0] - own_terms
        # Subtracting a term no larger than what is left at most doubles the error.
        return np.where(sums < own_terms, np.nan, self._logs(sums, self._dtype))

    def _every_pair_in_logs(self, targets: Array, own: Array) -> Array:
        block = Block(0, len(targets), (targets, own[:, None] + self.sources.start if own.max() >= 0 else None))
        return dense_block(self.kernel, tolerance_for(self.rtol), block, self.sources)

    def _descend(self, tree: Tree, dtype: np.dtype[Any], scaled: Array, own: Array) -> tuple[Array, int, int]:
        steepness = self.kernel.steepness
        widest = _MOVED * self.rtol / (steepness * float(np.finfo(SINGLE).eps)) if dtype == SINGLE else None
        profile = compile_profile(tree.kernel, "profile", 1.0 if steepness < np.inf else 1 - _EDGE, dtype)
        allowed = _SKIPPED * self.rtol
        return descend(tree.layout(widest), profile, scaled, own, allowed, allowed * _LEAST_SUM[dtype])

    def _by_descent(self, dtype: np.dtype[Any], tree: Tree, scaled: Array, own: Array) -> Array:
        order, sums = spatial_order(scaled, _NEIGHBOURS), np.empty(len(scaled))
        sums[order] = self._descend(tree, dtype, scaled[order], own[order])[0]
        logs = self._logs(sums, dtype)
        if not self.kernel.profile(np.ones(1))[0]:
            logs[sums == 0] = -np.inf
        return logs

    def _by_tiles(self, tree: Tree, scaled: Array, own: Array) -> Array:
        """In log space, on any device: each target's nearest tile, then every other within its reach."""
        device = current_device()
        # A CPU sends only far targets this way, which are beyond float32.
        tolerance = DOUBLE_TOLERANCE if device is CPU else tolerance_for(self.rtol)
        xp, size = device.xp, tree.weights.shape[1]
        level = min(1 if device is CPU or FAN * size >= _GPU_TILE_ROWS else 2, len(tree.levels) - 1)
        boxes, leaves = tree.levels[level], FAN**level
        low, high, mean = (xp.asarray(corner) for corner in (boxes.low, boxes.high, boxes.mean))
        with np.errstate(divide="ignore"):
            falls = -self.kernel.log_profile(_REACHES * (1 - _EDGE))

        def add(logs: Array, targets: Array, skipped: Array, wanted: Array) -> None:
            for tile in np.flatnonzero(wanted.any(axis=0)):
                part, at = slice(tile * leaves, (tile + 1) * leaves), np.flatnonzero(wanted[:, tile])
                points = tree.leaves[part].transpose(0, 2, 1).reshape(-1, scaled.shape[1])
                with np.errstate(divide="ignore"):
                    log_weights = np.log(tree.weights[part].ravel())
                local = skipped[at] - part.start * size
                found = device.log_sums(tree.kernel, points, targets[at], log_weights, tolerance, local)
                logs[at] = np.logaddexp(logs[at], to_host(found))

        logs, step = np.full(len(scaled), -np.inf), max(1, _GAP_ENTRIES // len(boxes.mass))
        for start in range(0, len(scaled), step):
            rows = slice(start, start + step)
            targets, gaps, distances = xp.asarray(scaled[rows]), 0.0, 0.0
            for column in range(scaled.shape[1]):
                entries = targets[:, column, None]
                gaps += xp.maximum(xp.maximum(low[:, column] - entries, entries - high[:, column]), 0) ** 2
                distances += (mean[:, column] - entries) ** 2
            nearest = to_host(xp.argmin(distances, axis=1))[:, None] == np.arange(len(boxes.mass))
            add(logs[rows], scaled[rows], own[rows], nearest)
            enough = np.log(boxes.mass.sum() / (_SKIPPED * self.rtol)) - np.maximum(logs[rows], self._log_floor)
            reaches = np.append(_REACHES, np.inf)[np.searchsorted(falls, enough)]
            add(logs[rows], scaled[rows], own[rows], to_host(gaps < xp.asarray(reaches)[:, None]) & ~nearest)
        return logs

    def _in_tree(self, way: Callable[[Tree, Array, Array], Array], targets: Array, own: Array) -> Array:
        """A way that works in the tree's coordinates, less the targets for which rounding those matters."""
        tree = self.tree
        assert tree is not None
        scaled, steepness = tree.scaled(targets), self.kernel.steepness
        logs = way(tree, scaled, np.where(own >= 0, tree.positions[own], -1))
        moved = 4 * np.finfo(DOUBLE).eps * (np.linalg.norm(scaled, axis=1) + 1)
        if steepness < np.inf:
            sizes = np.maximum(logs, self._log_floor)
            doubtful = moved * np.maximum(steepness, np.sqrt(2 * np.abs(sizes))) > _MOVED * self.rtol
            # A heavy tail can reach the points that were cut off, each of which counts for less than this.
            cut_off = self.kernel.log_profile(np.full(1, FURTHEST**2 / 4))
            doubtful |= sizes < cut_off + np.log(len(self.sources) / (_MOVED * self.rtol))
        else:
            least = np.log(2 * _EDGE * tree.levels[-1].mass.sum() / (_MOVED * self.rtol))
            doubtful = (moved > _EDGE / 2) | ((logs < least) & (logs > -np.inf))
        return np.where(doubtful, np.nan, logs)

    @cached_property
    def target_seconds(self) -> tuple[float, float]:
        """For one target, by descent and over every pair. The sample's own rows stand for the targets."""
        dimension = self.sources.arrays[0].shape[1]
        dense = pair_seconds(self.kernel, dimension, tolerance_for(self.rtol)) * len(self.sources)
        if self.tree is None:
            return np.inf, dense
        pilot = np.ascontiguousarray(self.tree.leaves[:: 1 + len(self.tree.leaves) // _PILOT_ROWS, :, 0])
        _, parents, leaves = self._descend(self.tree, self._dtype, pilot, np.full(len(pilot), -1))
        leaf = _seconds(_LEAF_SECONDS, dimension) * self.tree.weights.shape[1] * (1 if self._dtype == SINGLE else 1.5)
        return (parents * _seconds(_PARENT_SECONDS, dimension) + leaves * leaf) / len(pilot), dense

    def _ways(self) -> list[Way]:
        if self.tree is None:
            return [self._every_pair, self._every_pair_in_logs]
        ways: list[Way] = [partial(self._in_tree, self._by_tiles), self._every_pair_in_logs]
        if current_device() is not CPU:
            return ways
        dtypes = dict.fromkeys([self._dtype, DOUBLE])
        descents: list[Way] = [partial(self._in_tree, partial(self._by_descent, dtype)) for dtype in dtypes]
        descent, dense = self.target_seconds
        return [*([self._every_pair] if dense < descent else []), *descents, *ways]

    def logs(self, block: Block) -> Array:
        """For a block of `Queries.inputs`."""
        targets, own = to_host(block.arrays[0]), own_rows(block)
        own = np.full(len(block), -1) if own is None else own - self.sources.start
        own[(own < 0) | (own >= len(self.sources))] = -1
        logs, left = np.empty(len(block)), np.arange(len(block))
        for way in self._ways():
            if len(left):
                logs[left] = way(targets[left], own[left])
                left = left[np.isnan(logs[left])]
        return logs
