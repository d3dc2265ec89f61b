"""Is `rtol` met, and is the reported error honest? Every result is compared with a float64 sum at all targets."""

from collections import defaultdict

import numpy as np

import distkern as dk
from benchmarks.cases import RTOLS, cases, rows_for
from benchmarks.harness import Table, options, relative_error

METHODS = ("auto", "sliced", "fourier", "landmarks", "features")
# Under these, a reported error may be only the rounding of the probes themselves.
ROUNDING = {"float32": 2e-6, "float64": 1e-11}


def main():
    settings = options(__doc__, cases=156, first=0, seconds=0.2, methods=",".join(METHODS), gradients=0, verbose=0)
    count, seconds = (4, 0.02) if settings.quick else (settings.cases, settings.seconds)
    function = dk.kernel_gradient if settings.gradients else dk.kernel_sum
    found = defaultdict(lambda: defaultdict(list))
    for case in cases(settings.data, count, rows_for(seconds), settings.first):
        truth = case.truth(function)
        for method in settings.methods.split(","):
            for rtol in RTOLS:
                try:
                    result = case.run(function, method=method, rtol=rtol)
                except ValueError:  # A tighter rtol would be refused too.
                    found[method]["refused"].append(rtol)
                    break
                error = relative_error(result.values, truth)
                found[method]["used"].append(error / rtol)
                measurable = result.method != "exact" and error > ROUNDING["float32" if rtol >= 1e-4 else "float64"]
                if measurable:
                    found[method]["honesty"].append(result.error / error)
                if error > rtol or settings.verbose > (not measurable or 0.5 < result.error / error < 2):
                    print(f"{case.label}, rtol={rtol:g}: {result} {result.details}, true error {error:.2g}", flush=True)
    table = Table("method", "sums", "rtol met", "worst error / rtol", "above rounding", "reported within 2x", "refused")
    for method, seen in found.items():
        used, honesty = np.array(seen["used"]), np.array(seen["honesty"])
        within = f"{np.mean((honesty > 0.5) & (honesty < 2)):.1%}" if len(honesty) else None
        table.row(method, len(used), (used <= 1).sum(), used.max(initial=0), len(honesty), within, len(seen["refused"]))


if __name__ == "__main__":
    main()
