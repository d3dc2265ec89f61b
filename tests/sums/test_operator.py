import pickle

import numpy as np
import pytest
from scipy.sparse import eye
from scipy.sparse.linalg import aslinearoperator, cg, eigsh

import distkern as dk
from tests import oracle

KERNEL = dk.Matern(1.5, 2.5)
METHODS = ["exact", "sliced", "fourier", "landmarks", dk.Landmarks(64, 64)]


@pytest.fixture
def points(rng):
    points = rng.normal(size=(1100, 2))
    points[9] = 50
    return points


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_eigsh_and_cg_agree_with_the_dense_matrix(method, points, rng):
    operator, dense = (
        dk.KernelOperator(points, kernel=KERNEL, method=method, rtol=1e-5),
        oracle.matrix(KERNEL, points, points),
    )
    start = rng.normal(size=1100)
    expected = eigsh(dense, 3, v0=start, return_eigenvectors=False)
    np.testing.assert_allclose(eigsh(operator, 3, v0=start, tol=1e-7, return_eigenvectors=False), expected, rtol=1e-4)
    solution, failure = cg(operator + aslinearoperator(20 * eye(1100)), start, rtol=1e-6)
    assert not failure
    assert oracle.relative_error(solution, np.linalg.solve(dense + 20 * np.eye(1100), start)) < 1e-4


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    "method", [dk.Sliced(4), dk.Fourier(6), dk.Landmarks(8), dk.Landmarks(8, 4), dk.Features(8)], ids=str
)
def test_even_a_rough_approximation_is_one_symmetric_matrix(method, points, rng):
    operator, vectors = dk.KernelOperator(points, kernel=KERNEL, method=method), rng.normal(size=(1100, 3))
    vectors[9] *= 100
    products = operator @ vectors
    np.testing.assert_allclose(
        vectors.T @ products, products.T @ vectors, atol=2e-6 * np.abs(vectors.T @ products).max()
    )
    assert oracle.relative_error(operator.T @ vectors.sum(axis=1), products.sum(axis=1)) < 1e-5


def test_the_set_up_is_done_once(points, store, monkeypatch):
    operator = dk.KernelOperator(store(points), kernel=dk.Gaussian("median"), method="landmarks", rtol=1e-4)
    for name in ("approximate.survey", "landmarks.interpolation.Interpolation.at", "scales.sample"):
        monkeypatch.setattr(f"distkern.sums.{name}", None)
    vector = np.ones(1100) + 1j * np.arange(1100)
    assert oracle.relative_error(operator @ vector, oracle.matrix(operator.kernel, points, points) @ vector) < 1e-4
    assert operator.method == "landmarks"
    assert 0 < operator.error < 1e-4


def test_a_bad_vector_is_refused():
    operator = dk.KernelOperator([0, 1, 2], kernel=KERNEL)
    with pytest.raises(ValueError, match="NaN at row 1"):
        operator @ [0, np.nan, 0]
    with pytest.raises(ValueError, match=r"[Dd]imension mismatch"):
        operator @ [0, 1]


def test_an_operator_can_be_pickled(points):
    operator = dk.KernelOperator(points, kernel=dk.Riesz(), method=dk.Landmarks(50))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(operator)) @ points, operator @ points, atol=1e-6)
