"""A hash of any object by its content, the same in every process, which ties a checkpoint to its data and options.

Pickles would not do: they depend on which equal objects are identical, and name a user's function without its code.
"""

import dataclasses
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import xxhash
import zarr

from distkern.arrays import on_gpu
from distkern.data.digests import digest_of_array, digest_of_store
from distkern.data.points import MemoryPoints, Points
from distkern.data.stored import StoredPoints
from distkern.data.stores import location_of
from distkern.kernels import KERNELS, Kernel

# Code from these packages is known by its name.
_LIBRARIES = {"distkern", "numpy", "scipy", "numba", "sklearn", *sys.stdlib_module_names} - {"__main__"}
_PLAIN = (type(None), int, float, complex, str, range, slice, np.generic, np.dtype, PurePath)
_SAMPLED_ROWS = 64
# A user's kernel may read state that no hash can reach, so its values at these squared distances count too.
_PROBES = np.geomspace(1e-24, 1e24, 4096)


def _in_library(value: Any) -> bool:
    return str(getattr(value, "__module__", None) or "builtins").partition(".")[0] in _LIBRARIES


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


class _Hasher:
    def __init__(self, fingerprint: Callable[[Points], str] | None) -> None:
        self._fingerprint = fingerprint
        self._seen: dict[int, tuple[Any, str]] = {}  # The object is kept, so that its id stays its own.

    def key(self, value: Any) -> str:
        if isinstance(value, _PLAIN):
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "cycle"
            text = "\0".join([type(value).__qualname__, *map(self.key, self.parts(value))])
            self._seen[id(value)] = value, xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))
        return self._seen[id(value)][1]

    def parts(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return value
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.key, value))
        if isinstance(value, bytes | bytearray):
            return [xxhash.xxh3_128_hexdigest(value)]
        if isinstance(value, np.ndarray | MemoryPoints | StoredPoints | zarr.Array) or on_gpu(value):
            return self._data(value)
        if isinstance(value, types.ModuleType | types.CodeType | type) or hasattr(value, "__code__"):
            return self._code(value)
        if isinstance(value, property | staticmethod | classmethod):
            return [value.fget if isinstance(value, property) else value.__func__]
        if hasattr(value, "key_parts"):
            return value.key_parts()
        if hasattr(value, "__dask_graph__") and hasattr(value, "shape"):
            return [value.shape, value.name]
        if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen:  # type: ignore[union-attr]
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            if self._fingerprint and isinstance(value, Kernel) and type(value) not in KERNELS.values():
                with np.errstate(all="ignore"):
                    fields.append(value.profile(_PROBES))
            return [type(value), *fields]
        reduced = value.__reduce__() if isinstance(value, np.ufunc) else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced, getattr(value, "__wrapped__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _data(self, value: Any) -> list[Any]:
        if isinstance(value, Points):
            if self._fingerprint:
                return [value.shape, value.dtype, value.flat, value.allow_nan, self._fingerprint(value)]
            return [value.shape, value.values if isinstance(value, MemoryPoints) else None]
        if isinstance(value, zarr.Array):
            return [value.shape, digest_of_store(value) if self._fingerprint else location_of(value)]
        rows = value if self._fingerprint or not value.ndim else value[:: max(1, len(value) // _SAMPLED_ROWS)]
        return [value.shape, rows.tolist() if rows.dtype.hasobject else digest_of_array(rows)]

    def _code(self, value: Any) -> list[Any]:
        if isinstance(value, types.ModuleType):
            return [value.__name__]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, type):
            members = [] if _in_library(value) else vars(value).items()
            own = [(name, member) for name, member in members if not name.startswith(("__", "_abc"))]
            return [value.__module__, value.__qualname__, own, value.__bases__]
        value = getattr(value, "py_func", value)
        parts = [value.__module__, value.__qualname__]
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
            if not _in_library(value):
                parts.append([value.__globals__.get(name) for name in _global_names(value.__code__)])
        return parts


def content_key(value: Any, fingerprint: Callable[[Points], str] | None) -> str | None:
    """32 hexadecimal digits for a tuple, or None if something in it cannot be hashed.

    Without `fingerprint`, arrays are only sampled: such a key is quick, and serves to name things, never to trust them.
    """
    try:
        return _Hasher(fingerprint).key(value)
    except (TypeError, ValueError, AttributeError, RecursionError, NotImplementedError):
        return None
