"""Reads the A that an operator is given, whichever library holds it."""

import copy
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from autoptx.errors import MatrixError
from autoptx.matrix import load_matrix
from autoptx.matrix.checks import check_shape
from autoptx.matrix.constant import ConstantMatrix
from autoptx.options import make_matrix, parse_chop


def read_given(a: Any, chop: float | None) -> tuple[ConstantMatrix, ConstantMatrix | None, str]:
    """A's real part, any imaginary part, and the nearest of the four types that solvers work in.

    The parts are checked copies, with zero for each entry of up to `chop` times the largest.
    """
    a = load_matrix(a) if isinstance(a, str | os.PathLike) else _on_host(a)
    if isinstance(a, list | tuple):
        with suppress(TypeError, ValueError):  # `make_matrix` says what is wrong with it
            a = np.ma.array(a)
    type_name = _solver_type(getattr(a, "dtype", None))
    if not type_name.startswith("complex"):
        return make_matrix(a, chop), None, type_name
    parts = [make_matrix(_part(a, name)) for name in ("real", "imag")]
    # One limit serves both parts, since either may be nothing but round-off.
    if limit := parse_chop(chop) * max(part.largest for part in parts):
        parts = [part.map(lambda x: np.where(np.abs(x) <= limit, 0.0, x)) for part in parts]
    real, imaginary = parts
    return real, imaginary if imaginary.nnz else None, type_name


def _solver_type(dtype: Any) -> str:
    if not isinstance(dtype, np.dtype):
        return "float64"
    if dtype.kind == "c":
        return "complex64" if dtype.itemsize <= 8 else "complex128"
    # The kind of ml_dtypes's numbers, such as bf16, is that of raw bytes.
    return "float32" if dtype.kind in "fV" and dtype.itemsize <= 4 else "float64"


def _part(a: Any, name: str) -> Any:
    if not hasattr(a, "tocoo"):
        return getattr(np.asanyarray(a), name)
    # SciPy's own `real` may add repeated entries in their narrow type, and in the caller's matrix.
    part = a.tocoo() if a.format in ("lil", "dok") else copy.copy(a)
    part.data = getattr(part.data, name)
    return part


def _on_host(a: Any) -> Any:
    """A matrix of any library as one that NumPy or SciPy can read."""
    if (torch := sys.modules.get("torch")) and isinstance(a, torch.Tensor):
        if a.requires_grad and torch.is_grad_enabled():
            warnings.warn("A is taken as a constant, and will get no gradient", stacklevel=4)
        with torch._C._DisableFuncTorch():  # `torch.func` would wrap each step, and hide the values
            return _from_torch(torch, a)
    if (sparse := sys.modules.get("jax.experimental.sparse")) and isinstance(a, sparse.JAXSparse):
        return _from_jax_sparse(sparse, a)
    if type(a).__module__.startswith("cupy"):  # or cupyx, which has the sparse matrices
        return a.get()
    return a.copy_to_host() if hasattr(a, "copy_to_host") else a


def _from_torch(torch: Any, a: Any) -> Any:
    if a.is_meta:
        raise MatrixError("A is on the meta device, and so has no values: load them first")
    if torch._C._functorch.is_functorch_wrapped_tensor(a):
        raise MatrixError("A is a constant: make the operator outside the transformed function")
    if a.is_nested or type(a).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise MatrixError(
            f"A is a {'nested tensor' if a.is_nested else type(a).__name__}: pass a plain tensor, "
            "such as its to_dense(), dequantize() or full_tensor() gives"
        )
    shape, a = check_shape(a.shape), a.detach().cpu()
    if a.is_quantized:
        a = a.dequantize()
    if a.layout == torch.strided or a.is_mkldnn or not a.sparse_dim():
        return _values(torch, a.to_dense())
    a = a.to_sparse_coo()
    # These are as they are stored, so that repeated entries are later added as doubles.
    indices, values = a._indices().numpy(), _values(torch, a._values())
    if a.dense_dim():  # a hybrid tensor stores whole rows
        rows, columns = np.nonzero(values)
        indices, values = (indices[0][rows], columns), values[rows, columns]
    return _coordinates(shape, indices, values)


def _values(torch: Any, tensor: Any) -> Any:
    if tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    elif tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bf16 or fp8
        tensor = tensor.float()
    return tensor.numpy(force=True)


def _from_jax_sparse(sparse: Any, a: Any) -> Any:
    shape = check_shape(a.shape)
    if isinstance(a, sparse.BCSR):
        a = a.to_bcoo()
    if not isinstance(a, sparse.BCOO):
        raise MatrixError(
            f"A is JAX's {type(a).__name__}: pass a BCOO or BCSR, a SciPy matrix, or A.todense()"
        )
    a = a.update_layout(n_batch=0, n_dense=0)
    indices, values = np.asarray(a.indices), np.asarray(a.data)
    is_entry = (indices < shape).all(axis=1)  # the rest is padding
    if values.dtype.kind == "V" or values.dtype == np.float16:
        values = values.astype(np.float32)
    return _coordinates(shape, indices[is_entry].T, values[is_entry])


def _coordinates(shape: tuple[int, int], indices: Any, values: Any) -> Any:
    from scipy.sparse import coo_array

    try:
        return coo_array((values, tuple(indices)), shape)
    except ValueError as error:
        raise MatrixError(f"the sparse matrix is damaged: {error}") from None
