"""Small inputs whose answers are known to 50 digits, each a fault that some library has had."""

import os
import subprocess
import sys

import numpy as np
import pytest

import distkern as dk
from tests.density.reference import assert_within

LINE = [0, 1, 2, 3, 10]
LATTICE = [[(i * j**2 + i // 7) % 17 for j in range(1, 9)] for i in range(200)]
GRID = [[i, j] for i in range(10) for j in range(10)]


def column(values):
    return np.reshape(values, (len(values), -1))


CASES = {
    "several leaves": (LATTICE, [[0, 16] * 4], 1, [-82.4566784516]),
    "between grid points": (GRID, [[4.5, 4.5]], 0.05, [-99.0652883442]),
    "underflow": ([0, 1], [100], 1, [-4902.1120857138]),
    "normaliser in 1000 dimensions": ([[0] * 1000], [[0] * 1000], 1, [-918.9385332047]),
    "normaliser that overflows": ([[0] * 1000], [[0] * 1000], 0.01, [3686.2316527834]),
    "own kernel": ([0, 1, 10], [0, 1, 10], 0.001, [4.8902044571] * 3),
    "data units": (LINE, [1], 0.5, [-1.5954205293]),
    "bandwidth per column": ([[0, 0], [1, 1000]], [[1, 0]], (1, 1000), [-9.2456323454]),
    "constant column": ([[0, 7], [1, 7], [2, 7]], [[1, 7]], 1, [-2.1421125857]),
    "more columns than rows": ([[0, 0, 0], [1, 2, 2]], [[0, 0, 0]], 1, [-3.4389150353]),
}


@pytest.mark.parametrize("method", ["auto", "exact"])
@pytest.mark.parametrize("case", CASES)
def test_known_scores(case, method, device):
    points, queries, bandwidth, expected = CASES[case]
    scores = dk.KernelDensity(bandwidth, method=method).fit(column(points)).score_samples(column(queries))
    assert scores.dtype == np.float64
    assert_within(scores, expected, 1e-9)


@pytest.mark.parametrize(("case", "rows"), [("several leaves", 7), ("between grid points", 13), ("underflow", 1)])
def test_any_chunking(case, rows, store):
    points, queries, bandwidth, expected = CASES[case]
    points = column(points)
    path = store(points, chunks=(rows, points.shape[1]), shards=(rows, points.shape[1]), fill_value=-1)
    assert_within(dk.KernelDensity(bandwidth).fit(path).score_samples(column(queries)), expected, 1e-9)


def test_leaving_out_is_by_row_and_never_by_subtraction():
    scores = dk.KernelDensity(1).fit(column([0, 1, 10])).loo_score_samples()
    assert_within(scores, [-2.1120857138, -2.1120857138, -42.1120108647], 1e-9)
    assert_within(dk.KernelDensity(1).fit(column([0, 0, 10])).loo_score_samples()[0], -1.6120857138, 1e-9)


@pytest.mark.parametrize(("rule", "expected"), [("scott", 2.8718108061), ("silverman", 3.0418904728)])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1000, 0), (1, 1.7e9)])
def test_rules_follow_the_scale_of_the_data(rule, expected, unit, offset):
    bandwidth = dk.KernelDensity(rule).fit(column(LINE) * unit + offset).bandwidth_
    np.testing.assert_allclose(bandwidth, [expected * unit], rtol=1e-9)


@pytest.mark.parametrize("constant", [[7, 7, 7], [0.1 + 0.2, 0.3, 0.3]])
def test_a_rule_names_a_constant_column(constant):
    with pytest.raises(ValueError, match="column 1 is constant"):
        dk.KernelDensity().fit(np.column_stack([[0, 1, 2], constant]))


def test_integer_weights_repeat_rows_and_stay_untouched():
    weights = np.array([1, 2, 5])
    weights.flags.writeable = False
    weighted = dk.KernelDensity(1).fit(column([0, 1, 3]), sample_weight=weights)
    repeated = dk.KernelDensity(1).fit(column(np.repeat([0, 1, 3], weights)))
    assert_within([weighted.score([[1]]), repeated.score([[1]])], -1.8095593631, 1e-9)
    assert weights.tolist() == [1, 2, 5]


@pytest.mark.parametrize("unit", [1, 1e-250, 1e250])
def test_rules_take_weights_as_importances(unit):
    density = dk.KernelDensity().fit(column([0, 1, 3]), sample_weight=np.array([1, 2, 5]) * unit)
    assert_within(density.bandwidth_, [1.3747], 1e-4)


@pytest.mark.parametrize(("shape", "text"), [((4, 2), r"\(4, 2\)"), ((3,), r"\(3,\)")])
def test_weights_of_the_wrong_shape(shape, text):
    with pytest.raises(ValueError, match=text + r".*\(4, 2\)"):
        dk.KernelDensity(1).fit(np.ones((4, 2)), sample_weight=np.ones(shape))


def test_a_blank_is_named_or_omitted_with_its_weight():
    points, weights = column([0, np.nan, 3]), [1, 9, 3]
    with pytest.raises(ValueError, match=r'row 1, column 0.*nan_policy="omit"'):
        dk.KernelDensity(1).fit(points, sample_weight=weights)
    density = dk.KernelDensity(1, nan_policy="omit").fit(points, sample_weight=weights)
    assert_within(density.score_samples(column([np.nan, 1])), [np.nan, -2.2927743163], 1e-9)
    assert np.isnan(density.loo_score_samples()).tolist() == [False, True, False]


def test_a_compact_kernel_gives_minus_infinity_and_never_nan(small_budget):
    for points in (np.zeros((1, 1)), np.zeros((5000, 1))):
        scores = dk.KernelDensity(1, "epanechnikov", "exact").fit(points).score_samples(column([0.5, 2]))
        assert_within(scores, [-0.5753641449, -np.inf], 1e-9)


@pytest.mark.parametrize("method", ["auto", "sliced"])
def test_queries_need_no_grid(method):
    scores = dk.KernelDensity(0.5, method=method).fit(column(LINE)).score_samples(column([1, 2, 3]))
    assert_within(scores, [-1.5954205293, -1.5954205293, -1.7080], 2e-3)


def test_types_do_not_matter():
    scores = [
        dk.KernelDensity(bandwidth).fit(column([0, 1, 3]).astype(dtype)).score([[1.5]])
        for bandwidth in (2, 2.0, np.float32(2))
        for dtype in (np.uint8, np.float32, np.float64)
    ]
    assert len(set(scores)) == 1


@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1.7e9, np.float64)])
def test_offsets_cancel_no_digits(offset, dtype):
    points = column(offset + np.arange(3)).astype(dtype)
    scores = dk.KernelDensity(1, method="exact", normalize=False).fit(points).score_samples(points)
    assert_within(3 * np.exp(scores), [1.74186594, 2.21306132, 1.74186594], 1e-5)


def test_fresh_processes_share_an_empty_compile_cache_without_a_compiler(tmp_path):
    script = "import distkern as dk; print(dk.KernelDensity(1).fit([[0], [1], [3]], None, [1, 2, 5]).score([[1]]))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PATH": ""}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE) for _ in range(4)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert_within([float(output) for output in outputs], -1.8095593631, 1e-9)
    assert any(tmp_path.rglob("*.nbc"))
