"""Regression and classification by a sparse series of products of one-dimensional functions, for scikit-learn."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from distkern.arrays import Array, to_host
from distkern.checks import check_choice, check_count
from distkern.data import Destination, Points, PointsLike, as_weights, open_output
from distkern.data.columns import positions
from distkern.engine import Work, check_before, map_rows, resumable
from distkern.engine.threads import single_threaded_blas
from distkern.estimators import Estimator
from distkern.fourier.fitting import Settings, fit_series
from distkern.fourier.frequencies import LARGEST_INTEGER
from distkern.fourier.index_sets import index_set
from distkern.fourier.link import likeliest
from distkern.fourier.models import SavedEstimator, Series
from distkern.fourier.passes import VALUE_SECONDS, Rows
from distkern.fourier.selection import PENALTIES
from distkern.fourier.tables import Schema, is_lazy
from distkern.randomness import RandomState, as_seed

BASES = ("auto", "cosine", "legendre", "periodic")
# The caller's process holds a few square matrices of the terms, and each task a table of every column's functions.
_MOST_TERMS, _MOST_COLUMNS, _MOST_FUNCTIONS = 8192, 4096, 2**15
# By default each column has this degree, or less in a table so wide that all would have more functions than this.
_DEGREE, _LEAST_DEGREE, _FUNCTIONS = 64, 4, 2048


# The part of both docstrings that is the same.
_PARAMETERS = """Parameters
    ----------
    terms
        The most terms. How many are used is chosen on the fifth of the rows that is held out.
    basis
        "cosine", "legendre", or "auto" for the better of those. "periodic" is the Fourier basis, with period 1 for a
        column that lies in [0, 1]; any other is scaled to one period.
    max_degree, domain, max_order
        A term's degrees lie in the "grid", "cross" or "l1" ball of this size, by default 64 (less beyond 32 columns),
        and it involves at most `max_order` columns.
    alpha, penalty
        λ and w in mean (y - p)² + λ Σ w_k c_k². None chooses λ on the held-out rows. w is Π (1 + k_t)² for "mixed",
        4π² Π max(1, k_t) for "product", and 4π² Σ k_t² for "gradient".
    scaling
        How a column is mapped to [0, 1]: by its "quantile" curve, or linearly over its "range".
    categorical
        Names or positions of numeric columns that are codes. Text and pandas categories need no mention.
    periods
        The period of each column that has one, such as {"hour": 24}.
    incremental, sweeps
        Whether to begin with one pass over the columns in order, and the most sweeps that select all terms anew.
    random_state
        Decides which rows are held out and sampled.
    missing_chunks, storage_options
        For stores; see `distkern.data.Reading`.

    Attributes
    ----------
    feature_importances_
        For each column, the variance of the terms that involve it, scaled to sum to 1. Zero for a rejected column.
    interactions_
        Each set of columns that act together, as a tuple of names or positions, with its share of the variance.
    terms_, coefficients_
        For each term and column, 0 or the number of the column's function; and the terms' coefficients.
    basis_, alpha_
        The basis and the λ that were used.
    held_out_error_
        The root mean square error, or the share of wrong classes. It is a little low, since these rows chose the model.
    """


class _SparseFourier(Estimator):
    """What the regressor and the classifier share."""

    def __init__(
        self,
        terms: int = 2000,
        *,
        basis: str = "auto",
        max_degree: int | None = None,
        domain: str = "grid",
        max_order: int | None = None,
        alpha: float | None = None,
        penalty: str = "mixed",
        scaling: str = "quantile",
        categorical: Sequence[str | int] | None = None,
        periods: Mapping[Any, float] | None = None,
        incremental: bool = False,
        sweeps: int = 40,
        random_state: RandomState = 0,
        missing_chunks: Any = "raise",
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.terms, self.basis, self.max_degree = terms, basis, max_degree
        self.domain, self.max_order = domain, max_order
        self.alpha, self.penalty, self.scaling = alpha, penalty, scaling
        self.categorical, self.periods, self.incremental, self.sweeps = categorical, periods, incremental, sweeps
        self.random_state, self.missing_chunks, self.storage_options = random_state, missing_chunks, storage_options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _settings(self, schema: Schema) -> Settings:
        for name, choices in (("basis", BASES), ("penalty", PENALTIES), ("scaling", ("quantile", "range"))):
            check_choice(name, getattr(self, name), choices)
        if self.alpha is not None and not 0 <= self.alpha < np.inf:
            raise ValueError(f"alpha must be None or a number from 0 up; got {self.alpha!r}.")
        if not (self.sweeps or self.incremental):
            raise ValueError("With sweeps=0 no term would be sought. Raise it, or pass incremental=True.")
        dim, periods = len(schema.levels), self.periods or {}
        if dim > _MOST_COLUMNS:
            raise ValueError(f"X has {dim} columns, but the limit is {_MOST_COLUMNS}. Select or project them first.")
        find = partial(positions, names=schema.names, width=dim, where="X")
        categorical = {axis for axis, levels in enumerate(schema.levels) if levels is not None}
        categorical.update(find(() if self.categorical is None else self.categorical))
        by_axis = dict(zip(find(list(periods)), map(float, periods.values()), strict=True))
        for axis, period in by_axis.items():
            if axis in categorical or not 0 < period < np.inf:
                raise ValueError(
                    f"The period of column {schema.labels[axis]!r} must be positive, and it must be numeric."
                )
        degree = max(_LEAST_DEGREE, min(_DEGREE, _FUNCTIONS // dim)) if self.max_degree is None else self.max_degree
        return Settings(
            families=("cosine", "legendre") if self.basis == "auto" else (self.basis,),
            terms=check_count("terms", self.terms, most=_MOST_TERMS),
            domain=index_set(self.domain, dim, check_count("max_degree", degree, most=_MOST_FUNCTIONS // dim)),
            max_order=dim if self.max_order is None else check_count("max_order", self.max_order, most=LARGEST_INTEGER),
            penalty=self.penalty,
            alpha=self.alpha,
            scaling=self.scaling,
            periods=by_axis,
            categorical=frozenset(categorical),
            incremental=bool(self.incremental),
            sweeps=check_count("sweeps", self.sweeps, 0, most=LARGEST_INTEGER),
        )

    def _fit(self, X: PointsLike, y: PointsLike, classes: Array | None = None) -> Self:
        """`classes` are the labels that the numbers in y stand for, unless those are the labels."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        schema, points = Schema.of(X, self._reading)
        settings, classify = self._settings(schema), isinstance(self, ClassifierMixin)
        targets = as_weights(y, points, "y", single=classify, **self._reading)
        assert targets is not None
        with single_threaded_blas():
            model, found = fit_series(Rows(points, targets, as_seed(self.random_state)), settings, classify)
        self._protect(points, targets)
        labels = None if not classify else found.astype(np.int64) if classes is None else classes
        return self._adopt(schema, model, targets.flat, labels)

    def _adopt(self, schema: Schema, model: Series, flat: bool, classes: Array | None) -> Self:
        self.schema_, self.series_, self._flat = schema, model, flat
        self._adopt_columns(len(schema.levels), schema.names)
        if classes is not None:
            self.classes_ = classes
        self.basis_, self.alpha_, self.terms_ = model.family, model.alpha, model.terms
        self.coefficients_ = (
            model.coefficients[:, 0] if flat and model.coefficients.shape[1] == 1 else model.coefficients
        )
        self.held_out_error_ = model.error
        involved = model.shares @ model.groups
        self.feature_importances_ = involved / (involved.sum() or 1)
        self.interactions_ = {
            tuple(schema.labels[axis] for axis in np.flatnonzero(group)): float(share)
            for group, share in zip(model.groups, model.shares, strict=True)
        }
        return self

    def _apply(
        self,
        X: PointsLike,
        finish: Callable[[Array], Array],
        shape: tuple[int, ...],
        out: Destination | None,
        overwrite: bool,
        dtype: Any = np.float64,
        **details: Any,
    ) -> Any:
        """`finish` of the series' values, for each row."""
        self._check_apart(out)
        points: Points = self.schema_.points(X, type(self).__name__, self._reading)
        model, options = self.series_, self.storage_options
        output = open_output(
            out,
            (len(points), *shape),
            "fourier.values",
            [points],
            overwrite=overwrite,
            dtype=dtype,
            storage_options=options,
        )
        seconds = VALUE_SECONDS * (model.coefficients.size + 40 * points.dimension)
        check_before([points], seconds * len(points), output)
        work = Work("predict", seconds, 80 * model.coefficients.shape[1], model.terms.nbytes)
        map_rows(partial(model.predict, finish), [points], work, output)
        return output.complete(**details)

    def save(self, path: Any, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None) -> None:
        """Writes the fitted estimator to a Zarr group, which `distkern.load` reads."""
        check_is_fitted(self)
        self._check_apart(path)
        parameters = self._saved_parameters()
        if self.categorical is not None and not isinstance(self.categorical, str):
            parameters["categorical"] = list(self.categorical)
        parameters["periods"] = None if self.periods is None else list(self.periods.items())
        classes = (self.classes_.dtype.str, self.classes_.tolist()) if hasattr(self, "classes_") else None
        saved = SavedEstimator(parameters, vars(self.schema_), self.series_, self._flat, classes)
        saved.save(path, overwrite=overwrite, storage_options=storage_options)


