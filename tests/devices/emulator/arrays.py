"""A stand-in for CuPy's array module that computes with NumPy, and refuses what CuPy refuses.

Its arrays never become NumPy arrays implicitly, do not mix with them, give 0-d arrays where NumPy gives scalars, are
no indices, and have only the attributes that CuPy's have.
"""

import operator
from types import ModuleType, SimpleNamespace

import numpy as np

# NumPy names that CuPy lacks.
_ABSENT = {"block", "errstate", "geomspace", "insert", "matvec", "spacing", "unstack", "vecdot", "vecmat", "polyder"}
# The functions that take host arrays, and the arguments of others that may be host arrays.
_UPLOADS = {"array", "asarray", "asanyarray"}
_ON_HOST = {"delete", "take", "split", "empty_like", "zeros_like", "ones_like", "full_like", "isscalar"}
# Functions whose results stay on the host.
_HOST_RESULTS = {"result_type", "promote_types", "shape", "ndim", "size", "can_cast", "issubdtype", "iscomplexobj"}
_METHODS = {"all", "any", "argmax", "argmin", "argpartition", "argsort", "astype", "clip", "conj", "copy", "cumprod"}
_METHODS |= {"cumsum", "diagonal", "dot", "fill", "flatten", "max", "mean", "min", "nonzero", "prod", "ravel", "repeat"}
_METHODS |= {
    "reshape",
    "round",
    "sort",
    "squeeze",
    "std",
    "sum",
    "swapaxes",
    "take",
    "trace",
    "transpose",
    "var",
    "view",
}
_FACTS = {"dtype", "shape", "ndim", "size", "itemsize", "nbytes", "strides", "item", "tolist", "tobytes"}


def _unwrapped(value, host_allowed=False):
    if isinstance(value, ndarray):
        return value.memory
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, tuple | list):
        return type(value)(_unwrapped(item, host_allowed) for item in value)
    return value


def _wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {value.dtype}")
        return ndarray(np.asarray(value))
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(map(_wrapped, value))
    return value


def _on_device(function, name=""):
    def call(*arguments, **options):
        if isinstance(function, np.ufunc) and (
            "where" in options or any(isinstance(a, list | tuple) for a in arguments)
        ):
            raise TypeError(f"CuPy's {name} takes arrays and scalars only, and no `where`")
        host_allowed = name in _UPLOADS or name in _ON_HOST
        with np.errstate(all="ignore"):
            options = {key: _unwrapped(value, host_allowed) for key, value in options.items()}
            result = function(*_unwrapped(arguments, host_allowed), **options)
        if name in _UPLOADS and not isinstance(arguments[0], ndarray):
            result = result.copy(order="K")
        elif name in ("empty", "empty_like") and result.dtype.kind == "f":
            result.fill(np.nan)
        return result if name in _HOST_RESULTS else _wrapped(result)

    return call


class ndarray:
    __slots__ = ("memory",)
    __hash__ = None
    __array_priority__ = 100

    def __init__(self, memory):
        self.memory = memory

    def __reduce__(self):
        return ndarray, (self.memory,)

    def get(self):
        return self.memory.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _on_device(ufunc if method == "__call__" else getattr(ufunc, method), ufunc.__name__)(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        if function.__name__ in _ABSENT or np.ndarray in types:
            return NotImplemented
        return _on_device(function, function.__name__)(*arguments, **options)

    def __getattr__(self, name):
        if name in _FACTS:
            return getattr(self.memory, name)
        if name in ("T", "real", "imag"):
            return ndarray(getattr(self.memory, name))
        if name == "flags":
            return SimpleNamespace(c_contiguous=self.memory.flags.c_contiguous)
        if name not in _METHODS:
            raise AttributeError(f"The stand-in for cupy.ndarray has no attribute {name!r}")
        return _on_device(lambda *arguments, **options: self._method(name, *arguments, **options), name)

    def _method(self, name, *arguments, **options):
        if options.keys() & {"initial", "where"}:
            raise TypeError(f"CuPy's {name}() takes neither `initial` nor `where`")
        return getattr(self.memory, name)(*arguments, **options)

    def __getitem__(self, index):
        return _wrapped(self.memory[_unwrapped(index, host_allowed=True)])

    def __setitem__(self, index, value):
        with np.errstate(all="ignore"):
            self.memory[_unwrapped(index, host_allowed=True)] = _unwrapped(value)

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return map(_wrapped, self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __int__(self):
        return int(self.memory)

    def __float__(self):
        return float(self.memory)

    def __format__(self, specification):
        return format(self.memory, specification)

    def __repr__(self):
        return f"emulated {self.memory!r}"


def _define_operators():
    def define(name, function):
        setattr(ndarray, f"__{name}__", _on_device(function))

    for name in ("neg", "pos", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
        define(name, getattr(operator, name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"r{name}", lambda a, b, function=function: function(b, a))
        define(f"i{name}", getattr(operator, f"i{name}"))


_define_operators()


class _Functions(ModuleType):
    """NumPy's module of the same name, for arrays on the device."""

    def __init__(self, original):
        super().__init__(original.__name__.replace("numpy", "cupy"))
        self._original = original

    def __getattr__(self, name):
        if name in _ABSENT or name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = getattr(self._original, name)
        if name in ("fft", "linalg"):
            return _Functions(value)
        return _on_device(value, name) if callable(value) and not isinstance(value, type) else value


class Module(_Functions):
    """`cupy`, with one card of compute capability 9.0."""

    ndarray = ndarray

    def __init__(self, RawKernel):
        super().__init__(np)
        self.RawKernel = RawKernel
        self.card = SimpleNamespace(compute_capability="90", synchronize=lambda: None)
        self.cuda = SimpleNamespace(Device=lambda: self.card, runtime=SimpleNamespace(getDeviceCount=lambda: 1))

    def asnumpy(self, array):
        return array.get() if isinstance(array, ndarray) else np.asarray(array)
