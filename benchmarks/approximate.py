"""How long `"auto"` takes: against slicing peers on Letter, and against each single method on the grid of cases."""

import time

import numpy as np

import distkern as dk
from benchmarks.cases import RTOLS, cases, mixture, rows_for
from benchmarks.harness import Table, dataset, jittered, options, peer, relative_error, timed
from benchmarks.sliced import DIRECTIONS, finufft_slicing, torch_slicing
from distkern.kernels.base import median_distance
from distkern.sums.directions import make_directions


def letter(settings):
    library, base = peer("simple_torch_NFFT"), dataset(settings.data, "letter")
    if base is None:
        print("(no letter.npz; using Gaussian points)")
        base = np.random.default_rng(0).normal(0, 2, (20_000, 16))
    table = Table("N = M", "auto, s", "error", "FINUFFT / auto", "its error", "simple_torch_NFFT / auto", "its error")
    for rows in (50_000,) if settings.quick else (200_000, 1_000_000):
        rng = np.random.default_rng(0)
        points, weights = jittered(base, rows, rng), np.ones(rows, np.float32)
        scale = median_distance(points[:1000])
        exact = dk.kernel_sum(points, points[:4000], kernel=dk.Gaussian(scale), rtol=0).values
        ours, result = timed(lambda x=points, s=scale: dk.kernel_sum(x, kernel=dk.Gaussian(s), rtol=1e-3), repeats=5)
        directions = make_directions(DIRECTIONS, base.shape[1], "distance", rng)
        arguments = points, points, weights, scale, directions
        peers = [lambda given=arguments: finufft_slicing(*given)]
        peers += [torch_slicing(library, *arguments)] if library and rows < 1e6 else []
        cells = [rows, ours, relative_error(result.values[:4000], exact)]
        for run in peers:
            seconds, values = timed(run, repeats=1, warm=rows < 1e6)
            cells += [seconds / ours, relative_error(values[:4000], exact)]
        table.row(*cells)


def residual(settings):
    points = dataset(settings.data, "letter")
    if points is None:
        return
    table = Table("kernel", "320 directions", "256 landmarks", "both")
    for kernel in (dk.Gaussian("median"), dk.Laplace("median"), dk.Riesz()):
        exact = dk.kernel_sum(points, kernel=kernel).values
        methods = dk.Sliced(320), dk.Landmarks(256), dk.Landmarks(256, 320)
        table.row(kernel, *(relative_error(dk.kernel_sum(points, kernel=kernel, method=m), exact) for m in methods))


def cpu_seconds(case, **arguments):
    """The better of two runs, the second of which finds its designs cached. Runs over 4 s are not repeated."""
    seconds = []
    while len(seconds) < 2 and sum(seconds) < 4:
        start = time.process_time()
        result = case.run(**arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def single_methods(case, rtol, to_beat):
    """The time of each named method that its plan gives a chance."""
    times = {}
    for method in ("sliced", "fourier", "landmarks", "features"):
        try:
            if case.run(dk.plan, method=method, rtol=rtol).seconds < 2 * to_beat:
                times[method] = cpu_seconds(case, method=method, rtol=rtol)[0]
        except ValueError:
            continue
    return times


def grid(settings):
    table = Table("case", "rtol", "auto chose", "auto, s", "exact, s", "best single", "auto / best", "auto / exact")
    count, seconds, ratios = *((3, 0.2) if settings.quick else (settings.cases, settings.seconds)), []
    for number, case in enumerate(cases(settings.data, count, rows_for(seconds), settings.first)):
        rtol = RTOLS[(settings.first + number) % len(RTOLS)]
        dk.kernel_sum(case.sources[:100], kernel=case.kernel)  # compiles the profile
        auto, result = cpu_seconds(case, rtol=rtol)
        times = {"exact": cpu_seconds(case, method="exact", rtol=rtol)[0]}
        times |= single_methods(case, rtol, min(auto, times["exact"]))
        best = min(times, key=times.get)
        ratios.append((auto / times[best], auto / times["exact"]))
        table.row(case.label, rtol, result.method, auto, times["exact"], best, *ratios[-1])
    for name, column, limit in zip(("the best single method", "exact"), np.transpose(ratios), (1.5, 1.2), strict=True):
        summary = f"median {np.median(column):.2f}, worst {column.max():.2f}"
        print(f"auto / {name}: {summary}, {(column <= limit).sum()} of {len(column)} within {limit}")


def scaling(settings):
    table = Table("d", "kernel", "rtol", "N = M", "method", "sum, s", "gradient by", "gradient, s")
    rows = 100_000 if settings.quick else 1_000_000
    for dimension, kernel, rtol in [
        (1, dk.Laplace(0.1), 1e-6),
        (2, dk.Gaussian(0.05), 1e-6),
        (2, dk.Logarithmic(), 1e-4),
        (3, dk.Matern(0.5, 2.5), 1e-4),
        (10, dk.Gaussian("median"), 1e-4),
        (50, dk.Riesz(), 1e-2),
    ][:: 3 if settings.quick else 1]:
        points, cells = mixture(rows, dimension, np.random.default_rng(0)), [dimension, kernel, rtol, rows]
        for function in (dk.kernel_sum, dk.kernel_gradient):
            arguments = {"kernel": kernel, "rtol": rtol}
            seconds, result = timed(lambda f=function, x=points, given=arguments: f(x, **given), repeats=1)
            cells += [result.method, seconds]
        table.row(*cells)


def main():
    settings = options(__doc__, parts="letter,residual,grid,scaling", cases=39, first=0, seconds=1.2)
    for part in settings.parts.split(","):
        {"letter": letter, "residual": residual, "grid": grid, "scaling": scaling}[part](settings)


if __name__ == "__main__":
    main()
