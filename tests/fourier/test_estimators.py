import dask.config
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import eval_legendre, softmax
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import check_estimator

import distkern as dk
from distkern.data import as_points
from distkern.fourier import ridge
from distkern.fourier.bases import Attribute, Basis
from distkern.fourier.bspline import bspline
from distkern.fourier.passes import Equations, Rows

FUNCTIONS = {
    "cosine": lambda u, k: np.sqrt(2) * np.cos(np.pi * k * u),
    "legendre": lambda u, k: np.sqrt(2 * k + 1) * eval_legendre(k, 2 * u - 1),
    "periodic": lambda u, k: np.sqrt(2) * (np.cos if k % 2 else np.sin)(2 * np.pi * ((k + 1) // 2) * u),
}


def dense(family, terms, X):
    ones = np.ones(len(X))
    return np.array(
        [np.prod([FUNCTIONS[family](u, k) if k else ones for u, k in zip(X.T, term, strict=True)], 0) for term in terms]
    ).T


def rmse(values, expected):
    return np.sqrt(np.mean((np.asarray(values) - expected) ** 2))


@pytest.fixture
def shops(rng):
    n = 1500
    size, town = rng.lognormal(size=n), rng.choice(["Aue", "007", "=Zell"], n)
    blank = rng.random(n) < 0.1
    X = pd.DataFrame({"size": np.where(blank, np.nan, size), "town": town, "noise": rng.normal(size=n)})
    X["id"] = [f"row {i}" for i in range(n)]
    return X, np.where(blank, 4, np.log(size) * (town == "007")) + 2.0 * (town == "Aue")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [dk.SparseFourierRegressor, dk.SparseFourierClassifier])
def test_scikit_learn_accepts(estimator):
    assert all(check["status"] in ("passed", "skipped") for check in check_estimator(estimator()))


@pytest.mark.parametrize("family", FUNCTIONS)
def test_the_fold_gives_the_dense_normal_equations(rng, family, small_budget):
    X, y, terms = rng.random((4000, 3)), rng.normal(size=(4000, 2)), rng.integers(0, 20, (120, 3))
    terms[0] = 0
    basis = Basis((Attribute(family, 20, np.array([[0, 1.0], [0, 1]]), means=np.zeros(20)),) * 3)
    rows, A = Rows(as_points(X), as_points(y), 0), dense(family, terms, X)
    equations = Equations.of(rows, basis, terms[:30]).extended(rows, basis, terms[30:])
    np.testing.assert_array_equal(equations.counts, [3200, 800])
    np.testing.assert_allclose(equations.grams.sum(axis=0), A.T @ A, atol=1e-7)
    np.testing.assert_allclose(equations.moments.sum(axis=0), A.T @ y, atol=1e-7)


@given(seed=st.integers(0, 99))
def test_the_ranking_is_forward_selection(seed):
    rng = np.random.default_rng(seed)
    A, y, penalties = rng.normal(size=(30, 8)) @ rng.normal(size=(8, 8)), rng.normal(size=(30, 2)), rng.random(8)
    gram, moments, order = A.T @ A + np.diag(penalties), A.T @ y, [0]

    def gain(chosen):
        return np.vdot(moments[chosen], np.linalg.solve(gram[np.ix_(chosen, chosen)], moments[chosen]))

    while len(order) < 6:
        order.append(max(set(range(8)) - set(order), key=lambda term: gain([*order, term])))
    assert ridge.ranking(A.T @ A, moments, penalties, 6).tolist() == order


@pytest.mark.parametrize("penalty", ["gradient", "product"])
def test_coefficients_minimise_the_penalised_loss(rng, penalty):
    X = rng.random((1000, 2))
    y = np.exp(np.sin(2 * np.pi * X).sum(axis=1))
    model = dk.SparseFourierRegressor(30, basis="periodic", alpha=1e-4, penalty=penalty).fit(X, y)
    A, k = dense("periodic", model.terms_, X), (model.terms_ + 1) // 2
    weights = 4 * np.pi**2 * ((k**2).sum(1) if penalty == "gradient" else np.maximum(k, 1).prod(1) * k.any(1))
    expected = np.linalg.solve(A.T @ A / 1000 + 1e-4 * np.diag(weights), A.T @ y / 1000)
    np.testing.assert_allclose(model.coefficients_, expected, atol=1e-8)
    np.testing.assert_allclose(model.predict(X), A @ expected, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"incremental": True, "sweeps": 0}])
