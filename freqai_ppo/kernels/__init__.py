"""The learner's inner loops, which Numba compiles.

At these sizes, torch and NumPy spend more time on their calls than on arithmetic. The kernels are
plain loops around the matrix products of `products.py`. Their float32 arrays have the rows on the
last axis, so that the compiler can work on many rows at once. Numba checks no index.

`tests/kernels/reference.py` has the same update in torch, and the tests hold the kernels to it.
"""
