import dask.config
import numpy as np
import pytest
from scipy.sparse.linalg import eigsh

import distkern as dk
from tests import oracle
from tests.quadrature import halton
from tests.quadrature.halton import KERNEL, POINTS


@pytest.fixture(scope="module")
def quadrature():
    return dk.sparsify(POINTS, kernel=KERNEL, mass=0.81)


@pytest.mark.parametrize("goal", [{"mass": 0.81}, {"penalty": halton.PENALTY}])
@pytest.mark.parametrize(("memory", "seed"), [("256MB", 0), ("32MB", 0), ("32MB", 1), ("32MB", 2)])
def test_the_default_tolerance_gives_the_exact_support(goal, memory, seed):
    with dask.config.set({"distkern.memory": memory}):  # The smaller budget takes several working sets.
        found = dk.sparsify(POINTS, kernel=KERNEL, random_state=seed, **goal)
    assert (len(found), found.indices.sum(), list(found.indices[:8])) == (160, halton.INDEX_SUM, halton.FIRST_INDICES)
    assert (found.penalty, found.mass) == pytest.approx((halton.PENALTY, 0.81), rel=1e-10)
    assert found.discrepancy == pytest.approx(halton.DISCREPANCY, rel=1e-10)
    np.testing.assert_allclose(found.weights[:4], halton.FIRST_WEIGHTS, rtol=1e-6)
    assert found.converged
    assert found.gap < 1e-14
    assert found.details["iterations"] <= 12


def test_conic_rescaling(quadrature):
    rescaled = quadrature.rescaled()
    assert quadrature.conic_factor == pytest.approx(halton.CONIC_FACTOR, rel=1e-10)
    assert rescaled.discrepancy == pytest.approx(halton.CONIC_DISCREPANCY, rel=1e-9)
    assert rescaled.eigenvalues(1) == pytest.approx(halton.CONIC_FACTOR * 0.09380723758939634, rel=1e-9)


@pytest.mark.parametrize(("strategy", "rise"), [("strong", halton.STRONG_RISE), ("weak", halton.WEAK_RISE)])
def test_the_cost_of_90_merges(quadrature, strategy, rise):
    merged = quadrature.merge(70, strategy, refit=False)
    assert merged.discrepancy - quadrature.discrepancy == pytest.approx(rise, rel=1e-8)
    assert (merged.details["merge_costs"].sum(), merged.gap) == pytest.approx((rise, rise), rel=1e-8)
    assert (len(merged), merged.mass) == (70, pytest.approx(0.81))


def test_a_refit_repairs_most_of_that_cost(quadrature):
    assert quadrature.merge(70).discrepancy - quadrature.discrepancy == pytest.approx(8.33e-6, rel=1e-3)


def test_the_path_events(quadrature):
    path = dk.sparsify_path(POINTS, kernel=KERNEL, max_events=4049)
    assert (len(path), path.end, np.count_nonzero(path.masses < 0.81)) == (4049, "max_events", 4048)
    table = np.column_stack([path.penalties, path.masses, path.sizes, path.indices, path.changes])
    for number, event in halton.EVENTS.items():
        np.testing.assert_allclose(table[number - 1], event, rtol=1e-7, atol=1e-13)
    np.testing.assert_array_equal(path.at(mass=0.81).indices, quadrature.indices)


@pytest.mark.parametrize(
    ("power", "size", "conic"), [(0.5, 204, 5.828051e-5), (-1, 150, 1.916602e-4), (-2, 166, 6.325706e-5)]
)
def test_penalisation_directions(power, size, conic):
    direction = dk.distortion(POINTS, kernel=KERNEL).values ** power
    found = dk.sparsify(POINTS, kernel=KERNEL, direction=direction, mass=0.81 * direction.mean())
    assert (len(found), found.rescaled().discrepancy) == (size, pytest.approx(conic, rel=1e-6))


def test_all_forty_numbers_of_the_table(quadrature):
    spectrum = dk.KernelSpectrum(20, kernel=KERNEL, landmarks=quadrature, extraction="quadrature", rtol=None).fit(
        POINTS
    )
    exact = eigsh(oracle.matrix(KERNEL, POINTS, POINTS), 20, v0=POINTS[:, 0] + 1)[1][:, ::-1]
    cuts, errors = np.cumsum(halton.TABLE_GROUPS)[:-1], []
    for found, true in zip(np.hsplit(spectrum.transform(POINTS), cuts), np.hsplit(exact, cuts), strict=True):
        errors += list(2 - 2 * np.linalg.norm(np.linalg.qr(found).Q.T @ true, axis=0))
    assert list(spectrum.eigenvalues_.round(5)) == halton.TABLE_EIGENVALUES
    assert list(np.round(errors, 5)) == halton.TABLE_ERRORS
    four = spectrum.geometric_eigenvalues(POINTS)
    np.testing.assert_allclose(four[[0, -1]], [halton.FIRST_FOUR, halton.LAST_FOUR], rtol=1e-9)
    assert spectrum.orthogonality_ == pytest.approx(0.03895944940539138, rel=1e-7)
    np.testing.assert_allclose(spectrum.rescaled_eigenvalues_, quadrature.rescaled().eigenvalues(20), rtol=1e-10)
