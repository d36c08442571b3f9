import gc
import os

import pytest

from autoptx.errors import NoGpuError

# JAX would take three quarters of the GPU's memory in each process that runs tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_collection_finish():
    # The interpreter makes closures for each instruction, which would start many full collections.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    on_hardware = [item for item in items if item.get_closest_marker("gpu")]
    if not on_hardware:
        return
    from autoptx.gpu import list_gpus

    try:
        list_gpus()
    except NoGpuError as error:
        for item in on_hardware:
            item.add_marker(pytest.mark.skip(reason=str(error)))


@pytest.fixture(scope="session")
def device():
    """The first GPU, for tests marked `gpu`."""
    from autoptx.gpu.device import Device

    return Device()


@pytest.fixture(scope="session")
def ptxas():
    from autoptx.assembler.ptxas import find_ptxas

    return find_ptxas() or pytest.skip("no ptxas was found")
