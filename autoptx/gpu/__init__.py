"""The only user of the CUDA driver: devices, buffers, launches and timing."""

from autoptx.gpu.driver import (
    Card,
    CudaError,
    describe_gpu,
    driver_version,
    is_exclusive,
    list_gpus,
)

__all__ = ["Card", "CudaError", "describe_gpu", "driver_version", "is_exclusive", "list_gpus"]