def test_friedman_is_fitted_and_explained(options):
    model = dk.SparseFourierRegressor(**options).fit(*make_friedman1(3000, noise=1, random_state=0))
    test, truth = make_friedman1(3000, random_state=1)
    assert rmse(model.predict(test), truth) < (0.5 if options else 0.25)
    assert np.flatnonzero(model.feature_importances_ > 1e-3).tolist() == [0, 1, 2, 3, 4]
    assert {group for group, share in model.interactions_.items() if share > 0.01} == {
        (0,),
        (1,),
        (2,),
        (3,),
        (4,),
        (0, 1),
    }
    assert model.held_out_error_ == pytest.approx(1, rel=0.1)


def test_sweeps_find_the_groups_of_the_bspline_function(rng):
    X = rng.random((9000, 10))
    model = dk.SparseFourierRegressor(400, basis="periodic", domain="cross", max_degree=16).fit(
        X[:4000], bspline(X[:4000])
    )
    assert rmse(model.predict(X[4000:]), bspline(X[4000:])) < 0.006 * np.sqrt(3.86)
    assert {(0, 2, 7), (1, 4, 5, 9), (3, 6, 8)} <= model.interactions_.keys()


def test_columns_with_no_effect_alone_are_found_and_noise_is_not(rng):
    X = rng.uniform(-1, 1, (1000, 8))
    assert next(iter(dk.SparseFourierRegressor().fit(X, X[:, 2] * X[:, 6]).interactions_)) == (2, 6)
    assert next(iter(dk.SparseFourierRegressor().fit(X, X[:, 1:4].prod(1)).interactions_)) == (1, 2, 3)
    assert dk.SparseFourierRegressor().fit(X, rng.normal(size=1000)).predict(X).std() < 0.15
    assert np.count_nonzero(dk.SparseFourierRegressor(max_order=1).fit(X, X[:, :3].sum(1) ** 2).terms_, 1).max() == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-150, 0), (1e150, 0), (1, 1.7e9)])
def test_units_do_not_matter(rng, scale, offset):
    X = rng.normal(size=(400, 3))
    y = X @ [1, -2, 0]
    model = dk.SparseFourierRegressor().fit(X * scale + offset, y * scale + offset)
    assert rmse((model.predict(X * scale + offset) - offset) / scale, y) < 1e-3


def test_frames_with_text_and_blanks(shops, tmp_path):
    X, y = shops
    before = X.copy()
    model = dk.SparseFourierRegressor().fit(X[:1000], y[:1000])
    pd.testing.assert_frame_equal(X, before)
    values = model.predict(X[1000:])
    assert rmse(values, y[1000:]) < 0.2
    assert ("size", "town") in model.interactions_
    assert model.feature_importances_[3] == 0
    model.save(tmp_path / "model.zarr")
    shuffled = X[1000:].astype({"town": "category"}).assign(extra="x").iloc[:, ::-1]
    np.testing.assert_array_equal(dk.load(tmp_path / "model.zarr").predict(shuffled), values)
    unseen = model.predict(X[:2].assign(town=["Oslo", None], size=1.0, noise=0.0))
    assert unseen == pytest.approx([2 / 3, 2 / 3], abs=0.2)
    with pytest.raises(ValueError, match=r"lacks the columns \['town'\]"):
        model.predict(X.drop(columns="town"))
    with pytest.raises(ValueError, match=r"'size'.*numbers"):
        model.predict(X.assign(size="big"))
    with pytest.raises(ValueError, match="text columns"):
        model.predict(np.zeros((2, 4)))


