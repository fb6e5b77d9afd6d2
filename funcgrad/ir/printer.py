"""Programs as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

import numpy as np

from .dims import ArrayType, row_of

if TYPE_CHECKING:
    from .program import Operand, Program, Var


def format_program(program: Program) -> str:
    return "\n".join(_Printer().lines(program, "program"))


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Var, str] = {}

    def declare(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.name(var)}: {var.type}" for var in variables)

    def name(self, operand: Operand) -> str:
        if not isinstance(operand, np.ndarray | np.generic):
            lap, letter = divmod(len(self.names), len(ascii_lowercase))
            return self.names.setdefault(operand, f"{ascii_lowercase[letter]}{lap or ''}")
        is_uniform = operand.size == 1 or (operand.size and not any(operand.strides))
        if is_uniform and not row_of(operand.dtype):
            return str(operand.flat[0])
        return f"<{ArrayType(operand.shape, operand.dtype)}>"

    def lines(self, program: Program, title: str) -> Iterator[str]:
        yield f"{title}({self.declare(program.inputs)}):"
        for equation in program.equations:
            arguments = [self.name(operand) for operand in equation.operands]
            inner: list[tuple[str, Program]] = []
            for key, value in equation.params.items():
                values = value if isinstance(value, tuple) and value else (value,)
                if any(values[0] is each for each in equation.subprograms()):
                    inner += [(key, each) for each in values]
                else:
                    arguments.append(f"{key}={_format_param(value)}")
            target = f"{self.declare(equation.outputs)} = " if equation.outputs else ""
            yield f"  {target}{equation.primitive}({', '.join(arguments)})"
            for key, each in inner:
                yield from (f"    {line}" for line in self.lines(each, key))
        yield f"  return {', '.join(map(self.name, program.outputs))}"


def _format_param(value: Any) -> str:
    if isinstance(value, range):
        stop = "" if value.stop < 0 else value.stop
        return f"{value.start}:{stop}" + ("" if value.step == 1 else f":{value.step}")
    if type(value) is tuple:
        return f"[{', '.join(map(_format_param, value))}]"
    return str(getattr(value, "__name__", value))
