"""A stand-in for `cupy.RawKernel` that builds the source with the host's C++ compiler, against cuda.h."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.devices.emulator.arrays import ndarray

COMPILER = shutil.which(os.environ.get("CXX", "c++")) if os.name == "posix" else None
_HERE = Path(__file__).parent
_BUILT = _HERE / "__pycache__"
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)


@cache
def _library(source, optimisation):
    """Built once for each text. CXXFLAGS can add sanitizers."""
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", optimisation]
    flags += shlex.split(os.environ.get("CXXFLAGS", ""))
    source = (_HERE / "cuda.h").read_text() + source
    path = _BUILT / f"{hashlib.sha256(repr((COMPILER, flags, source)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        _BUILT.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILT) as folder:
            built = Path(folder) / path.name
            subprocess.run([COMPILER, *flags, "-x", "c++", "-", "-o", built], input=source.encode(), check=True)
            built.replace(path)
    # PyDLL keeps the GIL, so launches from several threads take turns.
    return ctypes.PyDLL(str(path))


def _parameter(argument):
    """Its bytes as CuPy passes them, and its code as cuda.h's `describe` writes it."""
    if isinstance(argument, ndarray):
        memory = argument.memory
        assert memory.flags.c_contiguous, "a kernel sees an array's address, not its strides"
        kind = "i" if memory.dtype.kind == "u" else memory.dtype.kind
        return np.array(memory.ctypes.data, np.uintp), f"*{kind}{memory.itemsize}"
    assert isinstance(argument, np.generic | int | float), f"Unsupported type {type(argument)}"
    value = np.array(argument)
    return value, f"{value.dtype.kind}{value.itemsize}"


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, arguments):
        runtime = _library((_HERE / "runtime.cpp").read_text("utf-8"), "-O2")
        library = _library(f"{self.code}\nEXPORT({self.name})\n", "-O1")
        values, codes = zip(*map(_parameter, arguments), strict=True)
        declared = ctypes.create_string_buffer(1024)
        library.signature(declared)
        assert list(codes) == declared.value.decode().split(), "the arguments do not have the declared types"
        grid, (threads,) = (*grid, 1, 1)[:3], block
        assert all(0 < count <= most for count, most in zip(grid, _MOST_BLOCKS, strict=True)), grid
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        stuck = runtime.launch(library.thread, addresses, *grid, threads)
        assert not stuck, "some threads wait at a barrier or a warp instruction that the others never reach"
