"""Runs the table of cases. `case_table.py` says how to add a row."""

import contextlib
import functools
import importlib
import itertools
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from case_runs import Run, interpreted, shared_run
from case_table import ROWS

import funcgrad as fg
from funcgrad.frontend.tracer import supported_functions
from funcgrad.frontend.tracer.overrides import OVERRIDES, name_of
from funcgrad.ir import Primitive, check_program

for path in sorted(Path(__file__).parent.glob("rows_*.py")):
    importlib.import_module(path.stem)

ROWS_IN_A_KERNEL = 8
COMPLEX_KERNELS = 12
REFUSALS = TypeError, ValueError, np.exceptions.ComplexWarning
ALWAYS_COMPLEX = {"rows_arrays", "rows_linalg", "rows_reductions", "rows_ufuncs", "rows_complex"}

every_row = pytest.mark.parametrize("number", range(len(ROWS)), ids=[row.name for row in ROWS])
both_widths = pytest.mark.parametrize("dtype", ["float64", "float32"])


def run_of(number, dtype):
    return shared_run(ROWS[number], dtype)


def in_one_kernel(runs, only=None):
    programs = [run.program for run in runs]

    def kernel(inputs):
        found = [f(*x) for f, x in zip(programs, inputs, strict=True)]
        return [{k: x[k] for k in x if only is None or k in only} for x in found]

    return fg.jit(kernel)([run.inputs for run in runs])


@functools.cache
def compiled_together(numbers, dtype):
    runs = [run_of(number, dtype) for number in numbers]
    return dict(zip(numbers, in_one_kernel(runs), strict=True))


def runs_alone(number, dtype):
    try:
        compiled_together((number,), dtype)
    except Exception:
        return False
    return True


@both_widths
@every_row
def test_interpreted(number, dtype):
    run = run_of(number, dtype)
    if run.row.static:
        check_program(run.program._staged.program)
    run.check(interpreted(run.program, *run.inputs))
    # Rules take other paths where an operand has no tangent or no batch axis.
    if dtype == "float64" and len(run.args) > 1:
        for position in range(len(run.args)):
            alone = Run(run.row, dtype, [position])
            alone.check(interpreted(alone.program, *alone.inputs))


@both_widths
@every_row
def test_compiled(number, dtype):
    run, first = run_of(number, dtype), number - number % ROWS_IN_A_KERNEL
    if not run.row.static:
        with pytest.raises(fg.TracingError, match="under jit"):
            fg.jit(run.row.function)(*run.args)
        return
    group = tuple(k for k in range(len(ROWS))[first : first + ROWS_IN_A_KERNEL] if ROWS[k].static)
    try:
        results = compiled_together(group, dtype)
    except Exception:  # only the row at fault should fail, unless the fault needs them all
        results = compiled_together((number,), dtype)
        if all(runs_alone(other, dtype) for other in group):
            raise
    run.check(results[number])


@functools.cache
def complex_run(number, dtype):
    """The run of a row in a complex dtype, or `None` if it has no floats or refuses rightly."""
    row, real = ROWS[number], run_of(number, "float64").args
    if not any(x.dtype.kind == "f" for x in real):
        return None
    with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
        try:
            run = shared_run(row, dtype)
        except REFUSALS:
            args = [x + 0.1j if x.dtype.kind == "f" else x for x in real]
            with pytest.raises(REFUSALS):
                fg.trace(row.function)(*args) if row.static else fg.vjp(row.function, *args)
            return None
        try:
            run.program if row.static else interpreted(run.program, *run.inputs)
        except fg.TracingError as error:
            if "complex" not in str(error) or row.name.partition(":")[0] in ALWAYS_COMPLEX:
                raise
            return None
    return run


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@every_row
def test_complex_interpreted(number, dtype):
    if run := complex_run(number, dtype):
        run.check(interpreted(run.program, *run.inputs))


def complex_primitives(program):
    for equation in program.equations:
        if any(x.dtype.kind == "c" for x in (*equation.operands, *equation.outputs)):
            yield equation.primitive, equation.params.get("op"), equation.params.get("absorbing")
        for inner in equation.subprograms():
            yield from complex_primitives(inner)


@functools.cache
def rows_for_every_complex_primitive():
    """The compiler expands each primitive alone, so the shortest row that has one stands for it."""
    programs = {}
    for number, row in enumerate(ROWS):
        with contextlib.suppress(*REFUSALS), warnings.catch_warnings(action="ignore"):
            traced = fg.trace(row.function)(*shared_run(row, "complex128").args)
            programs[number] = traced._staged.program
    chosen, seen = [], set()
    for number in sorted(programs, key=lambda k: len(programs[k].equations)):
        if new := set(complex_primitives(programs[number])) - seen:
            chosen.append(number)
            seen |= new
    return chosen


@pytest.mark.parametrize("share", range(COMPLEX_KERNELS))
def test_complex_compiled(share):
    dtype = "complex64" if share % 3 == 2 else "complex128"
    numbers = rows_for_every_complex_primitive()[share::COMPLEX_KERNELS]
    runs = [run for number in numbers if (run := complex_run(number, dtype))]
    for run, results in zip(runs, in_one_kernel(runs, {"value", "vjp"}), strict=True):
        run.check(results)


def primitives_in(program):
    for equation in program.equations:
        yield equation.primitive.name
        yield from itertools.chain.from_iterable(map(primitives_in, equation.subprograms()))


def test_every_primitive_has_a_case():
    used = set()
    for number in range(len(ROWS)):
        with contextlib.suppress(Exception):  # which that row's own tests report
            used.update(primitives_in(run_of(number, "float64").program._staged.program))
    for number in range(len(ROWS)):
        with contextlib.suppress(Exception):
            used.update(primitives_in(complex_run(number, "complex128").program._staged.program))
    used.update(["packed_call", "products", "stored"])  # which only the compiler binds
    if "custom_vjp" in used:
        used.add("pullback")  # which lasts only from that one's jvp to its transposition
    used |= {"patience", "rarity"}  # only solvers do; see tests/solvers
    used |= {"point", "refinement", "settle"}  # only derivatives bind them
    used |= {"tangent", "graft", "undecided"}  # which last only until a one-sided jvp is made
    used.add("missing_derivative")  # which only raises
    missing = sorted(set(Primitive.registry) - used)
    assert not missing, f"no row uses {' '.join(missing)}"


def test_every_supported_function_has_a_case():
    called, running = set(), []

    def watched(function, implementation):
        @functools.wraps(implementation)
        def spy(*args, **kwargs):
            if not running:  # a function that only another one calls has no case of its own
                called.add(name_of(function))
            running.append(function)
            try:
                return implementation(*args, **kwargs)
            finally:
                running.pop()

        return spy

    spies = {k: x._replace(function=watched(*x)) for k, x in OVERRIDES.items() if k[0] == "traced"}
    with mock.patch.dict(OVERRIDES, spies):
        for number, row in enumerate(ROWS):
            with contextlib.suppress(Exception):
                args = run_of(number, "float64").args
                fg.trace(row.function)(*args) if row.static else fg.vjp(row.function, *args)
    missing = sorted(set(supported_functions()) - called)
    assert not missing, f"no row calls {' '.join(missing)}"


@pytest.mark.parametrize("name", ["value", "vmap", "jvp", "vjp", "second order"])
def test_a_small_error_in_one_element_is_caught(name):
    run = run_of([row.function for row in ROWS].index(np.sin), "float64")
    found = interpreted(run.program, *run.inputs)
    found[name][0].flat[1] += 1e-6
    with pytest.raises(AssertionError, match=f"{name} of rows_"):
        run.check(found)
