"""`KernelSpectrum`: the leading eigenpairs of T = K·diag(ω), as a scikit-learn transformer."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from distkern.arrays import Array
from distkern.checks import ConvergenceWarning, check_choice, check_count
from distkern.data import (
    Destination,
    Points,
    PointsLike,
    Saveable,
    Scaling,
    as_points,
    as_targets,
    as_weights,
    labelled,
    open_output,
)
from distkern.engine import resumable
from distkern.engine.threads import single_threaded_blas
from distkern.estimators import Estimator, check_width, refuse_complex_or_empty, refuse_flat
from distkern.kernels import Gaussian, Kernel
from distkern.quadrature.objective import NEARLY_DIAGONAL, Measure, warn_of_narrow
from distkern.randomness import RandomState, as_seed
from distkern.spectral.fitting import Settings, Spectrum, fit_spectrum
from distkern.spectral.landmarks import NAMES
from distkern.spectral.operator import Arithmetic, Operator
from distkern.sums.scales import resolve_kernel

# The error in Tφ that `geometric_eigenvalues` allows itself, relative to the least eigenvalue, for float32
# points and for others. It is a bound: the error is usually a hundred times smaller.
_SINGLE_ERROR, _DOUBLE_ERROR = 1e-3, 1e-8


class KernelSpectrum(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """The largest eigenvalues λ and eigenfunctions φ of (Tf)(y) = Σ_n ω_n K(y, x_n) f(x_n), where Σω = 1.

    Parameters
    ----------
    n_components
        How many pairs. Those past the operator's rank are zero.
    kernel
        A positive definite kernel. By default `Gaussian("median")`.
    landmarks
        "auto", "cholesky", "energy", "uniform", "quadrature" or "coreset"; a result of `sparsify` or `thin`; or points.
    extraction
        "ritz" for Rayleigh-Ritz, or "quadrature" to extend the eigenvectors of the landmarks' own operator.
    rtol
        The residual |Tφ - λφ| / λ in L²(ω) to which pairs are refined. None takes them as the landmarks give them.
    n_landmarks
        How many landmarks to choose. By default a few for each pair, and with "auto" more while that pays.
    center
        Whether to centre the kernel, as kernel PCA does. Its scores are `transform(X) * sqrt(eigenvalues_)`.
    max_iter
        The most passes over all pairs.
    random_state
        Seeds the landmarks and the probes.
    missing_chunks, storage_options
        For stores, as in `kernel_sum`.

    Attributes
    ----------
    eigenvalues_, residuals_
        λ and |Tφ - λφ| / λ. Each φ has unit norm in L²(ω), and its value of largest size on X is positive.
    eigenvalue_bounds_
        (n_components, 2): intervals that hold the true eigenvalues, in order.
    gram_, orthogonality_
        The inner products of the φ in L²(ω), and the largest size off the diagonal.
    rescaled_eigenvalues_
        With extraction="quadrature": the landmarks' own eigenvalues, times the conic factor.
    landmarks_, kernel_
        The landmarks used, and the kernel with its scale in data units.
    n_passes_, n_probes_
        The passes over all pairs, and the rows on which the residuals were measured.

    Examples
    --------
    >>> import distkern as dk
    >>> spectrum = dk.KernelSpectrum(2, kernel=dk.Gaussian(1)).fit([[0], [1]])
    >>> spectrum.eigenvalues_.round(4)
    array([0.8033, 0.1967])
    >>> spectrum.transform([[0], [0.25]]).round(3)
    array([[1.   , 1.   ],
           [1.073, 0.545]])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Kernel | None = None,
        landmarks: Any = "auto",
        extraction: Literal["ritz", "quadrature"] = "ritz",
        rtol: float | None = 1e-2,
        n_landmarks: int | None = None,
        center: bool = False,
        max_iter: int = 50,
        random_state: RandomState = 0,
        missing_chunks: Literal["raise", "fill"] = "raise",
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.landmarks = landmarks
        self.extraction = extraction
        self.rtol = rtol
        self.n_landmarks = n_landmarks
        self.center = center
        self.max_iter = max_iter
        self.random_state = random_state
        self.missing_chunks = missing_chunks
        self.storage_options = storage_options

    def _settings(self) -> Settings:
        count, named = check_count("n_components", self.n_components), isinstance(self.landmarks, str)
        if named and self.landmarks not in NAMES:
            raise ValueError(
                f"landmarks must be one of {', '.join(NAMES)}, a result of sparsify or thin, or points; "
                f"got {self.landmarks!r}."
            )
        check_choice("extraction", self.extraction, ("ritz", "quadrature"))
        if self.rtol is not None and not 0 < self.rtol < 1:
            raise ValueError(f"rtol must be above 0 and below 1, or None; got {self.rtol!r}.")
        if self.n_landmarks is not None and (not named or check_count("n_landmarks", self.n_landmarks) < count):
            raise ValueError("n_landmarks goes with a name for landmarks, and must be at least n_components.")
        passes, seed = check_count("max_iter", self.max_iter), as_seed(self.random_state)
        return Settings(count, self.landmarks, self.n_landmarks, self.extraction, self.rtol, passes, seed)

    def _open(self, X: PointsLike) -> Points:
        refuse_complex_or_empty(X)
        points = as_points(X, "X", **self._reading)
        if points is not X:
            refuse_flat(points)
        return points

    def _targets(self, X: PointsLike) -> Points:
        check_is_fitted(self)
        points, names = self._open(X), getattr(self, "feature_names_in_", None)
        if not (points.columns and names is not None):
            check_width(points.dimension, self.n_features_in_, "KernelSpectrum")
        fitted = labelled(self.landmarks_[:1], "the fitted data", self._fitted.columns, self._fitted.scaling)
        return as_targets(points, fitted, "X")

    def _operator(self, points: Points, kernel: Kernel, sample_weight: PointsLike | None, centred: bool) -> Operator:
        weights = as_weights(sample_weight, points, "sample_weight", single=True, **self._reading)
        return Operator(Measure.open(points, resolve_kernel(kernel, points, weights), weights), centred)

    @resumable
    def fit(self, X: PointsLike, y: None = None, sample_weight: PointsLike | None = None) -> Self:
        """Finds the pairs. `sample_weight` is ω, which is scaled to add up to 1. `y` is ignored."""
        settings, points = self._settings(), self._open(X)
        kernel = Gaussian("median") if self.kernel is None else self.kernel
        if len(points) == 1 and getattr(kernel, "needs_sample", False):
            raise ValueError('scale="median" needs two different rows, but X has 1 sample. Give the scale.')
        operator = self._operator(points, kernel, sample_weight, bool(self.center))
        with single_threaded_blas():
            spectrum = fit_spectrum(operator, settings)
        self._adopt(_Fitted(spectrum, operator.centred, points.columns, points.scaling, {}))
        self._protect(*operator.inputs)
        self._warn(operator)
        return self

    def _warn(self, operator: Operator) -> None:
        # With a diagonal matrix and equal weights, every eigenvalue is Σω² K(x, x).
        alone = operator.measure.squared_weight / operator.measure.weight**2
        ratios = self.eigenvalues_[self.eigenvalues_ > 0] / (alone * operator.peak)
        if alone < 0.9 and len(ratios) and (np.abs(ratios - 1) <= NEARLY_DIAGONAL - 1).all():
            warn_of_narrow(operator.kernel, depth=5)
        if self.rtol is not None and (missed := np.flatnonzero(self.residuals_ > self.rtol)).size:
            cure = "Raise max_iter" if self.n_passes_ == self.max_iter else "They are near rounding: ask for fewer"
            message = f"{len(missed)} pairs, from number {missed[0]}, have residuals up to {self.residuals_.max():.2g}."
            warnings.warn(f"{message} {cure}, or raise rtol.", ConvergenceWarning, stacklevel=4)

    def _adopt(self, fitted: "_Fitted") -> Self:
        spectrum, self._fitted = fitted.spectrum, fitted
        self.eigenvalues_, self.residuals_ = spectrum.eigenvalues, spectrum.residuals
        self.eigenvalue_bounds_, self.rescaled_eigenvalues_ = spectrum.bounds, spectrum.rescaled_eigenvalues
        self.gram_, self.orthogonality_ = spectrum.gram, float(np.abs(np.triu(spectrum.gram, 1)).max())
        self.functions_ = spectrum.functions
        self.landmarks_, self.kernel_ = spectrum.functions.landmarks, spectrum.functions.kernel
        self.n_passes_, self.n_iter_, self.n_probes_ = spectrum.passes, max(1, spectrum.passes), spectrum.probed_rows
        self._n_features_out = len(self.eigenvalues_)
        self._adopt_columns(self.landmarks_.shape[1], fitted.columns)
        return self

    @resumable
    def transform(self, X: PointsLike, out: Destination | None = None, *, overwrite: bool = False) -> Any:
        """φ at each row, (rows, n_components) in float64. With `out`, they are streamed into that Zarr array."""
        self._check_apart(out)
        targets, options = self._targets(X), self.storage_options
        shape = (len(targets), len(self.eigenvalues_))
        output = open_output(out, shape, "eigenfunctions", [targets], overwrite=overwrite, storage_options=options)
        return self.functions_.write(targets, output)

    def fit_transform(self, X: PointsLike, y: None = None, sample_weight: PointsLike | None = None) -> Any:
        """`fit`, then `transform` of the same rows."""
        points = self._open(X)
        return self.fit(points, sample_weight=sample_weight).transform(points)

    @resumable
    def geometric_eigenvalues(self, X: PointsLike, sample_weight: PointsLike | None = None) -> Array:
        """Four estimates of each eigenvalue, (n_components, 4), from one pass over all pairs of X.

        For φ of unit norm they are 1 / |φ|² in the kernel's own space, the geometric mean of the first and the third,
        <φ, Tφ> and |Tφ|. They rise in that order, and are equal only for an eigenfunction. Give the weights of the fit.
        """
        points, live = self._targets(X), self.eigenvalues_ > 0
        operator, result = (
            self._operator(points, self.kernel_, sample_weight, self._fitted.centred),
            np.zeros((len(live), 4)),
        )
        if live.any():
            eigenvalues, functions = self.eigenvalues_[live], self.functions_.mixed(np.eye(len(live))[:, live])
            largest = operator.peak if operator.centred else eigenvalues.max()
            share = _SINGLE_ERROR if points.dtype == np.float32 else _DOUBLE_ERROR
            arithmetic = Arithmetic.within(share * eigenvalues.min(), largest, len(points))
            values = functions.values(points, arithmetic)
            square, cross, residual = operator.moments(values, operator.apply(values, arithmetic)[0], eigenvalues)
            first, shift = square / self._fitted.spectrum.squared_norms[live], cross / square
            third = np.maximum(eigenvalues + shift, 0)
            fourth = np.sqrt(third**2 + np.maximum(residual / square - shift**2, 0))
            result[live] = np.column_stack([first, np.sqrt(first * third), third, fourth])
        return result

    def save(self, path: Any, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None) -> None:
        """Writes the fitted estimator to a Zarr group, which `distkern.load` reads."""
        check_is_fitted(self)
        self._check_apart(path)
        parameters = self._saved_parameters()
        if not isinstance(self.landmarks, str | Saveable):
            parameters["landmarks"] = self.landmarks_
        replace(self._fitted, parameters=parameters).save(path, overwrite=overwrite, storage_options=storage_options)


@dataclass(frozen=True, eq=False)
class _Fitted(Saveable, kind="spectral.estimator"):
    spectrum: Spectrum
    centred: bool
    columns: tuple[str, ...] | None
    scaling: Scaling
    parameters: dict[str, Any]

    @classmethod
    def from_saved(cls, fields: dict[str, Any]) -> KernelSpectrum:
        return KernelSpectrum(**fields["parameters"])._adopt(cls(**fields))
