"""Column names and units follow rows into results, so that a result is never matched to other data by position."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import distkern as dk
from distkern.cli import main

KERNEL = dk.Gaussian(2)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(200, 3)) * [1, 2, 3], columns=list("abc"))


@pytest.fixture
def tables(frame, tmp_path):
    """A file, and its standardised store."""
    raw, standardised = str(tmp_path / "raw.csv"), str(tmp_path / "standardised.zarr")
    frame.to_csv(raw, index=False)
    dk.ingest(raw, standardised, standardize=True)
    return raw, standardised


CHOOSERS = [
    lambda X: dk.thin(X, 20, kernel=KERNEL),
    lambda X: dk.sparsify(X, kernel=KERNEL, mass=0.7).merge(20),
    lambda X: dk.sparsify_path(X, kernel=KERNEL, mass=0.7).at(mass=0.6),
]


@pytest.mark.parametrize("choose", CHOOSERS)
def test_landmarks_keep_their_names_and_units(choose, frame, tables, tmp_path):
    choose(frame[list("cab")]).save(tmp_path / "chosen")
    chosen = dk.load(tmp_path / "chosen")
    spectra = [
        dk.KernelSpectrum(kernel=KERNEL, landmarks=given, rtol=None).fit(frame)
        for given in (chosen, frame.iloc[chosen.indices])
    ]
    np.testing.assert_allclose(spectra[0].eigenvalues_, spectra[1].eigenvalues_, rtol=1e-6)
    with pytest.raises(ValueError, match="different units"):
        dk.KernelSpectrum(kernel=KERNEL, landmarks=choose(tables[0])).fit(tables[1])


def test_models_refuse_rows_in_other_units(tables, tmp_path):
    raw, standardised = tables
    dk.KernelSpectrum(kernel=KERNEL).fit(standardised).save(tmp_path / "spectrum")
    with pytest.raises(ValueError, match="different units"):
        dk.load(tmp_path / "spectrum").transform(raw)
    model = str(tmp_path / "model.zarr")
    assert CliRunner().invoke(main, ["fit", raw, "--target", "c", "--out", model]).exit_code == 0
    assert "different units" in CliRunner().invoke(main, ["predict", model, standardised]).stderr


def test_a_stored_flow_keeps_its_names(frame, tmp_path):
    flow = dk.mmd_flow(frame[list("cab")] + 1, frame, kernel=KERNEL, steps=2, out=tmp_path / "flow")
    assert dk.mmd(tmp_path / "flow", frame, kernel=KERNEL).squared == pytest.approx(flow.history[-1], rel=1e-6)
