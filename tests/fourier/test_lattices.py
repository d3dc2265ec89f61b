import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distkern.fourier import FullGrid, HyperbolicCross, L1Ball, Lattice
from distkern.fourier.bspline import bspline, bspline_coefficients, bspline_error
from distkern.fourier.frequencies import beside, unit_steps

TESTS = {
    FullGrid: lambda k: max(map(abs, k)),
    HyperbolicCross: lambda k: np.prod([max(1, abs(t)) for t in k]),
    L1Ball: lambda k: sum(map(abs, k)),
}


@pytest.mark.parametrize("family", TESTS)
@given(dim=st.integers(1, 3), top=st.integers(1, 6))
def test_sets_agree_with_their_definitions(family, dim, top):
    box = list(itertools.product(range(-top - 1, top + 2), repeat=dim))
    inside = np.array([TESTS[family](k) <= top for k in box])
    found = family(dim, top)
    assert found.size == inside.sum()
    np.testing.assert_array_equal(found.members(), np.array(box)[inside])
    np.testing.assert_array_equal(found.contains(box), inside)
    assert found.contains(found.members()[:, :1]).all()


def test_large_sets_are_counted_exactly_and_never_listed():
    assert FullGrid(10, 64).size == 129**10
    assert HyperbolicCross(10, 64).size == 696_036_321
    assert HyperbolicCross(10, 16).size == 45_548_649
    assert L1Ball(10, 16).size == 540_279_585
    assert not HyperbolicCross(64, 64).contains([[2] * 64])[0]
    with pytest.raises(MemoryError, match="too many"):
        FullGrid(10, 64).members()


@given(dim=st.integers(1, 6), terms=st.integers(1, 60), top=st.integers(1, 1000), seed=st.integers(0, 99))
def test_a_reconstructing_lattice_inverts_evaluation(dim, terms, top, seed):
    rng = np.random.default_rng(seed)
    k = np.unique(rng.integers(-top, top + 1, (terms, dim)), axis=0)
    c = rng.normal(size=len(k)) + 1j * rng.normal(size=len(k))
    found = Lattice.reconstructing(k, random_state=seed)
    lattice = Lattice(found.generator, found.size, rng.random(dim))
    values = np.exp(2j * np.pi * lattice.nodes() @ k.T) @ c
    np.testing.assert_allclose(lattice.evaluate(k, c), values, atol=1e-9)
    np.testing.assert_allclose(lattice.reconstruct(k, values), c, atol=1e-9)


def test_the_search_finds_small_lattices():
    assert Lattice.reconstructing(HyperbolicCross(4, 8).members()).size < 31_000


def test_shared_bins_add_up_but_cannot_be_reconstructed():
    lattice = Lattice([1, 2], 5)
    np.testing.assert_allclose(lattice.evaluate([[0, 0], [1, 2]], [1, 2]), 3)
    with pytest.raises(ValueError, match="share a bin"):
        lattice.reconstruct([[0, 0], [1, 2]], np.ones(5))


def test_nodes_of_a_huge_lattice_are_exact():
    size = 2**31 - 1
    np.testing.assert_array_equal(Lattice([size - 2], size).nodes(size - 1), [[2 / size]])


def test_bspline_values_and_coefficients_agree(rng):
    k = np.zeros((4, 10), int)
    k[1, [0, 2]], k[2, [1, 9]], k[3, [3, 6, 8]] = (1, -3), (2, 1), (1, 1, -1)
    lattice = Lattice.random(10, 400_000, rng)
    values = bspline(lattice.nodes())
    np.testing.assert_allclose(lattice.reconstruct(k, values), bspline_coefficients(k), atol=5e-4)
    assert bspline_coefficients(k)[0] == pytest.approx(1.196707661682065)
    assert bspline_error(k[:1], [values.mean()]) == pytest.approx(values.std() / np.sqrt(np.mean(values**2)), rel=1e-2)


@given(st.sets(st.tuples(*[st.integers(-2, 2)] * 3), min_size=1, max_size=30))
def test_the_frequencies_beside_known_ones_are_all_found(known):
    rows = np.array(sorted(known))
    box = np.array([k for k in itertools.product(range(-3, 4), repeat=3) if k not in known])
    near = (np.abs(box[:, None] - rows).sum(axis=2) == 1).sum(axis=1)
    parents, steps, counts = beside(rows, 2)
    found = np.column_stack([rows[parents] + unit_steps(3)[steps], counts])
    assert sorted(found.tolist()) == np.column_stack([box, near])[near >= 2].tolist()
