import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from tests import oracle

PROMISE = {np.float32: 1e-4, np.float64: 1e-10}
precisions = pytest.mark.parametrize("dtype", PROMISE)
pytestmark = pytest.mark.usefixtures("device")


def assert_promise(kernel, sources, targets, weights, tolerance):
    values = dk.kernel_sum(sources, targets, weights, kernel=kernel).values
    dense = oracle.matrix(kernel, sources if targets is None else targets, sources)
    assert values.dtype == np.float64
    assert np.all(np.abs(values - dense @ weights) <= tolerance * (np.abs(dense) @ np.abs(weights)) + 1e-35)


@precisions
@pytest.mark.parametrize("symmetric", [False, True])
def test_every_kernel_matches_the_dense_sum(kernel, dtype, symmetric, rng):
    sources, targets = rng.normal(size=(203, 3)).astype(dtype), rng.normal(size=(77, 3)).astype(dtype)
    sources[5] = sources[6] = targets[7]
    assert_promise(kernel, sources, None if symmetric else targets, rng.normal(size=203), PROMISE[dtype])


@given(
    n=st.integers(1, 200),
    m=st.one_of(st.none(), st.integers(1, 200)),
    d=st.sampled_from([1, 2, 5, 17, 97, 200]),
    k=st.sampled_from([1, 2, 4, 5, 11]),
    dtype=st.sampled_from(list(PROMISE)),
)
def test_any_shape(n, m, d, k, dtype):
    rng = np.random.default_rng(n)
    targets = None if m is None else rng.normal(size=(m, d)).astype(dtype)
    kernel = dk.Gaussian(rng.uniform(1, 2, d) * d**0.5 if n % 2 else d**0.5)
    assert_promise(kernel, rng.normal(size=(n, d)).astype(dtype), targets, rng.normal(size=(n, k)), PROMISE[dtype])


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e4), (np.float64, 1.7e9), (np.int64, 1_700_000_000)])
def test_an_offset_cancels_nothing(dtype, offset):
    values = dk.kernel_sum((offset + np.arange(3)).astype(dtype), kernel=dk.Gaussian(1)).values
    np.testing.assert_allclose(values, [1.74186594, 2.21306132, 1.74186594], rtol=1e-6)


@precisions
@pytest.mark.parametrize(
    "kernel", [dk.Gaussian(0.3), dk.Gaussian([0.3, 0.7, 1.1]), dk.Laplace([0.3, 0.7, 1.1]), dk.Riesz(-1)], ids=str
)
def test_distant_clusters(kernel, dtype, rng):
    centres = rng.normal(size=(4, 3)) * (1e5 if dtype == np.float32 else 1e12)
    points = (centres[rng.integers(4, size=300)] + rng.normal(size=(300, 3))).astype(dtype)
    assert_promise(kernel, points[:200], points[200:], rng.normal(size=200), PROMISE[dtype])
    assert_promise(kernel, points, None, rng.normal(size=300), PROMISE[dtype])


@precisions
@pytest.mark.parametrize("d", [2, 3072])
def test_targets_deep_in_the_tail(dtype, d, rng):
    sources = (rng.normal(size=(70, d)) * 0.1 / d**0.5).astype(dtype)
    targets = (np.linspace(0, 12, 50)[:, None] * np.ones(d) / d**0.5).astype(dtype)
    assert_promise(dk.Gaussian(1), sources, targets, np.ones(70), PROMISE[dtype])


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1e12, 1e30])
def test_float32_points_in_extreme_units(unit, rng):
    points = (rng.normal(size=(90, 2)) * unit).astype(np.float32)
    for kernel in (dk.Gaussian(unit), dk.Cauchy(1, 0.1), dk.Riesz(), dk.ThinPlate(), dk.Logarithmic()):
        values = dk.kernel_sum(points, kernel=kernel).values
        np.testing.assert_allclose(values, oracle.sums(kernel, points), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_weights_outside_the_range_of_float32(unit, rng):
    points, weights = rng.normal(size=(90, 2)).astype(np.float32), rng.random(90) * unit
    values = dk.kernel_sum(points, weights=weights, kernel=dk.Gaussian(1)).values
    np.testing.assert_allclose(values, oracle.sums(dk.Gaussian(1), points, weights=weights), rtol=1e-4)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("m", [None, 3, 2500])
def test_many_tasks(m, rng):
    targets = None if m is None else rng.normal(size=(m, 4))
    sources, weights = rng.normal(size=(3000, 4)), rng.normal(size=(3000, 2))
    assert_promise(dk.Laplace(1), sources, targets, weights, 1e-10)


@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_types_of_scale_and_points_do_not_matter(scale, dtype):
    values = dk.kernel_sum(np.array([0, 1, 3], dtype), [1.0], kernel=dk.Gaussian(scale)).values
    np.testing.assert_allclose(values, [np.exp(-1 / 8) + 1 + np.exp(-4 / 8)], rtol=1e-12)


def test_inputs_are_not_modified():
    points, weights = np.array([0.0, 1, 3]), np.array([1, 2, 5])
    points.flags.writeable = weights.flags.writeable = False
    result = dk.kernel_sum(points, [1], weights, kernel=dk.Gaussian(1))
    assert np.log(np.asarray(result)[0] / 8 / np.sqrt(2 * np.pi)) == pytest.approx(-1.8095593631)
    assert (result.method, result.error) == ("exact", 0)


def test_a_function_that_fails_or_gives_nan_is_reported():
    def fussy(r):
        if np.max(r) > 5:
            raise ZeroDivisionError("too far")
        return r

    with pytest.raises(ZeroDivisionError, match="too far"):
        dk.kernel_sum([0, 10], kernel=dk.Radial(fussy))
    with pytest.raises(FloatingPointError, match="not finite"):
        dk.kernel_sum([0, 10], kernel=dk.Radial(lambda r: np.log(5 - r)))


def test_rtol_holds_where_a_few_large_weights_cancel(rng):
    poles = 8 + 0.3 * rng.normal(size=(5, 2))
    points = np.concatenate([rng.normal(size=(9000, 2)), poles, poles + 1e-7])
    arguments = points, None, np.concatenate([rng.normal(size=9000), [1e7] * 5, [-1e7] * 5])
    values = dk.kernel_sum(*arguments, kernel=dk.Gaussian(1), method="exact", rtol=1e-3)
    assert oracle.relative_error(values, dk.kernel_sum(*arguments, kernel=dk.Gaussian(1)).values) < 1e-3
