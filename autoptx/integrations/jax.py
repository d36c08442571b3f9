"""Makes an operator's product a linear primitive of JAX, for `jit`, `grad`, `jvp` and `vmap`."""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autoptx.errors import UsageError
from autoptx.gpu.arrays import View
from autoptx.gpu.arrays.library import contiguous_strides, not_on_gpu
from autoptx.gpu.launcher import ArrayLauncher
from autoptx.integrations import columns
from autoptx.integrations.product import PLAIN, Product, kernel_options

_IMMUTABLE = "a JAX array cannot be written to: use `c = alpha * (op @ b) + beta * c`"

_multiply = Primitive("autoptx_multiply")


def apply(product: Product, b: jax.Array, out: Any, alpha: float, beta: float) -> jax.Array:
    if out is not None:
        raise UsageError(_IMMUTABLE)
    c = _multiply.bind(b, product=product)
    if jnp.issubdtype(c.dtype, jnp.integer):
        alpha, _ = columns.whole_factors(alpha, 0)
    return c if alpha == 1 else alpha * c


def bind(*_: Any) -> NoReturn:
    raise UsageError(_IMMUTABLE)


def _describe(b: Any) -> View:
    """A row-major view of b, since that is the order in which XLA gives a callback its arrays."""
    return View(0, b.shape, contiguous_strides(b.shape), b.dtype.name)


def _result(b: Any, *, product: Product) -> Any:
    c = columns.result_of(product.shape, _describe(b))
    return b.update(shape=c.shape, dtype=jnp.dtype(c.type_name), weak_type=False)


def _on_gpu(b: jax.Array, *, product: Product) -> jax.Array:
    """The product on a GPU. JAX calls this while it compiles, so tuning precedes the program."""
    view = _describe(b)
    result = columns.result_of(product.shape, view)
    if not b.size:
        return jnp.zeros(result.shape, result.type_name)
    matrices = columns.as_matrices(view, result)
    real_b, real_c = columns.as_real(matrices.b), columns.as_real(matrices.c)
    options = kernel_options(matrices, PLAIN)
    kernel = product.source.kernel(_first_gpu(), real_b.shape[1], options)
    if not kernel or product.library_is_faster(kernel, real_b.shape[1], view.type_name):
        return _by_jax(b, product)
    launcher, calls = ArrayLauncher(kernel), {}

    def launch(context: Any, c: Any, b: Any) -> None:
        if (device := b.__dlpack_device__()[1]) not in calls:
            places = (each._replace(device=device) for each in (real_b, real_c))
            calls[device] = launcher.prepare(*places)
        calls[device].launch(_address(b), _address(c), _stream(context))

    return buffer_callback(launch, jax.ShapeDtypeStruct(result.shape, result.type_name))(b)


def _elsewhere(b: jax.Array, *, product: Product) -> jax.Array:
    if product.settings.on_miss != "library":
        raise not_on_gpu("b")
    return _by_jax(b, product)


def _by_jax(b: jax.Array, product: Product) -> jax.Array:
    a, result = product.for_library(), columns.result_of(product.shape, _describe(b))
    matrix = b.reshape(b.shape[0], b.size // b.shape[0])
    # JAX multiplies integers, and may have no doubles to use instead.
    dtype = "int32" if result.type_name == "int32" else product.library_type(result.type_name)
    if product.is_sparse_in_library:
        entries = a.tocoo()
        terms = entries.data.astype(dtype)[:, None] * matrix[entries.col].astype(dtype)
        c = jax.ops.segment_sum(terms, entries.row, a.shape[0], indices_are_sorted=True)
    else:  # by default JAX would round f32 to tf32
        c = jnp.matmul(a.astype(dtype), matrix.astype(dtype), precision="highest")
    return c.astype(result.type_name).reshape(result.shape)


def _first_gpu() -> int:
    return int(jax.local_devices(backend="cuda")[0].local_hardware_id)


def _address(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])


def _stream(context: Any) -> int:
    return int(context.stream)


@partial(jax.jit, static_argnums=1)
def _compiled(b: jax.Array, product: Product) -> jax.Array:
    return _multiply.bind(b, product=product)


def _eagerly(b: jax.Array, *, product: Product) -> jax.Array:
    with jax.disable_jit(False):  # or this would call itself
        return _compiled(b, product)


def _transpose(cotangent: jax.Array, _: Any, *, product: Product) -> list[jax.Array]:
    return [_multiply.bind(cotangent, product=product.transpose)]


def _batch(arrays: Any, axes: Any, *, product: Product) -> tuple[jax.Array, int]:
    """The rule for `vmap`: the mapped axis becomes b's second, which only adds columns."""
    return _multiply.bind(jnp.moveaxis(arrays[0], axes[0], 1), product=product), 1


_multiply.def_impl(_eagerly)
_multiply.def_abstract_eval(_result)
ad.deflinear2(_multiply, _transpose)
batching.primitive_batchers[_multiply] = _batch
mlir.register_lowering(_multiply, mlir.lower_fun(_elsewhere, multiple_results=False))
mlir.register_lowering(_multiply, mlir.lower_fun(_on_gpu, multiple_results=False), platform="cuda")
