"""Every method of `Device`, on every device, against the dense oracle."""

import numpy as np
import pytest
from scipy import interpolate, special

import distkern as dk
from distkern.arrays import to_host
from distkern.devices import DOUBLE_TOLERANCE, SINGLE_TOLERANCE, SliceGrids
from tests import oracle

PROMISE = {np.float32: SINGLE_TOLERANCE, np.float64: DOUBLE_TOLERANCE}
precisions = pytest.mark.parametrize("dtype", PROMISE)
pytestmark = pytest.mark.parametrize("device", ["cpu", "emulated", "cuda"], indirect=True)


def points(rng, dtype=np.float32, n=83, m=37, d=3):
    """Sources and targets, some of which coincide."""
    sources, targets = rng.normal(size=(n, d)).astype(dtype), rng.normal(size=(m, d)).astype(dtype)
    sources[: n // 16] = targets[0]
    return sources, targets


def fetched(loops, array, shape, dtype=np.float64):
    assert isinstance(array, loops.xp.ndarray)
    assert (array.shape, array.dtype) == (shape, dtype)
    return to_host(array)


def assert_sums(loops, values, dense, weights, tolerance):
    values = fetched(loops, values, (len(dense), weights.shape[1]))
    assert np.all(np.abs(values - dense @ weights) <= tolerance * (np.abs(dense) @ np.abs(weights)) + 1e-300)


def gradient_terms(kernel, sources, targets):
    """(m, n, d), from a difference quotient of the oracle's profile."""
    r, d = oracle.distances(kernel, targets, sources), sources.shape[1]
    change = oracle.profile(kernel, r * (1 + 1e-5), d) - oracle.profile(kernel, r * (1 - 1e-5), d)
    slope = change / np.where(r > 0, 2e-5 * r * r, 1)
    differences = oracle.as_table(targets)[:, None] - sources
    return slope[:, :, None] * differences / np.square(getattr(kernel, "scale", 1.0))


@precisions
def test_sums_of_every_kernel(loops, kernel, dtype, rng):
    (sources, targets), weights = points(rng, dtype), rng.normal(size=(83, 1))
    values = loops.sums(kernel.resolved(3), sources, targets, weights)
    assert_sums(loops, values, oracle.matrix(kernel, targets, sources), weights, PROMISE[dtype])


@precisions
@pytest.mark.parametrize(
    ("n", "m", "d", "k"),
    [(1, 1, 1, 1), (16, 256, 16, 4), (17, 257, 17, 5), (1100, 3, 2, 1), (1100, 300, 1, 13), (5, 40, 33, 2)],
)
def test_sums_of_any_shape(loops, dtype, n, m, d, k, rng):
    (sources, targets), weights = points(rng, dtype, n, m, d), rng.normal(size=(n, k))
    kernel = dk.Gaussian(rng.uniform(1, 2, d) * d**0.5)
    values = loops.sums(kernel, sources, targets, weights)
    assert_sums(loops, values, oracle.matrix(kernel, targets, sources), weights, PROMISE[dtype])


@precisions
@pytest.mark.parametrize(
    ("name", "n", "m", "d", "k"),
    [("laplace", 270, 530, 3, 1), ("laplace", 83, 37, 3, 6), ("gaussian", 40, 20, 8, 1), ("radial-called", 9, 7, 3, 1)],
)
def test_symmetric_and_mutual_sums(loops, dtype, name, n, m, d, k, rng):
    (x, y), kernel = points(rng, dtype, n, m, d), oracle.KERNELS[name]
    on_x, on_y = rng.normal(size=(len(x), k)) * 1e-80, rng.normal(size=(len(y), k))
    assert_sums(loops, loops.sums(kernel, x, x, on_x), oracle.matrix(kernel, x, x), on_x, PROMISE[dtype])
    at_x, at_y = loops.mutual_sums(kernel, x, y, on_x, on_y)
    assert_sums(loops, at_x, oracle.matrix(kernel, x, y), on_y, PROMISE[dtype])
    assert_sums(loops, at_y, oracle.matrix(kernel, y, x), on_x, PROMISE[dtype])


def test_each_column_of_weights_has_its_own_range(loops, rng):
    (x, y), kernel = points(rng), dk.Gaussian(1.0)
    for units in ([1e-200, 1, 0], [1e200, 1, 1e-200]):
        weights = rng.normal(size=(len(x), 3)) * units
        assert_sums(loops, loops.sums(kernel, x, y, weights), oracle.matrix(kernel, y, x), weights, SINGLE_TOLERANCE)
        at_y = loops.mutual_sums(kernel, x, y, weights, weights[: len(y)])[1]
        assert_sums(loops, at_y, oracle.matrix(kernel, y, x), weights, SINGLE_TOLERANCE)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, DOUBLE_TOLERANCE), (np.float64, SINGLE_TOLERANCE)])
