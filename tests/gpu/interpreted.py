"""Stands in for a device, with the PTX interpreter, so that verification is tested with no GPU."""

from types import SimpleNamespace

import numpy as np

from autoptx.gpu.device import LoadedKernel
from tests.ptx import Memory, run_kernel


class InterpretedFunction:
    def __init__(self, device, ptx, shared_bytes=0):
        self._memory, self._ptx, self._shared_bytes = device.memory, ptx, shared_bytes

    def launch(self, grid, block, args, dependent=False):
        run_kernel(self._ptx, grid, block, self._shared_bytes, list(args), self._memory)


class InterpretedKernel(InterpretedFunction, LoadedKernel):
    def __init__(self, device, kernel):
        super().__init__(device, kernel.ptx, kernel.launch.shared_bytes)
        self.kernel = kernel

    def close(self):
        pass


class InterpretedDevice:
    card = SimpleNamespace(gpu=SimpleNamespace(sm_count=1), l2_bytes=1 << 10)

    def __init__(self):
        self.memory = Memory()
        self._arena = self.upload(np.zeros(self.arena_limit(), np.uint8))

    def arena_limit(self):
        return 4 << 20

    def arena(self, size):
        assert size <= self._arena.size
        return self._arena.address

    def upload(self, array):
        data = np.frombuffer(array.tobytes(), np.uint8).copy()
        return SimpleNamespace(address=self.memory.add(data), size=data.size)

    def view(self, address, count, dtype):
        buffer = max(
            (each for each in self.memory.buffers.values() if each.base <= address),
            key=lambda each: each.base,
        )
        return np.frombuffer(buffer.data, dtype, count, address - buffer.base)

    def download(self, address, count, dtype):
        return self.view(address, count, dtype).copy()

    def zero(self, allocation):
        self.view(allocation.address, allocation.size, np.uint8)[:] = 0

    def load(self, kernel):
        return InterpretedKernel(self, kernel)

    def load_function(self, ptx, entry):
        return InterpretedFunction(self, ptx)
