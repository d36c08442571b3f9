"""What `torch.compile` traces. Importing this loads PyTorch's compiler."""

import operator
from typing import Any

import torch
from torch._dynamo.variables import builtin

from autoptx.arrays.torch import multiply_by_name, promoted, scale

# The compiler turns `op @ b` into a method of b, so it needs the reflected one. Its table of those
# has every operator but `@`, for which it would take `b @ op`.
_reflected = getattr(builtin, "BUILTIN_TO_TENSOR_RFN_MAP", None)
TELLS_SIDES_APART = _reflected is not None
if _reflected is not None:
    _reflected.setdefault(operator.matmul, torch.Tensor.__rmatmul__)

torch.compiler.allow_in_graph(multiply_by_name)


def apply(
    name: str, is_complex: bool, form: int, b: Any, axis: int, out: Any, alpha: Any, beta: Any
) -> Any:
    b = promoted(b, is_complex, out)
    return scale(lambda x: multiply_by_name(x, name, form, axis), b, out, alpha, beta)
