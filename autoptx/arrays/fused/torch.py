"""A program's calls on PyTorch's tensors, with the functions that `eager.py` describes.

Where gradients or `torch.func` need to see inside a call, PyTorch evaluates the graph. Compilers
otherwise see one custom op.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from autoptx.arrays import torch as operators
from autoptx.arrays.columns import memory_order
from autoptx.arrays.fused.calls import Arrays, checked_lengths, find_call
from autoptx.arrays.fused.calls import describe as describe
from autoptx.arrays.fused.evaluation import Operations
from autoptx.arrays.fused.layouts import Layouts, check_shapes
from autoptx.arrays.fused.program import Program
from autoptx.arrays.libraries import library_of
from autoptx.arrays.torch import is_watched, view_of
from autoptx.errors import UsageError

_key_of = library_of(torch.Tensor).key
_increment_version = torch._C._increment_version
_traced: dict[str, Program] = {}  # traced code holds only a name, and may outlive its function


def key(arrays: Arrays) -> Hashable:
    if any(map(is_watched, arrays)) or arrays[0].is_meta:
        return None
    return tuple(map(_key_of, arrays))


def run(
    program: Program, arrays: Arrays, keys: Hashable, numbers: Sequence[Any], outs: Arrays | None
) -> Arrays:
    lengths = checked_lengths(program, identify, arrays, numbers)
    if keys and not (outs and any(isinstance(x, torch.Tensor) and is_watched(x) for x in outs)):
        call = find_call(program, operations, arrays, keys, lengths, outs)
        results = call.run(arrays, numbers, outs)
        if outs:
            _increment_version(outs)
        return results
    if _needs_the_graph(arrays) or torch._C._is_tracing():
        results = _evaluate(program, arrays, numbers, lengths)
    else:
        results = _call_op(program, arrays, numbers, lengths)
    return results if outs is None else copy_results(results, outs)


def bind(
    program: Program, arrays: Arrays, numbers: Sequence[float], outs: Arrays
) -> Callable[[], Any]:
    for name, each in (("an argument", arrays), ("out", outs)):
        for array in each:
            library_of(type(array)).check_plain(name, array)
    lengths = checked_lengths(program, identify, arrays, numbers, again=True)
    call = find_call(program, operations, arrays, tuple(map(_key_of, arrays)), lengths, outs)
    launch = call.bind(arrays, numbers, outs)

    def step() -> None:
        launch()
        _increment_version(outs)

    return step


def identify(tensor: torch.Tensor) -> tuple[Any, Hashable] | None:
    """For `IndexCheck`."""
    if is_watched(tensor) or tensor.is_meta:
        return None
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    version = 0 if tensor.is_inference() else tensor._version
    return tensor.untyped_storage(), (tensor.data_ptr(), tensor.shape, tensor.stride(), version)


def copy_results(results: Arrays, outs: Arrays) -> Arrays:
    if not all(isinstance(out, torch.Tensor) for out in outs):
        raise UsageError("the arguments are of torch, so out must be too")
    check_shapes(list(map(view_of, outs)), list(map(view_of, results)))
    return [out.copy_(result) for out, result in zip(outs, results, strict=True)]


def operations(like: torch.Tensor) -> Operations:
    device = like.device
    return Operations(
        torch,
        convert=lambda x, type_name: x.to(device, getattr(torch, type_name)),
        number=partial(_as_tensor, device=device),
        erf=torch.erf,
        scatter=lambda index, values, length: values.new_zeros(length).index_add(0, index, values),
        apply=_product,
    )


def _as_tensor(number: Any, type_name: str, device: Any) -> torch.Tensor:
    """By a multiplication, the only way in which the compiler lets a number vary."""
    return torch.ones((), dtype=getattr(torch, type_name), device=device) * number


def _product(family: Any, form: int, b: torch.Tensor, axis: int, *_: Any) -> torch.Tensor:
    return operators.multiply(b, family, form, axis, 1)  # which autocast leaves alone


def _needs_the_graph(arrays: Arrays) -> bool:
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    return bool(is_recorded or is_transformed)


def _new_results(program: Program, arrays: Arrays, lengths: Sequence[int]) -> list[Any]:
    layouts = Layouts(program.trace, program.columns, list(map(view_of, arrays)), lengths)
    return [each.view for each in layouts.results]


def _evaluate(
    program: Program, arrays: Arrays, numbers: Sequence[Any], lengths: Sequence[int]
) -> list[torch.Tensor]:
    like, results = next(x for x in arrays if x.ndim), []
    values = program.evaluation.results(operations(like), arrays, numbers, lengths)
    for value, view in zip(values, _new_results(program, arrays, lengths), strict=True):
        order = list(memory_order(view))[::-1]
        results.append(value.permute(order).contiguous().movedim(list(range(len(order))), order))
    return results


def _call_op(
    program: Program, arrays: Arrays, numbers: Sequence[Any], lengths: Sequence[int]
) -> Arrays:
    """Numbers go as tensors on the host once the compiler has seen one of them change."""
    _traced.setdefault(program.name, program)
    fixed, varying = [], []
    if any(isinstance(number, torch.SymFloat | torch.SymInt) for number in numbers):
        varying = [_as_tensor(number, "float64", "cpu") for number in numbers]
    else:
        fixed = list(map(float, numbers))
    results: Arrays = torch.ops.autoptx.fused(list(arrays), fixed, varying, lengths, program.name)
    return results


def _program_named(name: str) -> Program:
    if program := Program.living.get(name):
        return program
    # The code was saved by another process, whose cache may have had another path.
    for program in list(Program.living.values()):
        if program.name.partition("-")[0] == name.partition("-")[0]:
            return program
    raise UsageError(
        f"this program needs the fused function {name[:16]}: call that first, on arrays of the "
        "same shapes and type, and keep it while the program runs"
    )


def _launch(arrays: Arrays, fixed: Any, varying: Arrays, lengths: list[int], name: str) -> Arrays:
    program, numbers = _program_named(name), fixed or [number.item() for number in varying]
    # The op holds every number as a float, and a scatter's size may be among them.
    program.check_indices(identify, arrays, [int(x) if x % 1 == 0 else x for x in numbers])
    call = find_call(program, operations, arrays, tuple(map(_key_of, arrays)), tuple(lengths), None)
    return call.run(arrays, numbers, None)


def _empty_results(arrays: Arrays, _: Any, __: Any, lengths: list[int], name: str) -> Arrays:
    like = next(x for x in arrays if x.ndim and x.is_floating_point())
    views = _new_results(_program_named(name), arrays, lengths)
    return [like.new_empty_strided(view.shape, view.strides) for view in views]


def _under_autograd(
    arrays: Arrays, fixed: Any, varying: Arrays, lengths: list[int], name: str
) -> Arrays:
    """An exported program may later be given tensors that need gradients."""
    if _needs_the_graph(arrays):
        return _evaluate(_program_named(name), arrays, fixed or varying, lengths)
    with torch._C._AutoDispatchBelowAutograd():
        results: Arrays = torch.ops.autoptx.fused(arrays, fixed, varying, lengths, name)
    return results


_OP, _SCHEMA = (
    "autoptx::fused",
    "(Tensor[] arrays, float[] fixed, Tensor[] varying, SymInt[] lengths, str name) -> Tensor[]",
)
torch.library.define(
    _OP, _SCHEMA, tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag]
)
torch.library.impl(_OP, "default", _launch)
torch.library.impl(_OP, "Autograd", _under_autograd)
torch.library.register_fake(_OP, _empty_results)
