"""Checks arrays against a cached kernel, and launches it on them."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from autoptx.arrays.libraries import library_of, not_on_gpu
from autoptx.arrays.plans import device_holding
from autoptx.arrays.prepared import CallableKernel, Factors, PreparedCall
from autoptx.arrays.views import (
    REAL_PARTS,
    OverlapCheck,
    View,
    check_aligned,
    check_writable,
    pitch,
    slab_pitch,
)
from autoptx.dtypes import DTYPES
from autoptx.errors import UsageError
from autoptx.gpu.streams import stream_handle
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.key import RUNTIME
from autoptx.problem.operands import Operand

# How many combinations of shape, strides and type are remembered, by a kernel or an operator.
KEPT_CALLS = 1024

_ELEMENTS = {element for dtype in DTYPES.values() for element in (dtype.b, dtype.c)}


class _Matrices(NamedTuple):
    """One array of B or C, which is `items` matrices. `ld` and `stride` are in elements."""

    operand: Operand
    view: View
    items: int
    n: int
    ld: int
    stride: int


class ArrayLauncher:
    """Calls one kernel. What it works out for PyTorch's and CuPy's arrays serves later calls."""

    def __init__(self, kernel: TunedKernel) -> None:
        self._kernel = CallableKernel(kernel)
        self._options, self._signature = kernel.options, self._kernel.signature
        self._known: dict[Hashable, tuple[PreparedCall, Callable[[], int]]] = {}

    def __call__(self, b: Any, c: Any, stream: Any, alpha: Any, beta: Any) -> None:
        factors = self._factor("alpha", alpha) + self._factor("beta", beta)
        library = library_of(type(b))
        if not (library.has_current_stream and type(c) is type(b)):
            self._call_on_any_arrays(b, c, stream, factors)
            return
        library.check_plain("b", b)
        library.check_plain("c", c)
        key = library.key(b), library.key(c)
        known = self._known.get(key)
        if known and (stream is None or stream_handle(stream) == known[1]()):
            known[0].launch(library.address(b), library.address(c), known[1](), factors)
            library.mark_written(c)
        elif call := self._call_on_any_arrays(b, c, stream, factors):
            if len(self._known) >= KEPT_CALLS:
                self._known.clear()
            self._known[key] = call, library.stream_getter(call.device)

    def _call_on_any_arrays(
        self, b: Any, c: Any, stream: Any, factors: Factors
    ) -> PreparedCall | None:
        """Returns the call that it made, unless the arrays are empty."""
        inputs, outputs = _as_list(b), _as_list(c)
        matrices = self._match(inputs, outputs)
        b, c = matrices[0], matrices[len(inputs)]
        for each in matrices:
            if each.n != b.n:
                raise UsageError(f"b has {b.n} columns, but {each.operand.name} has {each.n}")
            if each.items != b.items:
                raise UsageError(f"b is a batch of {b.items}, but c of {each.items}")
        self._kernel.kernel.grid(b.n, b.items)  # refuses sizes past the kernel's limits
        requested = None if stream is None else stream_handle(stream)
        if not (b.n and b.items):
            return None
        _check_placement(matrices)
        apart = OverlapCheck(b.view, c.view, ("b", "c"))
        call = PreparedCall(self._kernel, _device(matrices), self._sizes(matrices), b.items, apart)
        named = [each.view.stream for each in matrices[len(inputs) :] + matrices[: len(inputs)]]
        call.launch_in_order(b.view.address, c.view.address, requested, named, factors)
        for array in outputs:
            library_of(type(array)).mark_written(array)
        return call

    def _sizes(self, matrices: Sequence[_Matrices]) -> tuple[int, ...]:
        named = {"n": matrices[0].n}
        for operand, view, _, _, ld, stride in matrices:
            named |= {operand.name: view.address, operand.ld: ld, operand.stride: stride}
        return tuple(named[name] for name in self._signature.args[2:] if name in named)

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
        if options["layout"] == "col":
            ld = slab_pitch((n, rows, 1), strides[-1], strides[-2])
        elif shape[-1] > 1 and strides[-1] != 1:
            ld = None
        else:
            ld = slab_pitch(shape, *strides[:2]) if inner else pitch(rows, strides[-2], n)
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
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _checked_view(operand: Operand, array: Any, is_complex: bool) -> View:
    name, element, library = operand.name, operand.element, library_of(type(array))
    view = library.view(name, array)
    if not view.on_gpu:
        raise not_on_gpu(name)
    library.check_plain(name, array)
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


def _device(matrices: Sequence[_Matrices]) -> int:
    devices = {device_holding(each.view) for each in matrices}
    if len(devices) > 1:
        raise UsageError(f"the arrays are on different devices: {sorted(devices)}")
    return devices.pop()


def _check_placement(matrices: Sequence[_Matrices]) -> None:
    for each in matrices:
        check_aligned(each.operand.name, each.view.address, each.operand.element.size)
    for one, other in itertools.combinations(matrices, 2):
        if other.operand.side == "c":
            names = one.operand.name, other.operand.name
            OverlapCheck(one.view, other.view, names)(one.view.address, other.view.address)
