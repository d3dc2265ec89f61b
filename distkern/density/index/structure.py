"""The index as it is stored and queried. After Charikar, Kapralov and Waingarten; see docs/density-index.md."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distkern.arrays import Array, to_host
from distkern.data import Saveable
from distkern.density.index.nesting import LEVELS
from distkern.devices import CPU, DOUBLE_TOLERANCE, SINGLE_TOLERANCE, current_device
from distkern.devices.cpu.cells import GROUP, WIDEST, Tree, nearest_cells, refine
from distkern.devices.cpu.profiles import compile_profile
from distkern.engine import Work
from distkern.kernels import Kernel
from distkern.sums.exact import pair_seconds

# The exact sum shares each point among many queries, so its evaluations are 10 to 20 times cheaper. A query that needs
# over this share of the points goes there, unless they are so few that it hardly matters.
_MOST_SHARE, _ALWAYS_ALLOWED = 1 / 16, 8192
# Laying the points out for the exact sum costs about as much as opening every cell for so many queries.
_FEW = 16
# So many of its own points show whether the index is of any use.
_PILOT = 32
# Entries that are moved between rows and groups at a time.
_PIECE = 2**20
_IN_TREE = ("centres", "moments", "links", "points", "weights", "samples", "savings")


def in_groups(values: Array, rows: Array) -> Array:
    """These rows as (groups, columns, GROUP)."""
    rows = rows.reshape(-1, GROUP)
    groups = np.empty((len(rows), values.shape[1], GROUP), values.dtype)
    step = max(1, _PIECE // (GROUP * values.shape[1]))
    for start in range(0, len(rows), step):
        groups[start : start + step] = values[rows[start : start + step]].transpose(0, 2, 1)
    return groups


@dataclass(frozen=True, eq=False, repr=False)
class DensityIndex(Saveable, kind="density.index"):
    """A tree of cells, each with bounds and nested coresets. The fields are described in docs/density-index.md."""

    kernel: Kernel
    top: int
    centres: Array
    moments: Array
    links: Array
    points: Array
    weights: Array
    rows: Array
    samples: Array
    savings: Array
    weight_unit: float

    def __post_init__(self) -> None:
        """The compiled loop checks no bounds, so a damaged store must not reach it."""
        count, width = len(self.links), self.dimension
        tables = [self.centres.shape, self.moments.shape, self.links.shape, self.savings.shape, self.samples.shape[1:]]
        expected = [
            (count / GROUP, width, GROUP),
            (WIDEST + 1, count),
            (count, 6),
            (count, len(LEVELS)),
            (width, GROUP),
        ]
        places = self.points.size // width
        fits = tables == expected and len(self.weights) == len(self.rows) == places and 0 < self.top <= count
        ends = [count, places, self.samples.size // width]
        if not fits or self.links.min() < 0 or (self.links[:, ::2] + self.links[:, 1::2] > ends).any():
            raise ValueError("The arrays of this index do not fit together. Restore it, or build it again.")

    @property
    def dimension(self) -> int:
        return int(self.points.shape[1])

    def __repr__(self) -> str:
        return f"DensityIndex({np.count_nonzero(self.weights)} points, {np.count_nonzero(self.moments[0])} cells)"

    def work(self, rtol: float) -> Work:
        evaluations = min(len(self.weights), self.top + 20 / max(rtol, 1e-9))
        seconds = 4 * evaluations * pair_seconds(self.kernel, self.dimension, DOUBLE_TOLERANCE)
        return Work("index", 3e-6 + seconds, row_bytes=64 + 16 * self.dimension)

    @cached_property
    def _place_of_row(self) -> Array:
        """Ends in -1, for rows that are not in the index."""
        places = np.full(self.rows.max() + 2, -1)
        places[self.rows] = np.arange(len(self.rows))
        places[-1] = -1
        return places

    @cached_property
    def _verdicts(self) -> dict[float, bool]:
        return {}

    def _pays(self, tree: Tree, rtol: float, most: int) -> bool:
        """Whether cells beat the exact sum at this tolerance. Its own points judge, so no query affects another."""
        if rtol not in self._verdicts and most > _ALWAYS_ALLOWED:
            places = np.flatnonzero(self.weights)
            places = places[:: -(-len(places) // _PILOT)]
            queries = CPU.place(self.points[places // GROUP, :, places % GROUP].astype(np.float64))
            sums, evaluations = refine(tree, queries, np.arange(len(places)), places, rtol, most)
            self._verdicts[rtol] = bool(np.mean(evaluations / most + np.isnan(sums)) < 1)
        return self._verdicts.get(rtol, True)

    def log_sums(self, queries: Array, rtol: float, skipped: Array | None = None) -> Array:
        """log Σ w K(query, x) for each query; about 99% are within `rtol`. Query i leaves out row skipped[i]."""
        return self.query(queries, rtol, skipped)[0]

    def query(
        self, queries: Array, rtol: float, skipped: Array | None = None, fall_back: bool = True
    ) -> tuple[Array, Array]:
        """As `log_sums`, with the number of distances, to points and to centres, that each query computed.

        Without `fall_back`, a query that needs the exact sum may get NaN instead.
        """
        queries = np.asarray(to_host(queries), np.float64)
        if queries.ndim != 2 or queries.shape[1] != self.dimension:
            raise ValueError(f"The queries have shape {queries.shape}, but must be (rows, {self.dimension}).")
        places = np.full(len(queries), -1)
        if skipped is not None:
            places = self._place_of_row[np.clip(to_host(skipped).astype(np.int64), -1, len(self._place_of_row) - 1)]
        profile = compile_profile(self.kernel, "profile", 1.0, np.dtype(np.float64))
        stretch = 1 / np.broadcast_to(self.kernel.lengths, self.dimension)
        arrays = {name: CPU.place(getattr(self, name)) for name in _IN_TREE}
        tree = Tree(
            **arrays,
            stretch=stretch,
            top=self.top,
            monotone=self.kernel.positive_definite,
            profile=profile.address,
            constants=profile.constants,
        )
        most, queries = max(int(_MOST_SHARE * len(self.weights)), _ALWAYS_ALLOWED), CPU.place(queries)
        sums, evaluations = np.full(len(queries), np.nan), np.zeros(len(queries), np.int64)
        if self._pays(tree, float(rtol), most):
            # Taking neighbours in turn keeps their cells in the cache, which halves the time.
            order = np.argsort(nearest_cells(tree, queries))
            sums, evaluations = refine(tree, queries, order, places, float(rtol), most)
        unsure = np.flatnonzero(np.isnan(sums))
        evaluations[unsure] += np.count_nonzero(self.weights)
        if 0 < len(unsure) <= _FEW:
            sums[unsure] = refine(tree, queries, unsure, places, 0.0, 2**62)[0][unsure]
        profile.check()
        logs, unsure = np.log(sums), np.flatnonzero(np.isnan(sums))
        if len(unsure) and fall_back:
            logs[unsure] = self._exact(queries[unsure], places[unsure], rtol)
        return logs + math.log(self.weight_unit), evaluations

    def _exact(self, queries: Array, places: Array, rtol: float) -> Array:
        tolerance = SINGLE_TOLERANCE if rtol >= SINGLE_TOLERANCE else DOUBLE_TOLERANCE
        logs, step = np.full(len(queries), -np.inf), max(1, _PIECE // (GROUP * self.dimension))
        for start in range(0, len(self.points), step):
            sources = self.points[start : start + step].transpose(0, 2, 1).reshape(-1, self.dimension)
            with np.errstate(divide="ignore"):
                log_weights = np.log(self.weights[start * GROUP : (start + step) * GROUP])
            skipped = places - start * GROUP if places.max() >= 0 else None
            part = current_device().log_sums(self.kernel, sources, queries, log_weights, tolerance, skipped)
            logs = np.logaddexp(logs, to_host(part))
        return logs
