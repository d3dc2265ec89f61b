"""The promise on every score, for each of the ways that "auto" may take."""

import dask.config
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distkern as dk
from distkern.data import as_points
from distkern.density import parts, scoring
from distkern.density.exact import Queries
from distkern.density.grid import Grid
from distkern.density.landmarks import Nystroem
from distkern.density.sample import Sample
from distkern.density.skipping import Part
from distkern.density.tree import Tree, spatial_order
from distkern.devices import CPU
from distkern.engine import Block
from tests.density.reference import assert_within, displaced, log_means

KERNELS = [
    dk.Gaussian(0.3),
    dk.Laplace(0.1),
    dk.Matern(0.3, 2.5),
    dk.Matern(0.3, 0.4),
    dk.Cauchy(0.2, 3),
    dk.Epanechnikov(0.8),
]


def awkward(rows, dimension, rng):
    """Clusters of many sizes and spreads, with repeated rows, heavy tails and an offset."""
    cluster = np.minimum(rng.zipf(1.6, rows), 12)
    noise = rng.standard_t(3, (rows, dimension)) * rng.uniform(0.05, 1, 13)[cluster, None]
    points = 3 * rng.normal(size=(13, dimension))[cluster] + noise
    points[: rows // 20] = points[-1]
    return points + 1e6


def uneven(rows, rng):
    return np.exp(8 * rng.normal(size=rows)) * (rng.random(rows) > 0.1)


@pytest.fixture
def eager(monkeypatch):
    """Makes small inputs take the ways that large ones do."""
    for module, name in [(scoring, "_SMALL_PAIRS"), (parts, "_ROW_SECONDS"), (parts, "_ENTRY_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(parts, "_LEAST_ROWS", 0)
    monkeypatch.setattr("distkern.density.tree._LOOSE_ROWS", 500)
    monkeypatch.setattr(Part, "target_seconds", (1e-6, 1.0))


@pytest.mark.parametrize("rtol", [1e-3, 1e-7])
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_skipping_keeps_the_promise(kernel, rtol, eager, rng):
    points, weights = awkward(1500, 4, rng), uneven(1500, rng)
    queries = displaced(points, 120, kernel.scale, rng, 60 if isinstance(kernel, dk.Gaussian) else 30)
    density = dk.KernelDensity(1, kernel, rtol=rtol, normalize=False).fit(points, sample_weight=weights)
    assert_within(density.score_samples(queries), log_means(kernel, points, queries, weights), rtol)


@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("kernel", [KERNELS[0], KERNELS[-1]], ids=str)
@pytest.mark.parametrize("memory", ["256MB", "100kB"])
def test_leaving_out_with_one_tree_and_with_several(kernel, memory, eager, device, rng):
    points, weights = awkward(700, 4, rng), uneven(700, rng)
    points, weights[200:470] = points[np.argsort(points[:, 0])], 0
    with dask.config.set({"distkern.memory": memory}):
        scores = dk.KernelDensity(1, kernel, normalize=False).fit(points, sample_weight=weights).loo_score_samples()
    assert_within(scores, log_means(kernel, points, None, weights), 1e-3)


@pytest.mark.parametrize("kernel", KERNELS[:2], ids=str)
def test_tiles_are_skipped_through_the_device_methods(kernel, rng, monkeypatch):
    points = rng.uniform(0, 60, (20_000, 2))
    queries, pairs, log_sums = displaced(points, 100, 1, rng, 300), [], CPU.log_sums
    monkeypatch.setattr(
        CPU, "log_sums", lambda k, x, y, *rest: pairs.append(len(x) * len(y)) or log_sums(k, x, y, *rest)
    )
    part = Part(kernel, 1e-3, Block(0, len(points), (points, None)), Tree.of(kernel, points, None))
    logs = part._in_tree(part._by_tiles, queries, np.full(100, -1))
    assert_within(logs - np.log(len(points)), log_means(kernel, points, queries), 1e-3)
    assert sum(pairs) < 0.25 * 100 * len(points)


@pytest.mark.parametrize("memory", ["256MB", "100kB"])
def test_the_bandwidth_search_skips_boxes_too(memory, eager, rng):
    points, candidates = awkward(600, 2, rng), [0.01, 0.3, (1, 2)]
    with dask.config.set({"distkern.memory": memory}):
        found = dk.KernelDensity("loo", candidates=candidates).fit(points).candidate_scores_
    kernels = [dk.Gaussian(candidate) for candidate in candidates]
    assert_within(found, [log_means(kernel, points).mean() - kernel.log_integral(2) for kernel in kernels], 1e-3)


def test_a_box_does_not_hide_a_near_point_of_tiny_weight(eager):
    points, weights = np.repeat([[0.0], [15.0]], [1, 63], axis=0), np.r_[1e-18, np.ones(63)]
    queries, kernel = np.array([[-0.5], [0], [3]]), dk.Gaussian(1)
    density = dk.KernelDensity(1, normalize=False).fit(np.c_[points, np.zeros((64, 3))], sample_weight=weights)
    assert_within(
        density.score_samples(np.c_[queries, np.zeros((3, 3))]), log_means(kernel, points, queries, weights), 1e-3
    )


def test_a_descent_opens_few_leaves(rng):
    kernel, points = dk.Gaussian(0.2), rng.uniform(0, 10, (50_000, 3))
    tree = Tree.of(kernel, points, None)
    part = Part(kernel, 1e-3, Block(0, len(points), (points, None)), tree)
    _, _, leaves = part._descend(tree, np.dtype(np.float32), tree.scaled(points[:100]), np.full(100, -1))
    assert leaves / 100 < 0.05 * len(tree.leaves)


@pytest.mark.parametrize("outlier", [1e5, 1e12, 1e30, 1e140])
@pytest.mark.parametrize("kernel", [dk.Gaussian(0.3), dk.Cauchy(0.3, 0.05)], ids=str)
def test_a_distant_cluster_spoils_nothing(kernel, outlier, eager, rng):
    points = rng.normal(size=(600, 2))
    points[:70] += outlier
    queries = np.concatenate([points[:140] + 0.1, [[-outlier, 0]]])
    scores = dk.KernelDensity(1, kernel, normalize=False).fit(points).score_samples(queries)
    np.testing.assert_allclose(scores, log_means(kernel, points, queries), rtol=1e-14, atol=1e-3)


@given(st.integers(1, 700), st.integers(1, 5), st.integers(1, 1000))
def test_the_spatial_order_is_a_permutation_despite_ties(rows, dimension, values):
    points = np.random.default_rng(rows).integers(values, size=(rows, dimension)).astype(float)
    order = spatial_order(points, 64)
    assert sorted(order) == list(range(rows))
    if dimension == 1:
        assert all(points[order[:cut]].max() <= points[order[cut:]].min() for cut in range(64, rows, 64))


def vouched(fast, queries):
    return Queries(as_points(queries)).mapped(*fast, None)


@settings(max_examples=20)
@given(
    st.integers(1, 3), st.sampled_from([1e-1, 1e-3, 1e-6]), st.sampled_from([10**3, 10**5, 10**8]), st.integers(0, 99)
)
def test_the_grid_bounds_each_pair(dimension, rtol, size, seed):
    """With one or two points, no errors average out."""
    rng, kernel = np.random.default_rng(seed), dk.Gaussian(0.7)
    points = rng.normal(size=(1 + seed % 2, dimension))
    queries, sample = displaced(points, 3000, 0.7, rng, 14), Sample.scan(as_points(points), None)
    with dask.config.set({"distkern.memory": "64MB"}):
        logs = vouched(Grid.plan(sample, kernel, size, rtol).sketched(sample), queries) - np.log(len(points))
    kept = ~np.isnan(logs)
    assert kept.mean() > 0.3
    assert_within(logs[kept], log_means(kernel, points, queries)[kept], rtol)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_grid_leaves_out_what_it_has_no_room_for(dimension, rng):
    points, kernel = awkward(3000, dimension, rng), dk.Gaussian(0.6)
    points[-5:-1] *= 100
    points[:20, 0] = 1e6 + np.arange(20) * 2
    weights = as_points(rng.random(3000))
    sample, queries = (
        Sample.scan(as_points(points), weights),
        displaced(np.r_[points[:20], points[::30]], 500, 0.6, rng),
    )
    logs = vouched(Grid.plan(sample, kernel, 10**7, 1e-3).sketched(sample), queries) - np.log(sample.moments.total)
    kept = ~np.isnan(logs)
    assert kept.mean() > 0.3
    assert_within(logs[kept], log_means(kernel, points, queries, weights.values[:, 0])[kept], 1e-3)


def test_a_side_that_no_point_passes_costs_the_grid_nothing(rng):
    points, kernel = rng.lognormal(size=(4000, 3)), dk.Gaussian(0.3)
    points[0] = 1e4
    sample = Sample.scan(as_points(points), None)
    assert np.isnan(vouched(Grid.plan(sample, kernel, 10**4, 1e-3).sketched(sample), points)).mean() < 0.15


@pytest.mark.parametrize("dimension", [1, 2])
def test_auto_takes_the_grid_and_mends_its_tails(dimension, rng, monkeypatch):
    points, weights, used, sketched = rng.standard_t(5, (12_000, dimension)), rng.random(12_000), [], Grid.sketched
    monkeypatch.setattr(Grid, "sketched", lambda *arguments: used.append(True) or sketched(*arguments))
    density = dk.KernelDensity(normalize=False).fit(points, sample_weight=weights)
    queries = displaced(points, 6000, density.bandwidth_, rng, 60)
    assert_within(
        density.score_samples(queries)[:100], log_means(density.kernel_, points, queries[:100], weights), 1e-3
    )
    exact = dk.KernelDensity(method="exact", normalize=False).fit(points, sample_weight=weights)
    assert_within(density.loo_score_samples(), exact.loo_score_samples(), 1e-3)
    assert len(used) == 2


@pytest.mark.parametrize("kernel", [dk.Gaussian(3.0), dk.Cauchy(8.0)], ids=str)
def test_landmarks_vouch_for_the_bulk_only(kernel, device, rng):
    points, weights = rng.normal(size=(3000, 4)), rng.random(3000)
    points[:2] = [[30, 0, 0, 0], [0, 9, 9, 0]]
    sample, queries = Sample.scan(as_points(points), as_points(weights)), displaced(points, 300, 1, rng, 40)
    queries[:2] = points[:2]
    landmarks = Nystroem.plan(sample, kernel, sample.points, 1e-3, other=10.0)
    logs = vouched(landmarks.sketched(sample), queries) - np.log(sample.moments.total)
    kept = ~np.isnan(logs)
    assert 0.3 < kept.mean() < 0.9
    assert_within(logs[kept], log_means(kernel, points, queries, weights)[kept], 1e-3)


def test_auto_takes_landmarks_for_a_wide_kernel_only(rng, monkeypatch):
    points, used, sketched = rng.normal(size=(12_000, 4)), [], Nystroem.sketched
    monkeypatch.setattr(scoring, "CHOOSING_SECONDS", 0)
    monkeypatch.setattr(parts.Parts, "seconds", lambda *_: 1.0)
    monkeypatch.setattr(Nystroem, "sketched", lambda *arguments: used.append(True) or sketched(*arguments))
    for bandwidth, count in [(0.2, 0), (4.0, 1)]:
        scores = dk.KernelDensity(bandwidth).fit(points).loo_score_samples()
        assert_within(scores, dk.KernelDensity(bandwidth, method="exact").fit(points).loo_score_samples(), 1e-3)
        assert len(used) == count
