import dask.config
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import energy_distance

import distkern as dk
from distkern.discrepancy import distance
from tests import oracle

UNIT = dk.Gaussian(1)
NO_DISTANCE = ["riesz-singular", "thin-plate", "logarithmic", "epanechnikov"]


def dense(kernel, x, y, a=None, b=None, unbiased=False):
    a, b = (np.ones(len(p)) if w is None else w for p, w in [(x, a), (y, b)])

    def own(points, weights):
        pairs = np.outer(weights, weights) * (1 - unbiased * np.eye(len(points)))
        return (pairs * oracle.matrix(kernel, points, points)).sum() / pairs.sum()

    return own(x, a) + own(y, b) - 2 * a @ oracle.matrix(kernel, x, y) @ b / (a.sum() * b.sum())


@pytest.fixture
def never_cheap(monkeypatch):
    """Makes small samples take the path of large ones."""
    monkeypatch.setattr(distance, "exact_seconds", lambda kernel, points: 2.0)


@pytest.mark.parametrize("name", sorted(oracle.KERNELS.keys() - {*NO_DISTANCE}))
def test_every_form_matches_the_definition(name, rng, device):
    kernel, x, y = oracle.KERNELS[name], rng.normal(size=(40, 3)), rng.normal(0.3, size=(25, 3))
    a, b = rng.random(40), rng.integers(4, size=25)
    for unbiased in (False, True):
        assert dk.mmd(x, y, kernel=kernel, unbiased=unbiased).squared == pytest.approx(
            dense(kernel, x, y, unbiased=unbiased), rel=1e-8
        )
        result = dk.mmd(x, y, kernel=kernel, unbiased=unbiased, x_weights=a, y_weights=b)
        assert result.squared == pytest.approx(dense(kernel, x, y, a, b, unbiased), rel=1e-8)
        assert (result.error, result.method) == (0, "exact")


def test_known_values():
    assert dk.mmd([0, 0, 1], [0, 0, 1], kernel=dk.Riesz()).value == 0
    assert dk.mmd([0, 1], [0, 1], kernel=UNIT).squared == 0
    negative = dk.mmd([0, 1], [0, 1], kernel=UNIT, unbiased=True)
    assert (negative.squared, negative.value) == (pytest.approx(-0.3934693403), 0)
    assert dk.mmd([0], [0, 1], kernel=UNIT).squared == pytest.approx(0.1967346701)
    assert float(dk.mmd([0, 1, 2], [10, 11, 12], kernel=UNIT)) ** 2 == pytest.approx(1.2659540456)
    assert dk.mmd([0] * 8, [1, 2], kernel=dk.Gaussian("median")).kernel.scale == 1


def test_riesz_kernel_gives_the_energy_distance(rng):
    x, y = rng.normal(size=300), rng.exponential(size=200)
    assert dk.mmd(x, y, kernel=dk.Riesz()).value == pytest.approx(energy_distance(x, y))


@given(st.integers(1, 60), st.integers(1, 4), st.integers(0, 99))
def test_weights_act_as_repeats_and_a_sample_is_at_no_distance_from_itself(rows, dimension, seed):
    rng = np.random.default_rng(seed)
    x, counts = 1e6 + rng.normal(size=(rows, dimension)), rng.integers(1, 4, rows)
    for kernel in (UNIT, dk.Riesz()):
        assert dk.mmd(x, rng.permutation(x.repeat(counts, axis=0)), kernel=kernel, x_weights=counts).value == 0


def test_a_tiny_distance_survives_float32_input(rng):
    x = rng.normal(size=(500, 2)).astype(np.float32)
    y = x + np.float32(1e-4)
    assert dk.mmd(x, y, kernel=UNIT).squared == pytest.approx(dense(UNIT, x, y), rel=1e-4, abs=0)


def test_median_is_that_of_the_pooled_rows_in_any_order(rng):
    x, y = rng.normal(size=(900, 2)), rng.normal(3, size=(700, 2))
    scale = dk.mmd(x, y, kernel=dk.Gaussian()).kernel.scale
    assert scale == dk.mmd(y[::-1], rng.permutation(x), kernel=dk.Gaussian()).kernel.scale
    assert scale == pytest.approx(np.median(pdist(np.concatenate([x, y]))), rel=0.05)


