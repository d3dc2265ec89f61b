import tracemalloc

import dask.config
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distkern as dk
from distkern.data import as_points, open_output
from distkern.engine import Work, fold, fold_pairs, map_pairs, map_rows, take

sizes, costs = st.integers(1, 3000), st.sampled_from([0, 1e-6, 1e-4])


@given(rows=sizes, seconds=costs)
def test_folds_and_maps_see_each_row_once_and_in_order(rows, seconds):
    points, work = as_points(np.arange(rows)), Work("test", seconds, row_bytes=100_000)
    assert fold(lambda block: block.arrays[0][:, 0].tolist(), [points], work) == list(range(rows))
    output = open_output(None, (rows,), "test", [])
    map_rows(lambda block: 2 * block.arrays[0], [points], work, output)
    np.testing.assert_array_equal(output.complete(), 2 * np.arange(rows))


@given(m=sizes, n=sizes, seconds=costs)
def test_each_pair_is_seen_once(m, n, seconds):
    targets, sources, work = (
        as_points(np.arange(m)),
        as_points(np.arange(n)),
        Work("test", seconds / 1000, row_bytes=50_000),
    )
    output = open_output(None, (m,), "test", [])
    map_pairs(lambda y, x: y.arrays[0] * x.arrays[0].sum(), [targets], [sources], work, output)
    np.testing.assert_array_equal(output.complete(), np.arange(m) * n * (n - 1) / 2)
    assert fold_pairs(lambda a, b: len(a) * len(b) * (1 if a is b else 2), [sources], work) == n * n


def test_take_keeps_order_and_repeats(store, rng):
    points, indices = rng.normal(size=(200_000, 2)), rng.integers(200_000, size=50).repeat(2)
    np.testing.assert_array_equal(take(as_points(store(points, chunks=(7000, 1))), indices), points[indices])


@pytest.mark.parametrize(("method", "targets"), [("exact", 200), (dk.Sliced(32), None)])
def test_the_peak_stays_under_the_plan_and_does_not_grow_with_the_rows(method, targets, store, tmp_path, rng):
    def peaks(rows):
        points = store(rng.normal(size=(rows, 8)), f"rows{rows}", chunks=(5000, 8))
        arguments = {
            "targets": targets and rng.normal(size=(targets, 8)),
            "kernel": dk.Gaussian(3),
            "method": method,
            "out": tmp_path / str(rows),
        }
        tracemalloc.start()
        dk.kernel_sum(points, **arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, dk.plan(points, **arguments).peak_memory

    with dask.config.set({"distkern.memory": "8MB", "scheduler": "sync"}):
        _, (small, _), (large, projected) = peaks(1000), peaks(80_000), peaks(400_000)
    assert large < min(projected, 8e6, 1.5 * small)
