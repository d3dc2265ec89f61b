"""The quadratic program through CVXPY, with a user's linear constraints Av ≤ b and Av = b.

An interior-point solver leaves every weight positive. So its weights and multipliers y only start the active-set
solver, which runs on the augmented Lagrangian of the constraints, with a slack variable for each inequality that binds.
The gap is the Frank-Wolfe gap of the Lagrangian, which bounds the distance to the constrained optimum.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from distkern.arrays import Array
from distkern.quadrature.goal import Goal, Outcome
from distkern.quadrature.nodes import gram
from distkern.quadrature.objective import Objective
from distkern.quadrature.qp import solve_qp

Constraints: TypeAlias = Callable[[Any], Sequence[Any]]

# The weight of a constraint of unit length, relative to S_ii. More takes fewer rounds, and loses digits.
_STIFFNESS = 100.0
_MOST_ROUNDS = 100
# A constraint of unit length holds if it is missed by at most this share of the sum of the weights.
_FEASIBLE = 1e-13
# The clean-up fails if a constraint is still missed by this share.
_INFEASIBLE = 1e-8


class _Rows(NamedTuple):
    """Constraints as rows of unit length."""

    matrix: Any
    bounds: Array
    equal: Array
    multipliers: Array


def _checked(constraints: Constraints, weights: Any) -> list[Any]:
    from cvxpy.constraints import Equality, Inequality

    if not callable(constraints):
        raise TypeError("constraints must be a function of the weights, such as lambda v: [v <= 0.01].")
    given = constraints(weights)
    given = list(given) if isinstance(given, list | tuple) else [given]
    for number, constraint in enumerate(given):
        linear = isinstance(constraint, Equality | Inequality) and constraint.expr.is_affine()
        if not linear or [variable.id for variable in constraint.variables()] != [weights.variables()[0].id]:
            raise ValueError(
                f"Constraint {number} must be a linear ==, <= or >= in the weights alone; got {constraint}."
            )
    return given


def _as_rows(constraints: list[Any], variable: Any, unit: float, scale: float) -> _Rows:
    """The solved constraints on `unit` · variable, with the multipliers of an objective that was divided by `scale`."""
    from cvxpy.constraints import Equality

    variable.value = np.zeros(variable.size)
    gradients = [c.expr.grad[variable] for c in constraints]
    blocks = [sparse.csr_array(g.T if sparse.issparse(g) else np.reshape(g, (-1, variable.size))) for g in gradients]
    matrix = sparse.vstack(blocks, format="csr") / unit
    lengths = np.sqrt((matrix * matrix).sum(axis=1))
    lengths[lengths == 0] = 1
    bounds = -np.concatenate([np.ravel(c.expr.value, order="F") for c in constraints])
    equal = np.concatenate([np.full(c.size, isinstance(c, Equality)) for c in constraints])
    multipliers = scale * np.concatenate([np.ravel(c.dual_value, order="F") for c in constraints])
    return _Rows(sparse.diags_array(1 / lengths) @ matrix, bounds / lengths, equal, multipliers * lengths)


def _clean(matrix: Array, linear: Array, weights: Array, rows: _Rows) -> tuple[Array, Array]:
    """Weights with exact zeros that meet the constraints, and the multipliers."""
    size, stiffness, multipliers = len(weights), _STIFFNESS * matrix[0, 0], rows.multipliers.copy()
    held = rows.equal | (multipliers > stiffness * 1e-3 * (rows.bounds - rows.matrix @ weights))
    multipliers[~held] = 0
    for _ in range(_MOST_ROUNDS):
        slack = sparse.eye_array(len(held), format="csc")[:, held & ~rows.equal]
        extended = sparse.hstack([rows.matrix, slack], format="csr")[held]
        penalised = stiffness * (extended.T @ extended).toarray()
        penalised[:size, :size] += matrix
        shifted = extended.T @ (stiffness * rows.bounds - multipliers)[held]
        shifted[:size] += linear
        room = (rows.bounds - rows.matrix @ weights - multipliers / stiffness)[held & ~rows.equal]
        solution = solve_qp(penalised, shifted, start=np.append(weights, room)).weights
        weights, missed = solution[:size], extended @ solution - rows.bounds[held]
        multipliers[held] += stiffness * missed
        limit = _FEASIBLE * weights.sum()
        broken = ~held & (rows.matrix @ weights > rows.bounds + limit)
        held |= broken
        if not broken.any() and np.abs(missed).max(initial=0) <= limit:
            break
    if broken.any() or np.abs(missed).max(initial=0) > _INFEASIBLE * weights.sum():
        raise ValueError("The constraints can only just be met, if at all. Loosen them, or change the mass.")
    # A weight that a constraint holds at 0 is only as close to 0 as the constraint is met.
    weights[weights <= 10 * limit] = 0
    return weights, np.where(rows.equal, multipliers, np.maximum(multipliers, 0))


def solve_by_cvxpy(objective: Objective, goal: Goal, constraints: Constraints | None) -> Outcome:
    import cvxpy

    nodes = objective.all_nodes()
    matrix, direction = gram(objective.measure.squared, nodes.points), nodes.direction
    linear = nodes.distortion - goal.penalty * direction
    # Clarabel's tolerances are absolute, so the weights' sum and the objective are brought to about 1.
    unit, variable = goal.reach / direction.mean(), cvxpy.Variable(len(nodes))
    scale = unit * float(nodes.distortion.max())
    extra = [] if constraints is None else _checked(constraints, unit * variable)
    mass = [] if goal.mass is None else [(unit / goal.mass * direction) @ variable == 1]
    cost = cvxpy.quad_form(variable, cvxpy.psd_wrap(unit**2 / (2 * scale) * matrix)) - unit / scale * linear @ variable
    sign = variable >= 0
    problem = cvxpy.Problem(cvxpy.Minimize(cost), [sign, *mass, *extra])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # The gap says how accurate it is.
        problem.solve(cvxpy.CLARABEL, max_threads=1)
    if variable.value is None:
        raise ValueError(f"CVXPY finds the problem {problem.status}. Loosen the constraints, or change the mass.")
    weights = np.where(variable.value > sign.dual_value, unit * variable.value, 0.0)
    unused = 0.0
    if extra:
        rows = _as_rows([*mass, *extra], variable, unit, scale)
        weights, multipliers = _clean(matrix, linear, weights, rows)
        multipliers[: len(mass)] = 0
        priced = replace(nodes, distortion=nodes.distortion - rows.matrix.T @ multipliers)
        unused = float(np.abs(multipliers @ (rows.bounds - rows.matrix @ weights)))
        # The constraints may push the optimum's mass past d'ω, but its penalty is at most the cost of these weights.
        value = (objective.energy + weights @ matrix @ weights) / 2 - linear @ weights
        goal = replace(
            goal, total=max(goal.total, float(value / goal.penalty if goal.penalty else weights @ direction))
        )
    else:
        weights, priced = solve_qp(matrix, linear, mass=goal.mass, direction=direction, start=weights).weights, nodes
    sums = matrix @ weights
    gap = goal.gap_on(priced, weights, sums) + unused
    return Outcome(nodes, weights, goal.multiplier(priced, weights, sums), gap, int(problem.solver_stats.num_iters))
