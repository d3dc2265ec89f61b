"""Which device runs, and what the GPU must show before it is trusted."""

import sys
import threading
from functools import cache
from unittest import mock

import dask.config
import pytest

import distkern as dk
from distkern import devices
from distkern.devices import CPU, current_device, requested_device
from distkern.devices.cuda import differences, programs, splines
from tests import oracle
from tests.devices.emulator import installed_cupy


@pytest.fixture
def unopened(monkeypatch):
    """As in a process that has not looked for a GPU yet."""
    monkeypatch.setattr(devices, "_gpu", cache(devices._gpu.__wrapped__))


@pytest.fixture
def cupy(unopened):
    with installed_cupy() as cupy:
        yield cupy


@pytest.fixture
def launched(monkeypatch):
    """The source files of the loops that have run."""
    files, launch = set(), programs.Program.launch
    monkeypatch.setattr(programs.Program, "launch", lambda self, *a: (files.add(self.file), launch(self, *a)))
    return files


def test_a_card_is_used_unasked_after_a_check_of_every_source(cupy, launched):
    assert current_device().name == "cuda"
    assert launched == {"differences.cu", "tensor.cu", "splines.cu"}
    with requested_device("cpu"):
        assert current_device() is CPU


def test_an_older_card_never_gets_the_tensor_instruction(cupy, launched, monkeypatch):
    monkeypatch.setattr(cupy.card, "compute_capability", "75")
    assert current_device().name == "cuda"
    assert launched == {"differences.cu", "splines.cu"}


def test_a_gpu_that_differs_from_the_cpu_is_refused(cupy, monkeypatch):
    constants_of = programs.constants_of
    monkeypatch.setattr(differences, "constants_of", lambda *arguments: constants_of(*arguments) * 1.001)
    with pytest.raises(RuntimeError, match="float32 sum differs from the CPU's"):
        dk.kernel_sum([0, 1], kernel=dk.Gaussian(1))


def test_a_gpu_that_cannot_compile_is_reported(cupy, monkeypatch):
    def fail(*_):
        raise OSError("libnvrtc.so.12: cannot open shared object file")

    monkeypatch.setattr(programs, "_compiled", fail)
    with pytest.raises(RuntimeError, match=r'(?s)libnvrtc.*"cpu"'):
        current_device()


@pytest.mark.parametrize("reason", ["cannot be imported", "finds no card"])
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_an_error(cupy, reason, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cupy.cuda.runtime, "getDeviceCount", mock.Mock(side_effect=RuntimeError("cudaErrorNoDevice")))
        patch.setitem(sys.modules, "cupy", None if "import" in reason else cupy)
        assert current_device() is CPU
        with dask.config.set({"distkern.device": "cuda"}), pytest.raises(RuntimeError, match=reason):
            dk.kernel_sum([0, 1], kernel=dk.Gaussian(1))


def test_an_unknown_device_is_refused():
    with dask.config.set({"distkern.device": "gpu"}), pytest.raises(ValueError, match='"cuda"'):
        current_device()


def test_the_reader_works_while_the_caller_does(emulated):
    read = [threading.Event() for _ in range(4)]
    ahead = emulated.read_ahead(event.set() for event in read)
    next(ahead)
    assert read[1].wait(30)
    ahead.close()
    assert not read[2].is_set()


def test_work_in_batches(emulated, monkeypatch, rng):
    monkeypatch.setattr(splines, "_MOST_POSITIONS", 1000)
    monkeypatch.setattr(differences, "_TILE_TARGETS", 256)
    monkeypatch.setattr(differences, "_WARP_SUMS", 1)
    x, weights, kernel = rng.normal(size=(300, 2)), rng.normal(size=(300, 13)), dk.Gaussian(1.0)
    for method, tolerance in [("exact", 1e-10), (dk.Sliced(32), 1e-4)]:
        values = dk.kernel_sum(x, weights=weights, kernel=kernel, method=method).values
        assert oracle.relative_error(values, oracle.sums(kernel, x, weights=weights)) < tolerance
    at_all, at_few = emulated.mutual_sums(kernel, x, x[:20], weights[:, :1], weights[:20, 1:2])
    assert oracle.relative_error(at_all.get(), oracle.sums(kernel, x[:20], x, weights[:20, 1:2])) < 1e-10
    assert oracle.relative_error(at_few.get(), oracle.sums(kernel, x, x[:20], weights[:, :1])) < 1e-10
