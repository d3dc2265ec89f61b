"""`KernelDensity` as its users meet it."""

import pickle
import shutil
from dataclasses import replace

import dask.array
import dask.config
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import integrate, stats
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import distkern as dk
from distkern.data.staging import stage
from distkern.density import fitted
from distkern.density.index import DensityIndex
from tests.density.reference import assert_within, displaced, log_means

NORMALISABLE = ["gaussian", "laplace", "matern", "epanechnikov", dk.Cauchy(1, beta=3), dk.Matern(2.0, 0.8)]


@pytest.fixture
def points(rng):
    return rng.normal(size=(400, 3)) * [1, 10, 0.1]


@pytest.mark.parametrize("parameters", [{}, {"bandwidth": 0.5, "nan_policy": "omit"}])
def test_scikit_learn_checks(parameters):
    check_estimator(dk.KernelDensity(**parameters), on_skip=None)


def test_pipeline_and_grid_search(points):
    pipeline = make_pipeline(StandardScaler(), dk.KernelDensity())
    search = GridSearchCV(pipeline, {"kerneldensity__bandwidth": [0.01, 0.5, 20]}, cv=3).fit(points)
    assert search.best_params_ == {"kerneldensity__bandwidth": 0.5}
    assert search.score(points) == pytest.approx(search.score_samples(points).sum())


@pytest.mark.parametrize("kernel", NORMALISABLE, ids=str)
def test_the_density_integrates_to_one_and_its_samples_follow_it(kernel):
    density = dk.KernelDensity([0.5, 0.8], kernel).fit([[0, 0], [2, 1], [9, 9]], sample_weight=[3, 1, 0])
    axis = np.linspace(-14, 16, 401)
    values = np.exp(density.score_samples(np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)))
    cumulative = integrate.cumulative_trapezoid(integrate.trapezoid(values.reshape(401, 401), axis), axis, initial=0)
    assert cumulative[-1] == pytest.approx(1, abs=2e-3)
    assert stats.kstest(density.sample(5000)[:, 0], lambda x: np.interp(x, axis, cumulative)).pvalue > 0.01


def test_samples_repeat_and_do_not_depend_on_the_store(points, store, rng, small_budget):
    points, weights = np.tile(points, (30, 1)), rng.random(12_000)
    stored = dk.KernelDensity(1).fit(store(points, chunks=(700, 3)), sample_weight=store(weights, "weights", (900,)))
    assert_within(stored.sample(50), dk.KernelDensity(1).fit(points, sample_weight=weights).sample(50), 1e-12)
    assert not np.allclose(stored.sample(50), stored.sample(50, random_state=1))
    assert stored.sample(0).shape == (0, 3)


def test_the_bandwidth_multiplies_a_kernel_object(points):
    def scale(*arguments):
        return dk.KernelDensity(*arguments).fit(points).kernel_.scale

    assert scale(0.5, dk.Laplace((2, 4, 6))) == (1, 2, 3)
    assert scale(0.5, dk.Gaussian("median")) == pytest.approx(0.5 * dk.Gaussian().resolved(3, points).scale)
    assert scale("scott", dk.Matern(nu=2.5)) == scale("scott", "gaussian")
    assert_within(scale("scott", dk.Gaussian(2)), 2 * points.std(axis=0, ddof=1) * 400 ** (-1 / 7), 1e-12)


