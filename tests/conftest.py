import dask.config
import hypothesis
import numpy as np
import pytest
import zarr

from distkern.devices.cuda.opening import find_cupy
from distkern.engine.local_cluster import local_cluster
from tests.oracle import KERNELS

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--emulate-cuda", action="store_true", help="run the CUDA tests on the emulator, not on a card")


@pytest.fixture(scope="session", autouse=True)
def _private_checkpoints(tmp_path_factory):
    """Keeps checkpoints out of the user's cache, in this process and in those that tests start."""
    folder = str(tmp_path_factory.mktemp("checkpoints"))
    with pytest.MonkeyPatch.context() as patch, dask.config.set({"distkern.checkpoints": folder}):
        patch.setenv("DASK_DISTKERN__CHECKPOINTS", folder)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=KERNELS)
def kernel(request):
    return KERNELS[request.param]


def _use_device(name):
    if name == "emulated":
        from tests.devices.emulator import emulated_gpu

        return emulated_gpu()
    if name == "cuda" and isinstance(reason := find_cupy(), str):
        pytest.skip(f"no GPU: {reason}")
    return dask.config.set({"distkern.device": name})


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each device. Parametrise it indirectly with "emulated" for the CUDA emulator."""
    name = "emulated" if request.param == "cuda" and request.config.getoption("--emulate-cuda") else request.param
    if name == "emulated" and "cluster" in request.fixturenames:
        pytest.skip("worker processes have no emulated GPU")
    with _use_device(name):
        yield "cpu" if name == "cpu" else "cuda"


@pytest.fixture
def store(tmp_path):
    """Writes an array as another program would, and returns its path."""

    def write(values, name="points", chunks="auto", **options):
        path = str(tmp_path / f"{name}.zarr")
        zarr.create_array(path, data=np.asarray(values), chunks=chunks, **options)
        return path

    return write


@pytest.fixture
def small_budget():
    """Makes small inputs take many blocks and tasks."""
    with dask.config.set({"distkern.memory": "1MB"}):
        yield


@pytest.fixture(autouse=True)
def _on_threads():
    """A client that is open makes itself the default, but only tests that ask for one should get it, for every pass."""
    with dask.config.set({"scheduler": "threads", "distkern.short-pass": 0}):
        yield


@pytest.fixture(scope="session")
def _shared_client():
    with local_cluster(2, "1GB") as client:
        yield client


@pytest.fixture
def cluster(_shared_client):
    """Runs the test on two worker processes, which all tests share. One that kills workers starts its own."""
    # By name, since a restarted worker inherits the configuration, and a client cannot be pickled.
    with _shared_client.as_current(), dask.config.set(scheduler="distributed"):
        yield _shared_client
