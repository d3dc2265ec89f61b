from itertools import combinations

import dask.config
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import distkern as dk
from distkern.data import as_points
from distkern.discrepancy import ordering
from distkern.discrepancy.pool import pool
from distkern.discrepancy.relabelling import exact_statistics, random_labels
from tests import oracle

UNIT = dk.Gaussian(1)
METHODS = ["exact", "landmarks"]


def dense_statistics(kernel, points, labels):
    weights = labels / labels.sum(axis=0) - ~labels / (~labels).sum(axis=0)
    return (weights * (oracle.matrix(kernel, points, points) @ weights)).sum(axis=0)


def test_known_values():
    result = dk.mmd_test([0, 1, 2], [10, 11, 12], kernel=UNIT)
    assert (result.statistic, result.pvalue, result.method) == (pytest.approx(1.2659540456), 0.1, "exhaustive")
    assert dk.mmd_test(np.arange(20), np.arange(20) + 100, kernel=UNIT, permutations=99).pvalue == 0.01


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5), st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_small_samples_count_every_labelling_and_tie(x, y):
    points = np.array(x + y)
    labels = np.array([np.isin(range(len(points)), chosen) for chosen in combinations(range(len(points)), len(x))]).T
    expected = dense_statistics(UNIT, points, labels)
    assert dk.mmd_test(x, y, kernel=UNIT).pvalue == pytest.approx(np.mean(expected >= expected[0] - 1e-12))


@pytest.mark.parametrize("kernel", [dk.Gaussian(1), dk.Gaussian(1e3), dk.Gaussian(0.01), dk.Riesz()])
def test_float32_products_resolve_the_null_distribution(kernel, rng, device):
    points = rng.normal(size=(1300, 3))
    points[5] *= 1e3
    packed = random_labels(1300, 500, 21, rng)
    labels = np.unpackbits(packed, axis=1, count=21).astype(bool)
    assert (labels.sum(axis=0) == 500).all()
    assert labels[:500, 0].all()
    found = exact_statistics(kernel, pool(as_points(points[:500]), as_points(points[500:])), packed, 21, points[9:41])[
        0
    ]
    expected = dense_statistics(kernel, points, labels)
    assert np.abs(found - expected).max() < 1e-4 * expected[1:].std()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "m", "levels"), [(30, 20, 0), (270, 300, 0), (12, 600, 3)])
def test_the_level_holds_on_sorted_samples(method, n, m, levels, rng):
    options = {"kernel": dk.Laplace(1), "method": method, "landmarks": 8, "permutations": 39}
    pvalues = []
    for seed in range(200):
        x, y = (np.sort(rng.integers(levels, size=rows) if levels else rng.normal(size=rows)) for rows in (n, m))
        pvalues.append(dk.mmd_test(x, y, random_state=seed, **options).pvalue)
    for alpha in (0.05, 0.25, 0.5):
        low, high = stats.binom.interval(0.999, 200, alpha)
        # Ties make the test conservative.
        assert (0 if levels else low) <= np.less_equal(pvalues, alpha).sum() <= high


def test_the_level_holds_when_the_order_by_value_does_not_fit(rng, monkeypatch):
    monkeypatch.setattr(ordering, "_ORDER_BYTES", 10**9)
    options = {"kernel": dk.Riesz(), "method": "landmarks", "landmarks": 8, "permutations": 39}
    pvalues = [
        dk.mmd_test(*np.sort(rng.normal(size=(2, 700))), random_state=seed, **options).pvalue for seed in range(200)
    ]
    assert np.mean(pvalues) == pytest.approx(0.51, abs=0.07)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kernel", [dk.Gaussian(), dk.Riesz()])
def test_a_change_of_spread_is_found(method, kernel, rng, device):
    x, y = rng.normal(size=(700, 4)), 1.25 * rng.normal(size=(500, 4))
    result = dk.mmd_test(x, y, kernel=kernel, method=method, landmarks=300, permutations=199)
    exact = dk.mmd(x, y, kernel=kernel)
    assert (result.pvalue, result.method, result.kernel) == (0.005, method, exact.kernel)
    assert result.null_distribution.shape == (199,)
    assert result.statistic == pytest.approx(exact.squared, rel=1e-9 if method == "exact" else 0.1)
    assert result.statistic <= exact.squared * (1 + 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_row_order_storage_and_workers_change_nothing(method, rng, store, cluster):
    x, y = rng.integers(6, size=(900, 3)), rng.integers(6, size=(650, 3))
    options = {"kernel": dk.Laplace(), "method": method, "landmarks": 64, "permutations": 99}
    with dask.config.set(scheduler="threads"):
        expected = dk.mmd_test(x, y, **options)
    with dask.config.set({"distkern.memory": "4MB"}):
        found = dk.mmd_test(store(x[np.lexsort(x.T)], chunks=(100, 3)), y[::-1].astype(np.float32), **options)
    assert found.pvalue == expected.pvalue
    np.testing.assert_allclose(found.null_distribution, expected.null_distribution, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("odd_one", [0, 1])
def test_equal_statistics_are_ties(method, odd_one):
    x = np.zeros(400)
    x[0] = odd_one
    assert dk.mmd_test(x, np.zeros(400), kernel=UNIT, method=method, landmarks=800, permutations=50).pvalue == 1


def test_auto_is_linear_for_large_samples(rng, tmp_path):
    result = dk.mmd_test(rng.normal(size=60_000), rng.normal(0.04, size=60_000), kernel=UNIT, landmarks=32)
    assert (result.method, result.pvalue) == ("landmarks", 0.001)
    result.save(tmp_path / "test")
    np.testing.assert_array_equal(dk.load(tmp_path / "test").null_distribution, result.null_distribution)


@given(st.integers(1, 3000), st.integers(0, 99))
def test_the_shuffle_is_a_permutation(count, seed):
    keys = ordering.shuffle_keys(np.random.default_rng(seed))
    np.testing.assert_array_equal(np.sort(ordering.shuffled(np.arange(count), count, keys)), np.arange(count))


@pytest.mark.parametrize(
    "changes", [{"permutations": 0}, {"permutations": 9.5}, {"permutations": 10**9}, {"landmarks": 1}, {"method": "x"}]
)
def test_bad_options_are_refused(changes):
    with pytest.raises(ValueError, match=f"{next(iter(changes))} must be"):
        dk.mmd_test([0, 1], [2, 3], kernel=UNIT, **changes)


def test_too_many_labels_are_refused_at_once():
    with pytest.raises(MemoryError, match='method="landmarks"'):
        dk.mmd_test(np.arange(5000), np.arange(5000), kernel=UNIT, permutations=10**6, method="exact")
