"""Launches a tuned kernel on CuPy arrays, on a stream and from a CUDA graph.

autoptx tune demo.mtx --n 50000
python examples/launch_cupy.py demo.mtx
"""

import sys

import cupy as cp
import numpy as np

import autoptx

n = 50_000
a = autoptx.load_matrix(sys.argv[1])
kernel = autoptx.open_cache().find(a, n=n, dtype="f64", beta=0)
host_b = np.random.default_rng(0).standard_normal((a.shape[1], n))

with cp.cuda.Stream(non_blocking=True) as stream:
    b, c = cp.asarray(host_b), cp.empty((a.shape[0], n))
    kernel(b, c, stream=stream)
    np.testing.assert_allclose(c.get(), a @ host_b, rtol=0, atol=1e-11)

    stream.begin_capture()
    kernel(b, c, stream=stream)
    graph = stream.end_capture()
    b *= 2
    graph.launch(stream)
    np.testing.assert_allclose(c.get(), a @ (2 * host_b), rtol=0, atol=1e-11)

print(f"{kernel.candidate} matches numpy")
