"""Builds the index: one partition of all rows, then a tree of cells within each part, in a task of its own."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from distkern.arrays import Array, to_host
from distkern.checks import check_choice, refuse_negative
from distkern.data import Points, as_points
from distkern.data.outputs import MemoryOutput
from distkern.density.index.nesting import LEVELS, measure_savings, nested_coresets
from distkern.density.index.partitions import PARTITIONS, Partition, grouped
from distkern.density.index.structure import DensityIndex, in_groups
from distkern.devices import DOUBLE_TOLERANCE
from distkern.devices.cpu import cells as layout
from distkern.devices.cpu.cells import GROUP
from distkern.devices.frames import bounds
from distkern.engine import Block, Work, collect_rows, map_items, sample_indices, take
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Cauchy, Kernel, ScaledKernel
from distkern.sums.exact import pair_seconds

# Every query measures its distance to all top cells: enough to keep clusters apart, and cheap beside the rest.
_TOP_CELLS = 256
# A small set has one for every so many rows.
_TOP_ROWS = 128
# A larger cell is cut into cells of about half this size, at most `GROUP` at a time.
_LEAF = 1024
# The largest coreset is this, and at most this share of the cell, past which opening the cell is the better buy.
_LARGEST_CORESET, _CORESET_SHARE = int(LEVELS[-1]), 1 / 4
# A partition is fitted to so many points for each cell.
_SAMPLE_PER_CELL = 64
# Below this depth cells are cut by row number, so that no spacing of the points makes the tree deep.
_DEEPEST = 12
# Above this dimension the largest variance along a direction is bounded by the total variance.
_HIGHEST_DIAGONALISED = 128
# Sixth powers of distances, in units of the scale, must not overflow.
_WIDEST_EXTENT = 1e40
_TASK_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class _Cell:
    """Rows are numbered within the part that the cell was built from, until `renumbered`."""

    centre: Array
    moments: Array
    coreset: Array
    savings: Array
    members: Array  # empty unless it is a leaf
    children: tuple["_Cell", ...]

    def renumbered(self, rows: Array) -> "_Cell":
        children = tuple(child.renumbered(rows) for child in self.children)
        return _Cell(self.centre, self.moments, rows[self.coreset], self.savings, rows[self.members], children)


def _moments(centred: Array, weights: Array) -> Array:
    moments, shares = np.zeros(layout.WIDEST + 1), weights / weights.sum()
    squares = np.einsum("ij,ij->i", centred, centred)
    mean = moments[layout.MEAN_SQUARE] = moments[layout.WIDEST] = shares @ squares
    moments[[layout.MASS, layout.HEAVIEST, layout.RADIUS]] = weights.sum(), weights.max(), np.sqrt(squares.max())
    moments[layout.RADIAL_VARIANCE] = shares @ (squares - mean) ** 2
    moments[layout.SKEW] = np.linalg.norm((shares * (squares - mean)) @ centred)
    if centred.shape[1] <= _HIGHEST_DIAGONALISED:
        moments[[layout.THINNEST, layout.WIDEST]] = np.linalg.eigvalsh((centred.T * shares) @ centred)[[0, -1]]
    return moments


def _pooled_coresets(children: list[_Cell], weights: Array, mass: float) -> tuple[Array, Array]:
    """Rows and weights that stand for a cell: from each child, a level that suits its share of the mass."""
    rows, shares = [], []
    for child in children:
        wanted = 2 * _LARGEST_CORESET * child.moments[layout.MASS] / mass
        level = GROUP << max(0, int(np.ceil(np.log2(max(wanted, 1) / GROUP))))
        if child.children or level <= len(child.coreset):
            rows.append(child.coreset[:level])
            shares.append(np.full(len(rows[-1]), child.moments[layout.MASS] / len(rows[-1])))
        else:
            rows.append(child.members)
            shares.append(weights[child.members])
    return np.concatenate(rows), np.concatenate(shares)


@dataclass(frozen=True, eq=False)
class _Builder:
    unit_kernel: Kernel  # of scale 1; what the coresets are balanced for
    measured: bool  # whether that is the index's own kernel, so that trials of it say something
    stretch: Array
    partition: str
    seed: int

    def fit(self, scaled: Array, count: int, rng: np.random.Generator) -> Partition:
        sample = scaled[rng.choice(len(scaled), min(len(scaled), _SAMPLE_PER_CELL * count), replace=False)]
        return PARTITIONS[self.partition](sample, count, rng)

    def cell(self, points: Array, weights: Array, rows: Array, rng: np.random.Generator, depth: int = 0) -> _Cell:
        own, origin = weights[rows], points[rows[0]].astype(np.float64)
        centre = origin + (own / own.sum()) @ (points[rows] - origin)
        centred = (points[rows] - centre) * self.stretch
        moments = _moments(centred, own)
        size = min(_LARGEST_CORESET, 1 << int(_CORESET_SHARE * len(rows)).bit_length() >> 1)
        children, pooled = [], (rows, own)
        if len(rows) > _LEAF:
            count = min(GROUP, 2 * len(rows) // _LEAF)
            order, starts = grouped(self.fit(centred, count, rng).assign(centred))
            if len(starts) == 2 or depth >= _DEEPEST:
                starts = np.linspace(0, len(rows), count + 1).astype(np.int64)
            children = [self.cell(points, weights, rows[order[a:b]], rng, depth + 1) for a, b in pairwise(starts)]
            pooled = _pooled_coresets(children, weights, moments[layout.MASS])
        coreset, savings = rows[:0], np.ones(len(LEVELS))
        if size >= GROUP:
            candidates = (points[pooled[0]] - centre) * self.stretch
            coreset = pooled[0][nested_coresets(self.unit_kernel, candidates, pooled[1], size, rng)]
            if self.measured:
                savings = measure_savings(
                    self.unit_kernel, centred, own, (points[coreset] - centre) * self.stretch, rng
                )
        return _Cell(centre, moments, coreset, savings, rows[:0] if children else rows, tuple(children))

    def __call__(self, parts: list[tuple[int, Array, Array]]) -> list[_Cell]:
        return [
            self.cell(points, weights, np.arange(len(points)), np.random.default_rng([self.seed, number + 1]))
            for number, points, weights in parts
        ]


def _gather(points: Points, weights: Points | None) -> tuple[Array, Array, Array]:
    """The rows that count, their weights and their row numbers, in memory."""
    try:
        # The index itself, and the copies that meet while it is built.
        MemoryOutput((4, *points.shape), points.dtype, False)
    except MemoryError:
        raise MemoryError(
            f"An index is held in memory, and building one of {points.name}, of shape {points.shape}, takes four times "
            'their size, which is over distkern.result-limit. Raise that, or use method="auto", which streams them.'
        ) from None
    values = collect_rows(lambda block: block.arrays[0], [points], Work("read rows"), (points.dimension,), points.dtype)
    masses = np.ones(len(values)) if weights is None else take(weights, np.arange(len(values)))[:, 0].astype(float)
    refuse_negative("weights", masses)
    rows = np.flatnonzero((masses > 0) & ~np.isnan(values).any(axis=1))
    if not len(rows):
        raise ValueError(f"{points.name} has no row with a positive weight and no NaN.")
    return (values, masses, rows) if len(rows) == len(values) else (values[rows], masses[rows], rows)


def _assign(partition: Partition, origin: Array, stretch: Array, block: Block) -> Array:
    return partition.assign((to_host(block.arrays[0]) - origin) * stretch)


def _lay_out(top: list[_Cell]) -> tuple[list[_Cell | None], Array, Array, Array]:
    """The cells by number, their links, and the row at each place among the points (-1: none) and the coresets."""
    numbered: list[_Cell | None] = []
    links: dict[int, list[int]] = {}
    members: list[Array] = []
    coresets: list[Array] = []
    places = samples = 0

    def number(siblings: tuple[_Cell, ...]) -> int:
        nonlocal places, samples
        first = len(numbered)
        numbered.extend([*siblings, *[None] * (-len(siblings) % GROUP)])
        for at, cell in enumerate(siblings, first):
            start, first_child = places, number(cell.children)
            members.append(np.pad(cell.members, (0, -len(cell.members) % GROUP), constant_values=-1))
            places += len(members[-1])
            links[at] = [first_child, len(cell.children), start, len(cell.members) or places - start]
            links[at] += [samples, len(cell.coreset)]
            coresets.append(cell.coreset)
            samples += len(cell.coreset)
        return first

    number(tuple(top))
    table = np.array([links.get(at, [0] * 6) for at in range(len(numbered))])
    return numbered, table, np.concatenate(members), np.concatenate(coresets)


def build_index(
    points: Points, weights: Points | None, kernel: Kernel, *, seed: int = 0, partition: str = "auto"
) -> DensityIndex:
    """The index of these points, without the rows that have a NaN or no weight.

    Parameters
    ----------
    weights
        One column, of at least 0. None means ones.
    kernel
        A resolved kernel that decays.
    partition
        "k-means" or "ball-carving". "auto" is k-means, which builds faster and needs about as many evaluations.
    """
    if not kernel.decays:
        raise ValueError(f"An index needs a kernel that falls to 0 with distance, such as Cauchy; got {kernel}.")
    check_choice("partition", partition, ("auto", *PARTITIONS))
    values, masses, rows = _gather(points, weights)
    unit = float(masses.max())
    masses = np.maximum(masses / unit, np.finfo(float).tiny)
    stretch = 1 / np.broadcast_to(kernel.lengths, points.dimension)
    low, high = bounds(values)
    if ((high / 2 - low / 2) > _WIDEST_EXTENT / stretch).any():
        raise ValueError(
            f'{points.name} has rows over {_WIDEST_EXTENT:g} scales apart, too far for an index. Use method="auto".'
        )
    own = isinstance(kernel, ScaledKernel) and kernel.positive_definite
    balanced = replace(kernel, scale=1.0) if own else Cauchy(1)  # type: ignore[call-arg]
    builder = _Builder(balanced, own, stretch, "k-means" if partition == "auto" else partition, seed)

    labels = np.zeros(len(values), np.int64)
    if len(values) > _LEAF:
        rng = np.random.default_rng([seed, 0])
        sample = values[sample_indices(len(values), 2 * _LEAF * _TOP_CELLS, rng)]
        origin = np.median(sample[:: max(1, len(sample) // _LEAF)], axis=0).astype(np.float64)
        with single_threaded_blas():
            first = builder.fit((sample - origin) * stretch, min(_TOP_CELLS, len(values) // _TOP_ROWS), rng)
        work = Work("index cells", len(first.centres) * pair_seconds(kernel, points.dimension, DOUBLE_TOLERANCE), 8)
        labels = collect_rows(partial(_assign, first, origin, stretch), [as_points(values)], work, dtype=np.int64)

    order, starts = grouped(labels)
    parts = [order[a:b] for a, b in pairwise(starts)]
    tasks: dict[int, list[tuple[int, Array, Array]]] = {}
    for number, part in enumerate(parts):
        tasks.setdefault(starts[number] // _TASK_ROWS, []).append((number, values[part], masses[part]))
    built = [cell for cells in map_items(builder, tasks.values(), "index coresets") for cell in cells]
    tasks.clear()
    cells, links, members, coresets = _lay_out([cell.renumbered(part) for cell, part in zip(built, parts, strict=True)])
    return DensityIndex(
        kernel=kernel,
        top=len(parts),
        centres=in_groups(np.array([(cell or built[0]).centre for cell in cells]), np.arange(len(cells))),
        moments=np.array([cell.moments if cell else 0 * built[0].moments for cell in cells]).T.copy(),
        links=links,
        points=in_groups(values, members),
        weights=np.where(members < 0, 0.0, masses[members]),
        rows=np.where(members < 0, -1, rows[members]),
        samples=in_groups(values, coresets),
        savings=np.array([(cell or built[0]).savings for cell in cells]),
        weight_unit=unit,
    )
