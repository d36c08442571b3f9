"""What a function means, worked out node by node in NumPy."""

import numpy as np
from scipy.sparse import csr_array

from autoptx.problem.graph import OPERATORS


def evaluate(function, arrays, numbers=(), lengths=()):
    """The results in f64, for arrays whose last axis is the columns. Zeros of a matrix are not
    multiplied, and constants are first rounded to the function's type.

    `lengths` are those of the flat results.
    """
    given, rounded = list(zip(arrays, function.arguments, strict=True)), function.dtype.b.round
    n = next(x.shape[-1] for x, array in given if not array.is_flat)
    flat = [
        np.reshape(x, -1 if array.is_flat else (array.components, array.rows, n)).astype(
            np.int64 if array.is_index else np.float64
        )
        for x, array in given
    ]
    values = {}
    with np.errstate(all="ignore"):
        for node in function.nodes:
            operands = [values[operand] for operand in node.operands]
            if node.kind == "product":
                values[node] = sum(
                    csr_array(a.map(rounded).entries) @ np.broadcast_to(x, (a.shape[1], n))
                    for a, x in zip(node.matrices, operands, strict=True)
                )
            elif node.kind == "argument":
                values[node] = flat[node.value[0]][node.value[1]]
            elif node.kind == "gather":
                source = flat[node.value]
                values[node] = np.append(source, 0)[_in_range(operands[0], len(source))]
            elif node.kind == "scatter":
                values[node] = np.broadcast_arrays(*operands)
            elif node.kind == "row_values":
                values[node] = rounded(node.value.tile(range(node.rows), [0]))
            elif operands:
                values[node] = OPERATORS[node.kind].function(*operands)
            else:
                number = numbers[int(node.value[1:])] if node.kind == "input" else node.value
                values[node] = function.dtype.accumulator.round(number)
    results, flat_lengths = [], iter(lengths)
    for array, nodes in zip(function.results, function.outputs, strict=True):
        if array.is_flat:
            length = next(flat_lengths)
            terms, indices = (np.vstack([values[x][i] for x in nodes]).ravel() for i in (0, 1))
            results.append(np.bincount(_in_range(indices, length), terms, length + 1)[:-1])
        else:
            components = [np.broadcast_to(values[x], (array.rows, n)) for x in nodes]
            results.append(np.reshape(components, (*array.shape, n)))
    return results


def _in_range(indices, length):
    """With `length` for each index that is out of range."""
    return np.where((indices >= 0) & (indices < length), indices, length)
