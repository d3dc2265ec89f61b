"""The grid of sums on which `rtol` and `"auto"` are measured: a seeded walk through every combination's factors."""

from dataclasses import dataclass

import numpy as np

import distkern as dk
from benchmarks.harness import dataset, jittered
from distkern.kernels.base import median_distance
from distkern.sums.exact import pair_seconds

RTOLS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
BANDWIDTHS = (0.05, 0.1, 0.3, 0.5, 1.0, 2.0)  # in median distances
KERNELS = {
    "gaussian": dk.Gaussian,
    "laplace": dk.Laplace,
    "matern-1.5": lambda scale: dk.Matern(scale, 1.5),
    "matern-0.8": lambda scale: dk.Matern(scale, 0.8),
    "cauchy": dk.Cauchy,
    "sliced-laplace": dk.SlicedLaplace,
    "epanechnikov": dk.Epanechnikov,
    "radial": lambda scale: dk.Radial(lambda r: (1 + r / scale) ** -3.0, positive_definite=True),
    "energy": lambda _: dk.Riesz(),
    "riesz-singular": lambda _: dk.Riesz(-0.25),
    "coulomb": lambda _: dk.Riesz(-1),
    "thin-plate": lambda _: dk.ThinPlate(),
    "logarithmic": lambda _: dk.Logarithmic(),
}
MIXTURES = (1, 2, 3, 5, 10, 50, 784)
REAL_SETS = ("letter", "shuttle", "cover_286k", "cifar10_resnet18", "mcmc_lotka_volterra")
WEIGHTS = ("ones", "signed", "heavy-tailed")
LAYOUTS = ("plain", "sorted", "outliers", "other targets")


@dataclass(frozen=True)
class Case:
    label: str
    kernel: dk.Kernel
    sources: np.ndarray
    targets: np.ndarray | None
    weights: np.ndarray | None

    def run(self, function=dk.kernel_sum, **options):
        return function(self.sources, self.targets, self.weights, kernel=self.kernel, **options)

    def truth(self, function=dk.kernel_sum):
        """In float64, at every target."""
        return self.run(function, method="exact", rtol=0).values


def rows_for(seconds):
    """Sizes each case so that its exact sum takes about this long on one core."""
    return lambda dimension, kernel: (2 * seconds / pair_seconds(kernel, dimension, 1e-4)) ** 0.5


def mixture(rows, dimension, rng):
    """Ten Gaussian clusters of unequal sizes and widths, with a spectrum that falls as real features' do."""
    labels = rng.choice(10, rows, p=rng.dirichlet(np.ones(10)))
    points = rng.standard_normal((rows, dimension), np.float32) * rng.uniform(0.3, 1, (10, 1))[labels]
    points += rng.standard_normal((10, dimension))[labels]
    return (points / np.sqrt(1 + np.arange(dimension) / 8)).astype(np.float32)


def _points(name, real, rows, rng):
    if name not in real:
        return mixture(rows, name, rng)
    base = real[name]
    if len(base) >= rows:
        return base[np.sort(rng.choice(len(base), rows, replace=False))]
    return jittered(base, rows, rng, noise=0.5 if base.dtype.kind != "f" else 0.1 * base.std(axis=0))


def cases(folder, count, rows, first=0):
    """Cases `first` to `first + count`. `rows` maps a dimension and a kernel to the number of points."""
    real = {name: points for name in REAL_SETS if (points := dataset(folder, name)) is not None}
    names = [*MIXTURES, *real]
    for number in range(first, first + count):
        rng = np.random.default_rng(number)
        # The numbers of kernels and of data sets have no common factor, so every pair comes up in turn.
        family, name = list(KERNELS)[number % len(KERNELS)], names[number % len(names)]
        bandwidth, weighting, layout = (factor[rng.integers(len(factor))] for factor in (BANDWIDTHS, WEIGHTS, LAYOUTS))
        dimension = real[name].shape[1] if name in real else name
        size = int(rows(dimension, KERNELS[family](1.0).resolved(dimension)))
        sources, targets = _points(name, real, size * (1 + (layout == "other targets")), rng), None
        median = median_distance(sources[:: len(sources) // 500])
        if layout == "sorted":
            sources = sources[np.argsort(sources[:, 0])]
        elif layout == "outliers":
            far = rng.choice(size, size // 1000, replace=False)
            reach = median * 10 ** rng.uniform(0, 3, (len(far), 1)) / np.sqrt(sources.shape[1])
            sources = sources.astype(np.float32)
            sources[far] += reach * rng.standard_normal((len(far), sources.shape[1]))
        elif layout == "other targets":
            sources, targets = sources[::2], (sources[1::2] + 0.1 * median / np.sqrt(sources.shape[1])).astype("f4")
        weights = {"ones": None, "signed": rng.standard_normal(size), "heavy-tailed": rng.pareto(1.5, size)}[weighting]
        kernel = KERNELS[family](bandwidth * median)
        scaled = f" {bandwidth:g}" if kernel.decays or family == "radial" else ""
        label = f"{number}: {name if name in real else f'd={name}'}, {family}{scaled}, {weighting}, {layout}"
        yield Case(label, kernel, sources, targets, weights)
