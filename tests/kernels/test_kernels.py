import pickle

import mpmath
import numpy as np
import pytest
from scipy import integrate, special

import distkern as dk
from distkern.kernels.formula import record
from tests import oracle

RADII = np.array([1e-6, 0.03, 0.4, 0.97, 1.7, 6.0, 25.0])


@pytest.mark.parametrize("dimension", [1, 2, 7])
def test_profile_log_and_square_match_the_definition(kernel, dimension):
    resolved, expected = kernel.resolved(dimension), oracle.profile(kernel, RADII, dimension)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(resolved.profile(RADII**2), expected, rtol=1e-10)
        if kernel.decays:
            np.testing.assert_allclose(resolved.log_profile(RADII**2), np.log(expected), atol=1e-10)
    squares = dk.kernel_sum(np.zeros((1, dimension)), np.outer(RADII, np.eye(dimension)[0]), kernel=kernel.squared())
    np.testing.assert_allclose(squares, oracle.profile(kernel, RADII / resolved.lengths, dimension) ** 2, rtol=1e-9)


def test_slope_is_the_derivative_and_finite_at_zero(kernel):
    r, step = RADII[1:], 1e-5
    difference = oracle.profile(kernel, r * (1 + step), 3) - oracle.profile(kernel, r * (1 - step), 3)
    np.testing.assert_allclose(kernel.resolved(3).slope(r**2), difference / (4 * step * r**2), rtol=1e-5)
    with np.errstate(all="ignore"):
        assert np.isfinite(kernel.resolved(3).slope(np.zeros(1))).all()


@pytest.mark.parametrize("nu", [0.05, 0.5, 1, 2, 3.5, 5.5, 6.5, 37.2, 100])
def test_matern_of_any_order(nu):
    def expected(r):
        z = mpmath.sqrt(2 * nu) * r
        return float(mpmath.log(2 ** (1 - nu) / mpmath.gamma(nu) * z**nu * mpmath.besselk(nu, z)))

    radii = np.array([1e-100, 1e-9, 1e-3, 0.1, 1, 10, 3000])
    np.testing.assert_allclose(dk.Matern(1, nu).log_profile(radii**2), [expected(r) for r in radii], atol=5e-11)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize(
    "kernel", [dk.Gaussian(2), dk.Laplace(2), dk.Matern(2, 0.8), dk.Cauchy(2, 3), dk.Epanechnikov(2)], ids=str
)
def test_normaliser_is_the_integral(kernel, dimension):
    radial = sum(
        integrate.quad(lambda r: oracle.profile(kernel, r / 2, dimension) * r ** (dimension - 1), *ends)[0]
        for ends in ((0, 2), (2, np.inf))
    )
    sphere = 2 * np.pi ** (dimension / 2) / special.gamma(dimension / 2)
    assert kernel.log_integral(dimension) == pytest.approx(np.log(sphere * radial), abs=1e-7)


def test_kernels_without_an_integral_say_so():
    assert dk.Cauchy(1, 1).log_integral(2) == dk.Riesz().log_integral(1) == np.inf
    assert dk.SlicedLaplace(1).resolved(2).log_integral(2) == np.inf


def test_the_median_rule_ignores_ties():
    points = [0] * 8 + [1, 2]
    np.testing.assert_array_equal(
        dk.kernel_sum(points, kernel=dk.Gaussian("median")), dk.kernel_sum(points, kernel=dk.Gaussian(1))
    )
    with pytest.raises(ValueError, match="all rows seen are equal"):
        dk.kernel_sum([3, 3, 3], kernel=dk.Gaussian("median"))


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, [1, 0], [], [[1]], "mean", None])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="scale must be"):
        dk.Gaussian(scale)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: dk.Matern(1, 0), "nu"),
        (lambda: dk.Cauchy(1, -1), "beta"),
        (lambda: dk.Riesz(0), "exponent"),
        (lambda: dk.Radial(lambda r: 1.0), "shape"),
        (lambda: dk.Radial(lambda r: 1 if r < 1 else 0), "vectorised"),
    ],
)
def test_a_bad_parameter_is_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()


def test_scales_must_match_the_columns():
    with pytest.raises(ValueError, match="2 scales, but the points have 3 columns"):
        dk.kernel_sum(np.eye(3), kernel=dk.Laplace([1, 2]))


def test_kernels_are_frozen_values():
    kernel = dk.Matern(np.array([1, 2]), 2.5)
    assert {pickle.loads(pickle.dumps(kernel)), kernel} == {dk.Matern([1.0, 2.0], 2.5)}
    with pytest.raises(AttributeError):
        kernel.nu = 1


@pytest.mark.parametrize(
    ("function", "compiled"),
    [
        (lambda r: np.where(r < 2, (2 - r) ** 4 * (2 * r + 1), 0), True),
        (lambda r: np.abs(1 - r) / np.maximum(r, 0.5) ** 1.3, True),
        (lambda r: (r - 1) ** 3, True),
        (lambda r: r, True),
        (lambda r: 1 / r, True),
        (lambda r: (r < 2) * 1.0, False),
        (lambda r: r < 2, False),
        (lambda r: (r - 1) ** 18, True),
        (lambda r: np.sinc(r), False),
        (lambda r: special.j0(r), False),
        (lambda r: np.interp(r, [0, 3], [1, 0]), False),
    ],
)
def test_a_users_function_gives_the_same_compiled_or_called(function, compiled, rng):
    assert (record(function) is not None) == compiled
    points = rng.normal(size=(40, 2))
    with np.errstate(divide="ignore"):
        dense = np.nan_to_num(function(oracle.distances(None, points, points)), posinf=0)
    np.testing.assert_allclose(dk.kernel_sum(points, kernel=dk.Radial(function)), dense.sum(axis=1), rtol=1e-11)


def test_a_removable_gap_at_zero_is_no_pole():
    assert dk.kernel_sum([0, 1], [0], kernel=dk.Radial(lambda r: np.sin(r) / r)).values == pytest.approx(1 + np.sin(1))
    assert dk.kernel_sum([0, 1], [0], kernel=dk.Radial(lambda r: np.sin(r) / r**2)).values == pytest.approx(np.sin(1))


def test_a_users_function_is_read_again_on_each_call():
    width = [1.0]
    kernel = dk.Radial(lambda r: np.exp(-r / width[0]))
    first = dk.kernel_sum([0], [1], kernel=kernel).values
    width[0] = 2.0
    assert dk.kernel_sum([0], [1], kernel=kernel).values == pytest.approx(first**0.5)
