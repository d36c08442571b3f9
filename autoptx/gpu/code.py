"""Loads code into the current context and launches it, for the tuner and for users alike."""

import ctypes
import struct
from functools import partial
from typing import Any

from autoptx.gpu.driver import check, cuda

Dimensions = tuple[int, int, int]


class PackedArguments:
    """Room for 64-bit integers and then doubles, in the driver's own form. `fill` takes them."""

    def __init__(self, integers: int, doubles: int) -> None:
        layout = struct.Struct(f"{integers}Q{doubles}d")
        memory = bytearray(layout.size)
        self.fill = partial(layout.pack_into, memory, 0)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        addresses = range(start, start + len(memory), 8)
        self._pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        self.address = ctypes.addressof(self._pointers)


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
        arguments: tuple[tuple[Any, ...], tuple[type, ...]] | int,
        dependent: bool = False,
    ) -> None:
        """Queue the code on `stream`. `dependent` lets it start before the kernel ahead has ended.

        `arguments` are the values and the ctypes type of each, or a `PackedArguments.address`,
        which is quicker. The driver copies them before this returns.
        """
        shared = self._shared_bytes
        if dependent:
            config = _dependent_config(grid, block, shared, stream)
            reply = cuda.cuLaunchKernelEx(config, self.handle, arguments, 0)
        else:
            (gx, gy, gz), (x, y, z) = grid, block
            reply = cuda.cuLaunchKernel(
                self.handle, gx, gy, gz, x, y, z, shared, stream, arguments, 0
            )
        if reply[0]:  # tested here, to spare each launch a Python call
            check(reply)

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
