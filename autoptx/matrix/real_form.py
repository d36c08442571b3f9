"""A complex matrix as a real one of twice the rows and columns."""

from autoptx.matrix.checks import as_matrix
from autoptx.matrix.constant import ConstantMatrix


def real_form(real: ConstantMatrix, imaginary: ConstantMatrix) -> ConstantMatrix:
    """It multiplies vectors in which each real part is followed by its imaginary part."""
    from scipy.sparse import csr_array, kron

    keeps = kron(csr_array(real.entries), csr_array([[1, 0], [0, 1]]))
    turns = kron(csr_array(imaginary.entries), csr_array([[0, -1], [1, 0]]))
    return ConstantMatrix(as_matrix(keeps + turns))