def samples(case, dimension, rng):
    x, y = rng.normal(size=(3000, dimension)), rng.normal(size=(2000, dimension))
    match case:
        case "shifted":
            y += 0.2
        case "outliers":
            x[7], y[-3:] = 1e4, y[-3:] * 1e3
        case "lattice":
            x, y = np.round(x), np.round(y)
        case "near copies":
            y = x + 0.02 * rng.normal(size=x.shape)
        case "sorted":
            x, y = 1e7 + x[np.argsort(x[:, 0])], 1e7 + 1.2 * y[np.argsort(y[:, 0])]
    return x, y


@pytest.mark.parametrize("case", ["equal", "shifted", "outliers", "lattice", "near copies", "sorted"])
@pytest.mark.parametrize(("kernel", "dimension"), [(dk.Laplace(), 1), (dk.Riesz(), 2), (dk.Gaussian(), 10)])
def test_rtol_is_relative_to_the_mmd_itself(case, kernel, dimension, rng, never_cheap):
    x, y = samples(case, dimension, rng)
    result = dk.mmd(x, y, kernel=kernel, rtol=0.03)
    assert result.method == "sliced"
    assert result.error <= 0.03
    wrong = abs(result.squared / dk.mmd(x, y, kernel=kernel).squared - 1)
    assert wrong <= min(0.03, 5 * result.error + 1e-6)


def test_rtol_holds_for_the_unbiased_weighted_form(rng, never_cheap, device):
    x, y = samples("shifted", 5, rng)
    options = {"kernel": dk.Riesz(), "unbiased": True, "x_weights": rng.random(len(x)) ** 8}
    result = dk.mmd(x, y, rtol=0.01, **options)
    assert result.method == "sliced"
    assert result.squared == pytest.approx(dk.mmd(x, y, **options).squared, rel=0.01)


def test_an_rtol_out_of_reach_is_met_exactly(rng, never_cheap):
    x, y = samples("equal", 10, rng)
    assert dk.mmd(x, y, kernel=dk.Riesz(), rtol=1e-5) == dk.mmd(x, y, kernel=dk.Riesz())
    assert dk.mmd(x, x, kernel=dk.Riesz(), rtol=0.1).value == 0


@pytest.mark.parametrize("rtol", [None, 0.05])
def test_stores_and_workers_give_the_same_result(rtol, rng, store, cluster, never_cheap):
    x, y = samples("shifted", 3, rng)
    weights = rng.random(len(x))
    expected = dk.mmd(x, y, kernel=dk.Laplace(), x_weights=weights, rtol=rtol)
    options = {"kernel": dk.Laplace(), "x_weights": store(weights, "weights", (333,)), "rtol": rtol}
    path = store(x, chunks=(700, 2))
    with dask.config.set({"distkern.memory": "1MB"}):
        remote = dk.mmd(path, y, **options)
        with dask.config.set(scheduler="threads"):
            assert dk.mmd(path, y, **options) == remote
    assert remote.squared == pytest.approx(expected.squared, rel=1e-9)


def test_columns_are_matched_by_name_and_the_result_is_saved(rng, tmp_path):
    frame = pd.DataFrame(rng.normal([0, 5], size=(20, 2)), columns=["a", "b"])
    result = dk.mmd(frame, frame[["b", "a"]], kernel=dk.Matern())
    assert result.value == 0
    result.save(tmp_path / "mmd")
    assert dk.load(tmp_path / "mmd") == result


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [0], "unbiased": True}, "X has one"),
        ({"y_weights": [0, 3], "unbiased": True}, "Y has one"),
        ({"x_weights": [1, -1, 1]}, "x_weights is -1 at row 1, but must not be negative"),
        ({"y_weights": [0, 0]}, "y_weights is zero for every row"),
        ({"x_weights": [1, 1]}, r"x_weights has shape \(2,\)"),
        ({"Y": [0, np.nan]}, "Y has a NaN at row 1"),
        ({"Y": [[0, 1]]}, "same number of columns"),
        ({"X": [1, 1], "Y": [1], "kernel": dk.Gaussian()}, "all rows seen are equal"),
        ({"rtol": 2}, "rtol must be"),
        *[({"kernel": oracle.KERNELS[name]}, "gives no distance") for name in NO_DISTANCE],
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        dk.mmd(**{"X": [0, 1, 2], "Y": [0, 1], "kernel": UNIT} | changes)
