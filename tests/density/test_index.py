import dataclasses
import pickle

import dask.config
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import distkern as dk
from distkern.data import as_points
from distkern.density.index import build_index, nesting
from distkern.devices.cpu import cells
from tests import oracle

STEEP = dk.Cauchy(1, 3)


def clusters(rows, dimension, rng):
    """Zipf-sized clusters of radius 1, and queries of which a third lie off them."""
    centres, shares = 8 * rng.normal(size=(30, dimension)), 1 / np.arange(1, 31)
    points = centres[rng.choice(30, rows, p=shares / shares.sum())] + rng.normal(size=(rows, dimension))
    queries = centres[rng.integers(30, size=150)] + rng.normal(size=(150, dimension)) * np.tile([1, 1, 3], 50)[:, None]
    return points / dimension**0.5, queries / dimension**0.5


def build(points, kernel, weights=None, **options):
    return build_index(
        as_points(points, allow_nan=True), weights if weights is None else as_points(weights), kernel, **options
    )


def dense(kernel, points, queries, weights=None):
    if isinstance(kernel, dk.Gaussian):
        return logsumexp(-(oracle.distances(kernel, queries, points) ** 2) / 2, axis=1, b=weights)
    with np.errstate(divide="ignore"):
        return np.log(oracle.sums(kernel, points, queries, weights))


def share_within(found, expected, rtol):
    return np.isclose(found, expected, rtol=0, atol=rtol).mean()


@pytest.fixture(scope="module")
def large():
    points, queries = clusters(60_000, 6, np.random.default_rng(0))
    return points, queries, build(points, STEEP), dense(STEEP, points, queries)


@pytest.mark.parametrize(("rtol", "share_read"), [(0.1, 0.02), (0.01, 0.05), (1e-3, 0.5), (1e-9, 1.1)])
def test_queries_read_only_as_deep_as_their_tolerance_needs(rtol, share_read, large):
    points, queries, index, expected = large
    found, evaluations = index.query(queries, rtol)
    assert share_within(found, expected, rtol) >= 0.99
    # At this size the mean is that of the few queries that fall back on the exact sum.
    assert np.median(evaluations) < share_read * len(points)


@pytest.mark.parametrize(
    "kernel",
    [
        dk.Cauchy(1),
        dk.Gaussian([0.5, 1, 0.7]),
        dk.Laplace(0.5),
        dk.Matern(1),
        dk.Epanechnikov(2.5),
        dk.Matern(1).squared(),
    ],
)
@pytest.mark.parametrize("partition", ["k-means", "ball-carving"])
def test_every_kernel_and_partition_with_weights(kernel, partition, rng):
    points, queries = clusters(8000, 3, rng)
    weights = rng.exponential(size=len(points)) ** 3 * (rng.random(len(points)) < 0.9)
    if hasattr(kernel, "base"):
        expected = np.log(oracle.matrix(kernel.base, queries, points) ** 2 @ weights)
    else:
        expected = dense(kernel, points, queries, weights)
    assert (
        share_within(build(points, kernel, weights, partition=partition).log_sums(queries, 0.02), expected, 0.02)
        >= 0.99
    )


def test_far_tails_and_large_offsets_are_right(rng, device):
    points, queries = clusters(3000, 2, rng)
    points, queries = points + 1.7e9, queries * np.geomspace(1, 100, 150)[:, None] + 1.7e9
    kernel, weights = dk.Gaussian(0.3), np.full(3000, 1e-300)
    expected = dense(kernel, points, queries) + np.log(1e-300)
    assert expected.min() < -1e5
    np.testing.assert_allclose(build(points, kernel, weights).log_sums(queries, 0.01), expected, rtol=1e-12, atol=0.01)


def test_a_few_rows_on_the_query_are_not_missed(rng):
    points = rng.normal(size=(20_000, 30)).astype(np.float32)
    queries, kernel = points[:40], dk.Cauchy(1, 2.5)
    assert share_within(build(points, kernel).log_sums(queries, 0.05), dense(kernel, points, queries), 0.05) == 1


@pytest.mark.parametrize("kernel", [STEEP, dk.Gaussian(0.002)])
def test_rows_are_left_out_by_number(kernel, rng):
    points = clusters(6000, 2, rng)[0]
    points[1], points[2], points[5] = points[0], 50, np.nan
    rows = np.r_[:5, 6:100]
    kept = np.delete(np.arange(6000), 5)
    expected = [dense(kernel, points[kept], points[[row]], 1.0 * (kept != row))[0] for row in rows]
    index = build(points, kernel)
    assert share_within(index.log_sums(points[rows], 0.01, rows), expected, 0.01) == 1
    np.testing.assert_array_equal(
        index.log_sums(points[:3], 0.01, np.array([-1, 5, 10**6])), index.log_sums(points[:3], 0.01)
    )


@given(st.sampled_from([1, 2, 33, 200, 1100]), st.integers(1, 3), st.sampled_from([1, 3, 1000]), st.integers(0, 99))
def test_small_sets_with_ties(rows, dimension, levels, seed):
    rng = np.random.default_rng(seed)
    points, queries = rng.integers(levels, size=(rows, dimension)), rng.integers(levels + 2, size=(20, dimension))
    kernel = dk.Laplace(levels / 10)
    assert share_within(build(points, kernel).log_sums(queries, 1e-3), dense(kernel, points, queries), 1e-3) == 1


