"""Launches a cached kernel on CuPy, PyTorch and Numba arrays, in the caller's context."""

import ctypes
import itertools
import math
from dataclasses import dataclass
from typing import Any

from autoptx.cache.reader import RUNTIME, TunedKernel
from autoptx.dtypes import Element
from autoptx.errors import UsageError
from autoptx.gpu import tensors
from autoptx.gpu.contexts import code_of, context_of
from autoptx.gpu.streams import ordered_stream, stream_handle
from autoptx.operands import Operand, signature_of

# Each element's name in PyTorch, and in the CUDA array interface, which has no bf16 but its bits.
_SPELLINGS = {
    "f64": ("torch.float64", "<f8"),
    "f32": ("torch.float32", "<f4"),
    "f16": ("torch.float16", "<f2"),
    "bf16": ("torch.bfloat16", "<V2", "|V2", "<u2"),
    "s32": ("torch.int32", "<i4"),
    "s8": ("torch.int8", "|i1"),
    "u8": ("torch.uint8", "|u1"),
}


@dataclass(frozen=True)
class _Matrices:
    """One array of B or C, which is `count` matrices. `ld` and `stride` are in elements."""

    operand: Operand
    array: Any
    address: int
    count: int
    n: int
    ld: int
    stride: int
    stream: int | None  # where work on it may be pending
    size: int  # the bytes of its elements
    extent: int  # the bytes from its first element to the end of its last

    def overlaps(self, other: "_Matrices") -> bool:
        """Whether the two surely share memory. Slices that interleave need not."""
        low, high = (self, other) if self.address <= other.address else (other, self)
        solid = low.size == low.extent
        return high.address < low.address + (low.extent if solid else 1)


