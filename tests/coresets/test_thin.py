import tracemalloc
from functools import partial

import dask.config
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.arrays import to_host
from distkern.coresets import methods
from distkern.coresets.api import METHODS
from distkern.coresets.compress import Compression, Thinning
from distkern.coresets.evaluators import Compiled
from distkern.coresets.halving import HALVERS
from distkern.coresets.source import Source
from distkern.coresets.tree import Node
from distkern.coresets.weighting import optimal_weights
from distkern.data import as_points
from tests import oracle

KERNEL = dk.Gaussian(1.5)
each_method = pytest.mark.parametrize("method", METHODS)


def dense_mmd(kernel, X, coreset, weights=None):
    signed = -np.ones(len(X)) / len(X) if weights is None else -weights / weights.sum()
    signed[to_host(coreset.indices)] += to_host(coreset.weights)
    return np.sqrt(max(signed @ oracle.matrix(kernel, X, X) @ signed, 0))


def assert_well_formed(coreset, X, size):
    assert len(coreset) == size
    assert np.all(np.diff(coreset.indices) > 0)
    np.testing.assert_array_equal(coreset.points, np.asarray(X).reshape(len(X), -1)[coreset.indices])
    assert coreset.weights.min() >= 0
    assert coreset.weights.sum() == pytest.approx(1, abs=1e-12)


@pytest.fixture
def compressed_pool(monkeypatch):
    """Makes "auto" treat any input as too long for an exact embedding."""
    monkeypatch.setattr(methods, "_EXACT_SECONDS", 0)
    monkeypatch.setattr(methods, "_EXACT_FACTOR", 0)


@each_method
@pytest.mark.parametrize("rows", [1023, 1024])
def test_the_size_is_exact_and_the_mmd_far_below_random(method, rows, rng, device):
    X = rng.normal(size=(rows, 2))
    coreset = dk.thin(X, 32, kernel=KERNEL, method=method)
    assert_well_formed(coreset, X, 32)
    np.testing.assert_array_equal(coreset.weights, 1 / 32)
    assert coreset.mmd == pytest.approx(dense_mmd(KERNEL, X, coreset), rel=1e-8)
    assert coreset.mmd < coreset.random_mmd / 4


@given(
    rows=st.sampled_from([1, 2, 3, 10, 97, 1100, 2500]),
    share=st.sampled_from([0, 0.02, 0.13, 0.5, 0.9, 1]),
    method=st.sampled_from(METHODS),
    distinct=st.sampled_from([1, 4, 10**6]),
    skew=st.sampled_from([None, 1, 30]),
    weighted=st.booleans(),
    dtype=st.sampled_from([np.float32, np.int64]),
)
def test_any_input_gives_distinct_rows(rows, share, method, distinct, skew, weighted, dtype):
    rng = np.random.default_rng(rows)
    X, size = rng.integers(distinct, size=(rows, 2)).astype(dtype), max(1, int(share * min(rows, 200)))
    weights = skew and rng.exponential(size=rows) ** skew
    options = {"method": method, "weights": weights, "weighted": weighted, "oversampling": 1}
    coreset = dk.thin(X, size, kernel=dk.Gaussian(distinct / 3), **options)
    assert_well_formed(coreset, X, size)
    assert 0 <= coreset.mmd < 1.5


@each_method
def test_every_row_is_eligible(method):
    # Each row in turn is the only one at its place, and has a quarter of the weight.
    for row in 0, 1, 511, 1021, 1022:
        X, weights = np.zeros(1023), np.ones(1023)
        X[row], weights[row] = 10, 341
        assert row in dk.thin(X, 4, kernel=KERNEL, method=method, weights=weights).indices
    ragged = np.arange(3001) >= 2700
    assert dk.thin(10.0 * ragged, 10, kernel=KERNEL, method=method).points.sum() == 10


