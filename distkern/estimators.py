"""What the scikit-learn estimators share. Importing this imports scikit-learn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from distkern.data import Destination, HidesCredentials, Points, PointsLike, Reading
from distkern.data.stores import check_apart


class Estimator(HidesCredentials, BaseEstimator):  # type: ignore[misc]
    """An estimator with the parameters `random_state`, `missing_chunks` and `storage_options`."""

    @property
    def _reading(self) -> Reading:
        return {"missing_chunks": self.missing_chunks, "storage_options": self.storage_options}

    def _adopt_columns(self, count: int, names: Sequence[str] | None) -> None:
        self.n_features_in_ = count
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)

    def _protect(self, *tables: Points | None) -> None:
        """Notes the stores of a fit, which no later output may replace."""
        self._fitted_stores = [place for table in tables if table for place in (table.location, *table.origins)]

    def _check_apart(self, place: Destination | None) -> None:
        if place is not None:
            check_apart(place, getattr(self, "_fitted_stores", ()))

    def _saved_parameters(self) -> dict[str, Any]:
        """Without the storage options, which may hold secrets, and without a generator."""
        seed = self.random_state if isinstance(self.random_state, int | np.integer) else None
        return {**self.get_params(deep=False), "storage_options": None, "random_state": seed}


# These refuse in scikit-learn's own words, which its checks of an estimator expect.


def refuse_complex_or_empty(X: PointsLike) -> None:
    if isinstance(X, np.ndarray) and (X.dtype.kind == "c" or not X.size):
        check_array(X)


def refuse_flat(points: Points) -> None:
    if points.flat:
        raise ValueError(
            f"X has shape ({len(points)},), but must be (rows, columns). Reshape your data: reshape(-1, 1) makes it "
            "one column, and reshape(1, -1) one row."
        )


def check_width(given: int, fitted: int, owner: str) -> None:
    if given != fitted:
        raise ValueError(f"X has {given} features, but {owner} is expecting {fitted} features as input.")
