"""Loads code into the current context and packs its arguments, for the tuner and for users."""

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
        if isinstance(image, str):
            image = image.encode() + b"\0"
        log, options = error_log()
        self.module = check(cuda.cuModuleLoadDataEx(image, *options), log)
        try:
            self.handle = check(cuda.cuModuleGetFunction(self.module, entry.encode()))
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

    def unload(self) -> None:
        cuda.cuModuleUnload(self.module)  # unchecked: after a fault it would hide the first error


def error_log() -> tuple[bytearray, tuple[int, list[Any], list[Any]]]:
    """A buffer, and the JIT options that have the compiler's errors written into it."""
    log = bytearray(1024)
    option = cuda.CUjit_option
    names = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    return log, (len(names), names, [log, len(log)])
