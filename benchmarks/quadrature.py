"""The quadratic program against CVXPY and against compiled vertex exchange. S·ω is computed beforehand for all."""

import time
import warnings

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats.qmc import Halton

import distkern as dk
from benchmarks.harness import Table, dataset, options, peer, timed

NARROW = dk.Gaussian(0.2**0.5)


def factor_model(rows, decay, seed=0):
    """18 standardised, skewed columns driven by six heavy-tailed factors. A smaller decay concentrates them."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(6, 18)) * decay ** np.arange(6)[:, None]
    linear = rng.standard_t(5, size=(rows, 6)) @ loadings / np.linalg.norm(loadings, axis=0)
    return standardised(np.where(np.arange(18) < 12, np.logaddexp(0, 2 * linear - 1), np.tanh(linear)))


def standardised(points):
    return (points - points.mean(axis=0)) / points.std(axis=0)


def clarabel(cvxpy, points, kernel, mass):
    """Seconds, gap and weights above 1e-8 with default settings. The matrix is built outside the timing."""
    matrix = np.exp(-cdist(points, points, "sqeuclidean") / kernel.scale**2)
    term, v = matrix.mean(axis=1), cvxpy.Variable(len(points))
    cost = cvxpy.quad_form(v, cvxpy.psd_wrap(matrix)) / 2 - term @ v
    problem, start = cvxpy.Problem(cvxpy.Minimize(cost), [v >= 0, cvxpy.sum(v) == mass]), time.perf_counter()
    problem.solve(cvxpy.CLARABEL, max_threads=arguments.threads)
    seconds, weights = time.perf_counter() - start, np.maximum(v.value, 0)
    weights *= mass / weights.sum()
    slopes = matrix @ weights - term
    return seconds, weights @ slopes - mass * slopes.min(), int((weights > 1e-8).sum())


def against_cvxpy():
    cvxpy, letter = peer("cvxpy"), dataset(arguments.data, "letter")
    cases = [("Halton, 2,016 x 2", 2 * Halton(2, scramble=False).random(2017)[1:] - 1, dk.Gaussian(0.08**0.5), 0.81)]
    if not arguments.quick:
        cases.append(("factor model, 3,000 x 18", factor_model(3000, 0.4), NARROW, 0.3))
        if letter is not None:
            cases.append(("letter, 2,500 x 16", standardised(letter[:2500].astype(float)), dk.Gaussian(2.0), 0.7))
    table = Table("data", "Clarabel s", "gap", "nodes", "distkern s, with S·ω", "gap", "nodes", "ratio")
    for name, points, kernel, mass in cases:
        theirs, gap, nodes = clarabel(cvxpy, points, kernel, mass)
        ours, result = timed(lambda: dk.sparsify(points, kernel=kernel, mass=mass, tol=gap))  # noqa: B023
        table.row(name, theirs, gap, nodes, ours, result.gap, len(result), theirs / ours)


def against_exchange():
    rows = 10_000 if arguments.quick else 100_000
    points = factor_model(rows, 0.4)
    given = {"kernel": NARROW, "mass": 0.3, "tol": 1e-8, "distortion": dk.distortion(points, kernel=NARROW)}
    dk.sparsify(points[:3000], kernel=NARROW, mass=0.3, tol=1e-6, solver="exchange")
    table = Table("rows", "solver", "seconds", "passes or steps", "gap", "nodes")
    for solver, limit, repeats in (("working-set", None, 2), ("exchange", arguments.steps, 1)):
        with warnings.catch_warnings(action="ignore"):
            seconds, result = timed(lambda: dk.sparsify(points, solver=solver, max_iter=limit, **given), repeats, False)  # noqa: B023
        table.row(rows, solver, seconds, result.details["iterations"], result.gap, len(result))


if __name__ == "__main__":
    arguments = options(__doc__, only="", steps=1_000_000)
    for part in (against_cvxpy, against_exchange):
        if arguments.only in part.__name__:
            part()
