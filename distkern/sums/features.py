"""Random Fourier features: K(x, y) ≈ K(0) (1/P) Σ_p cos(ω_p·(x - y)), with ω_p drawn from the kernel's spectrum.

After Rahimi and Recht; orthogonal frequencies after Yu, Suresh, Choromanski, Holtmann-Rice and Kumar (2016), and
Sobol ones after Avron, Sindhwani, Yang and Mahoney (2016). A radial kernel that is positive definite in every
dimension is a mixture of Gaussians, so a frequency is a normal vector times a random number.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import scipy

from distkern.arrays import Array, to_host
from distkern.checks import check_choice, check_count
from distkern.devices import current_device
from distkern.engine import Work
from distkern.kernels import Cauchy, Gaussian, Kernel, Laplace, Matern, SlicedLaplace
from distkern.sums.approximate import Approximate
from distkern.sums.directions import orthogonal_blocks, sobol_normals
from distkern.sums.exact import value_at_zero
from distkern.sums.problem import Problem, UnreachableError
from distkern.sums.sizing.ladder import Cost, Ladder, Setting
from distkern.sums.sketch import Sketch
from distkern.sums.survey import Survey

FeatureDesign: TypeAlias = Literal["iid", "orthogonal", "sobol"]
FEATURE_DESIGNS: tuple[str, ...] = get_args(FeatureDesign)

_MOST_FEATURES = 2**17
# Phases computed at a time, which stay in a CPU's cache, and the most frequencies among them.
_BATCH, _GROUP = 2**16, 256
# float32 keeps a phase up to this size to 1e-4.
_SINGLE_PHASE = 1000


def _fitted_mixture(kernel: Kernel, quantiles: Array, reach: float) -> Array:
    """For a kernel whose mixture is not known: non-negative least squares over a range of widths."""
    from scipy.optimize import nnls

    r, factors = reach * np.r_[0, np.geomspace(1e-5, 1, 400)], np.r_[0, np.geomspace(0.03, 1e5, 120)] / reach
    # Neighbouring widths are nearly dependent, and the solver cycles among them without a little damping.
    gaussians = np.concatenate([np.exp(-0.5 * np.outer(r, factors) ** 2), 1e-4 * np.eye(len(factors))])
    wanted = np.r_[value_at_zero(kernel), kernel.profile(r[1:] ** 2), 0 * factors]
    masses = nnls(gaussians, wanted, maxiter=10**4)[0]
    return np.asarray(factors[np.searchsorted(np.cumsum(masses)[:-1], quantiles * masses.sum())])


def make_frequencies(
    kernel: Kernel, count: int, dimension: int, design: FeatureDesign, reach: float, rng: np.random.Generator
) -> Array:
    """`count` frequencies, as rows, for distances up to `reach` in units of the scale."""
    normals = sobol_normals(count, dimension + 1, rng) if design == "sobol" else rng.normal(size=(count, dimension + 1))
    normals, quantiles = normals[:, :-1], np.clip(scipy.special.ndtr(normals[:, -1]), 1e-12, 1 - 1e-12)
    norms = np.linalg.norm(normals, axis=1)
    if design == "orthogonal":
        normals = orthogonal_blocks(count, dimension, rng) * norms[:, None]
    match kernel:
        case Gaussian():
            return normals
        case Laplace() | Matern():
            nu = getattr(kernel, "nu", 0.5)
            factors = np.sqrt(nu / np.maximum(scipy.special.gammaincinv(nu, quantiles), 1e-24))
        case Cauchy(beta=beta):
            factors = np.sqrt(2 * scipy.special.gammaincinv(beta, quantiles))
        case SlicedLaplace():
            factors = np.tan(np.pi / 2 * quantiles) / norms
        case _:
            factors = _fitted_mixture(kernel, quantiles, reach)
    return np.asarray(normals * factors[:, None])


def _feature_seconds(count: int, dimension: int, columns: int, single: bool) -> float:
    return 1e-9 * count * (1.5 + 0.02 * (dimension + 2 * columns) if single else 25 + 0.04 * (dimension + 2 * columns))


@dataclass(frozen=True, eq=False)
class Waves(Sketch):
    """Σ_n w_n (cos, sin)(ω_p·x_n), as (k, 2, P)."""

    frequencies: Array  # in the type that the arithmetic is to use
    total: int  # P, of which these frequencies may be a part
    design: str
    centre: Array
    inverse_lengths: Array
    at_zero: float

    method = "features"

    @property
    def details(self) -> dict[str, Any]:
        return {"features": self.total, "design": self.design}

    @property
    def column_bytes(self) -> int:
        return 16 * len(self.frequencies)

    def work(self, columns: int) -> Work:
        count, dimension = self.frequencies.shape
        seconds = _feature_seconds(count, dimension, columns, self.frequencies.dtype == np.float32)
        state = columns * self.column_bytes + self.frequencies.nbytes + 8 * _BATCH
        return Work("features", seconds, 24 * (dimension + columns), state)

    def gradient_work(self) -> Work:
        return self.work(self.frequencies.shape[1])

    def parts(self, most_bytes: int) -> list["Waves"]:
        count = min(-(-(self.column_bytes + self.frequencies.nbytes) // most_bytes), len(self.frequencies))
        return [replace(self, frequencies=group) for group in np.array_split(self.frequencies, count)]

    def _tiles(self, points: Array) -> Any:
        """Yields rows, a group of frequencies, and the cosines and sines between them."""
        xp = current_device().xp
        frequencies = xp.asarray(self.frequencies)
        placed = ((xp.asarray(points) - xp.asarray(self.centre)) * xp.asarray(self.inverse_lengths)).astype(
            frequencies.dtype
        )
        step = _BATCH // min(_GROUP, len(frequencies)) * (1 if xp is np else 256)
        for group in (slice(first, first + _GROUP) for first in range(0, len(frequencies), _GROUP)):
            for rows in (slice(start, start + step) for start in range(0, len(points), step)):
                phases = placed[rows] @ frequencies[group].T
                yield rows, group, xp.cos(phases), xp.sin(phases)

    def _in_units(self, values: Array) -> tuple[Array, float]:
        """On the device, in the working type, and inside its range."""
        xp = current_device().xp
        unit = float(abs(values).max()) or 1.0
        return xp.asarray(values / unit).astype(self.frequencies.dtype), unit

    def of(self, points: Array, weights: Array) -> Array:
        weights, unit = self._in_units(weights)
        sums = current_device().xp.zeros((weights.shape[1], 2, len(self.frequencies)))
        for rows, group, *waves in self._tiles(points):
            for kind, wave in enumerate(waves):
                sums[:, kind, group] += weights[rows].T @ wave
        return to_host(sums) * unit

    def finish(self, total: Array) -> Array:
        return total * (self.at_zero / self.total)

    def evaluate(self, table: Array, points: Array) -> Array:
        table, unit = self._in_units(table)
        values = current_device().xp.zeros((len(points), len(table)))
        for rows, group, cosines, sines in self._tiles(points):
            values[rows] += cosines @ table[:, 0, group].T + sines @ table[:, 1, group].T
        return to_host(values) * unit

    def gradient(self, table: Array, points: Array) -> Array:
        turned = np.stack([table[0, 1], -table[0, 0]])
        return self.evaluate(turned * (self.frequencies * self.inverse_lengths).T[:, None], points)


def _single(found: Survey, precision: float) -> bool:
    return found.radius < _SINGLE_PHASE and precision > 1e-6


def make_waves(problem: Problem, found: Survey, count: int, design: FeatureDesign, precision: float) -> Waves:
    kernel, rng = problem.kernel, problem.rng("frequencies")
    frequencies = make_frequencies(kernel, count, problem.dimension, design, 2 * found.radius, rng)
    frequencies = frequencies.astype(np.float32 if _single(found, precision) else np.float64)
    return Waves(frequencies, count, design, found.centre, problem.inverse_lengths, value_at_zero(kernel))


class FeatureLadder(Ladder):
    name = "features"

    def __init__(self, setting: Setting, design: FeatureDesign) -> None:
        super().__init__(setting)
        self.design = design

    @property
    def sizes(self) -> list[int]:
        return [2**power for power in range(6, _MOST_FEATURES.bit_length())]

    @property
    def rate(self) -> float:
        return 1.0 if self.design == "sobol" else 0.7

    def cost(self, size: int) -> Cost:
        dimension, single = self.problem.dimension, _single(self.survey, self.precision)
        source, target = (
            _feature_seconds(size, dimension, width, single) for width in (self.problem.columns, self.problem.width)
        )
        return Cost(size * (1e-6 + 3e-8 * dimension), 0.0, source, target)

    def build(self, size: int) -> Waves:
        return make_waves(self.problem, self.survey, size, self.design, self.precision)


@dataclass(frozen=True)
class Features(Approximate):
    """Random Fourier features, for positive definite kernels.

    Parameters
    ----------
    count
        How many frequencies, each with a cosine and a sine. By default, as many as `rtol` needs.
    design
        How they are drawn: "iid", "orthogonal" or "sobol".
    """

    count: int | None = None
    design: FeatureDesign = "sobol"

    name = "features"

    def __post_init__(self) -> None:
        if self.count is not None:
            check_count("count", self.count)
        check_choice("design", self.design, FEATURE_DESIGNS)

    @property
    def sized(self) -> bool:
        return self.count is not None

    def check(self, problem: Problem) -> None:
        if not problem.kernel.positive_definite:
            raise UnreachableError(
                f"{problem.kernel} is not known to be positive definite, so it has no spectrum to draw random features "
                'from. Use method="sliced", "auto" or "exact".'
            )

    def ladders(self, setting: Setting) -> list[Ladder]:
        return [FeatureLadder(setting, self.design)]

    def sketch(self, problem: Problem, found: Survey) -> Waves:
        return make_waves(problem, found, self.count or 1, self.design, 1.0)