@pytest.mark.parametrize("kernel", [dk.Cauchy(1.0), dk.SlicedLaplace(1.0), dk.Radial(lambda r: np.exp(-r))], ids=str)
def test_a_kernel_without_an_integral_needs_normalize_false(kernel, points):
    with pytest.raises(ValueError, match="normalize=False"):
        dk.KernelDensity(1, kernel).fit(points)
    density = dk.KernelDensity(1, kernel, normalize=False).fit(points)
    assert_within(density.score_samples(points[:5] + 1), log_means(kernel, points, points[:5] + 1), 1e-8)
    with pytest.raises(ValueError, match="no samples"):
        density.sample()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bandwidth": 0}, "positive, finite"),
        ({"bandwidth": "widest"}, "scott, silverman, loo"),
        ({"bandwidth": [1, 2]}, "2 entries, but X has 3"),
        ({"kernel": "tophat"}, "kernel must be one of"),
        ({"kernel": dk.Riesz()}, "no density kernel"),
        ({"kernel": dk.Radial(np.cos), "normalize": False}, "bandwidth=1"),
        ({"method": "tree"}, "method must be one of"),
        ({"rtol": -1}, "rtol"),
        ({"nan_policy": "fill"}, "nan_policy"),
        ({"candidates": [1, 2]}, 'bandwidth="loo"'),
        ({"bandwidth": "loo", "candidates": [1e-9], "kernel": "epanechnikov"}, "wider candidates"),
    ],
)
def test_bad_parameters(parameters, message, points):
    with pytest.raises(ValueError, match=message):
        dk.KernelDensity(**parameters).fit(points)


def test_bad_data(points):
    with pytest.raises(ValueError, match="-1 at row 2"):
        dk.KernelDensity(1).fit(points[:3], sample_weight=[1, 1, -1])
    with pytest.raises(ValueError, match="Every row"):
        dk.KernelDensity(1, nan_policy="omit").fit([[np.nan, 1]])
    with pytest.raises(ValueError, match="needs 2 rows"):
        dk.KernelDensity(1).fit(points[:2], sample_weight=[0, 1]).loo_score_samples()
    with pytest.raises(FloatingPointError, match="no density"):
        dk.KernelDensity(1, dk.Radial(np.cos), normalize=False).fit(points).score_samples(points)
    with pytest.raises(NotFittedError):
        dk.KernelDensity().lowest(1)


