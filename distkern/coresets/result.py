"""What `thin` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distkern.arrays import Array, to_host
from distkern.coresets.accuracy import Accuracy, measure
from distkern.coresets.evaluators import Evaluator
from distkern.coresets.source import Sample, Source
from distkern.data import Saveable, Scaling
from distkern.engine import resumable, take
from distkern.kernels import Kernel

# So many of the coreset's rows are read again, to notice an input that was changed in place.
_COMPARED_ROWS = 16


@dataclass(frozen=True, eq=False)
class Origin:
    """What a coreset was made from, and so what its MMD is measured against."""

    source: Source
    kernel: Evaluator
    seed: int


@dataclass(eq=False, repr=False)
class Coreset(Saveable, kind="coresets.coreset"):
    """A few rows that stand for all the others.

    Attributes
    ----------
    indices
        (size,) distinct row numbers of the input, in increasing order.
    points
        (size, d), those rows.
    weights
        (size,), not negative and adding up to 1. They are equal unless `weighted=True`.
    method
        "auto", "kt" or "compress++".
    kernel
        The kernel with its scale resolved, or None if it was a function.
    input_rows
        How many rows the input has.
    background
        A few random rows of the input, for `plot`.
    columns, scaling
        The input's column names, and how `ingest` standardised it, if it has those.
    accuracy
        The MMD and what goes with it, or None before it is first asked for.
    """

    indices: Array
    points: Array
    weights: Array
    method: str
    kernel: Kernel | None
    input_rows: int
    background: Array
    columns: tuple[str, ...] | None = None
    scaling: Scaling = None
    accuracy: Accuracy | None = None
    origin: Origin | None = field(default=None, metadata={"saved": False})

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        text = f"Coreset({len(self)} of {self.input_rows} rows, method={self.method!r}"
        if self.accuracy is not None:
            text += f", mmd{'≈' if self.mmd_estimated else '='}{self.mmd:.3g}, random_mmd={self.random_mmd:.3g}"
        return text + ")"

    def __getstate__(self) -> dict[str, Any]:
        # A copy that travels to a worker must not take the whole input along.
        return {**self.__dict__, "origin": None}

    def measure(self, exact: bool | None = None) -> Accuracy:
        """Computes the MMD now: exactly, in time n², or as an estimate, in time n. None chooses by the cost."""
        if self.origin is None:
            raise ValueError(
                "This coreset no longer has its input, so its MMD cannot be computed. "
                "Use distkern.mmd on the input and the coreset's points and weights."
            )
        self.accuracy = _measure(self.origin, Sample(*map(to_host, (self.indices, self.points, self.weights))), exact)
        return self.accuracy

    @property
    def mmd(self) -> float:
        """The maximum mean discrepancy from the input, computed on first access."""
        return (self.accuracy or self.measure()).mmd

    @property
    def random_mmd(self) -> float:
        """The root mean square MMD of random subsets of this size."""
        return (self.accuracy or self.measure()).random_mmd

    @property
    def mmd_estimated(self) -> bool:
        """Whether `mmd` and `random_mmd` are estimates, as they are for large inputs."""
        return (self.accuracy or self.measure()).estimated

    @property
    def mmd_error(self) -> float:
        """The standard error of `mmd`; 0 if that is exact."""
        return (self.accuracy or self.measure()).error

    def save(
        self, path: Any, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None, mmd: bool = True
    ) -> None:
        """Writes a Zarr group, which `distkern.load` reads. The input is not stored, so the MMD is computed first.

        `mmd=False` skips that.
        """
        if mmd and self.accuracy is None and self.origin is not None:
            self.measure()
        super().save(path, overwrite=overwrite, storage_options=storage_options)

    def plot(self, columns: tuple[int | str, int | str] = (0, 1), ax: Any = None) -> Any:
        """Draws the coreset over random rows of the input, with areas that show the weights, and returns the axes.

        `columns` are numbers or names. Points of one column are drawn as distribution functions.
        """
        from distkern.coresets.plotting import plot

        return plot(self, columns, ax)


@resumable
def _measure(origin: Origin, coreset: Sample, exact: bool | None) -> Accuracy:
    compared = slice(None, None, -(-len(coreset) // _COMPARED_ROWS))
    if not np.array_equal(take(origin.source.points, coreset.indices[compared]), coreset.points[compared]):
        raise ValueError(
            "The input has changed since it was thinned, so the MMD cannot be computed. Read .mmd before changing "
            "the input, or save without it: save(path, mmd=False)."
        )
    return measure(origin.source, origin.kernel, coreset, origin.seed, exact)
