"""Launches GiMMiK's kernels on a device's stream."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Element
from autoptx.gpu.buffers import Operands
from autoptx.gpu.device import Allocation, Device, Function
from autoptx.gpu.driver import check, cuda
from autoptx.gpu.libraries import LibraryError
from benchmarks.peers.gimmik_build import ENTRY, Recipe

GIMMIK = "GiMMiK"

_TENSOR_MAP_BYTES = 128


class Gimmik(Function):
    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._launch, cubin = recipe.load()
        if "error" in self._launch:
            raise LibraryError(self._launch["error"])
        super().__init__(device, cubin, ENTRY, 0)
        self._element = recipe.inputs.problem.dtype.b
        self._maps: dict[tuple[str, int], Allocation] = {}
        attribute = cuda.CUfunction_attribute
        local, shared = (
            check(cuda.cuFuncGetAttribute(each, self.handle))
            for each in (
                attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
                attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
        )
        # As in PyFR, a kernel that spills gets all of L1.
        if local and not shared:
            carveout = attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
            check(cuda.cuFuncSetAttribute(self.handle, carveout, 0))

    def __call__(self, operands: Operands) -> None:
        """A batch takes a launch for each of its products."""
        for item in range(operands.batch):
            addresses = {
                name: buffer.address + item * buffer.stride * self._element.size
                for name, buffer in (("b", *operands.b), ("c", *operands.c))
            }
            named = operands.named | addresses
            args = [self._argument(name, named) for name in self._launch["args"]]
            self.launch(self._launch["grid"], self._launch["block"], args)

    def _argument(self, name: str, named: dict[str, int | float]) -> int:
        if (spec := self._launch["maps"].get(name)) is None:
            return int(named[name])
        address = int(named[spec["operand"]])
        if (name, address) not in self._maps:
            encoded = encode_tensor_map(address, self._element, spec)
            self._maps[name, address] = self._device.upload(encoded)
        return self._maps[name, address].address


def encode_tensor_map(address: int, element: Element, spec: dict[str, Any]) -> NDArray[np.uint8]:
    """Calls the driver itself, as the bindings' CUtensorMap lacks the alignment that it needs."""
    room = np.zeros(2 * _TENSOR_MAP_BYTES, np.uint8)
    tensor_map = room[-room.ctypes.data % _TENSOR_MAP_BYTES :][:_TENSOR_MAP_BYTES]
    kind = getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_FLOAT{8 * element.size}")
    rank = len(spec["box"])
    status = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
        *(ctypes.c_void_p(tensor_map.ctypes.data), int(kind), rank, ctypes.c_void_p(address)),
        (ctypes.c_uint64 * rank)(*spec["global_dim"]),
        (ctypes.c_uint64 * (rank - 1))(*spec["global_stride"]),
        (ctypes.c_uint32 * rank)(*spec["box"]),
        (ctypes.c_uint32 * rank)(*[1] * rank),
        *(0, 0, 0, 0),  # no interleave, swizzle or L2 promotion, and zeros out of bounds
    )
    if status:
        raise LibraryError(f"cuTensorMapEncodeTiled failed with status {status}")
    return tensor_map