class SparseFourierRegressor(RegressorMixin, _SparseFourier):  # type: ignore[misc]
    __doc__ = f"""Least-squares regression on a few products of one-dimensional functions, which it selects itself.

    X may be an array, a store, or a data frame or file with text columns and blanks. y is (n,) or (n, k).

    {_PARAMETERS}
    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((500, 4))
    >>> model = SparseFourierRegressor().fit(X, 3 * X[:, 0] + np.sin(3 * X[:, 2]))
    >>> list(model.interactions_)[:2]
    [(0,), (2,)]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @resumable
    def fit(self, X: PointsLike, y: PointsLike) -> Self:
        if y is not None and not is_lazy(y):
            y = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
        return self._fit(X, y)

    @resumable
    def predict(self, X: PointsLike, *, out: Destination | None = None, overwrite: bool = False) -> Any:
        """A value for each row, in memory or streamed into the Zarr array `out`."""
        check_is_fitted(self)
        return self._apply(X, np.asarray, self.coefficients_.shape[1:], out, overwrite)


class SparseFourierClassifier(ClassifierMixin, _SparseFourier):  # type: ignore[misc]
    __doc__ = f"""Classification by regression on each class's indicator, with probabilities fitted to held-out rows.

    X is as for `SparseFourierRegressor`. y holds two or more labels; in a store they are whole numbers.

    {_PARAMETERS}"""

    @resumable
    def fit(self, X: PointsLike, y: PointsLike) -> Self:
        if y is None or is_lazy(y):
            return self._fit(X, y)
        labels = column_or_1d(y, warn=True)
        blanks = (
            np.asarray(y.isna()).ravel()
            if hasattr(y, "isna")
            else (labels != labels) | np.equal(labels, np.array(None))
        )
        if blanks.any():
            raise ValueError(f"y has a blank or NaN at row {blanks.argmax()}. Drop or fill such rows.")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        return self._fit(X, codes, classes)

    @resumable
    def predict(self, X: PointsLike, *, out: Destination | None = None, overwrite: bool = False) -> Any:
        """The likeliest class of each row.

        A Zarr array `out` gets the labels if they are numbers, and otherwise their positions in `classes_`.
        """
        check_is_fitted(self)
        numeric = self.classes_.dtype.kind in "biuf"
        labels = self.classes_ if numeric else np.arange(len(self.classes_))
        details = {} if numeric else {"classes": [str(label) for label in self.classes_]}
        values = self._apply(X, partial(likeliest, labels), (), out, overwrite, labels.dtype, **details)
        return values if numeric or out is not None else self.classes_[to_host(values)]

    @resumable
    def predict_proba(self, X: PointsLike, *, out: Destination | None = None, overwrite: bool = False) -> Any:
        """The probability of each of `classes_`, for each row."""
        check_is_fitted(self)
        return self._apply(X, np.exp, self.classes_.shape, out, overwrite)

    @resumable
    def decision_function(self, X: PointsLike, *, out: Destination | None = None, overwrite: bool = False) -> Any:
        """The log-probabilities; for two classes, the log-odds of the second."""
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return self._apply(X, np.diff, (), out, overwrite)
        return self._apply(X, np.asarray, self.classes_.shape, out, overwrite)
