"""Loads code into the current context and launches it, for the tuner and for users alike."""

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

from autoptx.gpu.driver import check, cuda

Dimensions = tuple[int, int, int]


class PackedArguments:
    """64-bit integers and then doubles, in the driver's own form. They may be changed in place."""

    def __init__(self, integers: Sequence[int], doubles: Sequence[float]) -> None:
        self.integers, self.doubles = array("Q", integers), array("d", doubles)
        self._pointers = array("Q", _addresses(self.integers))
        if doubles:
            self._pointers.extend(_addresses(self.doubles))
        self.address = self._pointers.buffer_info()[0]


def _addresses(values: "array[Any]") -> range:
    start, count = values.buffer_info()
    return range(start, start + 8 * count, 8)


class LoadedCode:
    """One entry of a cubin or of PTX text, in the context that was current when it was made."""

    def __init__(self, image: bytes | str, entry: str, shared_bytes: int) -> None:
        self._shared_bytes = shared_bytes
        if isinstance(image, str):
            image = image.encode() + b"\0"
        log, options = _error_log()
        self._module = check(cuda.cuModuleLoadDataEx(image, *options), log)
        try:
            self.handle = check(cuda.cuModuleGetFunction(self._module, entry.encode()))
            if shared_bytes:
                limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                check(cuda.cuFuncSetAttribute(self.handle, limit, shared_bytes))
        except BaseException:
            self.unload()
            raise

    @property
    def local_bytes(self) -> int:
        """The local memory of each thread, which is where registers are spilled to."""
        size = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        return int(check(cuda.cuFuncGetAttribute(size, self.handle)))

    def launch(
        self,
        grid: Dimensions,
        block: Dimensions,
        stream: Any,
        arguments: tuple[tuple[Any, ...], tuple[type, ...]],
        dependent: bool = False,
    ) -> None:
        """Queue the code on `stream`. `dependent` lets it start before the kernel ahead has ended.

        `arguments` are the values and the ctypes type of each.
        """
        shared = self._shared_bytes
        if dependent:
            config = _dependent_config(grid, block, shared, stream)
            check(cuda.cuLaunchKernelEx(config, self.handle, arguments, 0))
        else:
            check(cuda.cuLaunchKernel(self.handle, *grid, *block, shared, stream, arguments, 0))

    def unload(self) -> None:
        cuda.cuModuleUnload(self._module)  # unchecked: after a fault it would hide the first error


def assemble_with_driver(ptx: str) -> bytes:
    """The cubin that the driver's own compiler makes for the current context's GPU."""
    log, options = _error_log()
    source = ptx.encode() + b"\0"
    link = check(cuda.cuLinkCreate(*options))
    try:
        kind = cuda.CUjitInputType.CU_JIT_INPUT_PTX
        check(cuda.cuLinkAddData(link, kind, source, len(source), b"PTX", 0, [], []), log)
        address, size = check(cuda.cuLinkComplete(link), log)
        return ctypes.string_at(int(address), size)
    finally:
        cuda.cuLinkDestroy(link)


def _dependent_config(grid: Dimensions, block: Dimensions, shared_bytes: int, stream: Any) -> Any:
    attribute = cuda.CUlaunchAttribute()
    attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes, config.hStream = shared_bytes, stream
    config.attrs, config.numAttrs = [attribute], 1  # the setter copies the attribute
    return config


def _error_log() -> tuple[bytearray, tuple[int, list[Any], list[Any]]]:
    """A buffer, and the JIT options that have the compiler's errors written into it."""
    log = bytearray(1024)
    option = cuda.CUjit_option
    names = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    return log, (len(names), names, [log, len(log)])
