"""Checks arrays against a cached kernel, and launches it on them."""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from autoptx.arrays.libraries import library_of, not_on_gpu
from autoptx.arrays.views import (
    REAL_PARTS,
    OverlapCheck,
    View,
    check_writable,
    leading_dimension,
    outer_stride,
)
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.gpu.code import PackedArguments
from autoptx.gpu.contexts import KernelCode, context_on, device_of
from autoptx.gpu.streams import ordered_stream, stream_handle
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import RUNTIME
from autoptx.problem.operands import Operand, signature_of

# How many combinations of shape, strides and type are remembered, by a kernel or an operator.
KEPT_CALLS = 1024

_ELEMENTS = {element for dtype in DTYPES.values() for element in (dtype.b, dtype.c)}

Factors = tuple[float, ...]  # those of alpha and beta that a kernel takes at run time


class _Matrices(NamedTuple):
    """One array of B or C, which is `items` matrices. `ld` and `stride` are in elements."""

    operand: Operand
    view: View
    items: int
    n: int
    ld: int
    stride: int


class PreparedCall:
    """A launch on arrays of fixed shapes, strides and types. Only b's and c's addresses vary."""

    device: int

    def __init__(
        self, code: KernelCode, matrices: Sequence[_Matrices], factor_names: Sequence[str]
    ) -> None:
        b, c = matrices[0], next(each for each in matrices if each.operand.side == "c")
        named = {"n": b.n}
        for each in matrices:
            operand = each.operand
            named[operand.name] = each.view.address
            named |= {operand.ld: each.ld, operand.stride: each.stride}
        self._code, self._grid = code, code.kernel.grid(b.n, b.items)
        self.is_empty = not (b.n and b.items)
        # b and c come first, and the factors last.
        self._sizes = [named[name] for name in code.kernel.args[2:] if name not in factor_names]
        self._arguments = PackedArguments([0, 0, *self._sizes], [0] * len(factor_names))
        self._arguments_lock = threading.Lock()
        self._matrices, self._b, self._c = matrices, b, c
        self._apart = apart = OverlapCheck(b.view, c.view, ("b", "c"))
        self._limits = b.operand.element.size, c.operand.element.size, apart.below, apart.above

    def locate(self) -> None:
        """Learn which device the arrays are on, which may need the driver."""
        views = [each.view for each in self._matrices]
        devices = {device_of(v.address) if v.device is None else v.device for v in views}
        if len(devices) > 1:
            raise UsageError(f"the arrays are on different devices: {sorted(devices)}")
        (self.device,) = devices

    def launch(self, b: int, c: int, stream: int, factors: Factors = ()) -> None:
        """Launch on the arrays at the addresses `b` and `c`."""
        b_size, c_size, below, above = self._limits
        if b % b_size or c % c_size or below < c - b < above:  # the quick form of this check
            self._check_addresses(b, c)
        arguments = self._arguments
        with self._arguments_lock:
            arguments.integers[0], arguments.integers[1] = b, c
            if factors:
                for place, factor in enumerate(factors):
                    arguments.doubles[place] = factor
            self._code.launch(self.device, self._grid, stream, arguments.address)

    def bind(
        self, b: int, c: int, stream: Callable[[], int], factors: Factors
    ) -> Callable[[], None]:
        """A function that does what `launch` does, with no checks, on whatever `stream` returns."""
        self._check_addresses(b, c)
        arguments = PackedArguments([b, c, *self._sizes], factors)
        launch, device, grid = self._code.launch, self.device, self._grid
        return lambda: launch(device, grid, stream(), arguments.address)

    def _check_addresses(self, b: int, c: int) -> None:
        _check_alignment(self._b.operand, b)
        _check_alignment(self._c.operand, c)
        self._apart(b, c)