@pytest.mark.parametrize("kernel", [KERNEL, dk.Matern(1.5, 2.5), dk.Laplace(1.5), dk.Cauchy(1.5, 0.5)], ids=repr)
def test_each_variant_splits_in_its_own_way_and_beats_random(kernel, rng):
    X, seen = rng.normal(size=(1024, 2)), set()
    variants = [{"variant": "target"}, {"variant": "power", "power": 0.8}, {"variant": "kt+"}]
    for options in variants + [{"variant": "root"}] * (not isinstance(kernel, dk.Laplace)):
        coreset = dk.thin(X, 32, kernel=kernel, method="kt", **options)
        seen.add(tuple(coreset.indices))
        assert coreset.mmd < 0.65 * coreset.random_mmd
    assert len(seen) >= 3


def test_a_split_kernel_stands_in_for_the_power(rng):
    X, root = rng.normal(size=(256, 2)), dk.Gaussian(1.5 * np.sqrt(0.5))
    for named, own in ("root", None), ("kt+", "kt+"):
        expected = dk.thin(X, 16, kernel=KERNEL, variant=named)
        assert expected.method == "compress++"
        np.testing.assert_array_equal(
            dk.thin(X, 16, kernel=KERNEL, variant=own, split_kernel=root).indices, expected.indices
        )


@pytest.mark.parametrize("halver", HALVERS)
def test_each_halver_drives_compress(halver, rng):
    X = np.sort(rng.normal(size=1700))
    coreset = dk.thin(X, 20, kernel=KERNEL, halver=halver, oversampling=2)
    assert_well_formed(coreset, X, 20)
    assert coreset.mmd < coreset.random_mmd / 8


@each_method
def test_the_error_falls_faster_than_monte_carlo(method):
    def error(rows):
        inputs = [np.random.default_rng(seed).normal(size=(rows, 2)) for seed in range(3)]
        return np.mean([dk.thin(X, int(rows**0.5), kernel=KERNEL, method=method).mmd for X in inputs])

    assert np.log(error(4096) / error(64)) / np.log(64) < -0.42


def test_the_split_alone_is_unbiased_and_beats_monte_carlo_on_one_function(rng):
    X = rng.normal(size=(1024, 1))
    values = np.exp(-((X[:, 0] - 1) ** 2) / 4.5)
    chosen = [dk.thin(X, 256, kernel=KERNEL, method="kt", passes=0, random_state=seed).indices for seed in range(30)]
    errors = values[chosen].mean(axis=1) - values.mean()
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(30)
    assert errors.std() < 0.6 * values.std() * np.sqrt(0.75 / 256)


@each_method
def test_a_function_of_two_arrays_is_a_kernel(method):
    words = [format(number, "b") for number in np.random.default_rng(0).integers(2**12, size=1100)]
    counts = np.array([[word.count(part) for part in ("00", "01", "11", "101")] for word in words])
    matrix = (counts @ counts.T + 1.0) ** 2

    def lookup(left, right):
        return matrix[np.ix_(left[:, 0].astype(int), right[:, 0].astype(int))]

    coreset = dk.thin(np.arange(1100), 20, kernel=lookup, method=method)
    signed = np.bincount(coreset.indices, coreset.weights, 1100) - 1 / 1100
    assert coreset.mmd == pytest.approx(np.sqrt(signed @ matrix @ signed), rel=1e-6)
    assert coreset.mmd < coreset.random_mmd / 3


@each_method
@pytest.mark.parametrize("weighted", [False, True])
def test_the_energy_kernel_and_other_hard_scales(method, weighted, rng):
    X = rng.normal(size=(1100, 2))
    for kernel, points in (dk.Riesz(), X), (dk.Gaussian(3000), X), (KERNEL, X + 1.7e9):
        coreset = dk.thin(points, 30, kernel=kernel, method=method, weighted=weighted)
        assert dense_mmd(kernel, points, coreset) < coreset.random_mmd / 2.2


@each_method
def test_input_weights_set_the_target(method, rng, store):
    X = rng.normal(size=(1800, 2))
    weights = np.exp(X[:, 0]) * (X[:, 1] > -1)
    weights.flags.writeable = False
    coreset = dk.thin(X, 30, kernel=KERNEL, method=method, weights=store(weights, chunks=(500,)), oversampling=3)
    assert weights[coreset.indices].min() > 0
    assert coreset.mmd == pytest.approx(dense_mmd(KERNEL, X, coreset, weights), rel=1e-8)
    assert coreset.mmd < coreset.random_mmd / 4


