"""Registers that take Python's operators, so that emitted code reads as its formula."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...target import Target
from ..builder import Function, Module, Type, Value, constant, register_type

_KINDS = "fiub"  # the order in which an operator lists its opcodes


def _operator(*opcodes: str, reflected: bool = False) -> Callable[[Lanes, Any], Lanes]:
    def method(self: Lanes, other: Lanes | float) -> Lanes:
        x, y = (self.like(other), self) if reflected else (self, self.like(other))
        return self.holding(self.f.binary(opcodes[_KINDS.index(self.kind)], x.value, y.value))

    return method


def _comparison(*predicates: str) -> Callable[[Lanes, Any], Lanes]:
    def method(self: Lanes, other: Lanes | float) -> Lanes:
        predicate = predicates[_KINDS.index(self.kind)]
        return self.holding(self.f.compare(predicate, self.value, self.like(other).value), bool)

    return method


@dataclass(frozen=True, eq=False, slots=True)
class Lanes:
    """A scalar or vector register with a dtype. A Python number takes the type beside it.

    Each operator is one instruction: on integers, `/` and `%` truncate as C's do, and they and
    the shifts are undefined where C's are.
    """

    f: Function
    value: Value
    dtype: np.dtype[Any]
    target: Target

    __add__ = __radd__ = _operator("fadd", "add", "add", "or")
    __mul__ = __rmul__ = _operator("fmul", "mul", "mul", "and")
    __sub__ = _operator("fsub", "sub", "sub", "xor")
    __rsub__ = _operator("fsub", "sub", "sub", "xor", reflected=True)
    __truediv__ = _operator("fdiv", "sdiv", "udiv")
    __rtruediv__ = _operator("fdiv", "sdiv", "udiv", reflected=True)
    __mod__ = _operator("frem", "srem", "urem")
    __and__ = _operator(*["and"] * 4)
    __or__ = _operator(*["or"] * 4)
    __xor__ = _operator(*["xor"] * 4)
    __lshift__ = _operator(*["shl"] * 4)
    __rshift__ = _operator("", "ashr", "lshr")
    __eq__ = _comparison("oeq", "eq", "eq", "eq")  # type: ignore[assignment]
    __ne__ = _comparison("une", "ne", "ne", "ne")  # type: ignore[assignment]
    __lt__ = _comparison("olt", "slt", "ult", "ult")
    __le__ = _comparison("ole", "sle", "ule", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge", "uge")

    def __neg__(self) -> Lanes:
        return self._unary("fneg") if self.kind == "f" else 0 - self

    def __invert__(self) -> Lanes:
        return self ^ (1 if self.kind == "b" else -1)

    def __abs__(self) -> Lanes:
        if self.kind == "f":
            return self.intrinsic("fabs")
        return where(self < 0, -self, self) if self.kind == "i" else self

    def __bool__(self) -> bool:
        raise TypeError("a register has no value until the kernel runs: use `where`")

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def width(self) -> int:
        """Bits in one lane."""
        return self.value.type.bits

    def holding(self, value: Value, dtype: Any = None) -> Lanes:
        """Another register of the same function, by default with the same dtype."""
        return Lanes(self.f, value, self.dtype if dtype is None else np.dtype(dtype), self.target)

    def like(self, other: Lanes | float) -> Lanes:
        return other if isinstance(other, Lanes) else self.holding(constant(self.value.type, other))

    def cast(self, opcode: str, dtype: Any) -> Lanes:
        type = register_type(np.dtype(dtype), self.value.type.lanes)
        return self.holding(self.f.cast(opcode, self.value, type), dtype)

    def view(self, kind: str) -> Lanes:
        """The same bits as a float, a signed or an unsigned integer."""
        return self.cast("bitcast", f"{kind}{self.dtype.itemsize}")

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        values = (self.like(other).value for other in others)
        return self.holding(self.f.intrinsic(name, self.value, *values))

    def frozen(self) -> Lanes:
        """LLVM's `freeze`: unused lanes get fixed bits, so dividing or branching is defined."""
        return self._unary("freeze")

    def any(self) -> Value:
        """Whether any lane of a boolean is set."""
        packed = self.f.cast("bitcast", self.frozen().value, Type(f"i{self.value.type.lanes}"))
        return self.f.compare("ne", packed, 0)

    def _unary(self, opcode: str) -> Lanes:
        return self.holding(self.f.let(self.value.type, f"{opcode} {self.value}"))


