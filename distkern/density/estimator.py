"""`KernelDensity`: f(y) = Σ_n w_n K((y - x_n) / h) / (Σ_n w_n ∫ K), scored as log f."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from distkern.arrays import Array
from distkern.checks import check_choice, check_count, check_rtol
from distkern.data import Destination, Output, Points, PointsLike, as_weights, open_output
from distkern.data.saved import encode_kernel
from distkern.data.staging import CHUNK_BYTES
from distkern.density.bandwidth import RULES, as_bandwidth, base_kernel, log_integral, reference_rule, search, stretched
from distkern.density.fitted import Held, open_table
from distkern.density.index import DensityIndex, build_index
from distkern.density.noise import kernel_noise
from distkern.density.sample import Sample
from distkern.density.saving import SavedDensity
from distkern.density.scoring import Density, check_method
from distkern.engine import resumable, take
from distkern.estimators import Estimator
from distkern.kernels import Kernel
from distkern.randomness import RandomState, as_seed
from distkern.sums.problem import Method


class Lowest(NamedTuple):
    """Row numbers and their scores, from the lowest score up."""

    indices: Array
    scores: Array


class KernelDensity(DensityMixin, Estimator):  # type: ignore[misc]
    """A kernel density estimate whose every score is within `rtol` of the true log-density, far tails included.

    Parameters
    ----------
    bandwidth
        A length in data units, one per column, "scott", "silverman", or "loo" for the candidate of highest
        leave-one-out likelihood.
    kernel
        A name, or a kernel object, whose scale the bandwidth multiplies.
    method
        "auto" and "exact" keep the promise on every score. "sliced", "fourier", "landmarks", "features" or an object
        such as `Sliced(320)` hold the densities' relative L2 error to `rtol`; "index" holds about 99% of the scores.
    rtol
        The error allowed to a score, which is the relative error of the density.
    normalize
        False scores the log of the mean kernel value, for kernels without a finite integral.
    nan_policy
        "omit" leaves rows with a NaN out of the fit, and scores them NaN.
    candidates
        The bandwidths that "loo" tries. By default 25 multiples of Scott's rule, from 1/32 to 8.
    loo_size
        How many rows "loo" scores, each against all the others. None means all.
    random_state
        Seeds "loo" and the approximate methods.
    missing_chunks, storage_options
        For stores, as in `kernel_sum`.

    Attributes
    ----------
    bandwidth_
        A number if one was given, and otherwise one per column.
    kernel_
        The kernel, with its scale in data units.
    candidates_, candidate_scores_
        After "loo": the bandwidths tried, (count, d), and the mean leave-one-out score of each.

    Examples
    --------
    >>> import distkern as dk
    >>> kde = dk.KernelDensity(bandwidth=1).fit([[0], [1]])
    >>> kde.score_samples([[0.5], [100]]).round(3).tolist()
    [-1.044, -4902.112]
    """

    def __init__(
        self,
        bandwidth: float | Sequence[float] | Array | str = "scott",
        kernel: str | Kernel = "gaussian",
        method: str | Method = "auto",
        rtol: float = 1e-3,
        *,
        normalize: bool = True,
        nan_policy: Literal["raise", "omit"] = "raise",
        candidates: Sequence[Any] | None = None,
        loo_size: int | None = 4096,
        random_state: RandomState = 0,
        missing_chunks: Literal["raise", "fill"] = "raise",
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.method = method
        self.rtol = rtol
        self.normalize = normalize
        self.nan_policy = nan_policy
        self.candidates = candidates
        self.loo_size = loo_size
        self.random_state = random_state
        self.missing_chunks = missing_chunks
        self.storage_options = storage_options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        return tags

    def _check_parameters(self) -> None:
        check_method(self.method)
        check_rtol(self.rtol)
        check_choice("nan_policy", self.nan_policy, ("raise", "omit"))
        if self.loo_size is not None:
            check_count("loo_size", self.loo_size, 1)
        if self.candidates is not None and not (isinstance(self.bandwidth, str) and self.bandwidth == "loo"):
            raise ValueError('candidates are searched by bandwidth="loo" only. Pass that, or leave them out.')

    @resumable
    def fit(self, X: PointsLike, y: None = None, sample_weight: PointsLike | None = None) -> Self:
        """Reads X once and sets the bandwidth. A store is kept by reference, and must not change afterwards.

        `sample_weight` is (n,), not negative, in any form that X may have. `y` is ignored.
        """
        self._check_parameters()
        points = open_table(X, None, self.nan_policy == "omit", self._reading)
        held = Held.of(points, as_weights(sample_weight, points, "sample_weight", single=True, **self._reading))
        sample, seed = Sample.scan(held.points, held.weights), as_seed(self.random_state)
        rule = self.bandwidth if isinstance(self.bandwidth, str) and self.bandwidth in RULES else None
        base = base_kernel(self.kernel, sample, by_rule=rule is not None)
        if self.normalize:
            log_integral(base, points.dimension)
        tried: list[Array] = []
        if rule == "loo":
            bandwidth, *tried = search(sample, base, self.candidates, self.loo_size, np.random.default_rng(seed))
        else:
            bandwidth = reference_rule(rule, sample) if rule else as_bandwidth(self.bandwidth, points.dimension)
        return self._adopt(held, sample, stretched(base, bandwidth), bandwidth, seed, tried)

    def _adopt(
        self,
        held: Held,
        sample: Sample,
        kernel: Kernel,
        bandwidth: float | Array,
        seed: int,
        tried: Sequence[Array],
        index: DensityIndex | None = None,
    ) -> Self:
        """Replaces the fitted state, once nothing more can fail."""
        dimension = sample.points.dimension
        if self.method == "index" and index is None:
            index = build_index(sample.points, sample.weights, kernel, seed=seed)
        normaliser = log_integral(kernel, dimension) if self.normalize else 0.0
        self._density = Density(sample, kernel, normaliser, self.method, self.rtol or 0.0, seed, index)
        self._fitted_with = self.get_params(deep=False) | {"random_state": seed}
        self._held, self.kernel_, self.bandwidth_ = held, kernel, bandwidth
        self._protect(held.points, held.weights)
        self._adopt_columns(dimension, held.points.columns)
        for name in ("candidates_", "candidate_scores_"):
            self.__dict__.pop(name, None)
        if tried:
            self.candidates_, self.candidate_scores_ = tried
        return self

    def _targets(self, X: PointsLike) -> Points:
        check_is_fitted(self)
        return open_table(X, self._held.points, self._held.points.allow_nan, self._reading)

    def _fitted_rows(self) -> Points:
        check_is_fitted(self)
        return self._held.points

    def _batches(self, targets: Points, leave_out: bool, output: Output | None = None) -> Iterator[tuple[int, Array]]:
        self._held.check()
        if (self.rtol or 0.0) != self._density.rtol:  # As in scikit-learn, a new tolerance needs no new fit.
            check_rtol(self.rtol)
            self._density = replace(self._density, rtol=self.rtol or 0.0)
        yield from self._density.batches(targets, leave_out, output)
        self._held.check(stores_only=True)  # Another program may have written meanwhile.

    def _write(self, targets: Points, leave_out: bool, out: Destination | None, overwrite: bool) -> Any:
        inputs = [targets, self._held.points, self._held.weights]
        output = open_output(
            out, (len(targets),), "density", inputs, overwrite=overwrite, storage_options=self.storage_options
        )
        batches = self._batches(targets, leave_out, output)
        for start, scores in batches:
            if out is None and len(scores) == len(targets) and not (targets.on_gpu or self._held.points.on_gpu):
                next(batches, None)
                return scores  # As they are: a copy would take as long as they did in one dimension.
            if not start:
                output.begin(CHUNK_BYTES // 8)
            output.write(start, scores)
        method = getattr(self._density.method, "name", self._density.method)
        details = {"method": method, "rtol": float(self._density.rtol), "leave_one_out": leave_out}
        return output.complete(kernel=encode_kernel(self.kernel_), **details)

    @resumable
    def score_samples(self, X: PointsLike, out: Destination | None = None, *, overwrite: bool = False) -> Any:
        """The log-density at each row, in float64. With `out`, they are streamed into that Zarr array."""
        return self._write(self._targets(X), False, out, overwrite)

    @resumable
    def loo_score_samples(self, out: Destination | None = None, *, overwrite: bool = False) -> Any:
        """The log-density at each fitted row, estimated from all the other rows. Its duplicates still count."""
        return self._write(self._fitted_rows(), True, out, overwrite)

    @resumable
    def score(self, X: PointsLike, y: None = None) -> float:
        """The total log-likelihood of the rows, less any that were omitted."""
        return float(sum(np.nansum(scores) for _, scores in self._batches(self._targets(X), False)))

    @resumable
    def lowest(self, k: int, X: PointsLike | None = None) -> Lowest:
        """The k lowest-scoring rows of X, or of the fitted rows by their leave-one-out scores, in bounded memory.

        Ties go to the lower row number. Omitted rows are never among them.
        """
        check_count("k", k, 1)
        found = Lowest(np.empty(0, np.int64), np.empty(0))
        for start, scores in self._batches(self._fitted_rows() if X is None else self._targets(X), X is None):
            rank = min(k, len(scores)) - 1
            rows = np.flatnonzero(scores <= np.fmin(np.partition(scores, rank)[rank], np.inf))
            indices, values = np.append(found.indices, start + rows), np.append(found.scores, scores[rows])
            order = np.argsort(values, kind="stable")[:k]
            found = Lowest(indices[order], values[order])
        return found

    def sample(self, n_samples: int = 1, random_state: RandomState = 0) -> Array:
        """(n_samples, d) draws from the density. Pass another seed, or None, for other draws."""
        check_count("n_samples", n_samples, 0)
        dimension = self._fitted_rows().dimension
        if np.isinf(self.kernel_.log_integral(dimension)):
            raise ValueError(f"{self.kernel_} has no finite integral in {dimension} dimensions, so it has no samples.")
        self._held.check()
        rng, rows = np.random.default_rng(as_seed(random_state)), self._density.sample
        return take(rows.points, rows.draw(n_samples, rng)) + kernel_noise(self.kernel_, n_samples, dimension, rng)

    def save(self, path: Any, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None) -> None:
        """Writes this estimator to a Zarr group, which `distkern.load` reads. A store is saved as a reference."""
        check_is_fitted(self)
        self._held.check()
        self._check_apart(path)
        tried = (self.candidates_, self.candidate_scores_) if hasattr(self, "candidates_") else ()
        fields = {"kernel": self.kernel_, "bandwidth": self.bandwidth_, "tried": tried, "index": self._density.index}
        saved = SavedDensity.of(self._fitted_with | {"rtol": self.rtol}, self._held, **fields)
        saved.save(path, overwrite=overwrite, storage_options=storage_options)