class Launcher:
    """Checks arrays against one kernel, and launches it on them."""

    def __init__(self, kernel: TunedKernel) -> None:
        self._kernel, self._options = kernel, kernel.options
        self._signature = signature_of(kernel.shape, kernel.options)
        self._types = tuple(
            ctypes.c_double if name in self._signature.factors else ctypes.c_uint64
            for name in kernel.args
        )

    def __call__(self, b: Any, c: Any, stream: Any, alpha: Any, beta: Any) -> None:
        kernel = self._kernel
        inputs, outputs = self._matrices(self._signature.b, b), self._matrices(self._signature.c, c)
        matrices, first = inputs + outputs, inputs[0]
        named = {"n": first.n}
        for each in matrices:
            operand = each.operand
            if each.n != first.n:
                raise UsageError(f"b has {first.n} columns, but {operand.name} has {each.n}")
            if each.count != first.count:
                raise UsageError(f"b is a batch of {first.count}, but c of {each.count}")
            named |= {operand.name: each.address, operand.ld: each.ld, operand.stride: each.stride}
        values = named | self._factor("alpha", alpha) | self._factor("beta", beta)
        grid = kernel.grid(first.n, first.count)
        requested = None if stream is None else stream_handle(stream)
        if not first.size:
            return
        for one, other in itertools.combinations(matrices, 2):
            if other.operand.side == "c" and one.overlaps(other):
                raise UsageError(f"{one.operand.name} and {other.operand.name} share memory")
        arguments = tuple(values[name] for name in kernel.args), self._types
        with context_of(each.address for each in matrices) as context:
            code = code_of(kernel, context)
            with ordered_stream(requested, (each.stream for each in outputs + inputs)) as handle:
                code.launch(grid, kernel.block, handle, arguments)
        for output in outputs:
            if tensors.is_cuda_tensor(output.array):
                tensors.mark_written(output.array)

    def _matrices(self, operands: tuple[Operand, ...], arrays: Any) -> list[_Matrices]:
        arrays = arrays if isinstance(arrays, list | tuple) else [arrays]
        if len(arrays) != len(operands):
            heights = " and ".join(str(operand.rows) for operand in operands)
            raise UsageError(
                f"this kernel takes {operands[0].side} as {len(operands)} array(s), of "
                f"{heights} rows, but got {len(arrays)}"
            )
        return list(map(self._matrix, operands, arrays))

    def _matrix(self, operand: Operand, array: Any) -> _Matrices:
        name, rows, element = operand.name, operand.rows, operand.element
        address, shape, strides, stream = _describe(name, array, element)
        batch, by_row = self._signature.batch, self._options["layout"] == "row"
        if len(shape) != 2 + batch or shape[-2] != rows:
            wanted = f"({'count, ' * batch}{rows}, n)"
            raise UsageError(f"{name} has shape {shape}, but this kernel needs {wanted}")
        count, n = shape[0] if batch else 1, shape[-1]
        stride = strides[0] if count > 1 else 0
        lines, length = (rows, n) if by_row else (n, rows)
        ld, step = strides[-2:] if by_row else strides[-2:][::-1]
        if lines == 1:  # libraries give an axis of one element any stride at all
            ld = length
        if count and n:
            if (step != 1 and length > 1) or ld < length:
                order = "row-major, with each row" if by_row else "column-major, with each column"
                raise UsageError(
                    f"{name} has strides {strides} in elements, but this kernel needs it "
                    f"{order} contiguous and apart from the next"
                )
            if stride < 0 or (name == "c" and count > 1 and stride < length):
                raise UsageError(f"the matrices of {name} run backwards or overlap")
        size = count * rows * n * element.size
        extent = ((count - 1) * stride + (lines - 1) * ld + length) * element.size
        return _Matrices(operand, array, address, count, n, ld, stride, stream, size, extent)

    def _factor(self, name: str, value: Any) -> dict[str, float]:
        built_in = self._options[name]
        if name not in self._signature.factors:
            if value is not None and value != built_in:
                raise UsageError(
                    f"this kernel has {name} = {built_in} built in; tune with {name}={RUNTIME!r} "
                    "to choose it at the launch"
                )
            return {}
        if value is None:
            raise UsageError(f"this kernel takes {name} at run time: pass {name}=")
        if self._signature.c[0].element.is_integer and not (
            value % 1 == 0 and -(2**31) <= value < 2**31
        ):
            raise UsageError(f"{name} must be a whole number that fits s32, not {value}")
        return {name: float(value)}


def _describe(
    name: str, array: Any, element: Element
) -> tuple[int, tuple[int, ...], tuple[int, ...], int | None]:
    """An array's address, shape, strides in elements, and the stream that it is used on, if any."""
    # A tensor's own array interface names no stream, and refuses bf16 and autograd's tensors.
    if tensors.is_cuda_tensor(array):
        tensors.refuse_if_differentiated(name, array)
        _check_type(name, str(array.dtype), element)
        stream: int | None = tensors.current_stream(array)
        address, shape, strides = array.data_ptr(), tuple(array.shape), tuple(array.stride())
    else:
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface is None:
            raise UsageError(f"{name} is not on a GPU: pass a CuPy, PyTorch or Numba device array")
        _check_type(name, interface["typestr"], element)
        (address, read_only), shape = interface["data"], tuple(interface["shape"])
        if interface.get("mask") is not None or (read_only and name.startswith("c")):
            raise UsageError(f"{name} is masked or read-only")
        stream = interface.get("stream")
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if in_bytes := interface.get("strides"):
            if any(stride % element.size for stride in in_bytes):
                raise UsageError(f"the strides of {name} are not whole elements")
            strides = tuple(stride // element.size for stride in in_bytes)
    if address and address % element.size:
        raise UsageError(f"{name} is not aligned to its elements")
    return address, shape, strides, stream


def _check_type(name: str, spelling: str, element: Element) -> None:
    if spelling not in _SPELLINGS[element.name]:
        known = (known for known, spellings in _SPELLINGS.items() if spelling in spellings)
        raise UsageError(
            f"{name} holds {next(known, spelling)}, but this kernel needs {element.name}"
        )