@pytest.mark.parametrize("distance", [1, 1e6])
def test_the_tolerance_decides_and_not_the_type(loops, dtype, tolerance, distance, rng):
    x = (rng.normal(size=(90, 3)) + rng.integers(2, size=(90, 1)) * distance + 1e3).astype(dtype)
    kernel, weights = dk.Gaussian(0.7), rng.normal(size=(60, 1))
    values = loops.sums(kernel, x[:60], x[60:], weights, tolerance)
    assert_sums(loops, values, oracle.matrix(kernel, x[60:], x[:60]), weights, tolerance)


def test_long_rows_deep_in_the_tail(loops):
    sources, targets = np.zeros((1, 3072), np.float32), np.outer(np.linspace(0, 0.23, 40), np.ones(3072))
    targets, kernel, weights = targets.astype(np.float32), dk.Gaussian(1.0), np.ones((1, 1))
    values = loops.sums(kernel, sources, targets, weights)
    assert_sums(loops, values, oracle.matrix(kernel, targets, sources), weights, SINGLE_TOLERANCE)


def test_arrays_on_the_device_and_strided_arrays_are_taken_and_left_alone(loops, rng):
    table, kernel = rng.normal(size=(100, 8)), dk.Gaussian(1.0)
    copy = loops.xp.asarray(table.copy())
    values = loops.sums(kernel, copy[::2, :3], table[1::2, 3:6], copy[::2, 7:])
    assert_sums(loops, values, oracle.matrix(kernel, table[1::2, 3:6], table[::2, :3]), table[::2, 7:], 1e-10)
    np.testing.assert_array_equal(to_host(copy), table)


@pytest.mark.parametrize("name", [name for name, kernel in oracle.KERNELS.items() if kernel.decays] + ["radial-called"])
def test_log_sums_of_every_density(loops, name, rng):
    kernel, (sources, targets), log_weights = oracle.KERNELS[name], points(rng), rng.normal(size=83) - 500
    values = fetched(loops, loops.log_sums(kernel.resolved(3), sources, targets, log_weights), (37,))
    with np.errstate(divide="ignore"):
        expected = np.log(oracle.sums(kernel, sources, targets, np.exp(log_weights + 500))) - 500
    np.testing.assert_allclose(values, expected, rtol=0, atol=SINGLE_TOLERANCE)


@precisions
def test_log_sums_reach_far_tails_and_skip_rows(loops, dtype, rng):
    # Sorted, so that the largest term so far keeps changing.
    sources = np.sort(rng.normal(size=(1100, 1)), axis=0).astype(dtype)
    targets = np.concatenate([sources[::30], [[8], [15], [100], [-300]]]).astype(dtype)
    skipped = np.concatenate([np.arange(0, 1100, 30), [-1, 1100, 1099, 2**32]])
    log_weights = np.where(rng.random(1100) < 0.1, -np.inf, rng.normal(size=1100))
    terms = log_weights - oracle.distances(dk.Gaussian(1.0), targets, sources) ** 2 / 2
    expected = special.logsumexp(np.where(np.arange(1100) == skipped[:, None], -np.inf, terms), axis=1)
    values = loops.log_sums(dk.Gaussian(1.0), sources, targets, log_weights, skipped=skipped)
    np.testing.assert_allclose(to_host(values), expected, rtol=0, atol=PROMISE[dtype])


@precisions
@pytest.mark.parametrize("scale", [0.7, (0.7, 3.0)])
def test_log_sums_of_a_few_targets_over_many_sources(loops, dtype, scale, rng):
    kernel, sources, log_weights = dk.Gaussian(scale), rng.normal(size=(9001, 2)).astype(dtype), rng.normal(size=9001)
    targets, skipped = np.array([sources[9000], sources[4096], [40, -9]], dtype), np.array([9000, 4096, -1])
    terms = log_weights - oracle.distances(kernel, targets, sources) ** 2 / 2
    expected = special.logsumexp(np.where(np.arange(9001) == skipped[:, None], -np.inf, terms), axis=1)
    values = loops.log_sums(kernel, sources, targets, log_weights, skipped=skipped)
    np.testing.assert_allclose(to_host(values), expected, rtol=0, atol=PROMISE[dtype])


@precisions
def test_an_empty_log_sum_is_minus_infinity(loops, dtype):
    x = np.array([[0], [5]], dtype)
    assert to_host(loops.log_sums(dk.Epanechnikov(1.0), x[:1], x, np.zeros(1))).tolist() == [0, -np.inf]
    assert to_host(loops.log_sums(dk.Gaussian(1.0), x, x, np.full(2, -np.inf))).tolist() == [-np.inf] * 2
    assert to_host(loops.log_sums(dk.Gaussian(1.0), x[:1], x[:1], np.zeros(1), skipped=np.zeros(1, int)))[0] == -np.inf


def assert_gradients(loops, kernel, sources, targets, weights, tolerance):
    values = fetched(
        loops, loops.gradients(kernel.resolved(sources.shape[1]), sources, targets, weights), targets.shape
    )
    terms = gradient_terms(kernel, sources, targets) * weights[:, None]
    assert np.all(np.abs(values - terms.sum(axis=1)) <= tolerance * np.abs(terms).sum(axis=1))


def test_gradients_of_every_kernel(loops, kernel, rng):
    assert_gradients(loops, kernel, *points(rng), rng.normal(size=83), SINGLE_TOLERANCE)


