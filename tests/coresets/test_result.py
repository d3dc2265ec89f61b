import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import distkern as dk
from distkern.coresets import accuracy
from tests import oracle

KERNEL = dk.Gaussian(1.5)


def test_the_mmd_waits_for_its_first_access(rng):
    coreset = dk.thin(rng.normal(size=(200, 2)), 10, kernel=KERNEL)
    assert (coreset.accuracy, repr(coreset)) == (None, "Coreset(10 of 200 rows, method='auto')")
    assert f"mmd={coreset.mmd:.3g}" in repr(coreset)
    assert (coreset.mmd_estimated, coreset.mmd_error) == (False, 0)


def test_the_random_mmd_is_that_of_all_subsets(rng):
    X = rng.normal(size=(6, 2))
    signed = (np.eye(6)[:, None] + np.eye(6))[np.triu_indices(6, 1)] / 2 - 1 / 6
    squares = np.einsum("ij,jk,ik->i", signed, oracle.matrix(KERNEL, X, X), signed)
    assert dk.thin(X, 2, kernel=KERNEL).random_mmd == pytest.approx(np.sqrt(squares.mean()))


@pytest.mark.parametrize(
    ("kernel", "dimension", "options"),
    [
        (KERNEL, 2, {}),
        (KERNEL, 2, {"weighted": True}),
        (dk.Gaussian(6), 30, {}),
        (dk.Riesz(), 3, {}),
        (dk.Laplace(2), 3, {"weights": np.random.default_rng(1).exponential(size=6000) ** 2}),
    ],
)
def test_a_large_input_gets_a_marked_estimate_within_its_error(kernel, dimension, options, rng, monkeypatch):
    for name, value in {"_EXACT_SECONDS": 0, "_LANDMARKS": 400, "_PROBES": 400}.items():
        monkeypatch.setattr(accuracy, name, value)
    coreset = dk.thin(rng.normal(size=(6000, dimension)), 50, kernel=kernel, **options)
    assert coreset.mmd_estimated
    assert "mmd≈" in repr(coreset)
    estimate, exact = coreset.accuracy, coreset.measure(exact=True)
    assert not coreset.mmd_estimated
    assert abs(estimate.mmd - exact.mmd) < 4 * estimate.error + 0.02 * exact.mmd < 0.3 * exact.mmd
    assert estimate.random_mmd == pytest.approx(exact.random_mmd, rel=0.05)


@pytest.mark.parametrize("kernel", [dk.Matern("median"), lambda a, b: (1 + a @ b.T) ** 2])
def test_it_saves_and_loads_with_its_mmd(kernel, rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    coreset = dk.thin(frame, 12, kernel=kernel, weighted=True)
    coreset.save(tmp_path / "coreset.zarr")
    loaded = dk.load(tmp_path / "coreset.zarr")
    for name in "indices", "points", "weights", "mmd", "random_mmd", "mmd_estimated", "kernel", "columns":
        np.testing.assert_array_equal(getattr(loaded, name), getattr(coreset, name))
    assert loaded.plot(("b", "a"), Figure().subplots()).get_xlabel() == "b"
    with pytest.raises(FileExistsError):
        coreset.save(tmp_path / "coreset.zarr")


def test_a_changed_input_gives_no_mmd_and_loses_no_rows(rng, tmp_path):
    X = rng.normal(size=(300, 2))
    coreset = dk.thin(X, 12, kernel=KERNEL)
    X *= 2
    with pytest.raises(ValueError, match=r"input has changed.*mmd=False"):
        coreset.save(tmp_path / "coreset.zarr")
    coreset.save(tmp_path / "coreset.zarr", mmd=False)
    loaded = dk.load(tmp_path / "coreset.zarr")
    np.testing.assert_array_equal(2 * loaded.points, X[loaded.indices])
    with pytest.raises(ValueError, match="no longer has its input"):
        loaded.measure()


def test_a_pickle_leaves_the_input_behind(rng):
    X = rng.normal(size=(20_000, 2))
    assert len(pickle.dumps(dk.thin(X, 5, kernel=KERNEL))) < X.nbytes / 10


def test_the_plot_shows_the_points_and_names_as_text(rng):
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", r"$\bad{$", "c"])
    coreset = dk.thin(frame, 12, kernel=KERNEL)
    ax = coreset.plot((2, 1), Figure().subplots())
    ax.figure.draw_without_rendering()
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), coreset.points[:, [2, 1]])
    with pytest.raises(ValueError, match="no column 'z'"):
        coreset.plot(("a", "z"))
    line = dk.thin(frame["a"], 12, kernel=KERNEL).plot(ax=Figure().subplots()).lines[1]
    assert len(line.get_xdata()) == 13
