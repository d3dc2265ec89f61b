"""mmd, mmd_test and a step of mmd_flow, against what they are usually computed with."""

import math
import time

import numpy as np

import distkern as dk
from benchmarks.harness import Table, dataset, jittered, options, peer, timed
from distkern.devices import current_device


def once(function):
    return timed(function, repeats=1, warm=False)


def normal_pair(rows, dimension, shift, rng):
    x, y = rng.standard_normal((2, rows, dimension), np.float32)
    y[:, 0] += shift
    return x, y


def torch_statistics(torch, x, y, scale, permutations):
    """A tiled kernel matrix by GEMM in float32, times all labellings at once."""
    points = torch.from_numpy(np.concatenate([x, y])) / scale
    weights = torch.cat([torch.full((len(x),), 1 / len(x)), torch.full((len(y),), -1 / len(y))])
    columns = torch.stack([weights] + [weights[torch.randperm(len(points))] for _ in range(permutations)], 1)
    tiles = zip(points.split(256), columns.split(256), strict=True)
    return sum(
        (part * (torch.cdist(rows, points).square_().mul_(-0.5).exp_() @ columns)).sum(0) for rows, part in tiles
    )


def torch_energy_gradient(torch, x, y, directions):
    """Slicing by sorting, as published."""
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    lines = torch.nn.functional.normalize(torch.randn(directions, x.shape[1]))
    order = torch.cat([lines @ x.T, lines @ y.T], 1).argsort(1)
    weights = torch.where(order < len(x), 1 / len(x), -1 / len(y))
    slopes = torch.empty_like(weights).scatter_(1, order, weights - 2 * weights.cumsum(1))
    return slopes[:, : len(x)].T @ lines


def statistic(arguments, torch, rng):
    rows = 20_000 if arguments.quick else 50_000
    cases = {"normal, equal": normal_pair(rows, 16, 0, rng), "normal, shifted": normal_pair(rows, 16, 0.1, rng)}
    if (letter := dataset(arguments.data, "letter")) is not None:
        cases["Letter, halves"] = [jittered(half, rows, rng) for half in np.split(letter, 2)]
    table = Table(f"mmd, {rows} a side, d = 16", "kernel", "exact s", "rtol=1e-2 s", "method", "reported", "true error")
    for name, (x, y) in cases.items():
        for kernel in (dk.Gaussian(), dk.Riesz()):
            slow, exact = once(lambda x=x, y=y, k=kernel: dk.mmd(x, y, kernel=k))
            fast, found = once(lambda x=x, y=y, k=kernel: dk.mmd(x, y, kernel=k, rtol=1e-2))
            wrong = abs(found.squared / exact.squared - 1)
            table.row(name, type(kernel).__name__, slow, fast, found.method, found.error, wrong)


def test(arguments, torch, rng):
    rows, many = (4000, 100_000) if arguments.quick else (20_000, 1_000_000)
    x, y = normal_pair(rows, 16, 0, rng)
    kernel = dk.Gaussian(5.5)
    table = Table("d = 16, Gaussian", "rows a side", "distkern s", "times the statistic", "PyTorch s")
    alone = timed(lambda: dk.mmd(x, y, kernel=kernel))[0]
    table.row("statistic", rows, alone, 1, torch and once(lambda: torch_statistics(torch, x, y, 5.5, 0))[0])
    seconds = once(lambda: dk.mmd_test(x, y, kernel=kernel, method="exact"))[0]
    other = torch and once(lambda: torch_statistics(torch, x, y, 5.5, 999))[0]
    table.row("999 permutations, exact", rows, seconds, seconds / alone, other)
    seconds = once(lambda: dk.mmd_test(x, y, kernel=kernel, method="landmarks"))[0]
    table.row("999 permutations, landmarks", rows, seconds, seconds / alone, None)
    x, y = normal_pair(many, 16, 0, rng)
    table.row("999 permutations, auto", many, once(lambda: dk.mmd_test(x, y, kernel=dk.Gaussian()))[0], None, None)


def power(arguments, torch, rng):
    trials, rows = (10 if arguments.quick else 2000), 500
    table = Table(f"rejected at 5% in {trials} trials, {rows} a side, d = 16", "exact", "128 landmarks")
    for name, shift, spread in [("equal", 0, 1), ("one mean shifted", 0.25, 1), ("spread changed", 0, 1.06)]:
        pvalues = []
        for seed in range(trials):
            x, y = normal_pair(rows, 16, shift, rng)
            common = {"kernel": dk.Gaussian(5.5), "permutations": 199, "landmarks": 128, "random_state": seed}
            x, y = x[np.argsort(x[:, 0])], spread * y[np.argsort(y[:, 0])]
            pvalues.append([dk.mmd_test(x, y, method=method, **common).pvalue for method in ("exact", "landmarks")])
        table.row(name, *map(float, np.less_equal(pvalues, 0.05).mean(axis=0)))


def flow(arguments, torch, rng):
    """A step is the difference between two flows. It runs on a GPU if there is one."""
    device = current_device()
    table = Table("energy flow, one step", "directions", "device", "distkern s", "PyTorch on the CPU s")
    for rows, dimension, directions in [(50_000, 16, 256), (5000 if arguments.quick else 50_000, 3072, 1000)]:
        x, y = normal_pair(rows, dimension, 1, rng)
        steps, ends = (2 if device.xp is np and dimension > 100 else 10), []
        for count in (0, 0, steps):  # The first warms the memory.
            start = time.perf_counter()
            found = dk.mmd_flow(x, y, kernel=dk.Riesz(), steps=count, method=dk.Sliced(directions, "orthogonal"))
            ends.append(time.perf_counter() - start)
        assert math.isfinite(found.history[-1])
        del found
        other = torch and once(lambda x=x, y=y, count=directions: torch_energy_gradient(torch, x, y, count))[0]
        table.row(f"{rows} x {dimension}", directions, device.name, (ends[2] - ends[1]) / steps, other)


if __name__ == "__main__":
    arguments = options(__doc__, parts="statistic,test,power,flow")
    torch, rng = peer("torch"), np.random.default_rng(0)
    small = normal_pair(6000, 16, 1, rng)
    dk.mmd(*small, kernel=dk.Riesz(), rtol=0.1)
    dk.mmd_test(*small, kernel=dk.Gaussian(), method="landmarks", landmarks=8)
    dk.mmd_flow(*small, kernel=dk.Riesz(), steps=1, method="sliced")
    for part in arguments.parts.split(","):
        {"statistic": statistic, "test": test, "power": power, "flow": flow}[part](arguments, torch, rng)
