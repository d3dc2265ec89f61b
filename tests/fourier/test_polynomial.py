import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.fourier import FullGrid, HyperbolicCross, Lattice
from distkern.fourier.evaluation import dense_sum


def oracle(p, x):
    return np.exp(2j * np.pi * np.asarray(x, float) @ p.frequencies.T) @ p.coefficients


def random_polynomial(rng, dim, terms, top):
    k = np.unique(rng.integers(-top, top + 1, (terms, dim)) * (rng.random((terms, dim)) < 0.6), axis=0)
    return dk.TrigonometricPolynomial(k, rng.normal(size=len(k)) + 1j * rng.normal(size=len(k)))


@given(dim=st.integers(1, 8), terms=st.integers(0, 300), top=st.sampled_from([1, 5, 200]), seed=st.integers(0, 99))
def test_every_way_of_evaluating_agrees_with_the_sum(dim, terms, top, seed):
    rng = np.random.default_rng(seed)
    p, x = random_polynomial(rng, dim, terms, top), rng.uniform(-2, 2, (130, dim))
    for method in ["auto", "direct"] + ["nufft"] * (dim <= 3 and top**dim < 1000):
        np.testing.assert_allclose(p(x, method=method), oracle(p, x), atol=1e-9)
    np.testing.assert_allclose(dense_sum(np, p.frequencies, p.coefficients, x), oracle(p, x), atol=1e-9)


def test_conjugate_pairs_give_real_values(rng, device):
    k = FullGrid(2, 3).members()
    c = rng.normal(size=len(k)) + 1j * rng.normal(size=len(k))
    p, x = dk.TrigonometricPolynomial(k, c + c[::-1].conj()), rng.random((50, 2)).astype(np.float32)
    for method in ("direct", "nufft"):
        values = p(x, method=method)
        assert values.dtype == np.float64
        np.testing.assert_allclose(values, oracle(p, x), atol=1e-10)


@pytest.mark.parametrize("highest", [[1000], [300_000], [2000, 3], [1, 500, 2]])
def test_the_nufft_takes_high_frequencies(rng, highest):
    p, x = dk.TrigonometricPolynomial([highest], [1j]), rng.random((20, len(highest)))
    np.testing.assert_allclose(p(x, method="nufft"), oracle(p, x), atol=1e-14 * max(highest))


def test_whole_periods_cost_no_accuracy():
    assert dk.TrigonometricPolynomial([1001], [1])([2.0**40 + 0.25]) == pytest.approx(1j, abs=1e-12)


@pytest.mark.parametrize("method", ["direct", "nufft"])
def test_zarr_to_zarr_on_workers(rng, store, tmp_path, cluster, small_budget, method):
    p, x = random_polynomial(rng, 2, 200, 9), rng.random((30_000, 2))
    values = p(store(x, chunks=(4000, 2)), method=method, out=tmp_path / "values.zarr")
    np.testing.assert_allclose(values[::50], oracle(p, x[::50]), atol=1e-9)
    with pytest.raises(FileExistsError):
        p(x, out=tmp_path / "values.zarr")


def test_saves_and_loads(rng, tmp_path):
    for number, p in enumerate([random_polynomial(rng, 4, 30, 9), random_polynomial(rng, 4, 0, 9)]):
        p.save(tmp_path / f"{number}.zarr")
        x = rng.random((9, 4))
        np.testing.assert_array_equal(dk.load(tmp_path / f"{number}.zarr")(x), p(x))


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_taylor_meets_its_bound_and_converges(rng, dim):
    k = HyperbolicCross(dim, 4).members()
    p, x = dk.TrigonometricPolynomial(k, rng.normal(size=len(k))), rng.uniform(-1, 1, (300, dim))
    lattice, errors = Lattice([1, 129, 1571][:dim], 4099), []
    for order in (1, 3, 8):
        result = p.taylor(x, order, lattice)
        errors.append(np.abs(result.values - oracle(p, x)).max())
        assert errors[-1] <= result.bound
    assert errors[2] < 1e-3 * errors[0]


def test_taylor_picks_a_lattice_and_records_its_bound(rng, tmp_path):
    p, x = random_polynomial(rng, 2, 20, 3), rng.random((99, 2))
    result = p.taylor(x, 4, out=tmp_path / "values.zarr")
    assert np.abs(np.asarray(result) - oracle(p, x)).max() <= result.bound < 1e-3
    assert result.values.attrs["distkern"]["bound"] == result.bound
    with pytest.raises(MemoryError, match="derivatives"):
        random_polynomial(rng, 20, 5, 3).taylor(np.zeros((1, 20)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dk.TrigonometricPolynomial([[0.5]], [1]), "whole numbers"),
        (lambda: dk.TrigonometricPolynomial([[1], [1]], [1, 2]), "repeated"),
        (lambda: dk.TrigonometricPolynomial([[1]], [1, 2]), "shape"),
        (lambda: dk.TrigonometricPolynomial([[1]], [np.nan]), "not finite"),
        (lambda: dk.TrigonometricPolynomial([[1, 2]], [1])([0.1, 0.2]), r"\(n, 2\)"),
        (lambda: dk.TrigonometricPolynomial([[1]], [1])([0.1, np.nan]), "row 1"),
        (lambda: dk.TrigonometricPolynomial([[1] * 4], [1])([[0] * 4], method="nufft"), "at most 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
