"""Lanes: `WIDTH` float32 values that stay in the processor's registers while a loop adds to them.

Numba has no such type, so each function here is a Numba intrinsic: it returns its signature, and a
function that writes its LLVM instructions. The docstrings give the same operation in NumPy. Only
`products.py` uses them.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# Two registers. Four such sums at once keep both of a core's multipliers busy.
WIDTH = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)
_MATRIX = types.Array(types.float32, 2, "C")
_ALIGNMENT = 4  # bytes: lanes may begin at any value of a row


class _LanesType(types.Type):
    """The name by which Numba knows lanes."""


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """Tell Numba to hold lanes as an LLVM vector."""

    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _LanesType("Lanes")


@intrinsic
def zeros(_: Any) -> tuple:
    """Return `np.zeros(WIDTH)`."""

    def write(*_: Any) -> Any:
        return _VECTOR(None)

    return _LANES(), write


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> tuple:
    """Return `matrix[row, column : column + WIDTH]`."""

    def write(context: Any, builder: Any, _: Any, arguments: tuple) -> Any:
        return builder.load(_pointer(context, builder, *arguments), align=_ALIGNMENT)

    return _LANES(_MATRIX, types.intp, types.intp), write


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> tuple:
    """Set `matrix[row, column : column + WIDTH] = lanes`."""

    def write(context: Any, builder: Any, _: Any, arguments: tuple) -> Any:
        *place, lanes = arguments
        builder.store(lanes, _pointer(context, builder, *place), align=_ALIGNMENT)
        return context.get_dummy_value()

    return types.none(_MATRIX, types.intp, types.intp, _LANES), write


@intrinsic
def multiply_add(_: Any, number: Any, lanes: Any, sums: Any) -> tuple:
    """Return `number * lanes + sums`."""

    def write(_context: Any, builder: Any, _: Any, arguments: tuple) -> Any:
        number, lanes, sums = arguments
        in_first_lane = builder.insert_element(_VECTOR(None), number, _INDEX(0))
        first_for_all = ir.VectorType(_INDEX, WIDTH)(None)
        in_every_lane = builder.shuffle_vector(in_first_lane, in_first_lane, first_for_all)
        # The flag lets LLVM fuse the two into one instruction.
        multiplied = builder.fmul(in_every_lane, lanes, flags=["contract"])
        return builder.fadd(multiplied, sums, flags=["contract"])

    return _LANES(types.float32, _LANES, _LANES), write


def _pointer(context: Any, builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the address of `matrix[row, column]`, as that of lanes."""
    array = context.make_array(_MATRIX)(context, builder, matrix)
    address = cgutils.get_item_pointer(context, builder, _MATRIX, array, [row, column])
    return builder.bitcast(address, _VECTOR.as_pointer())
