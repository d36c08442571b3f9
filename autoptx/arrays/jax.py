"""Makes an operator's product a linear primitive of JAX, for `jit`, `grad`, `jvp` and `vmap`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from autoptx.arrays import columns, jax_sharding
from autoptx.arrays.family import TRANSPOSED, Family, Recipe, complex_type, real_factor
from autoptx.arrays.launcher import whole_factor
from autoptx.arrays.libraries import only_for_library
from autoptx.arrays.prepared import PreparedCall
from autoptx.arrays.product import PLAIN, Product
from autoptx.arrays.views import View, contiguous_strides
from autoptx.errors import UsageError
from autoptx.integers import ceil_div

_IMMUTABLE = "a JAX array cannot be written to: use `c = alpha * (op @ b) + beta * c`"

_multiply = Primitive("autoptx_multiply")


def apply(family: Family, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any) -> Any:
    if out is not None:
        raise UsageError(_IMMUTABLE)
    if family.imaginary:
        b = b.astype(complex_type(b.dtype.name))
    b = jax_sharding.gathered_along(b, axis)
    multiply = partial(_multiply.bind, recipe=family.recipe, form=form, axis=axis)
    is_integer = b.dtype.kind in "iu"
    if isinstance(alpha, jax.Array):
        kinds = "iu" if is_integer else "iufV"  # bf16 is of the kind V
        if alpha.size != 1 or alpha.dtype.kind not in kinds:
            kind = "integer" if is_integer else "real number"
            raise UsageError(f"alpha must be one {kind}, not {alpha.dtype} of {alpha.shape}")
        alpha = alpha.reshape(())
    elif (alpha := real_factor("alpha", alpha)) == 1:
        return multiply(b)
    elif is_integer:
        alpha = whole_factor("alpha", alpha)
    # A 16-bit result is rounded once, at the end: before alpha it might overflow.
    c = multiply(b.astype("float32") if b.dtype.name.endswith("float16") else b)
    return (jnp.asarray(alpha, c.dtype) * c).astype(c.dtype if is_integer else b.dtype)


def bind(*_: Any) -> NoReturn:
    raise UsageError(_IMMUTABLE)


def describe(b: Any) -> View:
    """A row-major view of b, since that is the order in which XLA gives a callback its arrays."""
    return View(0, b.shape, contiguous_strides(b.shape), b.dtype.name)


def _result(b: Any, *, recipe: Recipe, form: int, axis: int) -> tuple[Any, set[Any]]:
    c = columns.result_of(recipe.family().shape(form), describe(b), axis)
    return b.update(shape=c.shape, dtype=jnp.dtype(c.type_name), weak_type=False), set()


def _on_gpu(
    b: jax.Array, *, recipe: Recipe, form: int, axis: int, callback: Any = buffer_callback
) -> jax.Array:
    """The product on one GPU. JAX calls this as it compiles, so tuning precedes the program."""
    view, product = describe(b), recipe.family().products[form]
    result = columns.result_of(product.shape, view, axis)
    if not b.size:
        return jnp.zeros(result.shape, result.type_name)
    if not (matrices := product.for_kernel(view, result, axis, PLAIN)):
        c = _on_gpu(jnp.moveaxis(b, axis, 0), recipe=recipe, form=form, axis=0, callback=callback)
        return jnp.moveaxis(c, 0, axis)
    n, calls = matrices.n, {}
    launcher = product.source.launcher(tuning_device(), n, matrices.options)
    if not launcher or product.library_is_faster(launcher.kernel, n, view.type_name, False):
        return _by_jax(b, product, axis)

    def launch(context: Any, c: Any, b: Any) -> None:
        if (device := b.__dlpack_device__()[1]) not in calls:
            sizes = n, *matrices.steps
            calls[device] = PreparedCall(launcher, device, sizes, matrices.items, None)
        calls[device].launch(_address(b), _address(c), _stream(context))

    return callback(launch, jax.ShapeDtypeStruct(result.shape, result.type_name))(b)


def _elsewhere(b: jax.Array, *, recipe: Recipe, form: int, axis: int) -> jax.Array:
    if recipe.settings.on_miss != "library":
        raise only_for_library()
    return _by_jax(b, recipe.family().products[form], axis)


def _by_jax(b: jax.Array, product: Product, axis: int) -> jax.Array:
    matrix, type_name = product.in_library, b.dtype.name
    result_type = columns.result_of(product.shape, describe(b), axis).type_name
    # JAX multiplies integers, and may have no doubles to use instead.
    dtype = "int32" if result_type == "int32" else matrix.working_type(type_name, False)
    a, rows = matrix.on_host(type_name).astype(dtype), jnp.moveaxis(b, axis, 0).astype(dtype)
    if matrix.is_dense:  # by default JAX would round f32 to tf32
        c = jnp.tensordot(a, rows, 1, precision="highest")
    else:
        c = _sparse_product(a.tocoo(), rows)
    return jnp.moveaxis(c, 0, axis).astype(result_type)


def _sparse_product(a: Any, b: jax.Array) -> jax.Array:
    """Takes a few nonzeros at a time, so that their terms need no more memory than b or c."""
    m, count = a.shape[0], max(a.shape)
    spare = ceil_div(a.nnz, count) * count - a.nnz
    # The padding is added to row m, and so is dropped.
    padded = ((a.row, m), (a.col, 0), (a.data, 0))
    parts = [np.pad(x, (0, spare), constant_values=fill).reshape(-1, count) for x, fill in padded]

    def add(c: jax.Array, part: list[jax.Array]) -> tuple[jax.Array, None]:
        rows, sources, values = part
        terms = values.reshape(-1, *[1] * (b.ndim - 1)) * b[sources]
        return c.at[rows].add(terms, indices_are_sorted=True, mode="drop"), None

    return jax.lax.scan(add, jnp.zeros_like(b, shape=(m, *b.shape[1:])), parts)[0]


def tuning_device() -> int:
    """The GPU whose kernels a program is compiled with."""
    return int(jax.local_devices(backend="cuda")[0].local_hardware_id)


def launch_facts(context: Any, buffers: Sequence[Any]) -> tuple[int, int, list[int]]:
    """The device, the stream and the addresses that XLA gives a callback."""
    return buffers[0].__dlpack_device__()[1], _stream(context), list(map(_address, buffers))


def _address(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])


def _stream(context: Any) -> int:
    return int(context.stream)


def _eagerly(b: jax.Array, *, recipe: Recipe, **how: int) -> jax.Array:
    """Each family has its own compiled function, which takes its kernels along when it goes."""
    if not (family := recipe.family()).compiled:
        bound = partial(_multiply.bind, recipe=recipe)
        family.compiled = jax.jit(bound, static_argnames=("form", "axis"))
    with jax.disable_jit(False):  # or this would call itself
        return family.compiled(b, **how)


def _transpose(cotangent: jax.Array, _: Any, *, form: int, **rest: Any) -> list[jax.Array]:
    return [_multiply.bind(cotangent, form=form ^ TRANSPOSED, **rest)]


def _batch(arrays: Any, axes: Any, *, axis: int, **rest: Any) -> tuple[jax.Array, int]:
    """The rule for `vmap`: the mapped axis only adds columns."""
    return _multiply.bind(arrays[0], axis=axis + (axes[0] <= axis), **rest), axes[0]


_multiply.def_impl(_eagerly)
# JAX would keep the arguments of a plain `def_abstract_eval` in a cache.
_multiply.def_effectful_abstract_eval(_result)
ad.deflinear2(_multiply, _transpose)
batching.primitive_batchers[_multiply] = _batch
jax_sharding.register_lowering(_multiply, _elsewhere, None, calls_back=False)
jax_sharding.register_lowering(_multiply, _on_gpu, "cuda", calls_back=True)
