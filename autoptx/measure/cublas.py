"""The same product by cuBLAS, to compare with."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autoptx.dtypes import U8, Element
from autoptx.gpu.buffers import DeviceMatrix, Operands
from autoptx.gpu.device import Allocation, Device
from autoptx.gpu.libraries import LibraryError, load_library
from autoptx.problem.kernel import VECTOR_BYTES
from autoptx.problem.product import Problem

_FACTOR_TYPES: dict[str, Any] = {"f64": ctypes.c_double, "f32": ctypes.c_float}

_DEFAULT_ALGORITHM = -1
_NO_NARROW_REDUCTION = 16  # keeps the partial sums of 16-bit products in f32
_NOT_SUPPORTED = 15
_WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
# A is made dense if it is this small, or at least a quarter full.
_DENSE_ENTRIES, _ENTRIES_PER_NONZERO = 4096 * 4096, 4


class Cublas:
    """Launches cuBLAS on the device's stream when called with operands. f32 stays true FP32.

    A is stored by rows, or `by_columns`: which is faster depends on the type and the sizes.
    `entries` spares the work of `dense_entries`, if the caller has them.
    """

    def __init__(
        self,
        device: Device,
        problem: Problem,
        *,
        by_columns: bool = False,
        entries: NDArray[Any] | None = None,
    ) -> None:
        dtype = problem.dtype
        if not dtype.cublas_compute_type or (dtype.name == "s8" and problem.a_element == U8):
            raise LibraryError("cuBLAS has no product of unsigned integers")
        if problem.inner or problem.pairs:
            raise LibraryError("cuBLAS is not tried with an inner axis or with rows in pairs")
        if problem.m * problem.k > max(_DENSE_ENTRIES, _ENTRIES_PER_NONZERO * problem.a.nnz):
            raise LibraryError("A is too large to be made dense for cuBLAS")
        self._problem, self._by_columns = problem, by_columns
        self._handle, _ = _open(device)
        self.entries = dense_entries(problem) if entries is None else entries
        a = self.entries.T if by_columns else self.entries
        # An aligned pitch lets cuBLAS use its fastest kernels.
        a = np.pad(a, ((0, 0), (0, -a.shape[1] % (VECTOR_BYTES // dtype.b.size))))
        self._a, self._lda = device.upload(a), a.shape[1]

    def __call__(self, operands: Operands) -> None:
        row = 0
        for c in operands.c:
            column = 0
            for b in operands.b:
                self._multiply(operands, row, column, b, c, 1.0 if column else operands.beta)
                column += b.rows
            row += c.rows

    def _multiply(
        self,
        operands: Operands,
        row: int,
        column: int,
        b: DeviceMatrix,
        c: DeviceMatrix,
        beta: float,
    ) -> None:
        """One call, for the block of A that starts at (`row`, `column`)."""
        dtype, row_major = self._problem.dtype, self._problem.layout == "row"
        if max(operands.n, b.ld, c.ld) >= 2**31:
            raise LibraryError("n is too large for cuBLAS")
        first = column * self._lda + row if self._by_columns else row * self._lda + column
        a = DeviceMatrix(self._a.address + first * dtype.b.size, c.rows, self._lda, 0)
        # cuBLAS is column-major, and so computes a row-major product as its transpose.
        # It must transpose an A that is stored the other way than B and C.
        transposes = (0, int(self._by_columns)) if row_major else (int(not self._by_columns), 0)
        left, right = (b, a) if row_major else (a, b)
        height, width = (operands.n, c.rows) if row_major else (c.rows, operands.n)

        def matrix(buffer: DeviceMatrix, element: Element) -> list[Any]:
            stride = [ctypes.c_longlong(buffer.stride)] * (operands.batch > 1)
            return [ctypes.c_void_p(buffer.address), element.cuda_data_type, buffer.ld, *stride]

        def factor(value: float) -> Any:
            kind = _FACTOR_TYPES.get(dtype.accumulator.name)
            return ctypes.byref(kind(value) if kind else ctypes.c_int32(int(value)))

        _call(
            "cublasGemmStridedBatchedEx" if operands.batch > 1 else "cublasGemmEx",
            *(self._handle, *transposes, height, width, b.rows, factor(operands.alpha)),
            *matrix(left, dtype.b),
            *matrix(right, dtype.b),
            factor(beta),
            *matrix(c, dtype.c),
            *[operands.batch] * (operands.batch > 1),
            *(dtype.cublas_compute_type, _DEFAULT_ALGORITHM),
        )


def dense_entries(problem: Problem) -> NDArray[Any]:
    """All of A, zeros too, in the type that B is stored in."""
    return problem.dtype.b.encode(problem.rounded.tile(range(problem.m), range(problem.k)))


@cache
def _open(device: Device) -> tuple[ctypes.c_void_p, Allocation]:
    handle, workspace = ctypes.c_void_p(), Allocation(_WORKSPACE_BYTES)
    _call("cublasCreate_v2", ctypes.byref(handle))
    _call("cublasSetStream_v2", handle, ctypes.c_void_p(int(device.stream)))
    # With a workspace of its own it adds no allocation to a captured graph.
    address, size = ctypes.c_void_p(workspace.address), ctypes.c_size_t(workspace.size)
    _call("cublasSetWorkspace_v2", handle, address, size)
    _call("cublasSetMathMode", handle, _NO_NARROW_REDUCTION)
    return handle, workspace


def _call(name: str, *args: Any) -> None:
    status = getattr(_library(), name)(*args)
    if status == _NOT_SUPPORTED:
        raise LibraryError("cuBLAS does not support this product")
    if status:
        raise LibraryError(f"{name} failed with status {status}")


def _library() -> ctypes.CDLL:
    return load_library("cublas", "cuBLAS was not found; `pip install nvidia-cublas` gets it")