@precisions
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_gradients_with_offsets_scales_for_each_column_and_extreme_weights(loops, dtype, unit, rng):
    sources, targets = (p + dtype(1e4) for p in points(rng, dtype, 600, 20, 18))
    kernel = dk.Gaussian(rng.uniform(3, 6, 18))
    assert_gradients(loops, kernel, sources, targets, rng.normal(size=600) * unit, max(PROMISE[dtype], 1e-8))


@precisions
@pytest.mark.parametrize("name", ["gaussian", "riesz-singular", "matern-0.8", "radial-called"])
def test_matrix(loops, name, dtype, rng):
    kernel, (left, right) = oracle.KERNELS[name], points(rng, dtype, 21, 260)
    values = fetched(loops, loops.matrix(kernel, left, right), (21, 260), dtype)
    np.testing.assert_allclose(values, oracle.matrix(kernel, left, right), rtol=PROMISE[dtype])
    values = fetched(loops, loops.matrix(kernel, right, left), (260, 21), dtype)
    np.testing.assert_allclose(values, oracle.matrix(kernel, right, left), rtol=PROMISE[dtype])


def test_a_matrix_too_large_for_float32_is_float64(loops):
    x = np.array([[0], [1e12]], np.float32)
    values = fetched(loops, loops.matrix(dk.Riesz(4), x, x), (2, 2))
    np.testing.assert_allclose(values, oracle.matrix(dk.Riesz(4), x, x))


def spline_matrices(grids, x):
    """(P, n, cells): each node's B-spline at each projection."""
    positions = grids.directions.astype(np.float64) @ ((x - grids.centre) * grids.factors).T
    spline = interpolate.BSpline.basis_element(np.arange(grids.order + 1), extrapolate=False)
    offsets = (positions[:, :, None] - np.arange(grids.cells) + grids.order - 1) % grids.cells
    values = np.zeros(offsets.shape)
    values[offsets < grids.order] = spline(offsets[offsets < grids.order])
    return values


@precisions
@pytest.mark.parametrize(("order", "cells", "n"), [(2, 8, 1), (2, 64, 17000), (4, 1024, 130), (4, 8192, 50)])
def test_spread_and_gather(loops, dtype, order, cells, n, rng):
    count = 2 if n > 1000 else 19
    x = rng.normal(size=(n, 3)) + 1e6
    grids = SliceGrids(np.full(3, 1e6), np.array([3.0, 5, 7]), rng.normal(size=(count, 3)).astype(dtype), cells, order)
    units, tolerance = np.array([1, 1e-200, 1e200, 0]), PROMISE[dtype]
    weights, coefficients = rng.normal(size=(n, 4)), rng.normal(size=(4, count, cells))
    dense = spline_matrices(grids, x)

    spread = fetched(loops, loops.spread(grids, x, weights * units), coefficients.shape)
    expected = np.einsum("pnc,nk->kpc", dense, weights[:, :3])
    np.testing.assert_allclose(spread[:3] / units[:3, None, None], expected, atol=tolerance * np.abs(expected).max())
    gathered = fetched(loops, loops.gather(grids, x, coefficients * units[:, None, None]), weights.shape)
    expected = np.einsum("pnc,kpc->nk", dense, coefficients[:3])
    np.testing.assert_allclose(gathered[:, :3] / units[:3], expected, atol=tolerance * np.abs(expected).max())
    assert not spread[3].any()
    assert not gathered[:, 3].any()


@precisions
def test_blocks_without_rows(loops, dtype):
    kernel, x, ones = dk.Gaussian(1.0), np.ones((3, 2), dtype), np.ones((3, 1))
    grids = SliceGrids(np.zeros(2), np.ones(2), x, 8, 2)
    for n, m in [(0, 3), (3, 0)]:
        assert not fetched(loops, loops.sums(kernel, x[:n], x[:m], ones[:n]), (m, 1)).any()
        assert not fetched(loops, loops.mutual_sums(kernel, x[:n], x[:m], ones[:n], ones[:m])[0], (n, 1)).any()
        assert not fetched(loops, loops.gradients(kernel, x[:n], x[:m], ones[:n, 0]), (m, 2)).any()
        assert np.all(fetched(loops, loops.log_sums(kernel, x[:n], x[:m], ones[:n, 0]), (m,)) == -np.inf)
        fetched(loops, loops.matrix(kernel, x[:n], x[:m]), (n, m), dtype)
    assert not fetched(loops, loops.spread(grids, x[:0], ones[:0]), (1, 3, 8)).any()
    fetched(loops, loops.gather(grids, x[:0], np.ones((1, 3, 8))), (0, 1))


def test_reading_ahead_keeps_the_items_and_their_errors(loops):
    def items():
        yield from [0, None, []]
        raise OSError("damaged chunk")

    ahead = loops.read_ahead(items())
    assert [next(ahead) for _ in range(3)] == [0, None, []]
    with pytest.raises(OSError, match="damaged chunk"):
        next(ahead)
    assert list(loops.read_ahead(iter(range(5)))) == list(range(5))
