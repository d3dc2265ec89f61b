import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.coresets.evaluators import Called, Compiled
from distkern.coresets.grams import BLOCK, ComputedGram, StoredGram
from distkern.coresets.halving import HALVERS, halve, round_shares
from distkern.coresets.swapping import herd, swap
from tests import oracle

KERNEL = dk.Gaussian(1.5)
halvers = pytest.mark.parametrize("halver", HALVERS)


def published_halving(matrix, uniforms, delta):
    """Kernel halving, one pair at a time, from its definition."""
    signs, variance = np.zeros(len(matrix)), 0.0
    for x in range(0, len(matrix), 2):
        b2 = matrix[x, x] + matrix[x + 1, x + 1] - 2 * matrix[x, x + 1]
        a = max(np.sqrt(2 * b2 * variance * np.log(2 * len(matrix) / delta)), b2)
        variance += b2 * max(0, 1 + (b2 - 2 * a) * variance / a**2)
        alpha = signs @ (matrix[x] - matrix[x + 1])
        signs[x : x + 2] = (1, -1) if uniforms[x + 1] < (1 - alpha / a) / 2 else (-1, 1)
    return signs > 0


def imbalance(matrix, kept):
    signs = kept / kept.sum() - 1 / len(kept)
    return np.sqrt(signs @ matrix @ signs)


@pytest.mark.parametrize("rows", [2, 100, BLOCK + 300])
def test_the_blocked_walk_is_the_published_one(rows, rng):
    points = rng.normal(size=(rows, 3))
    matrix = oracle.matrix(KERNEL, points, points)
    expected = published_halving(matrix, np.random.default_rng(1).random(rows), 0.3)
    for gram in StoredGram(matrix), ComputedGram(Compiled(KERNEL), points):
        kept = HALVERS["kernel"](gram, np.full(rows, 0.5), np.random.default_rng(1), 0.3)
        np.testing.assert_array_equal(kept, expected)


@halvers
@pytest.mark.parametrize("rows", [600, 601])
def test_each_halver_beats_a_random_half_and_swaps_beat_that(halver, rows, rng):
    points = rng.normal(size=(rows, 2))
    matrix = oracle.matrix(KERNEL, points, points)
    given_matrix = matrix.astype(np.float32)
    given_matrix.flags.writeable = False
    walked, swapped = (halve(given_matrix, np.random.default_rng(0), halver=halver, passes=p) for p in (0, 2))
    assert walked.sum() == swapped.sum() == 300
    assert imbalance(matrix, swapped) < imbalance(matrix, walked) < 0.6 * np.sqrt((1 - matrix.mean()) / rows)


@halvers
def test_each_point_is_kept_half_of_the_time(halver, rng):
    points = rng.normal(size=(8, 2))
    matrix = oracle.matrix(KERNEL, points, points)
    kept = np.mean([halve(matrix, rng, halver=halver) for _ in range(300)], axis=0)
    np.testing.assert_allclose(kept, 0.5, atol=0.11)


@given(
    rows=st.sampled_from([1, 2, 3, 17, 64, 65, 200]),
    slots=st.integers(1, 80),
    halver=st.sampled_from(list(HALVERS)),
    passes=st.integers(0, 2),
    distinct=st.sampled_from([1, 3, 1000]),
)
def test_any_shares_are_rounded_to_their_total(rows, slots, halver, passes, distinct):
    rng = np.random.default_rng(rows + slots)
    points = rng.integers(distinct, size=(rows, 2)) / distinct
    masses = rng.exponential(size=rows) ** 3 * (rng.random(rows) < 0.8) + np.eye(rows)[0]
    shares = masses * slots / masses.sum()
    counts = round_shares(StoredGram(oracle.matrix(KERNEL, points, points)), shares, rng, halver, passes, 0.5)
    assert counts.sum() == slots
    assert np.all(np.abs(counts - shares) < 1)


def test_an_undecided_point_is_carried_from_block_to_block(rng):
    points = rng.normal(size=(2 * BLOCK + 77, 2))
    kept = halve(ComputedGram(Compiled(KERNEL), points), rng, count=1500, passes=0)
    signs = kept / 1500 - 1 / len(kept)
    assert kept.sum() == 1500
    assert signs @ oracle.sums(KERNEL, points, weights=signs) < 1e-3**2


@pytest.mark.parametrize("source", ["stored", "compiled", "stretched", "called"])
def test_herding_and_swaps_are_greedy_on_the_true_mmd(source, rng):
    kernel = dk.Laplace((1.0, 3.0)) if source == "stretched" else KERNEL
    points = rng.normal(size=(70, 2))
    matrix = oracle.matrix(kernel, points, points)
    embedding = matrix.mean(axis=1)

    def objective(members):
        return matrix[np.ix_(members, members)].mean() - 2 * embedding[members].mean()

    def best(others):
        return min(set(range(70)) - set(others), key=lambda point: objective([*others, point]))

    expected = []
    for _ in range(6):
        expected.append(best(expected))
    evaluator = Called(lambda a, b: oracle.matrix(kernel, a, b)) if source == "called" else Compiled(kernel)
    gram = StoredGram(matrix) if source == "stored" else ComputedGram(evaluator, points)
    members, gradient = herd(gram, embedding, 6)
    assert list(members) == expected
    for _, slot in itertools.product(range(2), range(6)):
        expected[slot] = best(expected[:slot] + expected[slot + 1 :])
    assert list(swap(gram, members, gradient, 2)) == expected


def test_an_error_in_a_kernel_function_crosses_the_compiled_loop(rng):
    def fails_on_one_row(left, right):
        return 1 / (len(left) - 1) + left @ right.T

    with pytest.raises(ZeroDivisionError):
        herd(ComputedGram(Called(fails_on_one_row), rng.normal(size=(10, 2))), np.zeros(10), 3)
