"""`sparsify`."""

import math
import warnings
from dataclasses import replace
from typing import Literal, TypeAlias, Unpack, get_args

import numpy as np

from distkern.checks import ConvergenceWarning, check_choice, check_count, check_rtol
from distkern.data import PointsLike, Reading
from distkern.engine import resumable, take
from distkern.engine.threads import single_threaded_blas
from distkern.kernels import Kernel
from distkern.quadrature.convex import Constraints, solve_by_cvxpy
from distkern.quadrature.exchange import MOST_STEPS, solve_by_exchange
from distkern.quadrature.goal import Goal, Outcome
from distkern.quadrature.objective import NEARLY_DIAGONAL, Measure, Objective, warn_of_narrow
from distkern.quadrature.result import Quadrature
from distkern.quadrature.sizing import solve_for_size
from distkern.quadrature.working_set import MOST_PASSES, solve_by_working_set
from distkern.randomness import RandomState, as_seed
from distkern.sums.exact import value_at_zero
from distkern.sums.problem import Method

Solver: TypeAlias = Literal["auto", "working-set", "exchange", "cvxpy"]

# These solvers hold all rows in memory, and CVXPY factors all of S at each step.
_MOST_ROWS = {"exchange": 2_000_000, "cvxpy": 5000}


def _check_options(
    mass: float | None, penalty: float | None, size: int | None, solver: str, tol: float | None, constrained: bool
) -> None:
    given = [name for name, value in (("mass", mass), ("penalty", penalty), ("size", size)) if value is not None]
    if len(given) != 1:
        raise ValueError(f"Give one of mass, penalty and size; got {' and '.join(given) or 'none'}.")
    check_choice("solver", solver, get_args(Solver))
    for name, value in (("penalty", penalty), ("tol", tol)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0; got {value!r}.")
    if constrained and (solver not in ("auto", "cvxpy") or size is not None):
        raise ValueError('constraints need solver="cvxpy", with a mass or a penalty.')
    if size is not None and (solver not in ("auto", "working-set") or tol is not None):
        raise ValueError("size takes no solver or tol. Give a mass, and call merge(size) on the result.")


def _everything(objective: Objective) -> Outcome:
    """v = ω, the answer when nothing is penalised."""
    nodes, measure = objective.all_nodes(), objective.measure
    weights = np.full(len(nodes), measure.uniform)
    if measure.weights is not None:
        weights = take(measure.weights, nodes.indices)[:, 0].astype(np.float64)
    return Outcome(*nodes.distinct(weights), 0.0, 0.0, 0)


@resumable
def sparsify(
    X: PointsLike,
    *,
    kernel: Kernel,
    weights: PointsLike | None = None,
    mass: float | None = None,
    penalty: float | None = None,
    size: int | None = None,
    direction: PointsLike | None = None,
    solver: Solver = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    constraints: Constraints | None = None,
    distortion: PointsLike | None = None,
    method: str | Method = "auto",
    rtol: float | None = None,
    random_state: RandomState = 0,
    **reading: Unpack[Reading],
) -> Quadrature:
    """Sparse weights v ≥ 0 that minimise D(v) = ½(ω - v)'S(ω - v), where S is the kernel matrix squared entrywise.

    Parameters
    ----------
    X
        Points, in any form that `kernel_sum` takes.
    kernel
        A positive definite kernel.
    weights
        ω ≥ 0, by default 1/N.
    mass, penalty, size
        Give one: κ, for the constraint d'v = κ with 0 < κ ≤ d'ω; α, to minimise D(v) + αd'v; or the number of nodes.
    direction
        d > 0, by default ones.
    solver
        "auto" or "working-set"; "exchange" for vertex exchange; or "cvxpy".
    tol
        The Frank-Wolfe gap at which to stop. By default 1e-11 of v'Sω, or 1e-7 if S·ω is not exact in float64.
    max_iter
        The most pricing passes (100) or exchange steps (200,000).
    constraints
        For CVXPY: a function from the expression for v to a list of linear constraints, like `lambda v: [v <= 0.01]`.
    distortion
        S·ω, if it is at hand: the result of `distortion`, its store, or an array. It is checked on a few rows.
    method, rtol
        How to compute S·ω otherwise, as for `distortion`. Exactly by default. An error above 0.002 is refused.
    random_state
        Seeds the choice of working sets, which changes the result only within the gap. With `size`, it changes more.
    **reading
        `missing_chunks` and `storage_options`, for stores.

    Examples
    --------
    >>> import distkern as dk
    >>> q = dk.sparsify([0, 0.1, 0.2, 5, 5.1, 5.2], kernel=dk.Gaussian(1), mass=0.8)
    >>> q.indices, q.weights.round(3)
    (array([1, 4]), array([0.4, 0.4]))
    """
    _check_options(mass, penalty, size, solver, tol, constraints is not None)
    check_rtol(rtol)
    size = size if size is None else check_count("size", size)
    max_iter = max_iter if max_iter is None else check_count("max_iter", max_iter)
    name = "cvxpy" if constraints is not None else "working-set" if solver == "auto" else solver
    measure, seed = Measure.open(X, kernel, weights, direction, **reading), as_seed(random_state)
    measure.limit_rows(_MOST_ROWS.get(name, math.inf), f'solver="{name}"')
    goal = Goal(measure.total, None if mass is None else measure.checked_mass(mass), float(penalty or 0), tol)
    objective = measure.objective(distortion, method, rtol, seed, **reading)
    diagonal_energy = measure.squared_weight * value_at_zero(measure.squared)
    if len(measure.points) > 1 and objective.energy <= NEARLY_DIAGONAL * diagonal_energy:
        warn_of_narrow(measure.kernel)

    with single_threaded_blas():
        if size is not None:
            outcome, converged = solve_for_size(objective, size, seed, max_iter or MOST_PASSES), True
        elif constraints is None and (goal.mass == goal.total or penalty == 0):
            outcome, converged = _everything(objective), True
        else:
            if name == "cvxpy":
                outcome = solve_by_cvxpy(objective, goal, constraints)
            elif name == "exchange":
                outcome = solve_by_exchange(objective, goal, max_iter or MOST_STEPS)
            else:
                outcome = solve_by_working_set(objective, goal, seed, max_iter or MOST_PASSES)
            converged = outcome.gap <= goal.tolerance(objective, outcome.nodes, outcome.weights)
    if not converged:
        message = f"sparsify stopped at a gap of {outcome.gap:.2g}, short of its tolerance. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    support = outcome.nodes[outcome.weights > 0]
    details = {
        "solver": name,
        "iterations": outcome.iterations,
        "solver_gap": outcome.gap,
        "distortion_error": objective.relative_error,
        "constrained": constraints is not None,
    }
    gap = outcome.gap + objective.allowance(support, goal.reach, goal.mass is not None)
    fields = {"gap": gap, "penalty": outcome.penalty, "converged": bool(converged), "details": details}
    fields |= {"columns": measure.points.columns, "scaling": measure.points.scaling}
    result = Quadrature.of(outcome.nodes, outcome.weights, measure.kernel, objective.energy, **fields)
    return replace(result, weights=measure.points.beside(result.weights))
