"""A vector of float32 that stays in registers, which Numba's own loops do not manage.

LLVM turns it into whatever the processor has. An offset counts the values of a contiguous array,
whatever its shape, and is not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

from freqai_ppo.compiling import WIDTH

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
_ZEROS = _VECTOR(None)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _typed(result: Any, kinds: tuple, build: Callable[..., Any]) -> tuple:
    """`build` gets the IR builder and the arguments, an array as the pointer to its data."""

    def generate(context: Any, builder: Any, _: Any, values: tuple) -> Any:
        own = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(kinds, values, strict=True)
        )
        found = build(builder, *own)
        return context.get_dummy_value() if result is types.none else found

    return result(*kinds), generate


def _vector_at(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, values, fastmath=("reassoc", "nsz"))


@intrinsic
def zeros(_: Any) -> tuple:
    return _typed(Lanes(), (), lambda _: _ZEROS)


@intrinsic
def load(_: Any, array: Any, at: Any) -> tuple:
    return _typed(Lanes(), (array, types.intp), lambda b, *at: b.load(_vector_at(b, *at), align=4))


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> tuple:
    def build(builder: Any, data: Any, at: Any, lanes: Any) -> None:
        builder.store(lanes, _vector_at(builder, data, at), align=4)

    return _typed(types.none, (array, types.intp, lanes), build)


@intrinsic
def spread(_: Any, array: Any, at: Any) -> tuple:
    """One value, in every lane."""

    def build(builder: Any, data: Any, at: Any) -> Any:
        first = builder.insert_element(_ZEROS, builder.load(builder.gep(data, [at])), _INDEX(0))
        return builder.shuffle_vector(first, _ZEROS, ir.VectorType(_INDEX, WIDTH)(None))

    return _typed(Lanes(), (array, types.intp), build)


@intrinsic
def add(_: Any, a: Any, b: Any) -> tuple:
    return _typed(Lanes(), (a, b), lambda builder, *both: builder.fadd(*both))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> tuple:
    return _typed(
        Lanes(), (a, b, c), lambda builder, *own: _call(builder, "fmuladd", _VECTOR, *own)
    )


@intrinsic
def where_positive(_: Any, gate: Any, lanes: Any) -> tuple:
    """Zero elsewhere. A gate of NaN is open."""

    def build(builder: Any, gate: Any, lanes: Any) -> Any:
        return builder.select(builder.fcmp_unordered(">", gate, _ZEROS), lanes, _ZEROS)

    return _typed(Lanes(), (gate, lanes), build)


@intrinsic
def total(_: Any, lanes: Any) -> tuple:
    def build(builder: Any, lanes: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), lanes)

    return _typed(types.float32, (lanes,), build)


@intrinsic
def value_at(_: Any, address: Any, at: Any) -> tuple:
    """A float32 of the row that begins at this address."""

    def build(builder: Any, address: Any, at: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(address, _FLOAT.as_pointer()), [at]))

    return _typed(types.float32, (types.int64, types.intp), build)
