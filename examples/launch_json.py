"""Launches a kernel from its JSON description, with the CUDA driver and nothing of autoptx.

autoptx emit a.npy --n 4097 -o kernel.json
python examples/launch_json.py a.npy f64 4097 kernel.json
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np
from cuda.bindings import driver as cuda


def call(function, *args):
    status, *results = function(*args)
    if status != cuda.CUresult.CUDA_SUCCESS:
        sys.exit(f"{function.__name__} failed: {status!r}")
    return results[0] if results else None


a, n = np.load(sys.argv[1]), int(sys.argv[3])
dtype = np.dtype({"f64": np.float64, "f32": np.float32}[sys.argv[2]])
kernel = json.loads(Path(sys.argv[4]).read_text())
b = np.random.default_rng(0).random((a.shape[1], n), dtype) - dtype.type(0.5)
c = np.empty((a.shape[0], n), dtype)

call(cuda.cuInit, 0)
call(cuda.cuCtxSetCurrent, call(cuda.cuDevicePrimaryCtxRetain, call(cuda.cuDeviceGet, 0)))
module = call(cuda.cuModuleLoadData, kernel["ptx"].encode() + b"\0")
function = call(cuda.cuModuleGetFunction, module, kernel["entry"].encode())
limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
call(cuda.cuFuncSetAttribute, function, limit, kernel["shared_bytes"])

device_b, device_c = call(cuda.cuMemAlloc, b.nbytes), call(cuda.cuMemAlloc, c.nbytes)
call(cuda.cuMemcpyHtoD, device_b, b.ctypes.data, b.nbytes)
named = {"b": int(device_b), "c": int(device_c), "n": n, "ldb": n, "ldc": n}
values = tuple(named[name] for name in kernel["args"])
args = values, (ctypes.c_uint64,) * len(values)
call(
    cuda.cuLaunchKernel,
    function,
    *kernel["grid"],
    *kernel["block"],
    kernel["shared_bytes"],
    0,
    args,
    0,
)
call(cuda.cuMemcpyDtoH, c.ctypes.data, device_c, c.nbytes)

tolerance = 16 * np.finfo(dtype).eps * np.abs(a).sum(axis=1, keepdims=True)
for first in range(0, n, 4096):
    columns = slice(first, first + 4096)
    if not (np.abs(c[:, columns] - a @ b[:, columns]) <= tolerance).all():
        sys.exit(f"{kernel['candidate']} differs from numpy")
print(f"{kernel['candidate']} matches numpy at n = {n}")