def test_unread_cells_are_bounded(large):
    """With a tolerance that reads nothing, the answer is the middle of bounds that hold for certain."""
    points, queries, index, _ = large
    far = np.concatenate([queries[:70] + offset for offset in (5, 10, 30)])
    expected = dense(STEEP, points, far)
    for rtol in (0.1, 0.01):
        found, evaluations = index.query(far, rtol)
        unread = evaluations == index.top
        assert unread.sum() > 50
        assert np.abs(found - expected)[unread].max() <= rtol


def test_the_modified_features_represent_the_kernel_across_a_shell(rng):
    points, queries = rng.normal(size=(2, 60, 4))
    r = np.linalg.norm(points, axis=1).max()
    queries *= (2 + rng.random((60, 1))) * r / np.linalg.norm(queries, axis=1, keepdims=True)
    norms = (queries**2).sum(axis=1)
    at_queries = 1 / (1 + norms[:, None] + norms - queries @ queries.T - 3 * r**2)
    gram, across = nesting.far_gram(dk.Cauchy(1), points), oracle.matrix(dk.Cauchy(1), points, queries)
    assert np.linalg.eigvalsh(np.block([[gram, across], [across.T, at_queries]]))[0] > -1e-6
    assert gram.max() == pytest.approx(1 / (1 + r**2), rel=1e-5)


def test_nested_coresets_are_unbiased_and_beat_random_samples(rng):
    points, queries, weights = rng.normal(size=(700, 3)), 2 * rng.normal(size=(20, 3)), rng.random(700) + 0.5
    values = oracle.matrix(dk.Cauchy(1), queries, points)
    mean = values @ weights / weights.sum()
    orders = [nesting.nested_coresets(dk.Cauchy(1), points, weights, 128, rng) for _ in range(30)]
    for size in (32, 128):
        errors = np.array([values[:, order[:size]].mean(axis=1) - mean for order in orders]) / values.std(axis=1)
        assert errors.std() < 0.6 / size**0.5
        assert (abs(errors.mean(axis=0)) < 4.5 * errors.std(axis=0) / 30**0.5).all()


def test_a_store_on_workers_gives_the_same_index(rng, store, cluster):
    points = clusters(36_000, 2, rng)[0].astype(np.float32)
    remote = build(store(points, chunks=(5000, 2)), STEEP)
    with dask.config.set(scheduler="threads"):
        local = build(points, STEEP)
    for field in dataclasses.fields(local):
        np.testing.assert_array_equal(getattr(remote, field.name), getattr(local, field.name))


def test_it_is_stored_and_reloaded(large, tmp_path):
    _, queries, index, _ = large
    index.save(tmp_path / "index")
    for copy in (dk.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        np.testing.assert_array_equal(copy.log_sums(queries[::-1], 0.01)[::-1], index.log_sums(queries, 0.01))


def test_links_that_point_outside_are_refused(large):
    links = large[2].links.copy()
    links[0, cells.FIRST_SAMPLE] = 10**9
    with pytest.raises(ValueError, match="do not fit together"):
        dataclasses.replace(large[2], links=links)


def test_the_estimator_scores_through_it(rng, tmp_path):
    points, queries = clusters(5000, 3, rng)
    exact, indexed = (dk.KernelDensity(0.5, method=method, rtol=0.01).fit(points) for method in ("exact", "index"))
    assert share_within(indexed.score_samples(queries), exact.score_samples(queries), 0.01) >= 0.99
    assert share_within(indexed.loo_score_samples(), exact.loo_score_samples(), 0.01) >= 0.99
    indexed.save(tmp_path / "density")
    np.testing.assert_array_equal(dk.load(tmp_path / "density").score_samples(queries), indexed.score_samples(queries))


def test_bad_input_is_refused(large):
    for arguments, message in [
        (([0, 1], dk.Riesz()), "falls to 0"),
        (([0, 1], STEEP, [1, -1]), "weights is -1 at row 1, but must not be negative"),
        (([np.nan, 1], STEEP, [1, 0]), "no row"),
        (([0, 1e200], STEEP), "scales apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            build(*arguments)
    with pytest.raises(ValueError, match="partition must be"):
        build([0, 1], STEEP, partition="tree")
    with pytest.raises(ValueError, match=r"must be \(rows, 6\)"):
        large[2].log_sums(np.zeros((1, 2)), 0.1)
    with dask.config.set({"distkern.result-limit": "1kB"}), pytest.raises(MemoryError, match='method="auto"'):
        build(np.zeros(1000), STEEP)


def test_an_index_that_cannot_help_is_not_tried(rng):
    X, kernel = rng.normal(size=(140_000, 12)).astype(np.float32), dk.Gaussian(0.7)
    density = dk.KernelDensity(1.0, kernel, "index", 1e-2, normalize=False).fit(X)
    queries = rng.normal(size=(40, 12))
    expected = np.log(oracle.sums(kernel, X, queries))
    logs, evaluations = density._density.index.query(queries, 1e-2)
    assert (evaluations == len(X)).all()
    np.testing.assert_allclose([logs, density.score_samples(queries) + np.log(len(X))], [expected] * 2, atol=1e-2)
