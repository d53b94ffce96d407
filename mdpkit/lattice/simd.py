"""Sixteen numbers at a time, for kernels that work along a region's lines.

In many dimensions a line has about ten states, and a loop that the compiler vectorizes would spend
all its time in the remainder. Here a load or a store has a mask instead. LLVM turns these into the
instructions of the processor at hand, and touches no memory in a lane that is masked off.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mdpkit.core.arrays import Array
from mdpkit.core.threads import kernel_part

WIDTH = 16
INTEGER = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
INTEGERS = ir.VectorType(INTEGER, WIDTH)
FUSED = ["contract", "nsz"]

Lanes = Any  # in annotations; only kernels can hold one


class _LanesType(numba.types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


LANES = _LanesType()
INDEX = numba.intp


@intrinsic  # type: ignore[untyped-decorator]
def splat(typer: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[0])

    return LANES(numba.float32), emit


@intrinsic  # type: ignore[untyped-decorator]
def load(typer: Any, array: Any, index: Any, end: Any) -> Any:
    """array[index + lane] in the lanes below `end`, and 0 in the others."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(target, builder, array, args[0], args[1])
        return _masked_load(builder, FLOATS, address, _below(builder, args[2]))

    return LANES(array, INDEX, INDEX), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_where(typer: Any, array: Any, index: Any, weights: Any) -> Any:
    """array[index + lane] in the lanes whose weight is not 0, and 0 in the others."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(target, builder, array, args[0], args[1])
        wanted = builder.fcmp_ordered("!=", args[2], FLOATS(None))
        return _masked_load(builder, FLOATS, address, wanted)

    return LANES(array, INDEX, LANES), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_bits(typer: Any, words: Any, index: Any, first: Any, end: Any, bits: Any) -> Any:
    """words[index + lane] & bits in the lanes from `first` to `end`, and 0 in the others."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(target, builder, words, args[0], args[1])
        wanted = builder.and_(builder.not_(_below(builder, args[2])), _below(builder, args[3]))
        loaded = _masked_load(builder, INTEGERS, address, wanted)
        return builder.sitofp(builder.and_(loaded, _broadcast(builder, args[4])), FLOATS)

    return LANES(words, INDEX, INDEX, INDEX, numba.int32), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(typer: Any, array: Any, index: Any, end: Any, lanes: Any) -> Any:
    """Write the lanes below `end` from `index` on. An array of integers gets them rounded down."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[3] if array.dtype == numba.float32 else builder.fptosi(args[3], INTEGERS)
        _masked_store(builder, values, _address(target, builder, array, *args[:2]), args[2])
        return target.get_dummy_value()

    return numba.void(array, INDEX, INDEX, LANES), emit


@intrinsic  # type: ignore[untyped-decorator]
def _store_sequence(typer: Any, array: Any, index: Any, end: Any, first: Any, step: Any) -> Any:
    """Write the integers first + step * lane from `index` on, in the lanes below `end`."""

    def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
        firsts = _broadcast(builder, args[3])
        steps = builder.mul(_broadcast(builder, args[4]), firsts.type(list(range(WIDTH))))
        address = _address(target, builder, array, *args[:2])
        _masked_store(builder, builder.add(firsts, steps), address, args[2])
        return target.get_dummy_value()

    return numba.void(array, INDEX, INDEX, array.dtype, array.dtype), emit


@kernel_part
def fill_row(table: Array, row: int, begin: int, end: int, first: int, step: int) -> None:
    """table[row, begin:end] = first, first + step, and so on, in a contiguous table of integers."""
    for b in range(begin, end, WIDTH):
        _store_sequence(table, row * table.shape[1] + b, end - b, first + step * (b - begin), step)


def shuffle(order: Sequence[int]) -> Callable[[Lanes, Lanes], Lanes]:
    """The function of two vectors that takes these lanes. The second's are numbered from WIDTH."""
    chosen = tuple(order)

    def shuffled(typer: Any, first: Any, second: Any) -> Any:
        def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.shuffle_vector(*args, INTEGERS(list(chosen)))

        return LANES(LANES, LANES), emit

    return intrinsic(shuffled)


def _define(operators: Sequence[Callable[..., Any]], instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def applied(typer: Any, left: Any, right: Any) -> Any:
        def emit(target: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=FUSED)

        return LANES(LANES, LANES), emit

    def on_lanes(left: Any, right: Any) -> Any:
        return (lambda left, right: applied(left, right)) if left == right == LANES else None

    for each in operators:
        overload(each, strict=False)(on_lanes)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _broadcast(builder: Any, number: Any) -> Any:
    blank = ir.VectorType(number.type, WIDTH)(ir.Undefined)
    one = builder.insert_element(blank, number, INTEGER(0))
    return builder.shuffle_vector(one, one, INTEGERS(None))


def _below(builder: Any, end: Any) -> Any:
    ends = _broadcast(builder, builder.trunc(end, INTEGER))
    return builder.icmp_signed("<", INTEGERS(list(range(WIDTH))), ends)


def _address(target: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """It may lie outside the array, where the first lanes are masked off."""
    return builder.gep(target.make_array(kind)(target, builder, array).data, [index])


def _masked_load(builder: Any, kind: Any, address: Any, wanted: Any) -> Any:
    operands = [builder.bitcast(address, kind.as_pointer()), INTEGER(4), wanted, kind(None)]
    return _call(builder, f"llvm.masked.load.{_suffix(kind)}.p0", kind, operands)


def _masked_store(builder: Any, values: Any, address: Any, end: Any) -> None:
    pointer = builder.bitcast(address, values.type.as_pointer())
    operands = [values, pointer, INTEGER(4), _below(builder, end)]
    _call(builder, f"llvm.masked.store.{_suffix(values.type)}.p0", ir.VoidType(), operands)


def _suffix(kind: Any) -> str:
    return f"v{WIDTH}{kind.element.intrinsic_name}"


def _call(builder: Any, name: str, result: Any, operands: list[Any]) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