class ArrayLauncher:
    """Calls one kernel. What it works out for PyTorch's and CuPy's arrays serves later calls."""

    def __init__(self, kernel: TunedKernel) -> None:
        self.kernel, self._options, self._code = kernel, kernel.options, KernelCode(kernel)
        self._signature = signature_of(kernel.shape, kernel.options)
        self._known: dict[Hashable, tuple[PreparedCall, Callable[[], int]]] = {}

    def __call__(self, b: Any, c: Any, stream: Any, alpha: Any, beta: Any) -> None:
        factors = self._factor("alpha", alpha) + self._factor("beta", beta)
        library = library_of(type(b))
        if not (library.has_current_stream and type(c) is type(b)):
            self._call_on_any_arrays(b, c, stream, factors)
            return
        library.refuse_if_differentiated("b", b)
        library.refuse_if_differentiated("c", c)
        key = library.key(b), library.key(c)
        known = self._known.get(key)
        if known and (stream is None or stream_handle(stream) == known[1]()):
            known[0].launch(library.address(b), library.address(c), known[1](), factors)
            library.mark_written(c)
        elif not (call := self._call_on_any_arrays(b, c, stream, factors)).is_empty:
            if len(self._known) >= KEPT_CALLS:
                self._known.clear()
            self._known[key] = call, library.stream_getter(call.device)

    def prepare(self, b: View, c: View) -> PreparedCall:
        """Check all about two arrays that are not empty, except for their addresses."""
        call = self._prepare(self._match([b], [c]))
        call.locate()
        return call

    def _call_on_any_arrays(self, b: Any, c: Any, stream: Any, factors: Factors) -> PreparedCall:
        inputs, outputs = _as_list(b), _as_list(c)
        matrices = self._match(inputs, outputs)
        call = self._prepare(matrices)
        requested = None if stream is None else stream_handle(stream)
        if call.is_empty:
            return call
        _check_placement(matrices)
        call.locate()
        named = [each.view.stream for each in matrices[len(inputs) :] + matrices[: len(inputs)]]
        with context_on(call.device), ordered_stream(requested, named) as handle:
            b, c = matrices[0].view, matrices[len(inputs)].view
            call.launch(b.address, c.address, handle, factors)
        for array in outputs:
            library_of(type(array)).mark_written(array)
        return call

    def _prepare(self, matrices: list[_Matrices]) -> PreparedCall:
        first = matrices[0]
        for each in matrices:
            if each.n != first.n:
                raise UsageError(f"b has {first.n} columns, but {each.operand.name} has {each.n}")
            if each.items != first.items:
                raise UsageError(f"b is a batch of {first.items}, but c of {each.items}")
        return PreparedCall(self._code, matrices, self._signature.factors)

    def _match(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[_Matrices]:
        """Pair each array with its operand, those of B first."""
        for operands, arrays in ((self._signature.b, inputs), (self._signature.c, outputs)):
            if len(arrays) != len(operands):
                heights = " and ".join(str(operand.rows) for operand in operands)
                raise UsageError(
                    f"this kernel takes {operands[0].side} as {len(operands)} array(s), of "
                    f"{heights} rows, but got {len(arrays)}"
                )
        return list(map(self._describe, self._signature.operands, [*inputs, *outputs]))

    def _describe(self, operand: Operand, array: Any) -> _Matrices:
        """Rows in pairs are given as a complex array, which has half as many."""
        options, batch = self._options, self._signature.batch
        inner, parts = options["inner"], 1 + options["pairs"]
        name, rows = operand.name, operand.rows // parts
        view = _checked_view(operand, array, options["pairs"])
        shape, strides = view.shape, view.strides
        if (
            len(shape) != 2 + bool(batch or inner)
            or shape[-2] != rows
            or inner not in (0, shape[-1])
        ):
            wanted = f"(outer, {rows}, {inner})" if inner else f"({'count, ' * batch}{rows}, n)"
            raise UsageError(f"{name} has shape {shape}, but this kernel needs {wanted}")
        count, n = shape[0] if batch else 1, shape[-1] * (shape[0] if inner else 1)
        stride = strides[0] if count > 1 else 0
        if inner:
            ld = outer_stride(shape, strides)
        else:
            ld = leading_dimension(shape[-2:], strides[-2:], options["layout"])
        if count and n:
            if ld is None:
                line = "row" if options["layout"] == "row" else "column"
                needed = "each outer index" if inner else f"it {line}-major, with each {line}"
                raise UsageError(
                    f"{name} has strides {strides} in elements, but this kernel needs {needed} "
                    "contiguous and apart from the next"
                )
            if stride < 0:
                raise UsageError(f"the matrices of {name} run backwards")
            if operand.side == "c" and (count > 1 or view.read_only):
                check_writable(name, view)
        return _Matrices(operand, view, count, n, parts * (ld or 0), parts * stride)

    def _factor(self, name: str, value: Any) -> Factors:
        built_in = self._options[name]
        if built_in != RUNTIME:
            if value is not None and value != built_in:
                raise UsageError(
                    f"this kernel has {name} = {built_in} built in; tune with {name}={RUNTIME!r} "
                    "to choose it at the launch"
                )
            return ()
        if value is None:
            raise UsageError(f"this kernel takes {name} at run time: pass {name}=")
        if self._signature.c[0].element.is_integer:
            whole_factor(name, value)
        return (float(value),)


def whole_factor(name: str, value: float) -> int:
    """alpha or beta for a product of integers."""
    if not (value % 1 == 0 and -(2**31) <= value < 2**31):
        raise UsageError(f"{name} must be a whole number that fits s32, not {value}")
    return int(value)


def _as_list(arrays: Any) -> Sequence[Any]:
    is_many = isinstance(arrays, list | tuple) and not isinstance(arrays, View)
    return list(arrays) if is_many else [arrays]


def _checked_view(operand: Operand, array: Any, is_complex: bool) -> View:
    name, element, library = operand.name, operand.element, library_of(type(array))
    view = library.view(name, array)
    if not view.on_gpu:
        raise not_on_gpu(name)
    library.refuse_if_differentiated(name, array)
    if is_complex:
        if REAL_PARTS.get(view.type_name) != element.numpy_name:
            raise UsageError(
                f"{name} holds {view.type_name}, but this kernel needs complex {element.name}"
            )
    elif view.type_name not in (element.numpy_name, element.storage):  # uint16 may carry bf16
        known = (each.name for each in _ELEMENTS if each.numpy_name == view.type_name)
        raise UsageError(
            f"{name} holds {next(known, view.type_name)}, but this kernel needs {element.name}"
        )
    return view


def _check_alignment(operand: Operand, address: int) -> None:
    if address % operand.element.size:
        raise UsageError(f"{operand.name} is not aligned to its elements")


def _check_placement(matrices: Sequence[_Matrices]) -> None:
    for each in matrices:
        _check_alignment(each.operand, each.view.address)
    for one, other in itertools.combinations(matrices, 2):
        if other.operand.side == "c":
            names = one.operand.name, other.operand.name
            OverlapCheck(one.view, other.view, names)(one.view.address, other.view.address)
