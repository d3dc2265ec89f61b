import os
import re

import dask.config
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distkern as dk
from distkern.fourier import HyperbolicCross, L1Ball
from distkern.fourier.bspline import PUBLISHED, bspline, bspline_error

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::distkern.ConvergenceWarning")
TURN = 2 * np.pi


@pytest.fixture(autouse=True)
def _in_turn(request):
    with dask.config.set({} if "cluster" in request.fixturenames else {"scheduler": "sync"}):
        yield


def terms_of(k, c):
    return dict(zip(map(tuple, k.tolist()), c, strict=True))


def assert_recovers(k, c, *arguments, **options):
    p = dk.sparse_fft(lambda x: np.exp(1j * TURN * x @ k.T) @ c, k.shape[1], *arguments, **options)
    assert terms_of(p.frequencies, p.coefficients) == pytest.approx(terms_of(k, c), abs=1e-9)
    assert p.error < 1e-9
    return p


def true_error(p, f):
    x = np.random.default_rng(7).random((20_000, p.dim))
    return np.linalg.norm(p(x) - f(x)) / np.linalg.norm(f(x))


@pytest.mark.parametrize("method", ["auto", "peel", "incremental"])
@settings(max_examples=5)
@given(dim=st.integers(1, 5), terms=st.integers(1, 25), top=st.integers(1, 12), seed=st.integers(0, 99))
def test_any_sparse_polynomial_is_recovered(method, dim, terms, top, seed):
    rng = np.random.default_rng(seed)
    k = np.unique(rng.integers(-top, top + 1, (terms, dim)), axis=0)
    c = np.exp(1j * TURN * rng.random(len(k))) * rng.uniform(0.1, 1, len(k))
    assert_recovers(k, c, top, method=method, random_state=seed)


def test_the_deterministic_form_needs_coefficients_in_one_quadrant(rng):
    k = np.unique(rng.integers(-9, 10, (40, 4)), axis=0)
    assert_recovers(k, rng.uniform(1, 2, len(k)) - 1j * rng.random(len(k)), 9, method="deterministic")
    with pytest.warns(dk.ConvergenceWarning, match="missed"):
        assert dk.sparse_fft(bspline, 10, method="deterministic", rtol=0.1).error > 0.9
    assert dk.sparse_fft(bspline, 10, method="deterministic", threshold=1e-2, anchor=0.5).error < 0.14


@pytest.mark.parametrize(("threshold", "samples", "terms", "error"), PUBLISHED[:2])
def test_the_published_rows_are_met(threshold, samples, terms, error):
    p = dk.sparse_fft(bspline, 10, method="incremental", threshold=threshold)
    assert p.samples <= samples
    assert len(p) == pytest.approx(terms, rel=0.05)
    assert bspline_error(p.frequencies, p.coefficients) <= error


@pytest.mark.parametrize(("method", "times", "ran"), [("auto", 100, "grow"), ("peel", 10, "peel")])
def test_far_fewer_samples_suffice_in_any_order(rng, method, times, ran):
    order, seen = rng.permutation(10), []

    def f(x):
        seen.append(len(x))
        assert ((x >= 0) & (x < 1)).all()
        return bspline(x[:, order])

    p = dk.sparse_fft(f, 10, rtol=1.1e-2, method=method)
    error = bspline_error(p.frequencies[:, order], p.coefficients)
    assert error <= 1.1e-2
    assert p.error == pytest.approx(error, rel=0.2)
    assert sum(seen) == p.samples <= 2_789_050 / times
    assert (p.method, p.is_real) == (ran, True)


def test_a_thousand_random_frequencies_are_all_found(rng):
    hidden = dk.TrigonometricPolynomial(rng.integers(-32, 33, (1000, 10)), np.exp(1j * TURN * rng.random(1000)))
    p = dk.sparse_fft(hidden, 10, 32)
    assert terms_of(p.frequencies, p.coefficients) == pytest.approx(terms_of(hidden.frequencies, hidden.coefficients))
    assert p.method == "grow+peel"
    assert p.samples < 300_000


@pytest.mark.parametrize("terms", [1, 10, 200])
def test_truncation_is_not_taken_for_a_stall(terms):
    p = dk.sparse_fft(bspline, 10, terms=terms)
    assert p.method == "grow"
    assert terms - 1 <= len(p) <= terms
    assert p.is_real


