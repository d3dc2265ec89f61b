"""Saves a result as a versioned Zarr group, never as a pickle. See docs/formats.md."""

import math
from dataclasses import fields
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import zarr

from distkern.arrays import on_gpu, to_host
from distkern.data.calls import resumable
from distkern.data.claims import claim
from distkern.data.remote import StoreError, options_for, writing
from distkern.data.staging import CHUNK_BYTES
from distkern.data.stores import array_options, describe, description, locate, location_of, open_node, recorded
from distkern.kernels import KERNELS, Kernel
from distkern.kernels.base import Squared

_KINDS: dict[str, type["Saveable"]] = {}
# The packages that define kinds, by the part of a kind's name before the dot. A file can name no other code.
_PACKAGES = ("sums", "density", "discrepancy", "coresets", "quadrature", "spectral", "fourier")


class Saveable:
    """A dataclass that can be stored, declared as `class Coreset(Saveable, kind="coresets.coreset")`.

    Its fields may be arrays, kernels, numbers, text, None, other saveables, and tuples or dicts of these. Fields with
    `metadata={"saved": False}` are left out, and need a default. Field names are part of the stored format.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str) -> None:
        cls.kind = kind
        _KINDS[kind] = cls

    def saved_fields(self) -> dict[str, Any]:
        """The arguments that rebuild this object."""
        declared = fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in declared if field.metadata.get("saved", True)}

    @classmethod
    def from_saved(cls, fields: dict[str, Any]) -> Any:
        """What `load` returns for these fields."""
        return cls(**fields)

    @resumable
    def save(self, path: Any, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None) -> None:
        """Writes this result to a Zarr group, which `distkern.load` reads."""
        arrays: dict[str, Any] = {}
        content = {name: _encode(value, name, arrays) for name, value in self.saved_fields().items()}
        stored = [location_of(array) for array in arrays.values() if isinstance(array, zarr.Array)]
        options = options_for(path, storage_options)
        # What an interrupted save left is of no use, and nobody's result.
        there = open_node(path, options)
        left = recorded(there)
        if isinstance(there, zarr.Array) and left.get("kind", "points") == "points":
            raise FileExistsError(
                f"{location_of(path)} already exists and holds points, which a result never replaces."
            )
        unfinished = left.get("kind") == self.kind and not left["complete"]
        claim(path, overwrite or unfinished, stored, options)

        def write() -> None:
            attributes = describe(self.kind, complete=False)
            group = zarr.create_group(locate(path), overwrite=True, attributes=attributes, storage_options=options)
            for name, array in arrays.items():
                _write_array(group, name, array)
            group.update_attributes(describe(self.kind, complete=True, fields=content))

        writing(location_of(path), write)


def _write_array(group: zarr.Group, name: str, array: Any) -> None:
    rows = max(1, min(array.shape[0], CHUNK_BYTES // max(1, math.prod(array.shape[1:]) * array.dtype.itemsize)))
    chunks = (rows, *(max(1, size) for size in array.shape[1:]))
    target = group.create_array(name, shape=array.shape, chunks=chunks, **array_options(array.dtype))
    if isinstance(array, zarr.Array):
        _check_whole(array)
    for start in range(0, array.shape[0], rows):
        target[start : start + rows] = array[start : start + rows]


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """The JSON for a value. Its arrays are named there, and put in `arrays`."""
    if isinstance(value, np.ndarray | zarr.Array) or on_gpu(value):
        arrays[name] = value if isinstance(value, zarr.Array) else to_host(value)
        return {"array": name}
    if isinstance(value, Saveable):
        return {"saved": value.kind, "fields": _encode(value.saved_fields(), name, arrays)}
    if isinstance(value, Kernel):
        return {"kernel": encode_kernel(value)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, f"{name}.{i}", arrays) for i, (key, item) in enumerate(value.items())}}
    if isinstance(value, tuple | list):
        return [_encode(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"Cannot save {name}, which is a {type(value).__name__}.")


def encode_kernel(kernel: Kernel) -> dict[str, Any]:
    """A kernel as JSON. A user's own function is code, which is never stored."""
    if isinstance(kernel, Squared):
        return {"name": "squared", "base": encode_kernel(kernel.base)}
    for name, family in KERNELS.items():
        if type(kernel) is family:
            return {"name": name, **{field.name: getattr(kernel, field.name) for field in fields(kernel)}}
    return {"name": "custom"}


def _decode_kernel(encoded: dict[str, Any], custom: Kernel | None) -> Kernel:
    parameters = dict(encoded)
    name = parameters.pop("name")
    if name == "squared":
        return Squared(_decode_kernel(parameters["base"], custom))
    if name != "custom":
        return KERNELS[name](**parameters)
    if custom is None:
        raise ValueError(
            "This result was made with a custom kernel, whose code is not stored. Pass it: load(path, kernel=...)."
        )
    return custom


def _check_whole(array: Any) -> None:
    if array.nchunks_initialized != array.nchunks:
        raise StoreError(
            f"{location_of(array)} has {array.nchunks_initialized} of its {array.nchunks} chunks. Restore it."
        )


def _saved_class(kind: str) -> type[Saveable]:
    package = kind.partition(".")[0]
    if package in _PACKAGES:
        import_module(f"distkern.{package}")
    if kind not in _KINDS:
        raise ValueError(f"This distkern cannot load a result of kind {kind!r}. Upgrade distkern.")
    return _KINDS[kind]


def load(path: Any, *, kernel: Kernel | None = None, storage_options: dict[str, Any] | None = None) -> Any:
    """Reads a result written by its `save` method.

    Parameters
    ----------
    path
        A path or URL.
    kernel
        The kernel, if the result was made with a custom one, since code is never stored.
    storage_options
        For fsspec, with a URL.
    """
    group = open_node(path, storage_options)
    if group is None:
        raise FileNotFoundError(f"There is no saved result at {location_of(path)}. Check the path.")
    found = description(group)
    if "fields" not in found:
        raise ValueError(f"{location_of(path)} was not written by a result's save(). Open plain arrays with zarr.open.")

    def decode(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(decode, value))
            case {"array": name}:
                try:
                    _check_whole(group[name])
                    return group[name][...]
                except (KeyError, ValueError) as error:
                    raise StoreError(f"The array {name!r} of {location_of(group)} is damaged: {error}") from error
            case {"saved": kind, "fields": content}:
                return _saved_class(kind).from_saved(decode(content))
            case {"kernel": encoded}:
                return _decode_kernel(encoded, kernel)
            case {"dict": items}:
                return {key: decode(item) for key, item in items.items()}
            case {"float": text}:
                return float(text)
        return value

    return decode({"saved": found["kind"], "fields": {"dict": found["fields"]}})
