"""Keeps PyTorch's autograd from giving wrong gradients around a launch, which it cannot see."""

import sys
from typing import Any

from autoptx.errors import UsageError


def is_cuda_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported PyTorch
    return bool(torch and isinstance(array, torch.Tensor) and array.is_cuda)


def current_stream(tensor: Any) -> int:
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def refuse_if_differentiated(name: str, tensor: Any) -> None:
    """Raise if autograd, in backward or forward mode, is following the tensor."""
    forward_mode = sys.modules.get("torch.autograd.forward_ad")
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        cause, remedy = "requires grad", "under torch.no_grad(), on detached tensors"
    elif forward_mode and forward_mode.unpack_dual(tensor).tangent is not None:
        cause, remedy = "has a forward-mode tangent", "on detached tensors"
    else:
        return
    raise UsageError(
        f"{name} {cause}, but autograd cannot see this kernel and would give wrong gradients; "
        f"call it {remedy}, or inside a torch.autograd.Function"
    )


def mark_written(tensor: Any) -> None:
    """Make `backward()` fail if it needs the values that the tensor held before."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
