"""Solving an initial value problem in a kernel, with or without `jit`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...control.fingerprint import fingerprint
from ...frontend.staging.boundary import separate
from ...frontend.staging.closure import Closure, as_arrays, convert_closure
from ...frontend.staging.implicit import Sampling, solved
from ...frontend.tracer import to_operand
from ...frontend.tracer.state import state
from ...ir import current_source, type_of
from ...runtime.call import call
from ..support import SAMPLES, Array
from .integration import Problem, Report, Settings, Solution, integrate
from .sensitivity import surrogate

_KEPT_SOLVERS = 8
_FINE_TOLERANCE = 1e-10


def solve(name: str, problem: Problem, settings: Settings) -> tuple[Solution, Report]:
    """Interpreting a solver's loops would be far slower than SciPy, so they are always compiled."""
    operands = [to_operand(x) for x in separate(problem)[0]]
    types = tuple(map(type_of, operands))
    request = _Request((name, settings, current_source(), types, _identity(problem)), [problem])
    solver = _solver(request)
    return solver.fill(as_arrays(call(solver.program, operands)))


@dataclasses.dataclass(frozen=True)
class _Request:
    key: Any
    problem: list[Problem] = dataclasses.field(compare=False)  # a box, emptied by its one use


def _occurrences(k: int, found: tuple[Solution, Report], _: Problem) -> tuple[Array, Array]:
    """The first times and states of an event. NaN, which is never singular, fills the rest."""
    t, y = (each[k][: len(SAMPLES)] for each in (found[0].t_events, found[0].y_events))
    is_real = np.arange(len(t)) < found[1].occurrences[k]
    return np.where(is_real, t, np.nan), np.where(is_real[:, None], y, np.nan)


def _identity(problem: Problem) -> Hashable:
    """Equal for problems that differ only in their arrays."""
    programs = [f.program for f in (problem.rate, *problem.events)]
    traits = [each.traits for program in programs for each in program.primitives]
    if any(each.opaque or each.custom_rule for each in traits):
        return object()  # Python's functions cannot be compared
    return tuple(x is None for x in problem), *map(fingerprint, programs)


@functools.lru_cache(_KEPT_SOLVERS)
def _solver(request: _Request) -> Closure:
    """Kept with its kernels, so that a gradient without `jit` does not compile at each call."""
    name, settings = request.key[:2]
    value, again = (
        functools.partial(integrate, settings=settings),
        functools.partial(surrogate, settings),
    )

    def refined(_: Any, x: Problem) -> Solution:
        factor = np.minimum(_FINE_TOLERANCE / np.max(x.rtol), 1)
        return value(x._replace(rtol=factor * x.rtol, atol=factor * x.atol))[0]

    def differentiable(x: Problem) -> Any:
        samplings = [Sampling(x.rate, lambda found, _: found[1].samples.points(), ((), x))]
        for k, event in enumerate(x.events):
            samplings.append(Sampling(event, functools.partial(_occurrences, k), (x, x)))
        return solved(name, value, again, x, samplings, refined)

    with state.having(is_in_solver=True):
        return convert_closure(name, differentiable, request.problem.pop())
