"""Is `rtol` met, and is the reported error honest? Every result is compared with a float64 sum at all targets."""

import contextlib
from collections import defaultdict

import numpy as np

import distkern as dk
from benchmarks.cases import RTOLS, cases, rows_for
from benchmarks.harness import Table, options, relative_error

METHODS = ("auto", "sliced", "fourier", "landmarks", "features")
# Under these, a reported error may be only the rounding of the probes themselves.
ROUNDING = {"float32": 2e-6, "float64": 1e-11}


def measure(case, function, methods):
    """Yields the method, a column of the table, and one entry for it."""
    truth = case.truth(function)
    for method in methods:
        for rtol in RTOLS:
            try:
                result = case.run(function, method=method, rtol=rtol)
            except ValueError:  # A tighter rtol would be refused too.
                yield method, "refused", rtol
                break
            error = relative_error(result.values, truth)
            yield method, "used", error / rtol
            if result.method != "exact" and error > ROUNDING["float32" if rtol >= 1e-4 else "float64"]:
                yield method, "honesty", result.error / error
            if error > rtol:
                print(f"{case.label}, rtol={rtol:g}: {result} {result.details}, true error {error:.2g}", flush=True)


def main():
    settings = options(__doc__, cases=156, first=0, seconds=0.2, methods=",".join(METHODS), gradients=0)
    count, seconds = (4, 0.02) if settings.quick else (settings.cases, settings.seconds)
    function = dk.kernel_gradient if settings.gradients else dk.kernel_sum
    found, done = defaultdict(lambda: defaultdict(list)), 0
    with contextlib.suppress(KeyboardInterrupt):  # Stopped early, it reports the cases that it finished.
        for case in cases(settings.data, count, rows_for(seconds), settings.first):
            for method, column, entry in list(measure(case, function, settings.methods.split(","))):
                found[method][column].append(entry)
            done += 1
    print(f"{done} cases")
    table = Table("method", "sums", "rtol met", "worst error / rtol", "above rounding", "reported within 2x", "refused")
    for method, seen in found.items():
        used, honesty = np.array(seen["used"]), np.array(seen["honesty"])
        within = f"{np.mean((honesty > 0.5) & (honesty < 2)):.1%}" if len(honesty) else None
        table.row(method, len(used), (used <= 1).sum(), used.max(initial=0), len(honesty), within, len(seen["refused"]))


if __name__ == "__main__":
    main()
