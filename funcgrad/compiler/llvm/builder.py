"""A small writer of LLVM assembly.

It writes text directly: the objects of `llvmlite.ir` cost more than LLVM takes to parse the result.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import is_real_float


class Type(NamedTuple):
    """An LLVM scalar type, or a vector of `lanes` of them."""

    scalar: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lanes == 1 else f"<{self.lanes} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in ("double", "float")

    @property
    def bits(self) -> int:
        return {"double": 64, "float": 32, "ptr": 64}.get(self.scalar) or int(self.scalar[1:])

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells the type."""
        name = f"f{self.bits}" if self.is_float else self.scalar
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, scalar: str) -> Type:
        """The type with the same number of lanes and another scalar."""
        return Type(scalar, self.lanes)


VOID, BOOL, PTR = Type("void"), Type("i1"), Type("ptr")
I8, I32, I64 = Type("i8"), Type("i32"), Type("i64")


def register_type(dtype: np.dtype[Any], lanes: int = 1) -> Type:
    """How values of a dtype are held. Booleans are `i1` here and `i8` in memory."""
    if is_real_float(dtype):
        return Type("double" if dtype.itemsize == 8 else "float", lanes)
    return Type("i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}", lanes)


class Value(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def _spell(type: Type, number: Any) -> str:
    if not type.is_float:
        return str(int(number))
    rounded = float(np.float32(number)) if type.scalar == "float" else float(number)
    return "0x" + struct.pack(">d", rounded).hex()


def constant(type: Type, number: Any) -> Value:
    """A number in every lane or, from a list, one number for each lane."""
    if type.lanes == 1:
        return Value(type, _spell(type, number[0] if isinstance(number, list) else number))
    numbers = number if isinstance(number, list) else [number] * type.lanes
    return Value(type, f"<{', '.join(f'{type.scalar} {_spell(type, n)}' for n in numbers)}>")


Input = Value | float  # a Python number takes the type of the value beside it


def _typed(*inputs: Input) -> list[Value]:
    type = next(x.type for x in inputs if isinstance(x, Value))
    return [x if isinstance(x, Value) else constant(type, x) for x in inputs]


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}  # outside functions and global data, by name

    def function(
        self, name: str, result: Type, parameters: Sequence[Type], attributes: str = ""
    ) -> Function:
        """Start an internal function. The caller writes its body and ends it with `ret`."""
        function = self.functions[name] = Function(self, name, result, parameters, attributes)
        return function

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *map(str, self.functions.values())])


