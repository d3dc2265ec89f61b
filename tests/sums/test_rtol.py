"""`rtol` is met, by the method named or by the fastest, and the error reported is the true one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distkern as dk
from distkern.sums import UnreachableError
from distkern.sums.exact import arithmetic
from distkern.sums.problem import Problem
from distkern.sums.survey import survey
from tests import oracle


def check(kernel, sources, targets=None, weights=None, *, rtol, **options):
    """The exact float64 sum, which has its own tests against the oracle, is the reference for large cases."""
    result = dk.kernel_sum(sources, targets, weights, kernel=kernel, rtol=rtol, **options)
    error = oracle.relative_error(result.values, dk.kernel_sum(sources, targets, weights, kernel=kernel, rtol=0).values)
    assert error <= rtol
    assert result.error <= rtol
    return result, error


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("method", "rtol"), [("sliced", 1e-6), ("fourier", 1e-9), ("landmarks", 1e-6), ("features", 3e-3)]
)
def test_a_named_method_is_sized_from_rtol(method, rtol, rng):
    sources, targets, kernel = *rng.normal(size=(2, 1200, 2)), dk.Gaussian(1.5)
    result = dk.kernel_sum(sources, targets, kernel=kernel, method=method, rtol=rtol)
    assert result.method == method
    assert oracle.relative_error(result.values, oracle.sums(kernel, sources, targets)) <= rtol


@settings(max_examples=16)
@given(
    seed=st.integers(0, 1000),
    name=st.sampled_from(["gaussian", "laplace", "matern-1.5", "cauchy", "energy", "thin-plate", "logarithmic"]),
    dimension=st.sampled_from([1, 2]),
    rtol=st.sampled_from([1e-2, 1e-4, 1e-6]),
    signed=st.booleans(),
)
def test_the_fourier_sum_meets_any_rtol(seed, name, dimension, rtol, signed):
    rng = np.random.default_rng(seed)
    points = np.sort(rng.standard_t(4, size=(2500, dimension)), axis=0)
    weights = rng.normal(size=2500) if signed else None
    check(oracle.KERNELS[name], points, None, weights, rtol=rtol, method="fourier", random_state=seed)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["outer", "between clusters", "in a quiet column"])
def test_rare_targets_that_dominate_the_error_are_found(kind, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(8000, 4)) * [1, 1, 1, 1e-3]
    rare = rng.choice(8000, 12, replace=False)
    if kind == "outer":
        points[rare] *= 3
    elif kind == "between clusters":
        points[:, 0] += np.resize([-12, 40, 12], 8000)
        points[rare, 0] = rng.uniform(20, 30, 12)
    else:
        points[rare, 3] = rng.uniform(1, 2, 12)
    weights = rng.normal(size=8000)
    check(dk.Gaussian(2.5), points, None, weights, rtol=1e-4, method="landmarks", random_state=seed)
    result = dk.kernel_sum(points, None, weights, kernel=dk.Gaussian(2.5), method=dk.Landmarks(200), random_state=seed)
    error = oracle.relative_error(result.values, dk.kernel_sum(points, None, weights, kernel=dk.Gaussian(2.5)).values)
    assert error / 2 < result.error < 2 * error


def test_probes_stand_for_all_targets(rng):
    points = rng.standard_t(5, size=(20_000, 3))
    found = [survey(Problem.open(points, None, None, dk.Gaussian(1), None, seed)) for seed in range(20)]
    for power in (0, 4):
        totals = [
            f.multiplicities @ f.probes.points[:, 0] ** power + (f.far_targets.points[:, 0] ** power).sum()
            for f in found
        ]
        assert np.mean(totals) == pytest.approx((points[:, 0] ** power).sum(), rel=0.05)


def test_a_heavy_source_is_summed_exactly(rng):
    points, weights = rng.normal(size=(5000, 3)), np.ones(5000)
    weights[1234] = 1e5
    assert 1234 in survey(Problem.open(points, None, weights, dk.Laplace(1))).far_sources.indices
    check(dk.Laplace(1), points, None, weights, rtol=1e-4, method="sliced")


def test_a_thousand_outliers_leave_the_bulk_compact(rng):
    points = rng.normal(size=(120_000, 2))
    points[::150] *= 1e4
    assert survey(Problem.open(points, None, None, dk.Gaussian(1))).radius < 10


@pytest.mark.parametrize("method", ["exact", "sliced", "fourier", "landmarks"])
def test_cancelling_weights_get_the_precision_that_they_need(method, rng):
    half = rng.normal(size=(2500, 2)).astype(np.float32)
    points, weights = np.concatenate([half, half + np.float32(1e-6)]), np.repeat([1.0, -1.0], 2500)
    check(dk.Gaussian(1), points, None, weights, rtol=1e-3, method=method)


@pytest.mark.parametrize(
    ("dtype", "rtol", "shift", "tolerance"),
    [("f8", 1e-3, 0, 1e-4), ("f4", 1e-5, 0, 1e-4), ("f4", 1e-8, 0, 1e-10), ("f4", 1e-3, 25, 1e-10)],
)
def test_arithmetic_follows_rtol(dtype, rtol, shift, tolerance, rng):
    points = rng.normal(size=(6000, 2)).astype(dtype)
    problem = Problem.open(points, points + shift, rng.random(6000), dk.Gaussian(1), rtol)
    assert arithmetic(problem).tolerance == tolerance


@pytest.mark.parametrize(
    ("dimension", "kernel", "rtol", "method"),
    [
        (16, dk.Gaussian("median"), 1e-2, "landmarks"),
        (2, dk.Gaussian(0.05), 1e-3, "fourier"),
        (3, dk.Riesz(), 1e-4, "sliced"),
        (16, dk.Gaussian(0.5), 1e-3, "exact"),
    ],
)
def test_auto_takes_the_method_that_suits_and_plan_says_why(dimension, kernel, rtol, method, rng):
    points = rng.normal(size=(60_000, dimension)).astype(np.float32)
    plan = dk.plan(points, kernel=kernel, rtol=rtol)
    assert plan.method == method
    assert "exact: takes about" in str(plan)
    if method != "exact":
        assert "chosen" in str(plan)
        result = dk.kernel_sum(points, kernel=kernel, rtol=rtol)
        assert result.method == method
        expected = dk.kernel_sum(points, points[::30], kernel=kernel, rtol=0).values
        assert oracle.relative_error(result.values[::30], expected) <= rtol


@pytest.mark.parametrize(("rtol", "reason"), [(None, "no rtol"), (1e-3, "too small"), (0, "no sketch")])
def test_auto_is_exact_when_nothing_is_to_gain(rtol, reason, rng):
    points = rng.normal(size=(500, 2))
    result, plan = (function(points, kernel=dk.Gaussian(1), rtol=rtol) for function in (dk.kernel_sum, dk.plan))
    assert (result.method, result.error, plan.method) == ("exact", 0, "exact")
    assert reason in str(plan)


def test_a_failed_verification_escalates(monkeypatch, rng):
    monkeypatch.setattr("distkern.sums.sizing.pilot.Pilot.error", lambda *_: 0.0)
    points = rng.normal(size=(40_000, 6)).astype(np.float32)
    result = dk.kernel_sum(points, kernel=dk.Gaussian(0.3), rtol=1e-3)
    assert result.method == "exact"
    check(dk.Gaussian(4), points[:5000], rtol=1e-4, method="landmarks")


@pytest.mark.parametrize("method", ["sliced", "features"])
def test_an_unreachable_rtol_raises_and_writes_nothing(method, tmp_path, rng):
    with pytest.raises(UnreachableError, match=r'cannot reach rtol=1e-06.*method="auto"'):
        dk.kernel_sum(rng.normal(size=(500, 8)), kernel=dk.Laplace(1), method=method, rtol=1e-6, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["sliced", "fourier", "landmarks", "features"])
@pytest.mark.parametrize("unit", [0, 1e-200, 1e200])
def test_weights_of_any_size(method, unit, rng):
    points, weights = rng.normal(size=(400, 2)), rng.random(400)
    values = dk.kernel_sum(points, None, weights * unit, kernel=dk.Gaussian(2), method=method).values
    expected = oracle.sums(dk.Gaussian(2), points, None, weights)
    assert oracle.relative_error(values / unit, expected) < 1e-3 if unit else not values.any()
