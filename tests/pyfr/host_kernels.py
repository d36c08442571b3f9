"""Compiles the CUDA C that PyFR generates for the host, so that its own arithmetic runs."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

# A kernel of PyFR's has at most one barrier, after it fills shared memory. So a block runs twice:
# first up to that barrier, and then through it.
_PRELUDE = """
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads() if (is_filling) return
#define REAL(name) \\
    static float name(float x) { return __builtin_##name##f(x); } \\
    static double name(double x) { return __builtin_##name(x); }
REAL(sqrt) REAL(exp) REAL(log) REAL(tanh) REAL(erf) REAL(fabs) REAL(sin) REAL(cos) REAL(log10)
#define pow __builtin_pow
#define fmin __builtin_fmin
#define fmax __builtin_fmax
#define signbit __builtin_signbit
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
template <class X, class Y> static auto min(X x, Y y) { return x < y ? x : y; }
template <class X, class Y> static auto max(X x, Y y) { return x > y ? x : y; }
template <class X> static void atomicMin(X *at, X x) { *at = min(*at, x); }
template <class X> static void atomicMax(X *at, X x) { *at = max(*at, x); }
static struct { int x, y; } blockIdx, threadIdx, blockDim;
static bool is_filling;
template <int... I> struct Indices {};
template <class... A> static void launch(void (*kernel)(A...), int *sizes, void **args) {
    blockDim = {sizes[2], sizes[3]};
    [&]<int... I>(Indices<I...>) {
        for (int block = 0; block < sizes[0]*sizes[1]; block++)
            for (int pass = !HAS_BARRIER; pass < 2; pass++)
                for (int thread = 0; thread < sizes[2]*sizes[3]; thread++) {
                    blockIdx = {block % sizes[0], block / sizes[0]};
                    threadIdx = {thread % sizes[2], thread / sizes[2]};
                    is_filling = !pass;
                    kernel(*(A *)args[I]...);
                }
    }(Indices<__integer_pack(int(sizeof...(A)))...>{});
}
"""


def compile_for_host(source, folder):
    """The path of a library, which has `launch_NAME` for each kernel."""
    code = f"#define HAS_BARRIER {int('__syncthreads' in source)}\n{_PRELUDE}{source}"
    for name in re.findall(r"__global__[^;{]*?void\s+(\w+)", source):
        code += f'\nextern "C" void launch_{name}(int *s, void **a) {{ launch({name}, s, a); }}'
    path = Path(folder, f"{hashlib.sha256(code.encode()).hexdigest()}.so")
    if not path.exists():
        own = f"{path}.{os.getpid()}"
        options = "-std=c++20", "-w", "-fpermissive", "-shared", "-fPIC", "-nostdlib", "-xc++"
        subprocess.run(["g++", *options, "-", "-lm", "-o", own], input=code.encode(), check=True)
        os.rename(own, path)
    return str(path)


def launch_on_host(library, name, grid, block, args):
    """`args` are ctypes values."""
    pointers = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, args))
    sizes = (ctypes.c_int * 4)(*grid[:2], *block[:2])
    getattr(library, f"launch_{name}")(sizes, pointers)
