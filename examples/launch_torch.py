"""Launches a tuned kernel on PyTorch tensors, directly and from a CUDA graph.

autoptx tune demo.mtx --n 50000
python examples/launch_torch.py demo.mtx
"""

import sys

import numpy as np
import torch

import autoptx

n = 50_000
a = autoptx.load_matrix(sys.argv[1])
b = torch.randn(a.shape[1], n, dtype=torch.float64, device="cuda")
c = torch.empty(a.shape[0], n, dtype=b.dtype, device=b.device)
kernel = autoptx.open_cache().find(a, n=n, dtype=b.dtype, beta=0)

kernel(b, c)  # on PyTorch's current stream
np.testing.assert_allclose(c.cpu().numpy(), a @ b.cpu().numpy(), rtol=0, atol=1e-11)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    kernel(b, c)
b.normal_()
graph.replay()
np.testing.assert_allclose(c.cpu().numpy(), a @ b.cpu().numpy(), rtol=0, atol=1e-11)

print(f"{kernel.candidate} matches numpy")
