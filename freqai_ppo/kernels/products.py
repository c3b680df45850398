"""The two matrix products in which a training spends most of its time.

Both are `np.dot` to their callers, for contiguous float32 matrices of any size. BLAS first copies
its operands into a layout of its own, and for layers as small as the default that doubles its time.

Each works on a few rows at once, so that a value that it has loaded serves several sums. Where too
few rows are left, it repeats the last.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from freqai_ppo.compiling import inner
from freqai_ppo.kernels.lanes import WIDTH, load, multiply_add, store, zeros

LARGE = 64 * 64  # weights of a layer, from which BLAS is the quicker


@inner
def product(left: NDArray, right: NDArray) -> NDArray:
    """Return `left @ right`. `left` may also be the transpose of a contiguous matrix."""
    if left.size >= LARGE:
        return np.dot(left, right)
    columns = right.shape[1]
    if columns < WIDTH:
        return product_with_transpose(left, _transposed(right))
    result = np.empty((len(left), columns), np.float32)
    for start in range(0, columns, WIDTH):
        column = min(start, columns - WIDTH)  # the last lanes may overlap those before them
        for first in range(0, len(left), 4):
            row0, row1, row2, row3 = _four_rows(left, first)
            sums0 = sums1 = sums2 = sums3 = zeros()
            for term in range(len(right)):
                lanes = load(right, term, column)
                sums0 = multiply_add(left[row0, term], lanes, sums0)
                sums1 = multiply_add(left[row1, term], lanes, sums1)
                sums2 = multiply_add(left[row2, term], lanes, sums2)
                sums3 = multiply_add(left[row3, term], lanes, sums3)
            store(result, row0, column, sums0)
            store(result, row1, column, sums1)
            store(result, row2, column, sums2)
            store(result, row3, column, sums3)
    return result


@inner
def product_with_transpose(left: NDArray, right: NDArray) -> NDArray:
    """Return `left @ right.T`. Its sums run along rows, so the compiler needs no lanes."""
    if len(left) * len(right) >= LARGE:
        return np.dot(left, right.T)
    result = np.empty((len(left), len(right)), np.float32)
    for first_left in range(0, len(left), 2):
        upper, lower, _, _ = _four_rows(left, first_left)
        for first_right in range(0, len(right), 4):
            row0, row1, row2, row3 = _four_rows(right, first_right)
            upper0 = upper1 = upper2 = upper3 = float32(0)
            lower0 = lower1 = lower2 = lower3 = float32(0)
            for term in range(left.shape[1]):
                upper0 += left[upper, term] * right[row0, term]
                upper1 += left[upper, term] * right[row1, term]
                upper2 += left[upper, term] * right[row2, term]
                upper3 += left[upper, term] * right[row3, term]
                lower0 += left[lower, term] * right[row0, term]
                lower1 += left[lower, term] * right[row1, term]
                lower2 += left[lower, term] * right[row2, term]
                lower3 += left[lower, term] * right[row3, term]
            result[upper, row0] = upper0
            result[upper, row1] = upper1
            result[upper, row2] = upper2
            result[upper, row3] = upper3
            result[lower, row0] = lower0
            result[lower, row1] = lower1
            result[lower, row2] = lower2
            result[lower, row3] = lower3
    return result


@inner
def _transposed(matrix: NDArray) -> NDArray:
    """Return a contiguous copy of `matrix.T`."""
    rows, columns = matrix.shape
    result = np.empty((columns, rows), np.float32)
    for row in range(rows):
        for column in range(columns):
            result[column, row] = matrix[row, column]
    return result


@inner
def _four_rows(matrix: NDArray, first: int) -> tuple[np.uint64, ...]:
    """Return the indices of four rows from the first on, none of them past the last.

    They are unsigned, so that Numba need not test for an index that counts from the end.
    """
    last = len(matrix) - 1
    return (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )
