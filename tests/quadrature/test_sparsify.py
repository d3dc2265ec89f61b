import tracemalloc

import dask.config
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.checks import ConvergenceWarning
from distkern.quadrature import merging
from tests import oracle

KERNEL = dk.Gaussian(0.7)


class Dense:
    """The objective, from the definitions."""

    def __init__(self, points, kernel=KERNEL, weights=None, direction=None):
        self.matrix = oracle.matrix(kernel, points, points) ** 2
        self.weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        self.direction = np.ones(len(points)) if direction is None else direction

    def vector(self, quadrature):
        return np.bincount(quadrature.indices, quadrature.weights, len(self.matrix))

    def discrepancy(self, quadrature):
        difference = self.vector(quadrature) - self.weights
        return difference @ self.matrix @ difference / 2

    def gap(self, quadrature):
        vector = self.vector(quadrature)
        slopes = self.matrix @ (vector - self.weights)
        return vector @ slopes - vector @ self.direction * (slopes / self.direction).min()


@pytest.fixture
def points(rng):
    return rng.normal(size=(300, 2))


@pytest.mark.parametrize("solver", ["working-set", "exchange", "cvxpy"])
@pytest.mark.parametrize("name", ["gaussian", "laplace", "cauchy", "matern-2.5"])
def test_every_solver_finds_the_optimum_of_both_problems(rng, solver, name):
    points, kernel = rng.normal(size=(120, 3)), oracle.KERNELS[name]
    given = {"weights": rng.exponential(size=120) * (points[:, 0] < 1), "direction": rng.uniform(0.5, 2, 120)}
    dense, mass = Dense(points, kernel, **given), 0.6 * given["weights"] @ given["direction"]
    found = dk.sparsify(points, kernel=kernel, mass=mass, solver=solver, **given)
    assert (found.mass, found.discrepancy) == pytest.approx((mass, dense.discrepancy(found)), rel=1e-10)
    assert found.gap == pytest.approx(dense.gap(found), abs=1e-11)
    assert found.gap < 1e-11 * found.energy
    assert found.weights.min() > 0
    np.testing.assert_array_equal(found.points, points[found.indices])
    other = dk.sparsify(points, kernel=kernel, penalty=found.penalty, solver=solver, **given)
    np.testing.assert_array_equal(other.indices, found.indices)
    np.testing.assert_allclose(other.weights, found.weights, atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.5, 50]), st.sampled_from([1e-6, 0.3, 0.999]), st.integers(1, 40))
def test_duplicates_and_low_rank_give_the_optimum(seed, scale, mass, distinct):
    rng = np.random.default_rng(seed)
    points = (rng.normal(size=(distinct, 1)) * [1, 2, 0] + 1e6)[rng.integers(distinct, size=200)]
    found, dense = dk.sparsify(points, kernel=dk.Gaussian(scale), mass=mass), Dense(points, dk.Gaussian(scale))
    assert found.converged
    assert dense.gap(found) < 2e-11
    assert len(np.unique(found.points, axis=0)) == len(found)


@pytest.mark.parametrize("goal", [{"mass": 0.7}, {"penalty": 2e-4}])
def test_a_support_too_large_for_its_matrix_is_solved_in_blocks(rng, goal, device):
    points, kernel = rng.normal(size=(1200, 5)), dk.Gaussian(0.8)
    dk.sparsify(points[:300], kernel=kernel, **goal)
    with dask.config.set({"distkern.memory": "1MB"}):
        tracemalloc.start()
        found = dk.sparsify(points, kernel=kernel, **goal)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert Dense(points, kernel).gap(found) < 1e-13
    assert device != "cpu" or peak < 3e6 < 8 * len(found) ** 2


def test_pricing_in_float32_still_certifies_in_float64(rng):
    points, kernel = rng.normal(size=(2500, 4)), dk.Gaussian(0.55)
    with dask.config.set({"distkern.memory": "64MB"}):
        found = dk.sparsify(points, kernel=kernel, mass=0.8, tol=1e-9)
    assert len(found) > 1100
    assert found.gap == pytest.approx(Dense(points, kernel).gap(found), abs=1e-15)


def test_stores_and_workers_change_no_bit(rng, store, cluster, tmp_path):
    points = rng.normal(size=(8000, 2))
    given = {"kernel": KERNEL, "mass": 0.5, "weights": store(rng.random(8000) / 4000, "weights", (3000,))}
    path = store(points, chunks=(2000, 2))
    remote = dk.sparsify(path, **given)
    with dask.config.set(scheduler="sync"):
        np.testing.assert_array_equal(dk.sparsify(path, **given).weights, remote.weights)
        np.testing.assert_allclose(dk.sparsify(points, **given).weights, remote.weights, atol=1e-8)
        dk.distortion(path, kernel=KERNEL, weights=given["weights"], out=tmp_path / "term.zarr")
        stored = dk.sparsify(path, distortion=tmp_path / "term.zarr", **given)
    np.testing.assert_array_equal(stored.indices, remote.indices)
    assert stored.gap < 1e-12


def test_the_error_of_an_approximate_term_enters_the_gap(points, rng):
    dense, best = Dense(points), dk.sparsify(points, kernel=KERNEL, mass=0.8)
    noisy = dense.matrix.mean(axis=1) * (1 + 1e-3 * rng.normal(size=300))
    found = dk.sparsify(points, kernel=KERNEL, mass=0.8, distortion=noisy)
    assert found.details["solver_gap"] < dense.discrepancy(found) - best.discrepancy < found.gap
    assert found.details["distortion_error"] == pytest.approx(1e-3, rel=0.3)
    sliced = dk.sparsify(points, kernel=KERNEL, mass=0.8, method="sliced", rtol=1e-4)
    assert dense.discrepancy(sliced) - best.discrepancy <= sliced.gap < 1e-3


def test_a_poor_or_foreign_term_is_refused(rng):
    points = rng.normal(size=(500, 18))
    for term in ({"method": dk.Sliced(36)}, {"distortion": dk.distortion(points, kernel=dk.Gaussian(2.1))}):
        with pytest.raises(ValueError, match="distortion has a relative error"):
            dk.sparsify(points, kernel=dk.Gaussian(2), mass=0.3, **term)


@pytest.mark.parametrize("solver", ["working-set", "exchange"])
def test_an_unconverged_result_says_so(rng, solver, small_budget):
    points = rng.normal(size=(1500, 2))
    with pytest.warns(ConvergenceWarning, match="gap"):
        found = dk.sparsify(points, kernel=KERNEL, mass=0.8, solver=solver, max_iter=1)
    assert (found.converged, "NOT CONVERGED" in repr(found)) == (False, True)
    assert found.gap == pytest.approx(Dense(points).gap(found), rel=1e-6)


def test_the_ends_of_the_range(points):
    assert (len(none := dk.sparsify(points, kernel=KERNEL, penalty=1)), none.discrepancy) == (0, none.energy / 2)
    assert (len(none.merge(3)), none.conic_factor, len(none.eigenvalues())) == (0, 1, 0)
    for goal in ({"mass": 1}, {"penalty": 0}):
        np.testing.assert_allclose(dk.sparsify(points, kernel=KERNEL, **goal).weights, np.full(300, 1 / 300))
    assert dk.sparsify([3.0], kernel=KERNEL, mass=0.5).weights == pytest.approx([0.5])
    with pytest.warns(UserWarning, match="bandwidth"):
        assert dk.sparsify([0, 1000, 2000, 3000], kernel=KERNEL, mass=0.5).weights == pytest.approx([0.125] * 4)


@pytest.mark.parametrize("size", [1, 12, 60])
def test_a_size_beats_the_mass_that_gives_it(points, size):
    found, path = dk.sparsify(points, kernel=KERNEL, size=size), dk.sparsify_path(points, kernel=KERNEL)
    assert (len(found), found.discrepancy) == (size, pytest.approx(Dense(points).discrepancy(found)))
    assert found.discrepancy < 1.02 * path.conic_discrepancies[path.sizes == size].min()


def test_a_size_beyond_the_distinct_rows_gives_them_all(points):
    found = dk.sparsify(np.repeat(points[:5], 40, axis=0), kernel=KERNEL, size=500)
    assert found.weights == pytest.approx([0.2] * 5)


@pytest.mark.parametrize("goal", [{"mass": 0.7}, {"penalty": 0.01}])
def test_extra_constraints_hold_with_exact_zeros(points, goal):
    import cvxpy

    points = points[:150]

    def constraints(v):
        return [v <= 0.015, points.T @ v == [0.1, 0], cvxpy.sum(v[:20]) >= 0.15, v[:3] == 0]

    found, dense = dk.sparsify(points, kernel=KERNEL, constraints=constraints, **goal), Dense(points)
    v = cvxpy.Variable(150, nonneg=True)
    cost = cvxpy.quad_form(v - dense.weights, cvxpy.psd_wrap(dense.matrix)) / 2 + goal.get("penalty", 0) * cvxpy.sum(v)
    best = cvxpy.Problem(cvxpy.Minimize(cost), constraints(v) + [cvxpy.sum(v) == 0.7] * ("mass" in goal)).solve(
        "CLARABEL"
    )
    v.value = dense.vector(found)
    assert max(np.max(constraint.violation()) for constraint in constraints(v)) < 1e-11
    assert cost.value == pytest.approx(best, abs=1e-7)
    assert (found.converged, len(found) < 100, found.weights.min() > 1e-7, found.indices[0] >= 3) == (True,) * 4
    with pytest.raises(ValueError, match="break the constraints"):
        found.merge(10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": dk.Riesz()}, "Riesz.* is not positive definite"),
        ({"kernel": dk.Epanechnikov(1)}, "not positive definite"),
        *[({"mass": mass}, "mass must be above 0 and at most") for mass in (0, -1, 1.01, np.nan)],
        ({"mass": None}, "one of mass, penalty and size"),
        ({"size": 3}, "got mass and size"),
        ({"mass": None, "penalty": -1}, "penalty must be"),
        ({"mass": None, "size": 2.5}, "size must be a whole number"),
        ({"direction": [1, 0, 1]}, "direction is 0 at row 1"),
        ({"direction": [1, 1]}, r"direction has shape \(2,\)"),
        ({"weights": [1, 1, -2]}, "weights is -2 at row 2"),
        ({"weights": [0, 0, 0]}, "zero for every row"),
        ({"solver": "osqp"}, "solver must be one of"),
        ({"solver": "exchange", "constraints": list}, "constraints need"),
        ({"constraints": lambda v: [v <= 0.01]}, "infeasible"),
        ({"constraints": lambda v: [v**2 <= 1]}, "must be a linear"),
        ({"X": np.arange(5001), "solver": "cvxpy"}, "at most 5,000 rows"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        dk.sparsify(**{"X": [0, 1, 2], "kernel": KERNEL, "mass": 0.5} | arguments)


def test_strong_merging_takes_the_cheapest_pair(points, rng, monkeypatch):
    direction = rng.uniform(0.8, 1.2, 300)
    found, dense = dk.sparsify(points, kernel=KERNEL, mass=0.9, direction=direction), Dense(points, direction=direction)
    vector, scaled = dense.vector(found), dense.matrix / direction / direction[:, None]
    while len(alive := np.flatnonzero(vector)) > 10:
        slopes, masses = (dense.matrix @ (vector - dense.weights) / direction)[alive], (vector * direction)[alive]
        block = scaled[np.ix_(alive, alive)]
        curvature = block.diagonal() + block.diagonal()[:, None] - 2 * block
        costs = masses * (slopes[:, None] - slopes) + masses**2 * curvature / 2 + np.diag(np.full(len(alive), np.inf))
        taker, giver = alive[list(np.unravel_index(costs.argmin(), costs.shape))]
        vector[taker], vector[giver] = vector[taker] + vector[giver] * direction[giver] / direction[taker], 0
    exhaustive = found.merge(10, refit=False)
    np.testing.assert_allclose(dense.vector(exhaustive), vector, atol=1e-14)
    monkeypatch.setattr(merging, "EXHAUSTIVE_NODES", 4)
    assert dense.discrepancy(found.merge(10, refit=False)) < 1.2 * exhaustive.discrepancy


def test_the_one_class_function(points, rng, tmp_path, device):
    weights, queries = rng.random(300) / 150, rng.normal(size=(40, 2))
    found = dk.sparsify(points, kernel=KERNEL, weights=weights, mass=0.7)
    expected = oracle.matrix(KERNEL, queries, points) ** 2 @ (Dense(points).vector(found) - weights)
    np.testing.assert_allclose(
        found.one_class(queries, points, weights, out=tmp_path / "f.zarr")[:], expected, atol=1e-13
    )
    scores = found.one_class(points, points, weights) + found.penalty
    assert scores.min() > -1e-12
    assert np.abs(scores[found.indices]).max() < 1e-12
    for wrong in ((points[::-1], weights[::-1]), (points, 2 * weights), (points[:10], None)):
        with pytest.raises(ValueError, match="must be the ones"):
            found.one_class(queries, *wrong)


@pytest.mark.parametrize("name", ["random", "grid", "duplicates"])
def test_the_path_agrees_with_the_solver_despite_ties(points, rng, name):
    grid = np.indices((9, 9)).reshape(2, -1).T / 3
    points = {"random": points, "grid": grid, "duplicates": np.repeat(grid, 2, axis=0).astype(np.float32)}[name]
    given = {"direction": rng.uniform(0.9, 1.1, len(points))} if name == "random" else {}
    path, dense = dk.sparsify_path(points, kernel=KERNEL, mass=0.93, **given), Dense(points, **given)
    assert (path.end, np.diff(path.penalties).max() <= 0, np.diff(path.masses).min() > -1e-9) == ("mass", True, True)
    for event in np.linspace(len(path) // 4, len(path) - 1, 4).astype(int):
        for found in (path.at(mass=path.masses[event]), path.at(penalty=path.penalties[event])):
            assert (found.converged, dense.gap(found) < 1e-10) == (True, True)
            assert path.discrepancies[event] == pytest.approx(dense.discrepancy(found), rel=1e-6)
            assert path.conic_discrepancies[event] == pytest.approx(found.rescaled().discrepancy, rel=1e-5)
    with pytest.raises(ValueError, match="where the path ends"):
        path.at(penalty=0)


def test_results_save_and_load(points, tmp_path):
    found, path = (
        dk.sparsify(points, kernel=KERNEL, mass=0.8).merge(30),
        dk.sparsify_path(points, kernel=KERNEL, mass=0.5),
    )
    found.save(tmp_path / "q.zarr")
    path.save(tmp_path / "p.zarr")
    loaded = dk.load(tmp_path / "q.zarr")
    assert repr(loaded) == repr(found)
    np.testing.assert_array_equal(loaded.merge(10).weights, found.merge(10).weights)
    np.testing.assert_array_equal(dk.load(tmp_path / "p.zarr").at(mass=0.5).weights, path.at(mass=0.5).weights)