def test_one_isolated_wave_is_a_stall():
    wave = np.array([5, -7, 3, 9, 11])

    def f(x):
        return np.exp(np.cos(TURN * x) @ [1, 0.5, 0.3, 0.2, 0.1]) + 0.1 * np.cos(TURN * x @ wave)

    p = dk.sparse_fft(f, 5, 16, terms=100)
    assert terms_of(p.frequencies, p.coefficients)[tuple(wave)] == pytest.approx(0.05, rel=0.1)
    with pytest.warns(dk.ConvergenceWarning, match="auto"):
        dk.sparse_fft(f, 5, 16, rtol=1e-3, method="grow")


def test_waves_along_diagonals_grow():
    def f(x):
        return np.exp(np.cos(TURN * np.diff(x)) @ [1, 0.5, 0.3])

    p = dk.sparse_fft(f, 4, 16, rtol=1e-6)
    assert p.method == "grow"
    assert true_error(p, f) <= 1e-6


@pytest.mark.parametrize(("domain", "members"), [("cross", HyperbolicCross(10, 4)), ("l1", L1Ball(10, 4))])
@pytest.mark.parametrize("method", ["auto", "incremental"])
def test_frequencies_stay_in_the_domain(domain, members, method):
    p = dk.sparse_fft(bspline, 10, 4, terms=150, domain=domain, method=method)
    assert len(p) > 140
    assert members.contains(p.frequencies).all()


def test_noise_ends_the_search_with_a_warning(rng):
    with pytest.warns(dk.ConvergenceWarning, match="noise"):
        p = dk.sparse_fft(lambda x: np.cos(TURN * x[:, 0]) + 0.1 * rng.normal(size=len(x)), 4)
    assert p.method == "grow"
    assert p.error == pytest.approx(0.14, rel=0.15)


def test_the_default_limit_on_terms_warns(monkeypatch):
    monkeypatch.setattr("distkern.fourier.transform._DEFAULT_TERMS", 50)
    with pytest.warns(dk.ConvergenceWarning, match="limit on terms"):
        assert len(dk.sparse_fft(bspline, 10)) <= 50


def test_a_limit_on_samples_keeps_what_was_found():
    with pytest.warns(dk.ConvergenceWarning, match="max_samples"):
        p = dk.sparse_fft(bspline, 10, max_samples=3000)
    assert p.samples <= 3000
    assert bspline_error(p.frequencies, p.coefficients) < 0.3


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
@pytest.mark.parametrize("method", ["auto", "peel", "incremental"])
def test_the_scale_of_the_function_is_free(scale, method):
    p = dk.sparse_fft(lambda x: scale * np.cos(TURN * x[:, 1]), 3, 8, method=method)
    np.testing.assert_allclose(p.coefficients, [scale / 2] * (2 if scale else 0))


def test_workers_evaluate_the_function_and_change_no_bit(cluster):
    here = os.getpid()

    def f(x):
        return np.exp(np.cos(TURN * x).sum(axis=1))

    def elsewhere(x):
        assert os.getpid() != here
        return f(x)

    remote = dk.sparse_fft(elsewhere, 2, 16, rtol=1e-2)
    with dask.config.set(scheduler="threads"):
        np.testing.assert_array_equal(dk.sparse_fft(f, 2, 16, rtol=1e-2).coefficients, remote.coefficients)


def test_a_nan_names_its_point():
    with pytest.raises(ValueError, match="NaN at x") as caught:
        dk.sparse_fft(lambda x: np.where(x[:, 1] > 0.9, np.nan, 1), 2)
    assert float(re.search(r"\[.*?, (.*?)\]", str(caught.value))[1]) > 0.9


@pytest.mark.parametrize("f", [lambda x: x, lambda x: 1.0, lambda x: None, lambda x: x[1:, 0]])
def test_a_wrong_shape_names_a_point(f):
    with pytest.raises(ValueError, match=r"shape .* x = \["):
        dk.sparse_fft(f, 2)


@pytest.mark.parametrize(
    "options", [{"terms": 0}, {"rtol": 2}, {"method": "x"}, {"domain": "x"}, {"threshold": 0.1}, {"max_frequency": 1.5}]
)
def test_bad_options_are_refused_before_any_sample(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dk.sparse_fft(pytest.fail, 2, **options)


def test_many_axes_of_equal_effect_are_found_by_growth_alone():
    p = dk.sparse_fft(lambda x: np.cos(2 * np.pi * x).sum(axis=1), dim=130, max_frequency=4, method="grow")
    assert np.abs(p.frequencies).sum(axis=1).tolist() == [1] * 260
    np.testing.assert_allclose(p.coefficients, 0.5)
