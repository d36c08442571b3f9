"""Launches GiMMiK's kernels and cuSPARSE on a device's stream."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import Element
from autoptx.errors import AutoptxError
from autoptx.gpu.buffers import DeviceMatrix, Operands
from autoptx.gpu.device import Allocation, Device, Function
from autoptx.gpu.driver import check, cuda
from autoptx.gpu.libraries import load_library
from autoptx.problem import Problem
from benchmarks.gimmik_build import ENTRY, Recipe

_TENSOR_MAP_BYTES = 128

# cudaDataType_t, cusparseOrder_t, cusparseSpMMAlg_t and cusparseIndexType_t
_DATA_TYPES = {"f32": 0, "f64": 1}
ORDERS = {"col": 1, "row": 2}
_ALGORITHMS = {"col": 4, "row": 6}  # the CSR algorithms that NVIDIA recommends for each layout
_INDEX_32 = 2


class PeerError(AutoptxError):
    """A peer that cannot compute this product."""


class Gimmik(Function):
    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._launch, cubin = recipe.load()
        if "error" in self._launch:
            raise PeerError(self._launch["error"])
        super().__init__(device, cubin, ENTRY, 0)
        self._element = recipe.product.problem.dtype.b
        self._maps: dict[tuple[str, int], Allocation] = {}
        attribute = cuda.CUfunction_attribute
        local, shared = (
            check(cuda.cuFuncGetAttribute(each, self._handle))
            for each in (
                attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
                attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
        )
        # As in PyFR, a kernel that spills gets all of L1.
        if local and not shared:
            carveout = attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
            check(cuda.cuFuncSetAttribute(self._handle, carveout, 0))

    def __call__(self, operands: Operands) -> None:
        args = [self._argument(name, operands) for name in self._launch["args"]]
        self.launch(self._launch["grid"], self._launch["block"], args)

    def _argument(self, name: str, operands: Operands) -> int:
        if (spec := self._launch["maps"].get(name)) is None:
            return int(operands.named[name])
        address = int(operands.named[spec["operand"]])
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
        raise PeerError(f"cuTensorMapEncodeTiled failed with status {status}")
    return tensor_map


class Cusparse:
    """SpMM with A in CSR form, for one n."""

    def __init__(self, device: Device, problem: Problem) -> None:
        if problem.dtype.name not in _DATA_TYPES or not problem.rounded.nnz:
            raise PeerError("cuSPARSE is tried only in f64 and f32, and with some nonzero")
        self._problem, self._type = problem, _DATA_TYPES[problem.dtype.name]
        self._handle = _open_cusparse(device)
        self._workspace: Allocation | None = None
        starts, columns, nonzeros = problem.rounded.csr()
        values = problem.dtype.b.encode(nonzeros)
        arrays = starts.astype(np.int32), columns.astype(np.int32), values
        self._arrays = [device.upload(array) for array in arrays]
        self._a = _create(
            "cusparseCreateCsr",
            *map(ctypes.c_int64, (problem.m, problem.k, len(values))),
            *(ctypes.c_void_p(array.address) for array in self._arrays),
            *(_INDEX_32, _INDEX_32, 0, self._type),
        )

    def __call__(self, operands: Operands) -> None:
        b, c = (self._dense(buffers[0], operands.n) for buffers in (operands.b, operands.c))
        scalar = ctypes.c_double if self._problem.dtype.name == "f64" else ctypes.c_float
        alpha, beta = (ctypes.byref(scalar(x)) for x in (operands.alpha, operands.beta))
        algorithm = _ALGORITHMS[self._problem.layout]
        args = self._handle, 0, 0, alpha, self._a, b, beta, c, self._type, algorithm
        if self._workspace is None:
            size = ctypes.c_size_t()
            _call("cusparseSpMM_bufferSize", *args, ctypes.byref(size))
            self._workspace = Allocation(max(size.value, 1))
        _call("cusparseSpMM", *args, ctypes.c_void_p(self._workspace.address))
        for dense in (b, c):
            _call("cusparseDestroyDnMat", dense)

    def close(self) -> None:
        _call("cusparseDestroySpMat", self._a)

    def _dense(self, buffer: DeviceMatrix, n: int) -> ctypes.c_void_p:
        return _create(
            "cusparseCreateDnMat",
            *map(ctypes.c_int64, (buffer.rows, n, buffer.ld)),
            *(ctypes.c_void_p(buffer.address), self._type, ORDERS[self._problem.layout]),
        )


@cache
def _open_cusparse(device: Device) -> ctypes.c_void_p:
    handle = _create("cusparseCreate")
    _call("cusparseSetStream", handle, ctypes.c_void_p(int(device.stream)))
    return handle


def _create(name: str, *args: Any) -> ctypes.c_void_p:
    created = ctypes.c_void_p()
    _call(name, ctypes.byref(created), *args)
    return created


def _call(name: str, *args: Any) -> None:
    if status := getattr(_cusparse_library(), name)(*args):
        raise PeerError(f"{name} failed with status {status}")


@cache
def _cusparse_library() -> ctypes.CDLL:
    return load_library("cusparse", PeerError("cuSPARSE was not found"))
