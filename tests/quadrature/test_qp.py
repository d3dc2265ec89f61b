import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.quadrature.qp import solve_qp
from tests import oracle


@pytest.mark.parametrize(("mass", "expected"), [(None, [0.803265, 0, 0]), (1, [0.908029, 0, 0.091971])])
def test_zeros_are_exact_where_clipping_would_be_wrong(mass, expected):
    kernel, nodes = dk.Gaussian(1), [0, 0.5, 2.5]
    linear = oracle.matrix(kernel, nodes, [-1, 0]).mean(axis=1)
    weights = solve_qp(oracle.matrix(kernel, nodes, nodes), linear, mass=mass).weights
    assert list(weights.round(6)) == expected
    assert list(weights == 0) == [value == 0 for value in expected]


@given(st.integers(0, 1000), st.sampled_from([0.02, 0.3, 3, 300]), st.sampled_from([None, 1e-4, 0.5, 3]), st.booleans())
def test_the_result_is_optimal_however_singular_the_matrix(seed, scale, mass, warm):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(60, 2))[rng.integers(60, size=90)]
    matrix, direction = oracle.matrix(dk.Gaussian(scale), points, points), rng.uniform(0.2, 5, 90)
    linear = matrix @ rng.random(90) / 45 - (0 if mass else 0.01 * direction)
    found = solve_qp(matrix, linear, mass=mass, direction=direction, start=rng.random(90) if warm else None)
    slack = matrix @ found.weights - linear + found.penalty * direction
    assert found.weights.min() >= 0
    assert slack.min() > -1e-11
    assert np.abs(slack[found.weights > 0]).max(initial=0) < 1e-11
    assert mass is None or found.weights @ direction == pytest.approx(mass, rel=1e-13)
