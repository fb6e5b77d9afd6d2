"""Calls out of a kernel: to BLAS and LAPACK, and to Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..loop_ir.expressions import Load
from ..loop_ir.nodes import Call
from .builder import BOOL, I8, I32, PTR, VOID, Function, Module, Value, constant, register_type
from .gemm import Sizes, redo_nans
from .sorting import emit_argsort
from .values import Scope

SCIPY_PREFIX = "funcgrad_scipy_"
"""Before a routine's name in SciPy's Cython modules, it makes the symbol that kernels call."""

PYTHON_RAISED = -1


def emit_call(scope: Scope, call: Call) -> None:
    if call.routine == "callback":
        _callback(scope, call.arguments)
    elif call.routine == "argsort":
        emit_argsort(scope, *call.arguments)
    elif call.routine == "gemm":
        _gemm(scope, *call.arguments)
    else:
        _fortran(scope, call.routine, call.arguments)


def _fortran(scope: Scope, routine: str, arguments: list[Any]) -> None:
    f = scope.f

    def reference(argument: Any) -> Value:
        if isinstance(argument, Load):
            return scope.address(argument)
        if isinstance(argument, str):
            return f.variable(constant(I8, ord(argument))).pointer
        if isinstance(argument, np.floating):
            return f.variable(constant(register_type(argument.dtype), argument)).pointer
        if abs(argument) >= 2**31:
            raise ValueError(f"a dimension of {argument} is more than BLAS and LAPACK can take")
        return f.variable(constant(I32, argument)).pointer

    f.call(SCIPY_PREFIX + routine, VOID, *map(reference, arguments))


def _gemm(scope: Scope, a: Load, b: Load, c: Load, absorbing: bool, *numbers: int) -> None:
    """Fortran sees a C-ordered matrix transposed, so it computes the transpose: B' A'."""
    m, n, k, a_down, a_across, b_down, b_across = sizes = Sizes(*numbers)
    (a_flag, a_step), (b_flag, b_step) = _as_stored(a_down, a_across), _as_stored(b_down, b_across)
    one, zero = c.dtype.type(1), c.dtype.type(0)
    arguments = [b_flag, a_flag, n, m, k, one, b, b_step, a, a_step, zero, c, n]
    _fortran(scope, "dgemm" if c.dtype == np.float64 else "sgemm", arguments)
    if absorbing and not scope.frame.layout.has_plain_products:
        redo_nans(scope.f, [*map(scope.address, (a, b, c))], sizes, c.dtype, scope.target)


def _as_stored(down: int, across: int) -> tuple[str, int]:
    return ("N", down) if across == 1 else ("T", across)


def _callback(scope: Scope, arguments: list[Load]) -> None:
    """Call the Python function in the first argument, passing a table of the others' addresses."""
    f, (holder, *arrays) = scope.f, arguments
    addresses = f.allocate(PTR, max(len(arrays), 1))
    for position, array in enumerate(arrays):
        f.store(scope.address(array), f.offset(addresses, PTR, position))
    state, null = f.call("PyGILState_Ensure", I32), Value(PTR, "null")
    number, results = f.call("PyLong_FromVoidPtr", PTR, addresses), f.variable(null)
    with f.when(f.compare("ne", number, null)):
        results.set(f.call("PyObject_CallOneArg", PTR, f.load(PTR, scope.address(holder)), number))
    for reference in (number, results.get()):
        f.call("Py_DecRef", VOID, reference)
    f.call("PyGILState_Release", VOID, state)
    f.return_if(f.compare("eq", results.get(), null), constant(I32, PYTHON_RAISED))


def is_interrupted(f: Function) -> Value:
    """Run Python's signal handlers. If one raised, its exception waits for the kernel's end."""
    if "is_interrupted" not in f.module.functions:
        _define_is_interrupted(f.module)
    return f.call("is_interrupted", BOOL)


def _define_is_interrupted(module: Module) -> None:
    f = module.function("is_interrupted", BOOL, [], "noinline cold")
    state = f.call("PyGILState_Ensure", I32)
    outcome = f.call("PyErr_CheckSignals", I32)
    f.call("PyGILState_Release", VOID, state)
    f.ret(f.compare("ne", outcome, 0))
