"""Turns a table with text columns and blanks into points: text becomes the number of its level, and a blank NaN."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import check_array

from distkern.arrays import Array, on_gpu
from distkern.data import MemoryPoints, Points, Reading, Scaling, as_points, as_targets, labelled, read_table
from distkern.data.columns import positions
from distkern.data.files.finding import names_files
from distkern.estimators import check_width
from distkern.fourier.bases import MOST_LEVELS, RAREST_LEVEL

# The packages whose arrays `as_points` reads, where scikit-learn's checks would load them whole.
_LAZY = ("zarr", "dask", "xarray", "distkern", "pathlib")


def is_lazy(data: Any) -> bool:
    """Whether this is a store, a file or the like, and not an array in main memory."""
    return isinstance(data, str) or names_files(data) or on_gpu(data) or type(data).__module__.split(".")[0] in _LAZY


def _cells(series: Any) -> Any:
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Text and numbers in one column.
        return pa.chunked_array([pa.array(list(map(str, series)), pa.string(), mask=series.isna().to_numpy())])


def _columns(X: Any, text: Sequence[str], reading: Reading) -> tuple[list[Any], tuple[str, ...] | None] | None:
    """The columns of a data frame, an Arrow table or files, and their names; None for anything else."""
    if names_files(X):
        X = read_table(X, text=text, storage_options=reading.get("storage_options"))
    if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
        columns, names = [_cells(series) for _, series in X.items()], list(X.columns)
    elif hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns"):
        table = pa.table(X)
        columns, names = table.columns, table.column_names
    else:
        return None
    if not columns or not len(columns[0]):
        raise ValueError(f"X has no {'rows' if columns else 'columns'}.")
    named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return columns, tuple(names) if named else None


def _is_text(cells: Any) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_dictionary(cells.type)


def _numbers(cells: Any, name: Any) -> Array:
    """Dates and times become seconds, whatever unit they are held in."""
    try:
        if pa.types.is_temporal(cells.type):
            values = cells.to_numpy()
            origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
            return np.asarray((values - origin) / np.timedelta64(1, "s"))
        return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy())
    except (pa.ArrowException, TypeError) as error:
        raise ValueError(f"Column {name!r} of X must hold numbers. {error}") from None


def _levels(cells: Any) -> tuple[str, ...]:
    """The common levels, commonest first. Rarer ones could get no term, and are not kept."""
    counted = pc.value_counts(cells.cast(pa.string()).drop_null()).flatten()
    order = pc.sort_indices(pa.table(counted, ["level", "n"]), [("n", "descending"), ("level", "ascending")])
    levels, counts = (column.take(order[:MOST_LEVELS]).to_pylist() for column in counted)
    return tuple(level for level, count in zip(levels, counts, strict=True) if count >= RAREST_LEVEL)


def _codes(cells: Any, levels: tuple[str, ...]) -> Array:
    """An unknown level gets a code of its own for each row, so that it never counts as a common one."""
    found = pc.index_in(cells.cast(pa.string()), pa.array(levels, pa.string())).fill_null(-1).to_numpy()
    codes = np.where(found < 0, -1.0 - np.arange(len(found)), found)
    return np.where(cells.is_null(nan_is_null=True).to_numpy(), np.nan, codes)


def _array(X: Any) -> Any:
    if is_lazy(X):
        return X
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    # Infinities are left to `as_points`, which names their row.
    return check_array(X, ensure_all_finite=False, input_name="X")


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a model was fitted to."""

    names: tuple[str, ...] | None
    levels: tuple[tuple[str, ...] | None, ...]  # for each column of text
    scaling: Scaling = None

    @classmethod
    def of(cls, X: Any, reading: Reading) -> tuple["Schema", Points]:
        """The schema of a table, and its points."""
        table = _columns(X, (), reading)
        if table is None:
            points = as_points(_array(X), "X", allow_nan=True, **reading)
            return cls(points.columns, (None,) * points.dimension, points.scaling), points
        levels = tuple(_levels(cells) if _is_text(cells) else None for cells in table[0])
        schema = cls(table[1], levels, () if names_files(X) else None)
        return schema, schema._encoded(table[0])

    @property
    def labels(self) -> tuple[Any, ...]:
        """The names of the columns, or else their numbers."""
        return self.names or tuple(range(len(self.levels)))

    @property
    def text(self) -> list[str]:
        return [str(label) for label, levels in zip(self.labels, self.levels, strict=True) if levels is not None]

    def _encoded(self, columns: list[Any]) -> Points:
        values = np.empty((len(columns[0]), len(columns)))
        for axis, (cells, levels, label) in enumerate(zip(columns, self.levels, self.labels, strict=True)):
            values[:, axis] = _numbers(cells, label) if levels is None else _codes(cells, levels)
        points = MemoryPoints(
            name="X", shape=values.shape, dtype=values.dtype, columns=self.names, allow_nan=True, values=values
        )
        points.checked(values, 0)
        return points

    def points(self, X: Any, owner: str, reading: Reading) -> Points:
        """Another table with these columns, which are matched by name if both have names."""
        table, width = _columns(X, self.text, reading), len(self.levels)
        if table is not None:
            columns, names = table
            # A file without a header has its columns' numbers for names.
            if names and self.names and names != tuple(map(str, range(width))):
                columns = [columns[axis] for axis in positions(self.names, names, 0, "X")]
            given = len(columns)
        elif self.text:
            raise ValueError(
                f"{owner} was fitted to the text columns {self.text}, so X must be a data frame or a file."
            )
        else:
            points = as_points(_array(X), "X", allow_nan=True, **reading)
            given = width if points.columns and self.names else points.dimension
        check_width(given, width, owner)
        if table is not None:
            points = replace(self._encoded(columns), scaling=() if names_files(X) else None)
        fitted = labelled(np.zeros((1, width)), "the training table", self.names, self.scaling)
        return as_targets(points, fitted, "X", allow_nan=True)