class Function:
    """Appends instructions to one function. What changes in a loop lives in a `variable`."""

    def __init__(
        self, module: Module, name: str, result: Type, parameters: Sequence[Type], attributes: str
    ) -> None:
        self.module, self.name, self.result, self.attributes = module, name, result, attributes
        self.parameters = [Value(type, f"%arg{k}") for k, type in enumerate(parameters)]
        self.linkage = "internal"
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def __str__(self) -> str:
        signature = f"{self.result} @{self.name}({', '.join(map(str, self.parameters))})"
        head = f"define {self.linkage} {signature} nounwind {self.attributes} {{"
        return "\n".join([head, *self._allocations, *self._lines, "}"])

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, type: Type, instruction: str) -> Value:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(type, name)

    # Arithmetic

    def binary(self, opcode: str, x: Input, y: Input) -> Value:
        left, right = _typed(x, y)
        return self.let(left.type, f"{opcode} {left}, {right.name}")

    def compare(self, predicate: str, x: Input, y: Input) -> Value:
        left, right = _typed(x, y)
        opcode = "fcmp" if left.type.is_float else "icmp"
        return self.let(left.type.of("i1"), f"{opcode} {predicate} {left}, {right.name}")

    def select(self, condition: Value, if_true: Input, if_false: Input) -> Value:
        first, second = _typed(if_true, if_false)
        return self.let(first.type, f"select {condition}, {first}, {second}")

    def cast(self, opcode: str, x: Value, type: Type) -> Value:
        return x if x.type == type else self.let(type, f"{opcode} {x} to {type}")

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        """Call a function of this module, or else declare one from outside and call that."""
        if name not in self.module.functions and name not in self.module.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[name] = f"declare {result} @{name}({types})"
        instruction = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.let(result, instruction)
        self.do(instruction)
        return Value(VOID, "")

    def intrinsic(self, name: str, *inputs: Input) -> Value:
        """Call `llvm.<name>` on operands that have the type of its result."""
        operands = _typed(*inputs)
        return self.call(f"llvm.{name}.{operands[0].type.suffix}", operands[0].type, *operands)

    # Lanes

    def lane(self, x: Value, position: int | Value) -> Value:
        if x.type.lanes == 1:
            return x
        where = position if isinstance(position, Value) else constant(I32, position)
        return self.let(Type(x.type.scalar), f"extractelement {x}, {where}")

    def vector(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        built = Value(Type(scalars[0].type.scalar, len(scalars)), "poison")
        for position, scalar in enumerate(scalars):
            built = self.let(built.type, f"insertelement {built}, {scalar}, i32 {position}")
        return built

    def shuffle(self, x: Value, y: Value | None, positions: Sequence[int]) -> Value:
        """Pick lanes out of `x` followed by `y`."""
        if len(positions) == 1:
            return self.lane(x, positions[0])
        mask = constant(Type("i32", len(positions)), list(positions))
        second = y or Value(x.type, "poison")
        return self.let(Type(x.type.scalar, len(positions)), f"shufflevector {x}, {second}, {mask}")

    def splat(self, x: Value, lanes: int) -> Value:
        if x.type.lanes == lanes:
            return x
        type = Type(x.type.scalar, lanes)
        first = self.let(type, f"insertelement {type} poison, {x}, i32 0")
        return self.shuffle(first, None, [0] * lanes)

    # Memory

    def allocate(self, type: Type, count: int = 1) -> Value:
        """Stack space, set aside once on entry wherever this is called."""
        name = self._fresh("%v")
        alignment = ", align 64" if count > 1 else ""
        self._allocations.append(f"{name} = alloca {type}, i64 {count}{alignment}")
        return Value(PTR, name)

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self, initial.type, self.allocate(initial.type))
        variable.set(initial)
        return variable

    def offset(self, pointer: Value, element: Type, count: Value | int) -> Value:
        steps = count if isinstance(count, Value) else constant(I64, count)
        return self.let(PTR, f"getelementptr {element.scalar}, {pointer}, {steps}")

    def load(self, type: Type, pointer: Value) -> Value:
        return self.let(type, f"load {type}, {pointer}, align 1")  # NumPy's may be unaligned

    def invariant_load(self, type: Type, pointer: Value) -> Value:
        """From memory that the kernel never writes, so LLVM may hoist it past any store."""
        self.module.declarations["!3"] = "!3 = !{}"
        return self.let(type, f"load {type}, {pointer}, align 1, !invariant.load !3")

    def masked_load(self, type: Type, pointer: Value, mask: Value) -> Value:
        """Zero in the lanes outside `mask`, whose memory is not touched."""
        alignment, nothing = constant(I32, 1), constant(type, 0)
        name = f"llvm.masked.load.{type.suffix}.p0"
        return self.call(name, type, pointer, alignment, mask, nothing)

    def masked_store(self, value: Value, pointer: Value, mask: Value) -> None:
        name = f"llvm.masked.store.{value.type.suffix}.p0"
        self.call(name, VOID, value, pointer, constant(I32, 1), mask)

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}, align 1")

    # Control flow

    def new_label(self) -> str:
        return self._fresh("block")

    def start(self, label: str) -> None:
        self.do(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}")

    def ret(self, value: Value | None = None) -> None:
        self.do(f"ret {value or 'void'}")

    def return_if(self, condition: Value, value: Value | None = None) -> None:
        leave, stay = self.new_label(), self.new_label()
        self.branch(condition, leave, stay)
        self.start(leave)
        self.ret(value)
        self.start(stay)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self.new_label(), self.new_label()
        self.branch(condition, body, after)
        self.start(body)
        yield
        self.jump(after)
        self.start(after)

    @contextlib.contextmanager
    def loop(self) -> Iterator[Loop]:
        """Repeat the block until its `leave_unless` fails."""
        top, after = self.new_label(), self.new_label()
        self.jump(top)
        self.start(top)
        yield Loop(self, after)
        # Loops arrive here vectorised and unrolled; LLVM doing either again only costs time.
        self.module.declarations["!0"] = (
            '!0 = distinct !{!0, !1, !2}\n!1 = !{!"llvm.loop.unroll.disable"}\n'
            '!2 = !{!"llvm.loop.isvectorized", i32 1}'
        )
        self.do(f"br label %{top}, !llvm.loop !0")
        self.start(after)

    @contextlib.contextmanager
    def count(
        self, start: Value | int, stop: Value | int, step: Value | int = 1
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""
        counter = self.variable(start if isinstance(start, Value) else constant(I64, start))
        with self.loop() as loop:
            position = counter.get()
            loop.leave_unless(self.compare("slt", position, stop))
            yield position
            counter.set(self.binary("add nsw", position, step))


class Loop(NamedTuple):
    function: Function
    after: str

    def leave_unless(self, condition: Value) -> None:
        stay = self.function.new_label()
        self.function.branch(condition, stay, self.after)
        self.function.start(stay)


class Variable(NamedTuple):
    """A stack slot, which LLVM turns into a register."""

    function: Function
    type: Type
    pointer: Value

    def get(self) -> Value:
        return self.function.let(self.type, f"load {self.type}, {self.pointer}")

    def set(self, value: Value) -> None:
        self.function.do(f"store {value}, {self.pointer}")
