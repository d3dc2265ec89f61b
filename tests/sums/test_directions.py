import numpy as np
import pytest

from distkern.sums import directions as module
from distkern.sums.directions import design_degree, make_directions

CASES = [
    ("iid", 5),
    ("orthogonal", 5),
    ("sobol", 5),
    ("distance", 5),
    ("spherical", 3),
    ("spherical", 4),
    ("equal-angles", 2),
]


@pytest.mark.parametrize(("design", "dimension"), CASES)
def test_each_direction_is_uniform_on_the_sphere(design, dimension, rng):
    draws = np.stack([make_directions(12, dimension, design, rng) for _ in range(600)])
    np.testing.assert_allclose(np.linalg.norm(draws, axis=2), 1)
    np.testing.assert_allclose((draws[:, :, 0] ** 4).mean(), 3 / dimension / (dimension + 2), rtol=0.07)
    if design != "equal-angles":
        np.testing.assert_allclose((draws[:, 0] ** 2).mean(axis=0), 1 / dimension, rtol=0.2)


@pytest.mark.parametrize("dimension", [3, 4])
def test_spherical_designs_integrate_polynomials_exactly(dimension, rng):
    degree = design_degree(60, dimension)
    exact = np.prod([(2 * i + 1) / (dimension + 2 * i) for i in range(degree // 2)])
    assert degree >= 6
    assert (make_directions(60, dimension, "spherical", rng)[:, 0] ** degree).mean() == pytest.approx(exact, rel=1e-6)


def test_the_cache_changes_nothing_even_when_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def fresh():
        module._cached.cache_clear()
        return make_directions(20, 6, "distance", np.random.default_rng(0))

    generated = fresh()
    np.testing.assert_array_equal(fresh(), generated)
    (path,) = tmp_path.rglob("*.npz")
    data = bytearray(path.read_bytes())
    data[400] ^= 1
    path.write_bytes(data)
    np.testing.assert_array_equal(fresh(), generated)


def test_a_design_for_another_dimension_is_refused(rng):
    with pytest.raises(ValueError, match="3 or 4 dimensions, not 7"):
        make_directions(20, 7, "spherical", rng)
