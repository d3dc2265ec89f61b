import numpy as np
import pytest
from scipy import special

import distkern as dk
from tests import oracle


def mean_over_sphere(function, radii, dimension):
    """E function(r |ξ₁|), by a rule graded towards the singularity at 0."""
    if dimension == 1:
        return function(radii)
    nodes, weights = special.roots_legendre(1500)
    u = (nodes + 1) / 2
    angles = u**4 * min(np.pi / 2, 10 / dimension**0.5)
    weights = weights * u**3 * np.cos(angles) ** (dimension - 2)
    return function(np.outer(radii, np.sin(angles))) @ weights / weights.sum()


@pytest.mark.parametrize("dimension", [1, 2, 3, 16, 3072])
@pytest.mark.parametrize("power", [1, 2])
def test_the_slice_averages_to_the_kernel(kernel, dimension, power):
    sliced = (kernel if power == 1 else kernel.squared()).resolved(dimension)
    if (isinstance(kernel, dk.Epanechnikov) and dimension > 3) or sliced == dk.Riesz(-0.25).squared():
        with pytest.raises(ValueError, match='method="exact"'):
            sliced.sliced(dimension, 5)
        return
    radii = np.array([0.05, 0.5, 1.4, 4.0])
    expected = oracle.profile(kernel, radii, dimension) ** power
    radii = radii * getattr(kernel, "scale", 1) / sliced.lengths
    fitted = isinstance(kernel, dk.Radial) or (isinstance(kernel, dk.SlicedLaplace) and power == 2)
    tolerance = 5e-3 if isinstance(kernel, dk.Epanechnikov) else 1e-3 if fitted else 1e-9
    np.testing.assert_allclose(
        mean_over_sphere(sliced.sliced(dimension, 8), radii, dimension), expected, atol=tolerance, rtol=tolerance
    )


def test_a_function_with_no_usable_slice_is_refused():
    with pytest.raises(ValueError, match='method="exact"'):
        dk.Radial(lambda r: np.where(r < 1, 1.0, 0.0)).sliced(16, 3)
