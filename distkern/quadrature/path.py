"""The regularisation path: the solution for every penalty α, from the largest down (Gauthier and Suykens, 2018).

On a fixed support J, v = a - αb with S_JJ a = g_J and S_JJ b = d_J, and the slack off J is p + αq with p = Sa - g and
q = d - Sb. As α falls, row k enters at -p_k/q_k if q_k > 0, and node j leaves at a_j/b_j if b_j < 0. Events that tie
are taken in row order, one at a time, which cannot cycle while S_JJ is definite.
"""

import math
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from distkern.arrays import Array
from distkern.checks import check_count
from distkern.compiling import jit_reordered
from distkern.config import memory_budget
from distkern.data import PointsLike, Reading, Saveable, Scaling, as_points
from distkern.devices.cpu.rows import Rows, fill_row, kernel_rows, new_row
from distkern.engine import resumable, take
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.quadrature.cholesky import add_multiple, append, close_up, dot, remove, solve_backward
from distkern.quadrature.goal import Goal
from distkern.quadrature.nodes import Nodes, gram, product
from distkern.quadrature.objective import Measure
from distkern.quadrature.qp import solve_qp
from distkern.quadrature.result import Quadrature

# An event costs N·n, and there are tens of events for each node.
_MOST_ROWS = 50_000
_DEFAULT_SHARE = 0.99
# Events whose penalties are this close, relatively, tie. A slope q/d below it is rounding.
_TIE = 1e-12
# Past a pivot this small, relative to S_ii, the events are rounding.
_LEAST_PIVOT = 1e-13
# Why a path ended, by the code that `_follow` returns.
_ENDS = ("mass", "max_events", "memory", "rounding")
# A path point has converged if its gap is within this share of ω'Sω.
_CONVERGED = 1e-9


@jit_reordered
def _follow(
    matrix: Rows, linear: Array, direction: Array, last_mass: float, capacity: int, events: Array
) -> tuple[int, int]:
    """Fills rows of (α, κ, g'v, row, change). Returns their count, and the end's code. The last row has change 0."""
    size = len(linear)
    stored, slots, support = np.empty((capacity, size)), np.arange(capacity), np.empty(capacity, np.int64)
    factor, solved, column = np.empty((capacity, capacity)), np.empty((2, capacity)), np.empty(capacity)
    positions, lines, crossings = np.full(size, -1), np.empty((2, capacity)), np.empty(size)
    offsets, slopes, row = np.empty(size), np.empty(size), new_row(matrix, size)
    n, penalty, changed = 0, np.inf, -1
    for count in range(len(events)):
        for line in range(2):
            for i in range(n):
                lines[line, i] = solved[line, i]
            solve_backward(factor, n, lines[line])
        for k in range(size):
            offsets[k], slopes[k] = -linear[k], direction[k]
        for i in range(n):
            add_multiple(offsets, lines[0, i], stored[slots[i]])
            add_multiple(slopes, -lines[1, i], stored[slots[i]])
        for k in range(size):
            crossings[k] = -offsets[k] / slopes[k] if slopes[k] > _TIE * direction[k] else 0.0
        for i in range(n):
            crossings[support[i]] = lines[0, i] / lines[1, i] if lines[1, i] < 0 else 0.0
        if changed >= 0:
            crossings[changed] = 0.0
        penalty = min(penalty, max(crossings.max(), 0.0))
        changed = 0
        while changed < size - 1 and crossings[changed] < penalty * (1 - _TIE):
            changed += 1
        # With z = R^-T g and w = R^-T d: g'a = z'z, d'a = g'b = z'w, and d'b = w'w.
        cross, curvature = dot(solved[0, :n], solved[1, :n]), dot(solved[1, :n], solved[1, :n])
        end = 1 if count == len(events) - 1 else 2 if n == capacity and positions[changed] < 0 else -1
        if cross - penalty * curvature >= last_mass or penalty == 0:
            end, penalty = 0, max(penalty, (cross - last_mass) / curvature)
        events[count, 0], events[count, 1] = penalty, cross - penalty * curvature
        events[count, 2] = dot(solved[0, :n], solved[0, :n]) - penalty * cross
        events[count, 3], events[count, 4] = changed, 0
        if end >= 0:
            return count + 1, end
        if positions[changed] >= 0:
            position = positions[changed]
            remove(factor, n, position, solved)
            free, positions[changed] = slots[position], -1
            close_up(slots, position, n)
            close_up(support, position, n)
            n, events[count, 4] = n - 1, -1
            slots[n] = free
            for i in range(position, n):
                positions[support[i]] = i
            continue
        fill_row(matrix, changed, row)
        for k in range(size):
            stored[slots[n], k] = row[k]
        for i in range(n):
            column[i] = row[support[i]]
        solved[0, n], solved[1, n], peak = linear[changed], direction[changed], row[changed]
        if not append(factor, n, column, peak, solved) or factor[n, n] ** 2 < _LEAST_PIVOT * peak:
            return count + 1, 3
        support[n], positions[changed], events[count, 4] = changed, n, 1
        n += 1
    return len(events), 1


