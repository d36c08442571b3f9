"""Large sparse matrices that are generated, since files of this size are awkward to share."""

import numpy as np
from scipy import sparse

_UNKNOWNS_PER_NODE = 3
_DEGREE_EXPONENT = 1.9
_LARGEST_DEGREE = 20_000


def with_random_values(pattern: sparse.sparray) -> sparse.csr_array:
    a = sparse.csr_array(pattern, dtype=np.float64, copy=True)
    a.sum_duplicates()
    a.data = np.random.default_rng(0).standard_normal(a.nnz)
    return a


def elasticity(side: int = 32) -> sparse.csr_array:
    """The pattern of trilinear hexahedra on a cube of nodes: up to 81 nonzeros in a row."""
    line = sparse.diags_array([1.0] * 3, offsets=(-1, 0, 1), shape=(side, side))
    pattern = sparse.csr_array(np.ones((_UNKNOWNS_PER_NODE, _UNKNOWNS_PER_NODE)))
    for _ in range(3):
        pattern = sparse.kron(line, pattern, format="csr")
    return with_random_values(pattern)


def power_law(rows: int = 100_000) -> sparse.csr_array:
    """A directed graph with no locality, whose rows have lengths by Zipf's law."""
    random = np.random.default_rng(0)
    degrees = np.minimum(random.zipf(_DEGREE_EXPONENT, rows), min(_LARGEST_DEGREE, rows))
    sources = np.repeat(np.arange(rows), degrees)
    edges = sources, random.integers(rows, size=len(sources))
    return with_random_values(sparse.coo_array((np.ones(len(sources)), edges), (rows, rows)))
