"""The hand-written matrix products, against NumPy's."""

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from freqai_ppo.kernels import products
from freqai_ppo.kernels.products import product, product_with_transpose


@numba.njit
def compiled_products(left, right, right_transposed):
    by_columns = left.T.copy().T  # as a layer's weights are on the way back
    return (
        product(left, right),
        product(by_columns, right),
        product_with_transpose(left, right_transposed),
    )


def whole_numbers(rows, terms, columns):
    """Two matrices whose product is exact in float32, in whatever order it is summed."""
    rng = np.random.default_rng(0)
    shapes = (rows, terms), (terms, columns)
    return [rng.integers(-9, 10, shape).astype(np.float32) for shape in shapes]


@given(rows=st.integers(0, 11), terms=st.integers(0, 70), columns=st.integers(0, 100))
@example(rows=32, terms=32, columns=384)
@example(rows=70, terms=65, columns=80)  # large enough for BLAS
def test_compiled_products_are_numpys_at_any_size(rows, terms, columns):
    left, right = whole_numbers(rows, terms, columns)
    for result in compiled_products(left, right, right.T.copy()):
        np.testing.assert_array_equal(result, left @ right, strict=True)


def test_nan_spreads_along_its_row():
    left, right = whole_numbers(5, 7, 50)
    left[2, 3] = np.nan
    for result in compiled_products(left, right, right.T.copy()):
        assert np.isnan(result).sum(axis=1).tolist() == [0, 0, 50, 0, 0]


@pytest.mark.parametrize("width", [16, 32])
@pytest.mark.parametrize("shape", [(1, 2, 15), (3, 1, 16), (5, 3, 33), (6, 2, 64)])
def test_no_product_reaches_past_a_matrix_on_any_processor(monkeypatch, width, shape):
    """Numba checks no index. In plain Python, with lanes of NumPy, each one is checked."""

    def load(matrix, row, column):
        assert column >= 0
        return matrix[row, column + np.arange(width)]

    def store(matrix, row, column, lanes):
        matrix[row, column + np.arange(width)] = lanes

    for name, value in list(vars(products).items()):
        if numba.extending.is_jitted(value):
            monkeypatch.setattr(products, name, value.py_func)
    monkeypatch.setattr(products, "WIDTH", width)
    monkeypatch.setattr(products, "load", load)
    monkeypatch.setattr(products, "store", store)
    monkeypatch.setattr(products, "zeros", lambda: np.zeros(width))
    monkeypatch.setattr(products, "multiply_add", lambda number, lanes, sums: number * lanes + sums)

    left, right = whole_numbers(*shape)
    np.testing.assert_array_equal(products.product(left, right), left @ right)
    np.testing.assert_array_equal(products.product_with_transpose(left, right.T), left @ right)
