"""A program's calls on JAX's arrays, with the functions that `eager.py` describes.

A call is one primitive, which launches the kernels. Its derivatives, its `vmap` and its work on
several devices are those of the graph, evaluated by JAX.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax._src import dispatch
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.scipy.special import erf

from autoptx.arrays import jax as operators
from autoptx.arrays.columns import memory_order
from autoptx.arrays.fused.calls import Arrays, Described, checked_lengths
from autoptx.arrays.fused.evaluation import Operations
from autoptx.arrays.fused.launches import PreparedForm
from autoptx.arrays.fused.layouts import Laid, Layouts, count_columns
from autoptx.arrays.fused.program import Program
from autoptx.arrays.jax_sharding import spans_devices
from autoptx.errors import UsageError

_IMMUTABLE = "a JAX array cannot be written to, so there is no out= and no bind: use the result"

_fused = Primitive("autoptx_fused")
_fused.multiple_results = True


def key(arrays: Arrays) -> Hashable:
    return tuple([(x.shape, x.dtype) for x in arrays])


def run(
    program: Program, arrays: Arrays, keys: Hashable, numbers: Sequence[float], outs: Arrays | None
) -> Arrays:
    if outs is not None:
        raise UsageError(_IMMUTABLE)
    with jax.ensure_compile_time_eval():  # so that `jit` does not trace the check of constants
        lengths = checked_lengths(program, identify, arrays, numbers)
    how: dict[str, Any] = {
        "program": program,
        "numbers": tuple(map(float, numbers)),
        "lengths": lengths,
    }
    if any(_is_split(x) for x in arrays):
        return _by_jax(*arrays, **how)
    results: Arrays = _fused.bind(*arrays, **how)
    return results


def bind(*_: Any) -> NoReturn:
    raise UsageError(_IMMUTABLE)


def describe(
    program: Program, arrays: Arrays, lengths: Sequence[int], outs: Arrays | None
) -> Described:
    if outs is not None:
        raise UsageError(_IMMUTABLE)
    device = operators.tuning_device() if jax.default_backend() == "gpu" else None
    return Described(_layouts(program, arrays, lengths), device)


def identify(array: Any) -> tuple[Any, Hashable] | None:
    """For `IndexCheck`."""
    return None if isinstance(array, jax.core.Tracer) else (array, None)


def operations(_: Any = None) -> Operations:
    def scatter(index: Any, values: Any, length: int) -> Any:
        return jnp.zeros(length, values.dtype).at[index].add(values)

    return Operations(jnp, jnp.astype, jnp.asarray, erf, scatter, operators.apply)


def _is_split(x: Any) -> bool:
    """Whether its type says how it is sharded, which the primitive's results would not."""
    mesh = jax.typeof(x).sharding.mesh
    return not (mesh.empty or mesh.are_all_axes_auto)


def _layouts(program: Program, arrays: Arrays, lengths: Sequence[int]) -> Layouts:
    """XLA gives a callback every array in row-major order."""
    outs = list(map(operators.describe, _results(*arrays, program=program, lengths=lengths)[0]))
    given = list(map(operators.describe, arrays))
    return Layouts(program.trace, program.columns, given, lengths, outs)


def _results(*arrays: Any, program: Program, lengths: Any, **_: Any) -> tuple[list[Any], set[Any]]:
    trace, columns, flat_lengths = program.trace, program.columns, iter(lengths)
    n, dtype = count_columns(trace, arrays, columns), jnp.dtype(trace.function.dtype.b.numpy_name)
    shapes = [
        (next(flat_lengths),) if sizes else (*shape, n) if columns else (n, *shape)
        for shape, sizes in zip(trace.shapes, trace.sizes, strict=True)
    ]
    return [jax.core.ShapedArray(shape, dtype) for shape in shapes], set()


def _by_jax(*arrays: Any, program: Program, numbers: Any, lengths: Any) -> list[Any]:
    return program.evaluation.results(operations(), arrays, numbers, lengths)


def _as_laid(x: Any, laid: Laid) -> Any:
    """An array whose row-major order is the order that a kernel needs."""
    if not laid.is_copy:
        return x
    whole = jnp.broadcast_to(x.astype(laid.view.type_name), laid.view.shape)
    return whole.transpose(list(memory_order(laid.view))[::-1])


def _on_gpu(*arrays: Any, program: Program, numbers: Any, lengths: Any) -> Any:
    """JAX calls this as it compiles, so tuning precedes the program."""
    results = _results(*arrays, program=program, lengths=lengths)[0]
    layouts, device = _layouts(program, arrays, lengths), operators.tuning_device()
    if not (choice := layouts.n and program.source(layouts.function).choose(device, layouts.n)):
        return _by_jax(*arrays, program=program, numbers=numbers, lengths=lengths)
    dtype, whole = results[0].dtype, list(map(_as_laid, arrays, layouts.arguments))
    forms = {device: PreparedForm(choice, layouts, device)}
    wanted = [jax.ShapeDtypeStruct(x.shape, dtype) for x in results]
    if size := forms[device].workspace:
        wanted.append(jax.ShapeDtypeStruct((size,), dtype))

    def launch(context: Any, written: Arrays, *read: Any) -> None:
        device, stream, addresses = operators.launch_facts(context, [*read, *written])
        if device not in forms:
            forms[device] = PreparedForm(choice, layouts, device)
        forms[device].launch(addresses, numbers, stream)

    return buffer_callback(launch, wanted)(*whole)[: len(results)]


def _lower_on_gpu(context: Any, *arrays: Any, **how: Any) -> Any:
    function = _by_jax if spans_devices(context.module_context.axis_context) else _on_gpu
    return mlir.lower_fun(function)(context, *arrays, **how)


def _eagerly(*arrays: Any, program: Program, **how: Any) -> Any:
    if "jax" not in program.calls:
        bound = partial(_fused.bind, program=program)
        program.calls["jax"] = jax.jit(bound, static_argnames=("numbers", "lengths"))
    with jax.disable_jit(False):  # or this would call itself
        return program.calls["jax"](*arrays, **how)


def _jvp(arrays: Any, tangents: Any, **how: Any) -> Any:
    return jax.jvp(
        partial(_by_jax, **how), tuple(arrays), tuple(map(ad.instantiate_zeros, tangents))
    )


def _batch(arrays: Any, axes: Any, **how: Any) -> tuple[Arrays, list[int]]:
    results = jax.vmap(partial(_by_jax, **how), tuple(axes))(*arrays)
    return results, [0] * len(results)


_fused.def_impl(_eagerly)
# JAX would keep the arguments of a plain `def_abstract_eval` in a cache.
_fused.def_effectful_abstract_eval(_results)
ad.primitive_jvps[_fused] = _jvp
batching.primitive_batchers[_fused] = _batch
mlir.register_lowering(_fused, mlir.lower_fun(_by_jax))
mlir.register_lowering(_fused, _lower_on_gpu, platform="cuda")
dispatch.prim_requires_devices_during_lowering.add(_fused)  # as the products within it do
