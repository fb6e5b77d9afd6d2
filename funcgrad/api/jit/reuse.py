"""Kernels for a function that is traced on every call, whose programs differ in their constants."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from ... import runtime
from ...control.fingerprint import fingerprint
from ...ir import Operand, Program, Var, evaluate, type_of
from ...ir.hashing import constant_key

_MOST_FORMS = 8
_MOST_KERNELS = 16  # then programs are interpreted, which costs less than compiling on every call


class _Form(NamedTuple):
    """What the programs that differ only in constants have in common."""

    constants: list[Any]  # of the first one
    varying: list[int]  # the positions of those that have differed since
    program: Program  # which takes these after its own inputs


class Kernels:
    def __init__(self) -> None:
        self._forms: dict[Hashable, _Form] = {}
        self._compiled: set[int] = set()  # hashes of assembly

    def run(self, program: Program, operands: Sequence[Any]) -> list[Any]:
        reads = [*(each.operands for each in program.equations), program.outputs]
        constants = [x for read in reads for x in read if not isinstance(x, Var)]
        key = fingerprint(_taking(program, range(len(constants))), exact=True)
        known = self._forms.get(key)
        form = known or _Form(constants, [], program)
        pairs, varied = enumerate(zip(form.constants, constants, strict=True)), set(form.varying)
        varying = [k for k, (a, b) in pairs if k in varied or not _is_equal(a, b)]
        if known is None or varying != form.varying:
            if len(self._compiled) >= _MOST_KERNELS:
                return evaluate(program, operands)
            form = _Form(form.constants, varying, _taking(program, set(varying)))
            self._compiled.add(hash(runtime.kernel_for(form.program).assembly.text))
            self._forms = dict([*self._forms.items(), (key, form)][-_MOST_FORMS:])
        return runtime.kernel_for(form.program)(*operands, *(constants[k] for k in varying))


def _is_equal(a: Any, b: Any) -> bool:
    return a is b or constant_key(a) == constant_key(b)


def _taking(program: Program, positions: Collection[int]) -> Program:
    """The program with more inputs, for the constants at these positions in reading order."""
    inputs, count = list(program.inputs), 0

    def lifted(x: Operand) -> Operand:
        nonlocal count
        if isinstance(x, Var):
            return x
        count += 1
        if count - 1 not in positions:
            return x
        inputs.append(Var(type_of(x)))
        return inputs[-1]

    equations = [x._replace(operands=tuple(map(lifted, x.operands))) for x in program.equations]
    outputs = tuple(map(lifted, program.outputs))
    return Program(tuple(inputs), tuple(equations), outputs)
