"""The stored form of a fitted `KernelDensity`. A store is saved as a reference, and any other input as its rows."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from zarr.storage import FsspecStore, LocalStore

from distkern.arrays import Array, to_host
from distkern.data import MemoryPoints, Points, Saveable, as_points
from distkern.data.stored import StoredPoints, open_stored
from distkern.density.fitted import Held
from distkern.density.index import DensityIndex
from distkern.density.sample import Sample
from distkern.kernels import Kernel
from distkern.sums.api import METHODS


def _encode_table(table: Points, fingerprint: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"columns": table.columns, "scaling": table.scaling}
    if isinstance(table, MemoryPoints):
        return {**fields, "values": table.values}
    assert isinstance(table, StoredPoints)
    fields |= {"order": table.order, "missing_chunks": "fill" if table.fill_missing else "raise"}
    if table.keep_alive is None and isinstance(table.array.store, LocalStore | FsspecStore):
        return {**fields, "location": table.location, "fingerprint": fingerprint}
    return {**fields, "values": table.array}


def _decode_table(fields: dict[str, Any], name: str, allow_nan: bool) -> Points:
    table: Points
    if "location" in fields:
        table = replace(open_stored(fields["location"], name, fields["missing_chunks"], None), allow_nan=allow_nan)
    else:
        table = as_points(fields["values"], name, allow_nan=allow_nan)
    table = table.reordered(list(fields["order"])) if fields.get("order") else table
    return replace(table, columns=fields["columns"], scaling=fields["scaling"])


@dataclass(frozen=True, eq=False)
class SavedDensity(Saveable, kind="density.estimator"):
    parameters: dict[str, Any]
    kernel: Kernel
    bandwidth: float | Array
    tried: tuple[Array, ...]
    points: dict[str, Any]
    weights: dict[str, Any] | None
    index: DensityIndex | None

    @classmethod
    def of(cls, parameters: dict[str, Any], held: Held, **fields: Any) -> "SavedDensity":
        """Credentials are left out."""
        method, candidates = parameters["method"], parameters["candidates"]
        parameters = parameters | {
            "bandwidth": to_host(parameters["bandwidth"]).tolist(),
            "candidates": None if candidates is None else [to_host(candidate).tolist() for candidate in candidates],
            "method": method if isinstance(method, str) else (method.name, asdict(method)),
            "storage_options": None,
        }
        tables = zip((held.points, held.weights), held.fingerprints, strict=True)
        points, weights = (
            None if table is None else _encode_table(table, fingerprint) for table, fingerprint in tables
        )
        return cls(parameters, points=points or {}, weights=weights, **fields)

    @classmethod
    def from_saved(cls, fields: dict[str, Any]) -> Any:
        from distkern.density.estimator import KernelDensity

        saved = cls(**fields)
        method, parameters = saved.parameters["method"], saved.parameters
        if not isinstance(method, str):
            parameters = parameters | {"method": type(METHODS[method[0]])(**method[1])}
        points = _decode_table(saved.points, "X", parameters["nan_policy"] == "omit")
        weights = _decode_table(saved.weights, "sample_weight", False) if saved.weights else None
        Held(
            points, weights, tuple((table or {}).get("fingerprint") for table in (saved.points, saved.weights))
        ).check()
        held = Held.of(points, weights)
        state = saved.kernel, saved.bandwidth, parameters["random_state"], saved.tried, saved.index
        return KernelDensity(**parameters)._adopt(held, Sample.scan(held.points, held.weights), *state)