@each_method
def test_weights_are_optimal_on_the_simplex(method, rng, device):
    X = rng.normal(size=(1200, 4))
    plain, coreset = (dk.thin(X, 40, kernel=KERNEL, method=method, weighted=weighted) for weighted in (False, True))
    assert_well_formed(coreset, X, 40)
    gradient = (
        oracle.sums(KERNEL, coreset.points, weights=coreset.weights) - oracle.sums(KERNEL, X, coreset.points) / 1200
    )
    np.testing.assert_allclose(gradient[coreset.weights > 0], gradient.min(), atol=1e-10)
    assert coreset.mmd < plain.mmd


def test_weights_are_not_clipped_ones():
    nodes = np.array([[0], [0.5], [2.5]])
    weights = optimal_weights(Compiled(dk.Gaussian(1)), nodes, oracle.sums(dk.Gaussian(1), [-1, 0], nodes) / 2)
    np.testing.assert_allclose(weights, [0.908029, 0, 0.091971], atol=1e-6)
    assert weights[1] == 0


def test_points_chosen_for_weights_halve_the_mmd_of_compress(rng):
    X, kernel = rng.normal(size=(4096, 10)), dk.Gaussian(20**0.5)
    published = dk.thin(X, 128, kernel=kernel, method="compress++")
    assert dk.thin(X, 128, kernel=kernel, weighted=True).mmd < published.mmd / 2


@pytest.mark.parametrize("weighted", [False, True])
def test_compress_supplies_the_pool_of_a_long_input(weighted, rng, compressed_pool):
    X = np.sort(rng.normal(size=(9001, 3)), axis=0)
    coreset = dk.thin(X, 25, kernel=KERNEL, weighted=weighted)
    assert_well_formed(coreset, X, 25)
    assert coreset.mmd < coreset.random_mmd / (50 if weighted else 8)


@pytest.mark.parametrize("factor", [0, 1e9], ids=["compress", "drawn"])
def test_a_long_input_is_sampled_only_as_far_as_the_mmd_allows(factor, rng, monkeypatch):
    X, kernel = rng.normal(size=(60_000, 6)), dk.Gaussian(3)
    X[::2, 0] += 3
    whole = dk.thin(X, 20, kernel=kernel, passes=32).measure(exact=False).mmd
    monkeypatch.setattr(methods, "_EXACT_SECONDS", 0)
    monkeypatch.setattr(methods, "_EXACT_FACTOR", factor)
    assert dk.thin(X, 20, kernel=kernel, passes=32).measure(exact=False).mmd < 1.15 * whole
    thinning = Thinning(Compiled(kernel), None, "greedy", 1, 0.5, 0)
    strides = [methods._harmless_stride(thinning, Source.open(as_points(p), None), 20, 1024) for p in (X, X[:, 1])]
    assert strides[0].length > 2 > strides[1].length


@pytest.mark.parametrize("weights", [None, "given"])
@pytest.mark.parametrize("options", [{}, {"method": "compress++", "weighted": True}], ids=["auto", "compress++"])
def test_chunks_and_workers_change_no_bit(options, weights, rng, store, cluster):
    X = rng.normal(size=(13_001, 3)).astype(np.float32)
    weights = weights and rng.exponential(size=len(X))
    with dask.config.set({"distkern.memory": "1MB"}):
        stored = dk.thin(store(X, chunks=(777, 2)), 50, kernel=KERNEL, weights=weights, **options)
        with dask.config.set(scheduler="sync"):
            held = dk.thin(X, 50, kernel=KERNEL, weights=weights, **options)
            other = dk.thin(X, 50, kernel=KERNEL, weights=weights, random_state=1, **options)
    np.testing.assert_array_equal(stored.indices, held.indices)
    np.testing.assert_array_equal(stored.weights, held.weights)
    assert not np.array_equal(other.indices, held.indices)