@dataclass(frozen=True, eq=False)
class RegularisationPath(Saveable, kind="quadrature.path"):
    """The events at which the support changes, by falling penalty. Between two, the weights are linear.

    Attributes
    ----------
    penalties, masses, discrepancies, conic_discrepancies
        α, κ, D(v) and D(cv) at each event.
    indices, changes, sizes
        The event's row, +1 if it enters and -1 if it leaves, and the size of the support after it.
    end
        Why the path ends: "mass", "max_events", "memory", or "rounding" if S_JJ became singular.
    end_penalty, end_mass
        Where it ends.
    """

    penalties: Array
    masses: Array
    discrepancies: Array
    conic_discrepancies: Array
    indices: Array
    changes: Array
    end: str
    end_penalty: float
    end_mass: float
    rows: Nodes
    kernel: Kernel
    energy: float
    total: float
    columns: tuple[str, ...] | None = None
    scaling: Scaling = None

    @property
    def sizes(self) -> Array:
        return np.cumsum(self.changes)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"RegularisationPath({len(self)} events, up to mass {self.end_mass:.6g}, end={self.end!r})"

    def at(self, *, mass: float | None = None, penalty: float | None = None) -> Quadrature:
        """The quadrature at a mass or a penalty that the path covers."""
        if (mass is None) == (penalty is None):
            raise ValueError("Give one of mass and penalty.")
        if mass is not None and not 0 < mass <= self.end_mass * (1 + _TIE):
            raise ValueError(
                f"mass must be above 0 and at most {self.end_mass:.12g}, where the path ends; got {mass!r}."
            )
        if penalty is not None and not self.end_penalty <= penalty < math.inf:
            raise ValueError(f"penalty must be at least {self.end_penalty:.12g}, where the path ends; got {penalty!r}.")
        passed = self.penalties > penalty if mass is None else self.masses < mass
        present = np.bincount(
            np.searchsorted(self.rows.indices, self.indices[passed]), self.changes[passed], len(self.rows)
        )
        goal, squared, weights = Goal(self.total, mass, penalty or 0.0), self.kernel.squared(), np.zeros(len(self.rows))
        with single_threaded_blas():
            if len(nodes := self.rows[present > 0]):
                linear = nodes.distortion - goal.penalty * nodes.direction
                solution = solve_qp(gram(squared, nodes.points), linear, mass=mass, direction=nodes.direction)
                weights[present > 0] = solution.weights
            sums = product(squared, self.rows.points, weights)
            gap, multiplier = goal.gap_on(self.rows, weights, sums), goal.multiplier(self.rows, weights, sums)
        fields = {"gap": gap, "penalty": multiplier, "converged": gap <= _CONVERGED * self.energy}
        return Quadrature.of(
            self.rows,
            weights,
            self.kernel,
            self.energy,
            **fields,
            details={"solver": "path"},
            columns=self.columns,
            scaling=self.scaling,
        )


@resumable
def sparsify_path(
    X: PointsLike,
    *,
    kernel: Kernel,
    weights: PointsLike | None = None,
    direction: PointsLike | None = None,
    mass: float | None = None,
    max_events: int = 100_000,
    **reading: Unpack[Reading],
) -> RegularisationPath:
    """The solutions of `sparsify` for all masses up to `mass`, by default 99% of d'ω, for up to 50,000 rows.

    The other arguments are those of `sparsify`. The path stops early after `max_events`, when the support's columns
    of S fill the memory budget, or when they become dependent; the result's `end` says which.

    Examples
    --------
    >>> import distkern as dk
    >>> path = dk.sparsify_path([0, 1, 3], kernel=dk.Gaussian(1))
    >>> path.indices, path.sizes
    (array([1, 0, 2]), array([1, 2, 3]))
    >>> path.at(mass=0.1).indices
    array([0, 1])
    """
    events = np.empty((check_count("max_events", max_events) + 1, 5))
    measure = Measure.open(X, kernel, weights, direction, **reading)
    measure.limit_rows(_MOST_ROWS, "sparsify_path")
    last_mass = _DEFAULT_SHARE * measure.total if mass is None else measure.checked_mass(mass)
    # Events are far closer together than float32 could tell.
    points = take(measure.points, np.arange(len(measure.points))).astype(np.float64)
    objective = replace(measure, points=as_points(points, "X")).objective()
    rows = objective.all_nodes().distinct(np.zeros(len(points)))[0]
    capacity = max(1, min(len(rows), memory_budget() // (8 * len(rows))))
    with kernel_rows(measure.squared, rows.points) as matrix:
        count, end = _follow(matrix, rows.distortion, rows.direction, last_mass, capacity, events)
    (penalties, masses, linear, positions, changes), energy = events[: count - 1].T.copy(), objective.energy
    square = linear - penalties * masses  # v'Sv
    conic = np.divide(linear**2, square, out=np.zeros(len(square)), where=square > 0)
    return RegularisationPath(
        penalties,
        masses,
        np.maximum(energy - 2 * linear + square, 0) / 2,
        np.maximum(energy - conic, 0) / 2,
        rows.indices[positions.astype(np.int64)],
        changes.astype(np.int64),
        _ENDS[end],
        float(events[count - 1, 0]),
        float(events[count - 1, 1]),
        rows,
        measure.kernel,
        energy,
        measure.total,
        measure.points.columns,
        measure.points.scaling,
    )
