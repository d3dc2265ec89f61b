"""How data is stored changes no value, damage is never read as numbers, and the size of a job is known beforehand."""

import io
import logging
import resource
from pathlib import Path

import dask.config
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import distkern as dk
from distkern.data import StoreError, as_points
from distkern.data.inspecting import inspect
from distkern.engine import Work, fold, fold_pairs, plan_fold_pairs, plan_rows
from distkern.engine.graph import Run
from distkern.engine.jobs import Group, Job
from distkern.engine.layout import cut_rows
from tests import oracle

KERNEL = dk.Gaussian(1)
LAYOUTS = {
    "v2": {"chunks": (300, 4), "zarr_format": 2},
    "v2 by column": {"chunks": (1000, 1), "zarr_format": 2, "order": "F"},
    "ten rows": {"chunks": (10, 4)},
    "by column": {"chunks": (700, 3)},
    "sharded": {"chunks": (100, 2), "shards": (400, 4)},
}


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_values(layout, store, rng):
    points = rng.normal(size=(1000, 4))
    values = dk.kernel_sum(store(points, **LAYOUTS[layout]), points[:40], kernel=KERNEL).values
    np.testing.assert_allclose(values, oracle.sums(KERNEL, points, points[:40]), rtol=1e-12)


def test_huge_chunks_are_refused_at_once_and_the_named_fix_works(store, tmp_path, rng):
    def empty(rows):
        return zarr.create_array({}, shape=(10**8, 16), chunks=(rows, 16), dtype="f4")

    assert as_points(empty(2**21)).chunk_rows == 2**21  # Dask's default of 128 MiB
    with pytest.raises(ValueError, match="distkern ingest"):
        as_points(empty(2**24))
    points = rng.normal(size=(50_000, 4))
    with dask.config.set({"distkern.memory": "1MB"}):
        rechunked = as_points(dk.ingest(store(points, chunks=points.shape), tmp_path / "small"))
    np.testing.assert_array_equal(rechunked.read(0, 50_000), points)


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda p: p.write_bytes(p.read_bytes()[:999]), lambda p: p.write_bytes(b"!" + p.read_bytes()[1:])],
)
def test_a_damaged_chunk_is_named_and_nothing_is_marked_complete(damage, tmp_path, rng):
    np.save(tmp_path / "a.npy", rng.normal(size=(9000, 2)))
    points = dk.ingest(tmp_path / "a.npy", tmp_path / "points")
    damage(tmp_path / "points/c/1/0")
    with pytest.raises(StoreError, match=r"chunk \(1, 0\)"):
        dk.kernel_sum(points, kernel=KERNEL, out=tmp_path / "out", missing_chunks="fill")
    assert not (tmp_path / "out").exists()


def test_a_disk_that_takes_no_more_is_named_and_the_call_can_be_repeated(tmp_path, rng):
    points, limits = rng.normal(size=(50_000, 1)), resource.getrlimit(resource.RLIMIT_FSIZE)
    expected = dk.kernel_sum([0.0], points, kernel=KERNEL).values
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(StoreError, match=r"Cannot write to .*out: File too large"):
            dk.kernel_sum([0.0], points, kernel=KERNEL, out=tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert inspect(tmp_path / "out")["complete"] is False
    np.testing.assert_array_equal(dk.kernel_sum([0.0], points, kernel=KERNEL, out=tmp_path / "out").values, expected)


@settings(max_examples=12)
@given(
    chunks=st.tuples(st.integers(40, 400), st.integers(1, 3)),
    shift=st.sampled_from([0, -3e3, 1.7e9]),
    scale=st.sampled_from([2.0**-40, 1, 3, 2.0**40]),
    seed=st.integers(0, 99),
)
def test_results_do_not_depend_on_chunks_row_order_shift_or_scale(chunks, shift, scale, seed):
    rng = np.random.default_rng(seed)
    # On this grid every shift and scale is exact.
    points, order = np.round(rng.normal(size=(400, 3)) * 1024) / 1024, rng.permutation(400)
    moved = zarr.create_array({}, data=(points[order] + shift) * scale, chunks=chunks)
    sums = oracle.sums(KERNEL, points, points)[order]
    with dask.config.set({"distkern.memory": "200kB"}):
        np.testing.assert_allclose(dk.kernel_sum(moved, kernel=dk.Gaussian(scale)).values, sums, rtol=1e-10)
        scores = dk.KernelDensity(scale).fit(moved).score_samples(moved[:20])
    np.testing.assert_allclose(scores, np.log(sums[:20] / 400) - 3 * np.log(scale * np.sqrt(2 * np.pi)), atol=1e-3)


@pytest.fixture
def vast():
    array = zarr.create_array({}, shape=(10**10, 16), chunks=(2**17, 16), dtype="f4")
    return as_points(array, missing_chunks="fill")


def test_ten_billion_rows_keep_a_thousand_workers_busy_with_few_tasks(vast):
    assert 2000 < dk.plan(vast, kernel=KERNEL, method=dk.Sliced(1024)).tasks < 100_000
    work = Work("test", 1e-3)
    run = Run(Job("test", len, max), [Group([(span,) for span in cut_rows([vast], work).spans()])], print)
    assert 1000 < len(run.graph(True, {})[0]) < 1.01 * plan_rows([vast], work).tasks < 100_000
    assert plan_fold_pairs([vast], Work("test", 1e-10)).tasks < 100_000


def test_an_absurd_job_is_refused_with_its_estimate(vast, tmp_path):
    with pytest.raises(ValueError, match=r"would take about \d+.* years on one core.*distkern.time-limit"):
        dk.kernel_sum(vast, kernel=KERNEL, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_tasks_of_several_blocks_see_each_pair_once(monkeypatch):
    monkeypatch.setattr("distkern.engine.layout._MOST_TASKS", 6)
    work = Work("test", 1e-9, row_bytes=500_000)
    assert fold_pairs(lambda a, b: len(a) * len(b) * (1 if a is b else 2), [as_points(np.zeros(999))], work) == 999**2


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_a_terminal_only_and_phases_are_logged(terminal, monkeypatch, caplog):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("distkern.data.progress._QUIET_SECONDS", 0)
    with caplog.at_level(logging.INFO, "distkern"), dask.config.set({"distkern.progress": "auto"}):
        fold(len, [as_points(np.zeros(1000))], Work("count rows", 1e-4))
    assert (
        ("count rows:" in stream.getvalue() and "[00:00<" in stream.getvalue()) if terminal else not stream.getvalue()
    )
    assert "count rows: 8 tasks" in caplog.text
