"""Redirects the reads that are final to a new constant of the loop."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from ...ir import Equation, Program, Var, has_derivative
from ...ir.flags import Flags
from ...options import current_options
from ...primitives.check import check_p
from ..cond import cond_p
from ..loops import LoopParams
from ..scan import scan_p
from .accesses import Accesses, Path, UnknownWriteError, inner_programs


def reading_final_arrays(equation: Equation, known: Flags) -> tuple[LoopParams, list[int]] | None:
    """The loop with some of its `known` results as leading constants, and which those are.

    It must follow the original, and so has no checks. `None` if that would spare little tape.
    """
    loop, finals = LoopParams.of(equation.params), dict[int, list[Path]]()
    if any(primitive.traits.opaque for primitive in loop.body.primitives):
        return None
    for output, result in enumerate(equation.outputs[: loop.num_carry]):
        if known[output] and result.shape and has_derivative(result.dtype):
            with contextlib.suppress(UnknownWriteError):
                finals[output] = _final_reads(Accesses(equation, output), result.size)
    finals = {output: paths for output, paths in finals.items() if paths}
    if not finals:
        return None
    sources = {path: k for k, paths in enumerate(finals.values()) for path in paths}
    arrays = [equation.outputs[output] for output in finals]
    return LoopParams.of(_redirected(equation, (), arrays, sources).params), list(finals)


def _final_reads(accesses: Accesses, size: int) -> list[Path]:
    """They must be many enough to pay for running the loop once more."""
    fewest = current_options().fewest_final_reads * size
    if not accesses.writes or sum(read.size for read in accesses.reads) < fewest:
        return []
    reads = list(filter(accesses.is_final, accesses.reads))
    return [read.path for read in reads] if sum(read.size for read in reads) >= fewest else []


def _redirected(
    equation: Equation, path: Path, arrays: Sequence[Var], sources: dict[Path, int]
) -> Equation:
    """The equation, with `arrays` passed down to its programs. `sources` says who reads which."""
    if path in sources:
        return equation._replace(operands=(arrays[sources[path]], *equation.operands[1:]))
    programs = []
    for number, program in enumerate(inner_programs(equation)):
        inputs = [Var(x.type) for x in arrays]
        equations = (
            _redirected(each, (*path, number, position), inputs, sources)
            for position, each in enumerate(program.equations)
            if each.primitive is not check_p
        )
        programs.append(Program((*inputs, *program.inputs), tuple(equations), program.outputs))
    if not programs:
        return equation
    params, first = (
        dict(equation.params),
        len(equation.operands) + len(arrays) - len(programs[0].inputs),
    )
    if equation.primitive is scan_p:
        params |= {"body": programs[0], "num_constants": params["num_constants"] + len(arrays)}
    else:
        params |= (
            {"branches": tuple(programs)}
            if equation.primitive is cond_p
            else {"program": programs[0]}
        )
    return equation._replace(
        operands=(*equation.operands[:first], *arrays, *equation.operands[first:]), params=params
    )