def test_a_stopped_call_resumes_after_its_tree(rng, monkeypatch, tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    call = partial(dk.thin, rng.normal(size=(5000, 2)), 20, kernel=KERNEL, method="compress++")
    expected = call().indices
    with dask.config.set({"distkern.checkpoints": str(tmp_path), "distkern.checkpoint-after": 0}):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(methods, "split_and_swap", stop)
            call()
        reductions = []
        monkeypatch.setattr(Node, "rng", lambda *node: reductions.append(node))
        np.testing.assert_array_equal(call().indices, expected)
    assert not reductions


def test_the_tree_has_the_published_shape_and_a_bounded_root():
    def counts(rows, size):
        source = Source(as_points(np.broadcast_to(0.0, (1, 8))), None, rows, rows)
        object.__setattr__(source.points, "shape", (rows, 8))
        return Compression.plan(Thinning(Compiled(KERNEL), None, "kernel", 1, 0.5, 0), source, size, 4).counts

    assert counts(4**9, 512) == (512, 1024, 2048, 4096)
    assert counts(4**5, 32) == ()
    with dask.config.set({"distkern.memory": "10MB"}):
        assert 2 * 4096 <= 4 * max(counts(10**12, 4096)) <= 10e6 / (8 * 8) / 4


@each_method
def test_nearly_all_rows_can_be_kept_in_a_small_budget(method, rng, small_budget):
    X = rng.normal(size=(2000, 2))
    assert_well_formed(dk.thin(X, 1501, kernel=KERNEL, method=method), X, 1501)


def test_no_square_matrix_is_formed(rng):
    X = rng.normal(size=(8192, 2))
    dk.thin(X[:2048], 64, kernel=KERNEL, method="kt")
    tracemalloc.start()
    with dask.config.set(scheduler="sync"):
        dk.thin(X, 64, kernel=KERNEL, method="kt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192**2 / 4


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"size": 0}, ValueError, "from 1 to 3000; got 0"),
        ({"size": 3001}, ValueError, "from 1 to 3000; got 3001"),
        ({"size": 2.5}, TypeError, "whole number"),
        ({"weights": np.arange(3000) < 4}, ValueError, "4 rows that have weight"),
        ({"weights": np.arange(3000.0)[::-1] - 1}, ValueError, "-1 at row 2999"),
        ({"weights": np.zeros(3000)}, ValueError, "zero for every row"),
        ({"weights": np.ones((3000, 2))}, ValueError, r"must be \(3000,\)"),
        ({"method": "fast"}, ValueError, r"auto, kt, compress\+\+"),
        ({"halver": "coin"}, ValueError, "gram-schmidt"),
        ({"delta": 0}, ValueError, "between 0 and 1"),
        ({"passes": -1}, ValueError, "passes must be from 0"),
        ({"kernel": "gaussian"}, TypeError, "kernel object"),
        ({"kernel": dk.Gaussian}, TypeError, "kernel object"),
        ({"kernel": dk.Epanechnikov(1)}, ValueError, "positive definite"),
        ({"kernel": dk.Radial(lambda r: r)}, ValueError, "negate it"),
        ({"kernel": lambda a, b: ((a - b) ** 2).sum(axis=1)}, ValueError, "must give their kernel matrix"),
        ({"kernel": lambda a, b: a - 0 * b.T}, ValueError, "not symmetric"),
        ({"kernel": lambda a, b: np.nan * a * b.T}, FloatingPointError, "NaN"),
        ({"X": [0, 1, np.nan] * 3}, ValueError, "NaN at row 2, column 0"),
        ({"X": np.arange(9000), "method": "kt"}, ValueError, r'only 4166 fit.*method="compress\+\+"'),
        ({"X": np.arange(9000), "size": 3000}, ValueError, "at most 2083"),
        ({"size": 2000, "weighted": True}, ValueError, "at most 1024"),
    ],
)
def test_bad_input_says_what_would_work(arguments, error, message, small_budget):
    with pytest.raises(error, match=message):
        dk.thin(**{"X": np.arange(3000), "size": 5, "kernel": KERNEL, **arguments})


@each_method
def test_a_bad_stored_row_is_never_passed_over(method, rng, store):
    X = rng.normal(size=(5000, 2))
    X[4321, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 1"):
        dk.thin(store(X, chunks=(1000, 2)), 10, kernel=KERNEL, method=method)
