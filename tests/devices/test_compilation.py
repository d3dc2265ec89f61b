"""Every CUDA source compiles with NVIDIA's compiler, which needs no card."""

import ctypes
import re
from importlib import metadata, resources

import numpy as np
import pytest

from distkern.devices.cuda import differences, splines, tensor
from distkern.devices.cuda.programs import OPTIONS, Program, profile_source
from distkern.kernels.formula import OPERATIONS, record
from tests.oracle import KERNELS

SINGLE, DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
GAUSSIAN, LAPLACE, MATERN = (KERNELS[name].formula("profile") for name in ("gaussian", "laplace", "matern-1.5"))
LOOPS = [("SUMS", 1), ("SUMS", 4), ("MUTUAL_SUMS", 1), ("LOG_SUMS", 1), ("SLOPE_SUMS", 1), ("MATRIX", 1)]
ANY_CARD = [differences.program(loop, GAUSSIAN, dtype, k) for loop, k in LOOPS for dtype in (SINGLE, DOUBLE)]
ANY_CARD += [splines.program(loop, *kind) for loop in ("SPREAD", "GATHER") for kind in ((SINGLE, 2), (DOUBLE, 4))]
TENSOR = [
    tensor.program(GAUSSIAN, 2, 1, redoes=False),
    tensor.program(MATERN, 1, 4, redoes=False),
    tensor.program(LAPLACE, 8, 1, redoes=True),
    tensor.program(LAPLACE, 192, 4, redoes=True),
]


@pytest.fixture(scope="module")
def nvrtc():
    """A function that compiles a source to machine code, with CuPy's options, and returns the assembler's report."""
    try:
        folder = metadata.distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib")
    except metadata.PackageNotFoundError:
        pytest.skip("NVRTC is not installed")
    library = ctypes.CDLL(str(folder / "libnvrtc.so.12"))

    def compile_source(source, architecture):
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        assert not library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"run.cu", 0, None, None)
        options = [*OPTIONS, "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"]
        failed = library.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
        )
        library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        library.nvrtcGetProgramLog(program, log)
        library.nvrtcDestroyProgram(ctypes.byref(program))
        assert not failed, log.value.decode()
        return log.value.decode()

    return compile_source


def label(value):
    return "-".join([str(value.dtype), *(f"{n}{v}" for n, v in value.macros)]) if isinstance(value, Program) else value


@pytest.mark.parametrize(
    ("program", "architecture"),
    [(program, "sm_90") for program in ANY_CARD + TENSOR]
    + [(program, "sm_75") for program in ANY_CARD[::2]]
    + [(TENSOR[0], "sm_80")],
    ids=label,
)
def test_each_loop_compiles_and_stays_in_registers(nvrtc, program, architecture):
    report = nvrtc(program.source, architecture)
    assert "Compiling entry function 'run'" in report
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report)) == {"0"}, report


def test_no_source_file_is_left_out():
    files = {file.name for file in resources.files("distkern.devices.cuda").iterdir() if file.name.endswith(".cu")}
    assert {program.file for program in ANY_CARD + TENSOR} == files


@pytest.mark.parametrize("dtype", [SINGLE, DOUBLE], ids=str)
def test_every_formula_compiles(nvrtc, dtype):
    kernels = [form for kernel in KERNELS.values() for form in (kernel.resolved(3), kernel.resolved(3).squared())]
    formulas = [kernel.formula(form) for kernel in kernels for form in ("profile", "log_profile", "slope")]
    formulas.append(record(lambda q: np.where(q <= 1, abs(q), q)))
    programs = {formula.steps for formula in formulas if formula}
    assert {step[0] for steps in programs for step in steps} >= OPERATIONS
    source = splines.program("NO_LOOP", dtype, 2).source
    source += "".join(f"namespace n{i} {{ {profile_source(steps)} }}\n" for i, steps in enumerate(programs))
    calls = "".join(f"x[{i}] = n{i}::profile(x[{i}], c);" for i in range(len(programs)))
    nvrtc(source + f"KERNEL run(T* x, const T* c) {{ {calls} }}", "compute_90")
