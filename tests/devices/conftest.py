import pytest

from distkern.devices import current_device
from tests.devices.emulator import emulated_gpu


@pytest.fixture
def loops(device):
    """The `Device` that the test runs on."""
    return current_device()


@pytest.fixture
def emulated():
    with emulated_gpu() as device:
        yield device