def where(condition: Lanes, if_true: Lanes | float, if_false: Lanes | float) -> Lanes:
    model = next(x for x in (if_true, if_false) if isinstance(x, Lanes))
    branches = model.like(if_true).value, model.like(if_false).value
    return model.holding(model.f.select(condition.value, *branches))


def copysign(magnitude: Lanes | float, sign: Lanes) -> Lanes:
    return sign.like(magnitude).intrinsic("copysign", sign)


Formula = Callable[..., Lanes]


def subroutine(name: str, formula: Formula, attributes: str) -> Formula:
    """A formula that is written into a module once for each type, and then called.

    Its operands and its result all have one type.
    """

    def call(*operands: Lanes) -> Lanes:
        x, type = operands[0], operands[0].value.type
        symbol = f"funcgrad.{name}.{x.dtype.name}x{type.lanes}"
        if symbol not in x.f.module.functions:
            body = x.f.module.function(symbol, type, [type] * len(operands), attributes)
            body.ret(formula(*(replace(x, f=body, value=p) for p in body.parameters)).value)
        return x.holding(x.f.call(symbol, type, *(operand.value for operand in operands)))

    return call


def inlined(formula: Formula) -> Formula:
    """Write a long formula once, and leave the copying to LLVM."""
    return functools.wraps(formula)(subroutine(formula.__name__, formula, "alwaysinline"))


# Nobody reads `errno`, so calls may be shared, hoisted and dropped.
PURE = "willreturn memory(none)"
_MOST_SCALAR_COPIES, _MOST_VECTOR_COPIES = 12, 48


def kernel(formula: Formula) -> Formula:
    """Write a pure formula once. LLVM merges equal calls, and then inlines those worth it.

    Only a module's first uses may be inlined, so that a long program is not many times longer.
    """
    inlinable = subroutine(formula.__name__, formula, f"inlinehint {PURE}")
    out_of_line = subroutine(f"{formula.__name__}.called", formula, f"noinline {PURE}")
    uses: WeakKeyDictionary[Module, Counter[Type]] = WeakKeyDictionary()

    def call(*operands: Lanes) -> Lanes:
        type, counts = operands[0].value.type, uses.setdefault(operands[0].f.module, Counter())
        counts[type] += 1
        most = _MOST_SCALAR_COPIES if type.lanes == 1 else _MOST_VECTOR_COPIES
        return (inlinable if counts[type] <= most else out_of_line)(*operands)

    return call


def in_float64(formula: Formula, *operands: Lanes) -> Lanes:
    """Apply a formula to float32 operands in twice their precision."""
    return formula(*(x.cast("fpext", np.float64) for x in operands)).cast("fptrunc", np.float32)


def call_pure(symbol: str, x: Lanes, arguments: Sequence[Value]) -> Lanes:
    """Call a pure function from outside the module, whose result has the type of `x`."""
    result, types = x.value.type, ", ".join(str(argument.type) for argument in arguments)
    x.f.module.declarations[symbol] = f"declare {result} @{symbol}({types}) nounwind {PURE}"
    return x.holding(x.f.call(symbol, result, *arguments))


def libm(name: str) -> Formula:
    """A function of the C library, called on one lane after another."""

    def scalar(*operands: Lanes) -> Lanes:
        symbol = name if operands[0].width == 64 else f"{name}f"
        return call_pure(symbol, operands[0], [operand.value for operand in operands])

    return lane_by_lane(f"libm.{name}", scalar)


def lane_by_lane(name: str, scalar: Formula) -> Formula:
    """Extend a pure formula of scalars to vectors."""

    def each_lane(*operands: Lanes) -> Lanes:
        x, f, type = operands[0], operands[0].f, operands[0].value.type
        element = Type(type.scalar)
        slots = [f.variable(operand.value).pointer for operand in operands]
        with f.count(0, type.lanes) as lane:
            places = [f.offset(slot, element, lane) for slot in slots]
            result = scalar(*(x.holding(f.load(element, place)) for place in places))
            f.store(result.value, places[0])
        return x.holding(f.load(type, slots[0]))

    vector = subroutine(name, each_lane, f"noinline {PURE}")
    return lambda *operands: (scalar if operands[0].value.type.lanes == 1 else vector)(*operands)