def test_frames_of_mixed_and_nullable_types(rng):
    count = pd.array([None, *rng.integers(5, size=299)], dtype="Int64")
    X = pd.DataFrame({"mixed": [1, "a", None] * 100, "count": count, "flag": rng.random(300) < 0.5, "empty": None})
    y = np.tile([0, 1, 5], 100) + count.fillna(9).to_numpy(float) + X.flag
    assert dk.SparseFourierRegressor().fit(X, y).score(X, y) > 0.97


def test_periods_codes_and_dates(rng, tmp_path):
    hour, code, day = rng.uniform(0, 24, 800), rng.integers(20, size=800), rng.integers(1000, size=800)
    X = pd.DataFrame({"hour": hour, "code": code * 7, "day": np.datetime64("2020-01-01", "s") + day * 86400})
    y = np.sin(hour * np.pi / 12) + rng.normal(size=20)[code] + day / 1000
    dk.SparseFourierRegressor(periods={"hour": 24}, categorical=["code"]).fit(X, y).save(tmp_path / "model.zarr")
    model = dk.load(tmp_path / "model.zarr")
    assert rmse(model.predict(X.assign(hour=hour - 48).astype({"day": "datetime64[ns]"})), y) < 0.01
    assert model.periods == {"hour": 24}


@pytest.mark.parametrize("labels", [["no", "yes"], [7, -1, 3], [True, False]])
def test_probabilities_are_calibrated_and_labels_kept(rng, tmp_path, labels):
    X = rng.uniform(-1, 1, (4000, 3))
    chances = softmax(np.column_stack([3 * X[:, 0], 4 * X[:, 1] ** 2, 2 * X[:, 0] * X[:, 1]])[:, : len(labels)], axis=1)
    y = np.array(labels)[(rng.random((4000, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    dk.SparseFourierClassifier().fit(X, y).save(tmp_path / "model.zarr")
    model = dk.load(tmp_path / "model.zarr")
    assert model.classes_.tolist() == sorted(labels)
    assert rmse(model.predict_proba(X), chances[:, np.argsort(labels)]) < 0.05
    stored = model.predict(X, out=tmp_path / "labels.zarr")[:]
    np.testing.assert_array_equal(model.classes_[stored] if labels[0] == "no" else stored, model.predict(X))


def test_a_store_is_fitted_on_workers_as_in_memory(store, tmp_path, cluster):
    X, y = make_friedman1(12_000, 5, noise=1, random_state=0)
    stored, model = (
        (store(X, chunks=(3000, 5)), store(y, "y", chunks=(7000,))),
        dk.SparseFourierRegressor(basis="legendre", max_degree=8),
    )
    with dask.config.set({"distkern.memory": "1MB"}):
        values = model.fit(*stored).predict(stored[0], out=tmp_path / "values.zarr")[:]
        with dask.config.set(scheduler="threads"):
            np.testing.assert_array_equal(model.fit(*stored).predict(stored[0]), values)
            np.testing.assert_allclose(model.fit(X, y).predict(X), values, atol=1e-8)
    assert rmse(values, make_friedman1(12_000, 5, random_state=0)[1]) < 0.12


def test_a_class_outside_the_sample_is_kept(rng, store, small_budget):
    X = rng.random((50_000, 2))
    y = (X[:, 0] > 0.5) + 1
    y[12_345] = 9
    model = dk.SparseFourierClassifier(20, basis="cosine").fit(
        store(X, chunks=(5000, 2)), store(y, "y", chunks=(5000,))
    )
    assert model.classes_.tolist() == [1, 2, 9]
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (dk.SparseFourierRegressor(), [1, np.nan, 3, 4], "row 1"),
        (dk.SparseFourierRegressor(), [1, 2], "shape"),
        (dk.SparseFourierRegressor(10**6), [1, 2, 3, 4], "terms"),
        (dk.SparseFourierRegressor(alpha=-1), [1, 2, 3, 4], "alpha"),
        (dk.SparseFourierRegressor(periods={5: 1}), [1, 2, 3, 4], "lacks"),
        (dk.SparseFourierClassifier(), ["a", "b", None, "a"], "row 2"),
        (dk.SparseFourierClassifier(), [1, 1, 1, 1], "one class"),
    ],
)
def test_bad_input_is_named(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.eye(4), y)
