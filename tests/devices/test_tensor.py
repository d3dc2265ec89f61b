"""The sum on tensor cores keeps the float32 promise on the inputs that break |x|² + |y|² - 2x·y."""

from dataclasses import replace

import numpy as np
import pytest

import distkern as dk
from distkern.arrays import to_host
from distkern.devices import SINGLE_TOLERANCE, current_device
from distkern.devices.cuda import expansion, tensor
from tests import oracle

pytestmark = pytest.mark.parametrize("device", ["emulated", "cuda"], indirect=True)


@pytest.fixture
def gpu(device):
    gpu = current_device()
    if int(gpu.xp.cuda.Device().compute_capability) < 80:
        pytest.skip("this card lacks the tensor-core instruction")
    return replace(gpu, least_tensor_work=0)


@pytest.fixture
def check(gpu, monkeypatch):
    """Asserts the promise, by default for each pair, and returns the share of pairs that the tensor cores took."""
    taken, sums = [], tensor.Ball.sums

    def counted(ball, sources, targets, weights, limits):
        if ball.rule in expansion.rules(ball.kernel, ball._steps):  # The tail rule's pilot is not.
            taken.append(len(sources) * len(targets))
        return sums(ball, sources, targets, weights, limits)

    def check(kernel, sources, targets, weights=None):
        sources, targets = sources.astype(np.float32), targets.astype(np.float32)
        weights = np.eye(len(sources), 4) if weights is None else weights
        taken.clear()
        values = to_host(gpu.sums(kernel, sources, targets, weights))
        r = oracle.distances(kernel, targets, sources)
        dense = oracle.profile(kernel, r, 0)
        size = np.abs(dense)
        if isinstance(kernel, dk.ThinPlate | dk.Logarithmic):
            size += np.abs(oracle.profile(kernel, r * (1 + 1e-6), 0) - dense) * 1e6
        assert np.all(np.abs(values - dense @ weights) <= SINGLE_TOLERANCE * (size @ np.abs(weights)) + 1e-35)
        return sum(taken) / dense.size

    monkeypatch.setattr(tensor.Ball, "sums", counted)
    return check


@pytest.mark.parametrize(
    ("n", "m", "d", "k"), [(1, 1, 6, 1), (1100, 9, 16, 1), (33, 257, 18, 1), (40, 130, 50, 5), (40, 20, 130, 2)]
)
def test_any_shape(check, n, m, d, k, rng):
    kernel = dk.Gaussian(rng.uniform(1, 2, d) * d**0.5)
    assert check(kernel, rng.normal(size=(n, d)), rng.normal(size=(m, d)), rng.normal(size=(n, k))) == 1


@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "laplace",
        "matern-1.5",
        "cauchy",
        "energy",
        "riesz-0.5",
        "riesz-singular",
        "thin-plate",
        "logarithmic",
    ],
)
def test_near_and_coincident_pairs(check, name, rng):
    sources, targets = rng.normal(size=(128, 12)) / 2, rng.normal(size=(128, 12)) / 2
    gaps = np.array([0, 1e-7, 1e-5, 1e-3, 1e-2, 0.05, 0.1, 0.15, 0.2, 0.3])
    targets[:20] = np.repeat(sources[:2], 10, axis=0) + np.tile(gaps, 2)[:, None] * targets[:20]
    assert check(oracle.KERNELS[name], sources, targets) > 0.9


@pytest.mark.parametrize("kernel", [dk.Gaussian(1.0), dk.Laplace(1.0), dk.Riesz()], ids=str)
def test_offsets_outliers_and_a_distant_cluster(check, kernel, rng):
    x = rng.normal(size=(256, 16)) / 2 + 1e4
    x[2::16] += 300
    x[3], x[131] = 1e12, 1e12
    assert 0.5 < check(kernel, x[:128], x[128:]) < 1


@pytest.mark.parametrize("kernel", [dk.Gaussian(1.0), dk.Laplace(1.0), dk.Cauchy(1.0, 3)], ids=str)
@pytest.mark.parametrize("spike", [1, 30])
def test_at_the_edge_of_the_radius(check, kernel, spike, rng):
    """With one large column, the tensor core truncates the products of all the others."""
    x = np.abs(rng.normal(size=(128, 16))) * np.append(spike, np.ones(15))
    x *= 0.97 * expansion.rules(kernel, 1)[0].radius / np.linalg.norm(x, axis=1, keepdims=True)
    # Sources at 0 hold the centre there.
    sources = np.concatenate([x[:4], np.zeros((252, 16))])
    targets = x * np.linspace(1, 0.5, 128)[:, None] * np.where(np.arange(128) % 8 == 7, -1, 1)[:, None]
    assert check(kernel, sources, targets[:40]) == 1


@pytest.mark.parametrize(
    "kernel", [dk.Gaussian(0.3), dk.Gaussian(0.002), dk.Laplace(0.03), dk.Matern(0.1, 2.5)], ids=str
)
@pytest.mark.parametrize("k", [1, 3])
def test_narrow_kernels(check, kernel, k, monkeypatch, rng):
    """Each target has a few neighbours at any distance, of any weight, which the pilot may or may not see."""
    monkeypatch.setattr(tensor, "_MOST_REDONE", 1)  # So few sources make any neighbour a large share.
    targets, weights = rng.normal(size=(40, 16)) + 50, rng.normal(size=(200, k)) * 10 ** rng.uniform(-8, 0, (200, k))
    sources = np.repeat(targets, 5, axis=0) + rng.normal(size=(200, 16)) * kernel.scale * rng.uniform(0, 3, (200, 1))
    weights[:, 1:2] = 0
    assert check(kernel, sources, targets, weights) == 1


def test_a_narrow_kernel_on_scattered_points_redoes_few_pairs(check, rng):
    x = rng.normal(size=(600, 18))
    assert check(dk.Gaussian(0.2), x, x[:100] + 0.01, np.ones((600, 1))) == 1


@pytest.mark.parametrize("kernel", [dk.Cauchy(0.01), dk.Riesz(1.5), dk.Riesz(-2)], ids=str)
def test_powers_at_any_radius(check, kernel, rng):
    x = rng.normal(size=(128, 16))
    assert check(kernel, x, np.concatenate([x[:4] * 1.001, x[:4] * 1.3, rng.normal(size=(120, 16))])) == 1


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1e12])
def test_any_unit(check, unit, rng):
    x = rng.normal(size=(80, 12)) * unit
    assert check(dk.Gaussian(3 * unit), x[:40], x[40:]) == 1
    check(dk.Riesz(), x[:40], x[40:])


@pytest.mark.parametrize("kernel", [dk.Gaussian(1.0), dk.Epanechnikov(5.0), dk.Riesz(), dk.Riesz(3)], ids=str)
def test_differences_take_over_where_the_expansion_cannot_pay(check, kernel, rng):
    x = rng.normal(size=(120, 12)) + rng.choice([-100, 0, 100], size=(120, 1))
    assert check(kernel, x[:60], x[60:]) == 0


def test_equal_points(check):
    for kernel in (dk.Gaussian(1.0), dk.Riesz(-0.25)):
        check(kernel, np.ones((9, 12)), np.ones((9, 12)))