def test_a_dominant_weight_does_not_swallow_the_others():
    points, weights = np.array([[0.0], [1], [2]]), np.array([1e20, 1, 3])
    scores = dk.KernelDensity(1, normalize=False).fit(points, sample_weight=weights).loo_score_samples()
    assert_within(scores, log_means(dk.Gaussian(1), points, None, weights), 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_search_maximises_the_leave_one_out_likelihood(weighted, points, rng):
    weights = rng.random(400) * (rng.random(400) > 0.1) if weighted else None
    candidates = [0.3, 2, (0.5, 5, 0.05), (0.1, 1, 0.01)]
    density = dk.KernelDensity("loo", candidates=candidates).fit(points, sample_weight=weights)
    expected = [
        np.average(log_means(dk.Gaussian(h), points, None, weights), weights=weights)
        - np.log(np.sqrt(2 * np.pi) * np.broadcast_to(h, 3)).sum()
        for h in candidates
    ]
    assert_within(density.candidate_scores_, expected, 1e-3)
    assert density.bandwidth_.tolist() == [0.5, 5, 0.05]


def test_the_default_search_sees_clusters_that_a_rule_does_not(rng):
    points = rng.normal(size=(3000, 1)) + 20 * rng.integers(2, size=(3000, 1))
    found = dk.KernelDensity("loo", loo_size=1000).fit(points, sample_weight=rng.random(3000)).bandwidth_
    assert 0.12 < found[0] < 0.5 < dk.KernelDensity().fit(points).bandwidth_[0] / 3
    with pytest.warns(UserWarning, match="narrowest"):
        dk.KernelDensity("loo").fit(points[:500].round())


def test_columns_are_matched_by_name(points):
    frame = pd.DataFrame(points, columns=["a", "b", "c"])
    density = dk.KernelDensity().fit(frame)
    assert density.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_within(
        density.score_samples(frame.assign(label="x")[["c", "label", "a", "b"]]), density.score_samples(points), 0
    )


def test_a_store_is_kept_by_reference_and_watched(points, store):
    path = store(np.tile(points, (100, 1)), chunks=(5000, 3))
    density = dk.KernelDensity().fit(path)
    before = density.score_samples(points)
    assert len(pickle.dumps(density)) < 10_000
    assert_within(pickle.loads(pickle.dumps(density)).score_samples(points), before, 0)
    zarr.open_array(path)[7, 1] = 5
    for use in (lambda: density.score_samples(points), density.loo_score_samples, density.sample):
        with pytest.raises(ValueError, match="has changed"):
            use()
    zarr.open_array(path)[7, 1] = points[7, 1]
    zarr.open_array(path).resize((30_000, 3))
    with pytest.raises(ValueError, match="has changed"):
        density.score(points)


def test_a_small_array_is_copied_and_a_large_one_watched(points, monkeypatch):
    copied = dk.KernelDensity().fit(points)
    monkeypatch.setattr(fitted, "_COPIED_BYTES", 100)
    watched, before = dk.KernelDensity().fit(points), copied.score([[0, 0, 0]])
    points += 1
    assert copied.score([[0, 0, 0]]) == before
    with pytest.raises(ValueError, match="has changed"):
        watched.score([[0, 0, 0]])


def test_outputs_overwrite_nothing_unasked(points, store, tmp_path):
    path, out = store(points), tmp_path / "scores.zarr"
    density = dk.KernelDensity().fit(path)
    scores = density.score_samples(points, out=out)
    assert scores.read_only
    assert_within(scores[:], density.score_samples(points), 0)
    with pytest.raises(FileExistsError):
        density.loo_score_samples(out)
    for write in (density.loo_score_samples, density.save):
        with pytest.raises(ValueError, match="overlaps the input"):
            write(path, overwrite=True)
    with pytest.raises(ValueError, match="row 1, column 2"):
        density.score_samples(store([[0, 0, 1], [0, 0, np.inf]], "bad"), out, overwrite=True)
    assert_within(zarr.open_array(out)[:], density.score_samples(points), 0)


def test_omitted_rows_stay_aligned_through_batches_of_a_store(store, tmp_path, rng):
    points, weights = rng.normal(size=(2500, 2)), rng.random(2500)
    points[rng.random(2500) < 0.1, 1] = points[:300, 0] = np.nan
    whole, path = ~np.isnan(points).any(axis=1), store(points, chunks=(290, 2))
    reference = dk.KernelDensity().fit(points[whole], sample_weight=weights[whole])
    expected = np.full(2500, np.nan)
    expected[whole] = reference.loo_score_samples()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distkern.density.scoring._BATCH_ROW_BYTES", 300_000)
        density = dk.KernelDensity(nan_policy="omit").fit(path, sample_weight=weights)
        assert_within(density.loo_score_samples(tmp_path / "out.zarr")[:], expected, 1e-3)
        rows, scores = density.lowest(5)
        assert density.score(path) == pytest.approx(reference.score(points[whole]), rel=1e-4)
    assert rows.tolist() == np.argsort(expected)[:5].tolist()
    assert_within(scores, expected[rows], 1e-3)
    assert len(density.lowest(10**6, points).indices) == whole.sum()


def test_a_new_tolerance_needs_no_new_fit(rng):
    points = rng.normal(size=(12_000, 1))
    density = dk.KernelDensity(0.1, rtol=0.1, normalize=False).fit(points)
    scores = density.set_params(rtol=1e-8).score_samples(points[:400])
    assert_within(scores[:20], log_means(dk.Gaussian(0.1), points, points[:20]), 1e-8)


def test_lowest_breaks_ties_by_row():
    assert dk.KernelDensity(1).fit([[0]]).lowest(3, [[5], [1], [-5], [5], [9]]).indices.tolist() == [4, 0, 2]


@pytest.mark.parametrize("method", ["sliced", "fourier", "landmarks", "features", dk.Sliced(8)], ids=str)
def test_a_named_method_keeps_its_own_promise(method, rng, monkeypatch):
    monkeypatch.setattr("distkern.density.scoring._BATCH_ROW_BYTES", 10**6)
    points, weights = rng.normal(size=(900, 2)), rng.random(900)
    queries = displaced(points, 700, 0.5, rng)
    density = dk.KernelDensity(0.5, method=method, rtol=2e-2, normalize=False).fit(points, sample_weight=weights)
    for scores, given in [(density.score_samples(queries), queries), (density.loo_score_samples(), None)]:
        expected = log_means(dk.Gaussian(0.5), points, given, weights)
        assert np.linalg.norm(np.exp(scores) - np.exp(expected)) < 2e-2 * np.linalg.norm(np.exp(expected))
        assert_within(scores, expected, 0.4)
        assert_within(scores[expected < -20], expected[expected < -20], 2e-2)


def test_the_index_is_saved_with_the_estimator(rng, tmp_path, monkeypatch):
    points = rng.normal(size=(3000, 5)) + 10 * rng.normal(size=(8, 5))[rng.integers(8, size=3000)]
    kernel, queries = dk.Cauchy(1.0), points[:200] + 0.1
    density = dk.KernelDensity(1, kernel, "index", 1e-2, normalize=False).fit(points)
    scores = density.score_samples(queries)
    assert np.mean(np.abs(scores - log_means(kernel, points, queries)) < 1e-2) > 0.97
    assert np.mean(np.abs(density.loo_score_samples() - log_means(kernel, points)) < 1e-2) > 0.97
    density.save(tmp_path / "saved")
    monkeypatch.setattr("distkern.density.estimator.build_index", None)
    loaded = dk.load(tmp_path / "saved")
    assert isinstance(loaded._density.index, DensityIndex)
    assert_within(loaded.score_samples(queries), scores, 0)


@pytest.mark.parametrize("form", ["frame", "store", "staged"])
def test_saving_and_loading(form, points, store, tmp_path, rng):
    points[3, 1] = np.nan
    forms = {"frame": pd.DataFrame(points, columns=list("abc")), "staged": stage(dask.array.from_array(points), "X")}
    forms["staged"] = replace(forms["staged"], allow_nan=True)
    parameters = {"candidates": np.array([1, 4]), "loo_size": 50, "storage_options": {"key": "hush"}}
    density = dk.KernelDensity("loo", dk.Laplace(1), dk.Sliced(16), nan_policy="omit", **parameters)
    density.fit(store(points) if form == "store" else forms.pop(form), sample_weight=rng.random(400))
    density.save(tmp_path / "saved")
    expected = density.score_samples(points[:9])
    del density
    loaded = dk.load(tmp_path / "saved")
    assert_within(loaded.score_samples(points[:9]), expected, 1e-4)
    assert (loaded.method, loaded.candidates_.shape) == (dk.Sliced(16), (2, 3))
    assert "hush" not in (tmp_path / "saved" / "zarr.json").read_text() + repr(dk.KernelDensity(**parameters))
    if form == "store":
        zarr.open_array(tmp_path / "points.zarr")[0] = 1
        with pytest.raises(ValueError, match="has changed"):
            dk.load(tmp_path / "saved")
        shutil.rmtree(tmp_path / "points.zarr")
        with pytest.raises(FileNotFoundError, match=r"points\.zarr"):
            dk.load(tmp_path / "saved")


@pytest.mark.parametrize(("dimension", "memory"), [(2, "256MB"), (4, "256MB"), (4, "2MB")])
def test_workers_change_no_bit_and_chunks_only_rounding(dimension, memory, cluster, store, tmp_path, rng):
    points = rng.standard_t(5, (12_000, dimension))

    def scores(path, out=None):
        with dask.config.set({"distkern.memory": memory}):
            return dk.KernelDensity(0.3).fit(path).loo_score_samples(out)[:]

    path = store(points, chunks=(1700, dimension))
    on_workers = scores(path, tmp_path / "out.zarr")
    with dask.config.set(scheduler="threads"):
        assert_within(on_workers, scores(path), 0)
        assert_within(on_workers, scores(points), 2e-5)
