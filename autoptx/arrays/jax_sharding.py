"""Has each device of JAX multiply its own columns of a sharded array."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src import dispatch
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

Function = Callable[..., Any]


def gathered_along(b: Any, axis: int) -> Any:
    """b with all of one axis on each device, if its type says that the axis is sharded."""
    sharding = jax.typeof(b).sharding
    if sharding.spec[axis] is None:
        return b
    return jax.sharding.reshard(b, _whole_along(sharding, axis))


def register_lowering(
    primitive: Primitive, function: Function, platform: str | None, *, calls_back: bool
) -> None:
    """Lower a primitive by a function of one device's columns, and of the primitive's parameters.

    Among those is the `axis` that holds the rows. XLA can shard a function of JAX's own operations.
    For one that `calls_back` it would gather the columns, so that function must take a `callback`
    to use in place of `buffer_callback`.
    """

    def rule(context: Any, b: Any, **how: Any) -> Any:
        module, sharding = context.module_context, context.avals_out[0].sharding
        mesh = jax.sharding.get_abstract_mesh() if sharding.mesh.empty else sharding.mesh
        lowered = partial(function, **how)
        if explicit := set(mesh.explicit_axes):
            specs = {"mesh": mesh, "in_specs": sharding.spec, "out_specs": sharding.spec}
            lowered = jax.shard_map(lowered, axis_names=explicit, check_vma=False, **specs)
        elif calls_back and spans_devices(module.axis_context):
            local = partial(lowered, callback=_reserve_callback(module))
            lowered = _partitioned(lambda b: primitive.bind(b, **how), local, how["axis"])
        return mlir.lower_fun(lowered, multiple_results=False)(context, b)

    mlir.register_lowering(primitive, rule, platform=platform)
    dispatch.prim_requires_devices_during_lowering.add(primitive)  # as `custom_partitioning` does


def spans_devices(axes: Any) -> bool:
    """Whether XLA has yet to share the array out. Inside `shard_map` that is already done."""
    if hasattr(axes, "manual_axes"):
        return bool(axes.mesh.size > 1 and set(axes.manual_axes) != set(axes.mesh.axis_names))
    return bool(getattr(axes, "num_devices", 1) > 1)


def _partitioned(whole: Function, local: Function, axis: int) -> Any:
    """`whole`, which XLA replaces by `local` once it has chosen how to shard the columns."""

    def infer(mesh: Any, operands: Any, _: Any) -> Any:
        shape, sharding = operands[0].shape, operands[0].sharding
        if isinstance(sharding, NamedSharding):
            return _whole_along(sharding, axis)
        # Inside a `shard_map` over only some of a mesh's axes, the others have no names here.
        is_whole = sharding.shard_shape(shape)[axis] == shape[axis]
        return sharding if is_whole else NamedSharding(mesh, PartitionSpec())

    def partition(mesh: Any, operands: Any, result: Any) -> tuple[Any, ...]:
        sharding = infer(mesh, operands, result)
        return mesh, local, sharding, (sharding,)

    def sharding_rule(mesh: Any, operands: Any, _: Any) -> Any:
        names = " ".join("{0}" if i == axis else f"n{i}" for i in range(operands[0].rank))
        rule = f"{names.format('k')} -> {names.format('m')}"
        return rule, {"need_replication_factors": ("k", "m")}

    function = custom_partitioning(whole)
    function.def_partition(partition, infer, sharding_rule=sharding_rule)
    return function


def _whole_along(sharding: NamedSharding, axis: int) -> NamedSharding:
    parts = (None if each == axis else part for each, part in enumerate(sharding.spec))
    return NamedSharding(sharding.mesh, PartitionSpec(*parts))


def _reserve_callback(module: Any) -> Function:
    """A stand-in for `buffer_callback`, for code that is traced only as XLA partitions a program.

    The program's list of callbacks is closed by then. So one is added now, which calls the function
    that has since been given for the shape of its arrays.
    """
    functions: dict[tuple[int, ...], Function] = {}

    def forward(context: Any, b: Any, c: Any) -> tuple[()]:
        functions[tuple(b.shape)](context, c, b)
        return ()

    module.add_host_callback(forward)
    index = np.uint64(len(module.host_callbacks) - 1)
    target = f"xla_buffer_python_{'cpu' if module.platforms[0] == 'cpu' else 'gpu'}_callback"

    def callback(function: Function, result: jax.ShapeDtypeStruct) -> Function:
        def call(b: jax.Array) -> jax.Array:
            functions[b.shape] = function
            return jax.ffi.ffi_call(target, result)(b, index=index)

        return call

    return callback
