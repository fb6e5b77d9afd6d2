"""A stable merge sort of the positions along each row of an array."""

from __future__ import annotations

import numpy as np

from ..loop_ir.expressions import Load
from .builder import I64, PTR, VOID, Function, Module, Value, constant, register_type
from .values import Scope

_GREATEST = 2**63 - 1
_DOUBLE = register_type(np.dtype(np.float64))

Run = tuple[Value, Value]  # the addresses of keys and of the positions that they came from


def emit_argsort(
    scope: Scope, values: Load, order: Load, scratch: Load, size: int, length: int
) -> None:
    """The values are of a 64-bit dtype, and `scratch` has room for three rows."""
    f, name = scope.f, f"argsort_{values.dtype.name}"
    if name not in f.module.functions:
        _define_argsort(f.module, name, values.dtype.kind)
    passes = (length - 1).bit_length()
    sizes = (constant(I64, number) for number in (size, length, passes))
    f.call(name, VOID, *map(scope.address, (values, order, scratch)), *sizes)


def _key(f: Function, bits: Value, kind: str) -> Value:
    """An int64 that orders as the value does, with both zeros equal and every NaN greatest."""
    if kind != "f":
        return bits if kind == "i" else f.binary("xor", bits, ~_GREATEST)
    magnitude, number = f.binary("and", bits, _GREATEST), f.cast("bitcast", bits, _DOUBLE)
    signed = f.select(f.compare("slt", bits, 0), f.binary("sub", 0, magnitude), magnitude)
    return f.select(f.compare("uno", number, 0), _GREATEST, signed)


def _define_argsort(module: Module, name: str, kind: str) -> None:
    f = module.function(name, VOID, [PTR] * 3 + [I64] * 3, "noinline")
    values, order, scratch, size, length, passes = f.parameters
    other_keys = f.offset(scratch, I64, length)
    spare = other_keys, f.offset(other_keys, I64, length)

    with f.count(0, f.binary("udiv", size, length)) as row:
        start = f.binary("mul", row, length)
        final = scratch, f.offset(order, I64, start)

        def holder(passes_left: Value) -> Run:
            """Each pass moves the row to the other place, and the last one to `final`."""
            is_final = f.compare("eq", f.binary("and", passes_left, 1), 0)
            return f.select(is_final, final[0], spare[0]), f.select(is_final, final[1], spare[1])

        keys, positions = holder(passes)
        with f.count(0, length) as k:
            bits = f.load(I64, f.offset(values, I64, f.binary("add", start, k)))
            f.store(_key(f, bits, kind), f.offset(keys, I64, k))
            f.store(k, f.offset(positions, I64, k))
        with f.count(0, passes) as done:
            left = f.binary("sub", passes, done)
            width = f.binary("shl", 1, done)
            _merge_pairs(f, holder(left), holder(f.binary("sub", left, 1)), width, length)
    f.ret()


def _merge_pairs(f: Function, source: Run, target: Run, width: Value, length: Value) -> None:
    """Merge sorted runs of `width` in pairs, with selects: a branch would be mispredicted."""

    def read(base: Value, position: Value) -> Value:
        return f.load(I64, f.offset(base, I64, position))

    next_pair = f.variable(constant(I64, 0))
    with f.loop() as pairs:
        start = next_pair.get()
        pairs.leave_unless(f.compare("slt", start, length))
        middle = f.intrinsic("smin", f.binary("add", start, width), length)
        stop = f.intrinsic("smin", f.binary("add", middle, width), length)
        last, first, second = f.binary("sub", stop, 1), f.variable(start), f.variable(middle)
        with f.count(start, stop) as k:
            i, j = first.get(), second.get()
            in_order = f.compare(
                "sle", read(source[0], i), read(source[0], f.intrinsic("smin", j, last))
            )
            is_due = f.binary("or", in_order, f.compare("eq", j, stop))
            takes_first = f.binary("and", is_due, f.compare("slt", i, middle))
            taken = f.select(takes_first, i, j)
            for old, new in zip(source, target, strict=True):
                f.store(read(old, taken), f.offset(new, I64, k))
            step = f.cast("zext", takes_first, I64)
            first.set(f.binary("add", i, step))
            second.set(f.binary("add", j, f.binary("xor", step, 1)))
        next_pair.set(stop)
