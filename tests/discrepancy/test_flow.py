import dask.config
import numpy as np
import pytest
import zarr

import distkern as dk
from tests import oracle
from tests.discrepancy.test_distance import dense


def dense_gradient(kernel, x, y, weights=None):
    """Of the witness, by central differences. A particle's own term is even, so it drops out."""
    weights = np.ones(len(y)) if weights is None else weights
    both, signed = np.concatenate([x, y]), np.concatenate([np.full(len(x), 1 / len(x)), -weights / weights.sum()])
    shifts = 1e-5 * np.eye(x.shape[1])
    changes = [oracle.sums(kernel, both, x + h, signed) - oracle.sums(kernel, both, x - h, signed) for h in shifts]
    return np.transpose(changes) / 2e-5


@pytest.mark.parametrize("kernel", [dk.Gaussian([1, 2]), dk.Matern(1.5), dk.Riesz()])
def test_a_given_step_is_the_heavy_ball(kernel, rng, device):
    start, y, weights = rng.normal(size=(15, 2)), rng.normal(1, size=(20, 2)), rng.random(20)
    x, velocity, history = start, 0, [dense(kernel, start, y, b=weights)]
    for _ in range(3):
        velocity = 0.5 * velocity - 0.3 * dense_gradient(kernel, x, y, weights)
        x = x + velocity
        history.append(dense(kernel, x, y, b=weights))
    start.flags.writeable = False
    flow = dk.mmd_flow(start, y, kernel=kernel, steps=3, step_size=0.3, momentum=0.5, target_weights=weights)
    np.testing.assert_allclose(flow.points, x, atol=1e-7)
    np.testing.assert_allclose(flow.history, history, atol=1e-7)


@pytest.mark.parametrize(("dimension", "directions", "error"), [(1, 1, 0.02), (3, 600, 0.02), (120, 4800, 0.05)])
def test_sliced_energy_steps_follow_the_gradient(dimension, directions, error, rng, device):
    x, y, weights = 1e4 + rng.normal(size=(30, dimension)), 1e4 + rng.normal(1, size=(40, dimension)), rng.random(40)
    y[0] += 1e3
    method = dk.Sliced(directions, "orthogonal")
    flow = dk.mmd_flow(x, y, kernel=dk.Riesz(), steps=1, step_size=1, method=method, target_weights=weights)
    assert oracle.relative_error(x - flow.points, dense_gradient(dk.Riesz(), x, y, weights)) < 2 * error
    assert flow.history[0] == pytest.approx(dense(dk.Riesz(), x, y, b=weights), rel=2 * error)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("kernel", "method"),
    [(dk.Gaussian(), "auto"), (dk.Laplace(), "exact"), (dk.Riesz(), "auto"), (dk.Riesz(), "sliced")],
)
def test_the_default_step_beats_a_random_sample_in_any_unit(kernel, method, unit, rng):
    y = (unit * rng.normal(size=(300, 2)) * [1, 0.3]).astype(np.float32)
    flow = dk.mmd_flow((unit * rng.normal(1, 0.2, (60, 2))).astype(np.float32), y, kernel=kernel, method=method)
    assert (flow.points.dtype, flow.history.shape) == (np.float32, (101,))
    final = dense(flow.kernel, flow.points, y)
    assert final < dense(flow.kernel, y[:60], y) / 3
    assert flow.history[-1] == pytest.approx(final, rel=0.1)


def test_approximate_gradients_descend(rng):
    x, y = rng.normal(1, 0.5, (200, 3)), rng.normal(size=(400, 3))
    flow = dk.mmd_flow(x, y, kernel=dk.Gaussian(2), steps=8, method=dk.Sliced(32, "orthogonal"))
    assert flow.history[-1] == pytest.approx(dense(flow.kernel, flow.points, y), rel=0.05)
    assert flow.history[-1] < flow.history[0] / 4


@pytest.mark.parametrize("method", ["exact", "sliced"])
def test_coincident_points_stay_finite_and_still(method):
    flow = dk.mmd_flow([0, 0, 1], [0, 0, 1], kernel=dk.Riesz(), steps=3, method=method)
    np.testing.assert_allclose(flow.points, [0, 0, 1], atol=1e-12)
    np.testing.assert_allclose(flow.history, 0, atol=1e-12)


@pytest.mark.parametrize("method", ["exact", dk.Sliced(16, "orthogonal")])
def test_a_stored_target_on_workers_gives_the_same_bits(method, rng, store, cluster, small_budget, tmp_path):
    x, y = rng.normal(size=(50, 4)), store(rng.normal(size=(3000, 4)), chunks=(500, 4))
    options = {"kernel": dk.Riesz(), "steps": 2, "method": method}
    remote = dk.mmd_flow(x, y, out=tmp_path / "moved.zarr", **options)
    with dask.config.set(scheduler="threads"):
        local = dk.mmd_flow(x, y, **options)
    np.testing.assert_array_equal(zarr.open(tmp_path / "moved.zarr")[:], local.points)
    remote.save(tmp_path / "flow")
    np.testing.assert_array_equal(dk.load(tmp_path / "flow").history, local.history)
    with pytest.raises(FileExistsError):
        dk.mmd_flow(x, y, out=tmp_path / "moved.zarr", **options)


@pytest.mark.parametrize("changes", [{"steps": -1}, {"momentum": 1}, {"step_size": 0}, {"method": "x"}])
def test_bad_options_are_refused(changes):
    with pytest.raises(ValueError, match=f"{next(iter(changes))} must be"):
        dk.mmd_flow([0, 1], [2, 3], kernel=dk.Riesz(), **changes)


def test_divergence_names_the_step_size():
    with pytest.raises(FloatingPointError, match="Lower step_size"):
        dk.mmd_flow(np.float32([0, 1]), [2, 3], kernel=dk.Riesz(2), step_size=1e6)
