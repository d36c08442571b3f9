"""Reads a MATLAB `.mat` file that holds one matrix, through SciPy.

SciPy's reader crashes on some damaged files, so it runs in a process of its own, which hands A
back as `.npy` or `.npz`.
"""

import io
import os
import subprocess
import sys
from typing import IO, Any

import numpy as np

from autoptx.errors import MatrixError
from autoptx.matrix.checks import as_matrix, check_shape
from autoptx.matrix.numpy_files import NPY_MAGIC, read_npy, read_sparse_npz

MATLAB_MAGIC = b"MATLAB 5.0 MAT-file"  # of versions 5 to 7
_NUMERIC = "double", "single", "int", "uint", "logical", "sparse"
_COLLECTION_STRUCT = "Problem"  # the SuiteSparse collection keeps A in it
_MAX_BYTES = 1 << 30


def read_matlab(stream: IO[bytes]) -> Any:
    content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise MatrixError(f"the MATLAB file is past the limit of {_MAX_BYTES >> 30} GiB")
    child = subprocess.run(
        [sys.executable, "-P", "-c", f"import {__name__} as matlab; matlab._convert()"],
        input=content,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode == MatrixError.exit_status:
        raise MatrixError(child.stdout.decode(errors="replace"))
    if child.returncode:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line[:120] if child.returncode == 1 else "SciPy's reader crashed"
        raise MatrixError(f"the MATLAB file is truncated or damaged ({cause})")
    result = io.BytesIO(child.stdout)
    return read_npy(result) if child.stdout.startswith(NPY_MAGIC) else read_sparse_npz(result)


def _convert() -> None:
    """In the child process, turn the `.mat` file on stdin into `.npy` or `.npz` on stdout."""
    from scipy.sparse import save_npz

    try:
        a = as_matrix(_load(io.BytesIO(sys.stdin.buffer.read())))
    except MatrixError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(error.exit_status)
    result = io.BytesIO()
    if isinstance(a, np.ndarray):
        np.save(result, a)
    else:
        save_npz(result, a, compressed=False)
    sys.stdout.buffer.write(result.getbuffer())


def _load(stream: IO[bytes]) -> Any:
    from scipy.io import loadmat, whosmat

    name = _choose_variable(whosmat(stream))
    stream.seek(0)
    value = loadmat(stream, variable_names=[name])[name]
    if isinstance(value, np.ndarray) and value.dtype.names:
        if "A" not in value.dtype.names:
            raise MatrixError(f"the struct {name!r} has no field A")
        return value["A"].item()
    return value


def _choose_variable(variables: list[tuple[str, tuple[int, ...], str]]) -> str:
    """The name of A. Text, and scalars beside a larger matrix, are passed over."""
    if variables == [(_COLLECTION_STRUCT, (1, 1), "struct")]:
        return _COLLECTION_STRUCT
    # Names that start with underscores are SciPy's for MATLAB's own records.
    numeric = [one for one in variables if one[2].startswith(_NUMERIC) and one[0][:2] != "__"]
    matrices = [one for one in numeric if one[1] != (1, 1)] or numeric
    if len(matrices) != 1:
        listed = ", ".join(f"{name!r} ({kind})" for name, _, kind in (matrices or variables)[:8])
        raise MatrixError(
            f"the MATLAB file must hold exactly one matrix, but has {listed or 'nothing'}; "
            "save A alone, as with `save('a.mat', 'A')`"
        )
    name, shape, kind = matrices[0]
    check_shape(shape, dense=kind not in ("sparse", "logical"))  # a logical one may be sparse
    return name
