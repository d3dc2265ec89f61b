"""A trigonometric polynomial p(x) = Σ_k c_k exp(2πi k·x), of period 1 in every coordinate."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, Unpack

import numpy as np

from distkern.arrays import Array, module_of, to_host
from distkern.checks import check_count
from distkern.data import Destination, Output, Points, PointsLike, Reading, Saveable, as_points, open_output
from distkern.devices import current_device
from distkern.engine import Block, Work, check_before, fold, map_rows, resumable
from distkern.fourier.evaluation import Tree, dense_sum, nufft_seconds, nufft_sum
from distkern.fourier.frequencies import as_frequencies, distinct, positions
from distkern.fourier.lattices import Lattice
from distkern.fourier.taylor import Expansion, TaylorValues

# Seconds for each point: the search for its nearest node, and one term of its expansion.
_SEARCH_SECONDS, _TERM_SECONDS = 2e-6, 3e-8


@dataclass(frozen=True, eq=False)
class TrigonometricPolynomial(Saveable, kind="fourier.polynomial"):
    """p(x) = Σ c_k exp(2πi k·x). Call it on points.

    Attributes
    ----------
    frequencies
        Distinct rows of integers, (terms, dim).
    coefficients
        Complex, (terms,).
    samples, error, method
        From `sparse_fft`: the values of the function that it used, the relative L2 error that it measured at fresh
        random points, and the searches that ran.

    Examples
    --------
    >>> p = TrigonometricPolynomial([[1, 0], [-1, 0]], [0.5, 0.5])
    >>> p([[0.0, 0.3], [0.5, 0.3]])
    array([ 1., -1.])
    """

    frequencies: Any
    coefficients: Any
    samples: int = 0
    error: float | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        frequencies, coefficients = as_frequencies(self.frequencies), np.array(to_host(self.coefficients), complex)
        if coefficients.shape != (len(frequencies),):
            raise ValueError(f"coefficients has shape {coefficients.shape}, but must be ({len(frequencies)},).")
        if not np.isfinite(coefficients).all():
            raise ValueError(f"coefficients[{np.isfinite(coefficients).argmin()}] is not finite.")
        if len(distinct(frequencies)) < len(frequencies):
            raise ValueError("frequencies has a repeated row. Add up the coefficients of equal frequencies.")
        # The plan of the evaluation is cached, and would not follow a change.
        frequencies.flags.writeable = coefficients.flags.writeable = False
        object.__setattr__(self, "frequencies", frequencies)
        object.__setattr__(self, "coefficients", coefficients)

    def __len__(self) -> int:
        return len(self.frequencies)

    def __repr__(self) -> str:
        found = "" if self.error is None else f", samples={self.samples}, error={self.error:.2g}"
        return f"TrigonometricPolynomial(terms={len(self)}, dim={self.dim}{found})"

    @property
    def dim(self) -> int:
        return int(self.frequencies.shape[1])

    @cached_property
    def is_real(self) -> bool:
        """Whether c_-k is the conjugate of c_k for every k. The values are then float64, and otherwise complex128."""
        mirror = positions(-self.frequencies, self.frequencies)
        return bool((np.where(mirror < 0, 0, self.coefficients[mirror]) == self.coefficients.conj()).all())

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """For a real polynomial, half the terms, whose sum has it as its real part."""
        if not self.is_real:
            return self.frequencies, self.coefficients
        sign = np.sign(self.frequencies[np.arange(len(self)), (self.frequencies != 0).argmax(axis=1)])
        return self.frequencies[sign >= 0], ((1 + sign) * self.coefficients)[sign >= 0]

    @cached_property
    def _tree(self) -> Tree:
        return Tree.of(*self._terms)

    def _open(self, x: PointsLike, out: Destination | None, overwrite: bool, reading: Reading) -> tuple[Points, Output]:
        points = as_points(x, "x", **reading)
        if points.dimension != self.dim:
            shape = points.shape[:1] if points.flat else points.shape
            raise ValueError(f"x has shape {shape}, but this polynomial takes points of shape (n, {self.dim}).")
        dtype, options = np.float64 if self.is_real else np.complex128, reading.get("storage_options")
        return points, open_output(
            out, (len(points),), "fourier.values", [points], overwrite=overwrite, dtype=dtype, storage_options=options
        )

    @resumable
    def __call__(
        self,
        x: PointsLike,
        *,
        method: Literal["auto", "direct", "nufft"] = "auto",
        out: Destination | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> Any:
        """The values at points (n, dim), in memory or streamed into the Zarr array `out`.

        "direct" sums every term; "nufft", for up to three dimensions, costs the same for any number of terms; "auto"
        takes the faster.
        """
        if method not in ("auto", "direct", "nufft"):
            raise ValueError(f'method must be "auto", "direct" or "nufft"; got {method!r}. See also taylor().')
        points, output = self._open(x, out, overwrite, reading)
        seconds = math.inf if method == "direct" else nufft_seconds(self.frequencies, len(points))
        if method == "nufft" and seconds == math.inf:
            raise ValueError(
                'method="nufft" needs at most 3 dimensions, and a box around the frequencies that fits in '
                'distkern.memory. Use method="direct".'
            )
        if method == "nufft" or (method == "auto" and not points.on_gpu and seconds < self._tree.seconds):
            step = partial(_on_host, partial(nufft_sum, *self._terms), self.is_real)
        else:
            step, seconds = partial(_direct, self._tree, self._terms, self.is_real), self._tree.seconds
        check_before([points], seconds * len(points), output)
        map_rows(step, [points], Work("evaluate", seconds, 48 + 24 * self.dim, 2 * self.frequencies.nbytes), output)
        return output.complete()

    @resumable
    def taylor(
        self,
        x: PointsLike,
        order: int = 6,
        lattice: Lattice | None = None,
        *,
        out: Destination | None = None,
        overwrite: bool = False,
        **reading: Unpack[Reading],
    ) -> TaylorValues:
        """`.values` from the derivatives below `order` at the nearest node of a lattice, and their error's `.bound`.

        The default lattice has about 65,000 nodes. The bound is small in few dimensions only.
        """
        points, output = self._open(x, out, overwrite, reading)
        expansion = Expansion.of(*self._terms, check_count("order", order, most=100), lattice)
        seconds = _SEARCH_SECONDS + _TERM_SECONDS * len(expansion.monomials)
        work = Work("Taylor expansion", seconds, 64 + 8 * order + 32 * self.dim, expansion.derivatives.nbytes)
        bound = expansion.bound(fold(partial(_on_host, expansion.distance, False), [points], work, max))
        map_rows(partial(_on_host, expansion, self.is_real), [points], work, output)
        return TaylorValues(output.complete(bound=bound), bound)


def _wrapped(points: Array) -> Array:
    """Moves points by whole periods to within 1/2 of the origin, which is exact."""
    xp = module_of(points)
    wrapped: Array = (points - xp.rint(points)).astype(np.float64, copy=False)
    return wrapped


def _on_host(function: Callable[[Array], Any], real: bool, block: Block) -> Any:
    values = function(_wrapped(to_host(block.arrays[0])))
    return values.real if real else values


def _direct(tree: Tree, terms: tuple[Array, Array], real: bool, block: Block) -> Any:
    xp = current_device().xp
    if xp is np:
        return _on_host(tree, real, block)
    values = dense_sum(xp, *terms, _wrapped(xp.asarray(block.arrays[0])))
    return values.real if real else values
