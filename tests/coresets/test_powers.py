import numpy as np
import pytest
from scipy import integrate

import distkern as dk
from distkern.coresets import power_kernel
from tests import oracle


def spectrum(kernel, dimension, frequencies):
    """The Fourier transform in 1 or 3 dimensions, by quadrature."""

    def transform(frequency):
        weight = {"weight": "cos" if dimension == 1 else "sin", "wvar": frequency}
        function = lambda r: oracle.profile(kernel, np.array(r / kernel.scale), dimension) * r ** (dimension // 2)  # noqa: E731
        return integrate.quad(function, 0, np.inf, **weight)[0] / frequency ** (dimension // 2)

    return np.array([transform(frequency) for frequency in frequencies])


@pytest.mark.parametrize(
    ("kernel", "power", "dimension", "tolerance"),
    [
        (dk.Gaussian(0.7), 0.5, 1, 1e-4),
        (dk.Gaussian(0.7), 0.8, 3, 1e-4),
        (dk.Matern(0.7, 2.5), 0.5, 1, 1e-4),
        (dk.Matern(0.7, 3.5), 0.6, 3, 1e-4),
        (dk.Laplace(0.7), 0.75, 1, 1e-4),
        (dk.Laplace(0.7), 0.9, 3, 1e-4),
        (dk.Cauchy(0.7, 1), 0.5, 1, 1e-4),
        (dk.Cauchy(0.7, 2), 0.7, 3, 1e-4),
        (dk.Cauchy(1.5, 1.5), 0.5, 3, 0.1),
    ],
)
def test_the_spectrum_of_a_power_is_the_power_of_the_spectrum(kernel, power, dimension, tolerance):
    frequencies = [1.5, 3, 6]
    powered = spectrum(power_kernel(kernel, power, dimension), dimension, frequencies)
    ratios = powered / spectrum(kernel, dimension, frequencies) ** power
    np.testing.assert_allclose(ratios, ratios[0], rtol=tolerance)


def test_a_scale_for_each_column_stays_one():
    assert power_kernel(dk.Matern((1, 2), 5), 0.5, 2) == dk.Matern(np.sqrt(0.4) * np.array([1, 2]), 2)


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (dk.Laplace(1), {"variant": "root"}, r"no power 0.5 in 3 dimensions: it has those above 0.75.*power=0.875"),
        (dk.Laplace(1), {"variant": "kt+", "power": 0.75}, "above 0.75"),
        (dk.Matern(1, 1.5), {"variant": "root"}, "above 0.5"),
        (dk.Riesz(), {"variant": "power"}, 'Gaussian, Matern, Laplace and Cauchy.*variant="target"'),
        (lambda a, b: a @ b.T, {"variant": "root"}, "split_kernel"),
        (dk.Gaussian(1), {"power": 0.4}, "from 0.5 to 1"),
        (dk.Gaussian(1), {"variant": "root", "power": 0.7}, 'belongs to variant="power"'),
        (dk.Gaussian(1), {"variant": "square"}, r"target, root, power, kt\+"),
        (dk.Gaussian(1), {"power": 0.7, "split_kernel": dk.Gaussian(2)}, "takes the place of a power"),
    ],
)
def test_a_missing_power_names_what_would_work(kernel, options, message, rng):
    with pytest.raises(ValueError, match=message):
        dk.thin(rng.normal(size=(20, 3)), 4, kernel=kernel, **options)
